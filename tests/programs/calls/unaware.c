/* All that could show a program that its functions are traced. It must print the same either way.
 * The argument is the path of plugin.c's library. */
#include "counted.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>
/* On ARM, old versions have no coroutines, and their backtrace() needs frames that GCC no longer
 * makes. */
#if defined(__GLIBC__) && !defined(__UCLIBC__) && (!defined(__arm__) || __GLIBC_MINOR__ >= 11)
#define HAS_GNU_EXTRAS
#include <execinfo.h>
#include <ucontext.h>
#endif

/* clang-format off */
#define FUNCTIONS(F) \
    F(sum_all) F(mix) F(halve) F(widen) F(make_pair) F(fail) F(is_even) F(is_odd) F(seldom) \
    F(warn) F(descend) F(jump_out) F(after_jump) F(on_signal) F(in_handler) F(jump_from_handler) \
    F(block) F(clean_up) F(cancelled) F(look_back) F(look_from) F(yield) F(produce) F(consume) \
    F(ticked) F(on_tick) F(in_tick)
/* clang-format on */
FUNCTIONS(COUNT_OF_CALLS)

static volatile int one = 1;

/* Arguments and results. */

KEPT double sum_all(int count, ...)
{
    va_list list;
    double sum = 0;
    COUNT(sum_all);
    va_start(list, count);
    while (count--) {
        sum += va_arg(list, int);
        sum += va_arg(list, double);
    }
    va_end(list);
    return sum;
}

KEPT double mix(float a, long long b, double c, int d, double e, char f, double g, int h, int i)
{
    COUNT(mix);
    return a + 2 * (double)b + 3 * c + 5 * d + 7 * e + 11 * f + 13 * g + 17 * h + 19 * i;
}

KEPT long double halve(long double value)
{
    COUNT(halve);
    return value / 2;
}

KEPT long long widen(int value)
{
    COUNT(widen);
    return (long long)value << 40 | 5;
}

struct pair {
    long first[3];
    double second;
};

KEPT struct pair make_pair(int value)
{
    COUNT(make_pair);
    return (struct pair){{value, 2, 3}, value / 4.0};
}

KEPT int fail(void)
{
    COUNT(fail);
    errno = EXDEV;
    return -1;
}

static void pass_values(void)
{
    const struct pair pair = make_pair(one);
    printf("%g %g\n", sum_all(4, one, 0.5, 2, 0.25, 3, 8.0, 4, 1e3),
           mix(1.5F * (float)one, 1LL << 33, 0.125, one, -2.5, 'x', 9.75, 6, 7));
    printf("%g %lld %ld %g\n", (double)halve(one), widen(one), pair.first[0], pair.second);
    printf("%d\n", fail() == -1 && errno == EXDEV);
}

/* Tail calls, and a cold part. */

int is_odd(int number);

KEPT int is_even(int number)
{
    COUNT(is_even);
    return number == 0 ? 1 : is_odd(number - 1);
}

KEPT int is_odd(int number)
{
    COUNT(is_odd);
    return number == 0 ? 0 : is_even(number - 1);
}

KEPT __attribute__((cold)) void warn(int number)
{
    COUNT(warn);
    printf("seldom %d\n", number);
}

KEPT int seldom(int number)
{
    COUNT(seldom);
    if (number % 7 == 3) {
        warn(number);
        warn(number += one);
    }
    return number * one;
}

/* Jumps and signals. */

static sigjmp_buf escape;

KEPT void jump_out(void)
{
    COUNT(jump_out);
    siglongjmp(escape, 1);
}

KEPT int descend(int depth)
{
    COUNT(descend);
    if (depth == 0)
        jump_out();
    return depth < 0 ? 0 : descend(depth - 1) / one + 1;
}

KEPT void after_jump(void)
{
    COUNT(after_jump);
}

KEPT void in_handler(void)
{
    COUNT(in_handler);
}

KEPT void on_signal(int number)
{
    COUNT(on_signal);
    in_handler();
    one = number > 0;
}

KEPT void jump_from_handler(int number)
{
    COUNT(jump_from_handler);
    siglongjmp(escape, number);
}

static void jump_and_signal(void)
{
    static char other_stack[65536];
    sigaltstack(&(stack_t){.ss_sp = other_stack, .ss_size = sizeof other_stack}, NULL);
    for (volatile int round = 0; round < 6; round++) {
        const int flags = round % 2 ? SA_ONSTACK : 0;
        sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal, .sa_flags = flags}, NULL);
        sigaction(SIGUSR2, &(struct sigaction){.sa_handler = jump_from_handler, .sa_flags = flags},
                  NULL);
        raise(SIGUSR1);
        if (sigsetjmp(escape, 1) == 0)
            descend(round);
        after_jump();
        if (sigsetjmp(escape, 1) == 0)
            raise(SIGUSR2);
        after_jump();
    }
}

/* Signals at any instruction, the hooks' own too. */

KEPT int ticked(int value)
{
    COUNT(ticked);
    return value + one;
}

KEPT void in_tick(void)
{
    COUNT(in_tick);
}

KEPT void on_tick(int number)
{
    COUNT(on_tick);
    in_tick();
    one = number > 0;
}

static void tick(void)
{
    int sum = 0;
    signal(SIGALRM, on_tick);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
    while (calls_of_on_tick < 20)
        sum = ticked(sum);
    signal(SIGALRM, SIG_IGN);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 0}, {0, 0}}, NULL);
    printf("ticks changed %d\n", sum - calls_of_ticked);
}

/* Threads and processes. */

KEPT void clean_up(void *text)
{
    COUNT(clean_up);
    puts(text);
}

KEPT void block(void)
{
    COUNT(block);
    while (one)
        pause();
}

KEPT void *cancelled(void *unused)
{
    COUNT(cancelled);
    pthread_cleanup_push(clean_up, "cleaned up");
    block();
    pthread_cleanup_pop(0);
    return unused;
}

static void cancel(void)
{
    pthread_t thread;
    void *result;
    pthread_create(&thread, NULL, cancelled, NULL);
    while (!calls_of_block)
        usleep(1000);
    pthread_cancel(thread);
    pthread_join(thread, &result);
    printf("cancelled %d\n", result == PTHREAD_CANCELED);
}

/* The child returns from a call that its parent made. */
KEPT int split(void)
{
    return fork() * one;
}

KEPT void in_child(int status)
{
    _exit(status * one);
}

static void make_children(void)
{
    int forked, borrowed;
    if (split() == 0)
        in_child(3);
    wait(&forked);
    if (vfork() == 0) /* NOLINT: that is what is tested */
        in_child(4);  /* NOLINT */
    wait(&borrowed);
    printf("children %d %d\n", WEXITSTATUS(forked), WEXITSTATUS(borrowed));
}

/* The second time, the plug-in is most likely where it was. */
static void load(const char *path)
{
    for (int round = 0; round < 2; round++) {
        void *plugin = dlopen(path, RTLD_NOW);
        int (*run)(int) = plugin ? (int (*)(int))dlsym(plugin, "plugin_run") : NULL;
        printf("plug-in %d\n", run ? run(5) : -1);
        if (plugin)
            dlclose(plugin);
    }
}

#ifdef HAS_GNU_EXTRAS

/* Backtraces and coroutines. */

KEPT void look_back(void)
{
    void *frames[3];
    COUNT(look_back);
    for (int i = 0, count = backtrace(frames, 3); i < count; i++)
        printf("frame %ld\n", (long)((char *)frames[i] - (char *)look_back));
}

KEPT int look_from(int depth)
{
    COUNT(look_from);
    if (depth == 0)
        look_back();
    return depth ? look_from(depth - 1) / one + 1 : 0;
}

static ucontext_t home, fibre;

KEPT void yield(void)
{
    COUNT(yield);
    swapcontext(&fibre, &home);
    one = 1;
}

KEPT void produce(void)
{
    COUNT(produce);
    for (int i = 0; i < 3; i++)
        yield();
    one = 1;
}

KEPT void consume(void)
{
    COUNT(consume);
    swapcontext(&home, &fibre);
    one = 1;
}

static void use_gnu_extras(void)
{
    static char stack[65536];
    look_from(3 * one);
    if (getcontext(&fibre) != 0)
        return;
    fibre.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    fibre.uc_link = &home;
    makecontext(&fibre, produce, 0);
    for (int i = 0; i < 4; i++)
        consume();
}

#else
#define use_gnu_extras()
#endif

int main(int count, char **arguments)
{
    int sum = 0;
    setvbuf(stdout, NULL, _IONBF, 0);
    pass_values();
    for (int i = 0; i < 10; i++)
        sum += seldom(i * one);
    printf("%d %d\n", is_even(1001 * one), sum);
    jump_and_signal();
    tick();
#ifndef WITHOUT_LIBGCC
    cancel();
#endif
    make_children();
    load(count > 1 ? arguments[1] : "");
    use_gnu_extras();
    FUNCTIONS(PRINT_CALLS)
    return 0;
}

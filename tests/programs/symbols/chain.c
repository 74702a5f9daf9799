/*
 * Known call chains, through every shape of frame. A debugger stops it at each SIGUSR2, and finds
 * the mappings in the file "maps".
 */
#include <alloca.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef __clang__
#define KEPT __attribute__((noinline))
#else
#define KEPT __attribute__((noipa))
#endif

/* Used after each call, so that none becomes a jump. */
volatile int sink;
static volatile int stops_in_leaf = 1;

KEPT static void write_maps(void)
{
    static char text[16384];
    int from = open("/proc/self/maps", O_RDONLY), to = creat("maps", 0600);
    for (ssize_t size; (size = read(from, text, sizeof(text))) > 0;)
        sink = (int)write(to, text, (size_t)size);
    close(from);
    close(to);
}

KEPT void chain_stop(void)
{
    write_maps();
    sink = raise(SIGUSR2);
}

KEPT int chain_leaf(int value)
{
    return value * 3 + sink;
}

KEPT int chain_leaf_with_frame(int value)
{
    volatile int table[12];
    table[value & 7] = value;
    return table[value & 7];
}

/* Compilers open this frame only on the path that needs it. */
KEPT int chain_early_return(int value)
{
    if (value == 0)
        return 7;
    if (stops_in_leaf)
        chain_stop();
    return chain_leaf(value) + chain_leaf_with_frame(value);
}

KEPT int chain_compare(const void *a, const void *b)
{
    sink += chain_early_return(0) + chain_early_return(1);
    return *(const int *)a - *(const int *)b;
}

KEPT int chain_switch(int value)
{
    int pair[] = {2, 1};
    switch (value) {
    case 0:
        return chain_leaf(1) + 1;
    case 1:
        return chain_leaf(sink) * 2;
    case 2:
        sink = 9;
        break;
    case 3:
        qsort(pair, 2, sizeof(int), chain_compare);
        break;
    case 4:
        return chain_leaf(chain_leaf(4)) - 3;
    case 5:
        sink ^= 5;
        break;
    default:
        return -1;
    }
    return pair[0];
}

KEPT int chain_recursive(int depth)
{
    int result = depth ? chain_recursive(depth - 1) : chain_switch(3);
    sink = result;
    return result + depth;
}

KEPT int chain_alloca(int size)
{
    volatile char *bytes = alloca((size_t)size);
    bytes[0] = 1;
    return chain_recursive(2) + bytes[0];
}

KEPT int chain_large_frame(int index)
{
    volatile char bytes[65536];
    bytes[index] = 1;
    return chain_alloca(40 + index) + bytes[index];
}

KEPT int chain_variadic(int count, ...)
{
    va_list values;
    va_start(values, count);
    int result = chain_large_frame(va_arg(values, int));
    result += va_arg(values, int);
    va_end(values);
    return result;
}

KEPT int chain_tail_call(int value)
{
    sink = chain_leaf(value);
    return chain_leaf_with_frame(value);
}

KEPT void chain_handler(int number)
{
    chain_stop();
    sink = number;
}

KEPT void chain_rt_handler(int number, siginfo_t *info, void *context)
{
    chain_stop();
    sink = number + (info == context);
}

KEPT void chain_signalled(int number)
{
    sink = raise(number);
}

KEPT void *chain_thread(void *unused)
{
    chain_stop();
    sink = 1;
    return unused;
}

/* Run one instruction at a time. STEP_LIBC adds far more of the C library. */
KEPT void chain_stepped(void)
{
    stops_in_leaf = 0;
    chain_stop();
    sink = chain_variadic(2, 1, 2) + chain_tail_call(3);
    if (getenv("STEP_LIBC")) {
        char text[100];
        sink = snprintf(text, 100, "%s %d %.2f", "text", sink, sink / 7.0);
        sink = (int)strtol(strchr(text, ' '), NULL, 10) / (sink | 1);
    }
    sink = raise(SIGUSR2);
}

KEPT __attribute__((noreturn)) void chain_never_returns(void)
{
    for (;;) {
        chain_stop();
        if (sink == 0)
            _exit(0);
    }
}

int main(void)
{
    sink = chain_variadic(2, 1, 2);

    struct sigaction plain = {.sa_handler = chain_handler};
    struct sigaction with_info = {.sa_sigaction = chain_rt_handler, .sa_flags = SA_SIGINFO};
    sigaction(SIGHUP, &plain, NULL);
    sigaction(SIGINT, &with_info, NULL);
    chain_signalled(SIGHUP);
    chain_signalled(SIGINT);

    chain_stepped();

    pthread_t thread;
    pthread_create(&thread, NULL, chain_thread, NULL);
    pthread_join(thread, NULL);
    chain_never_returns();
}

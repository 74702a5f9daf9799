/* Small programs, each with the verdict that a checker should reach. One file holds many:
 *
 *     cases          prints "VERDICT NAME" for each
 *     cases NAME     runs one
 *     cases all      runs each in a process of its own, whose threads are named by its number
 */
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define UNSEEN __attribute__((no_sanitize_thread, noinline, unused))

static struct {
    const char *verdict, *name;
    void (*run)(void);
} cases[200];
static int case_count;

#define CASE(expected, function)                                   \
    static void function(void);                                    \
    __attribute__((constructor)) static void list_##function(void) \
    {                                                              \
        cases[case_count].verdict = #expected;                     \
        cases[case_count].name = #function;                        \
        cases[case_count++].run = function;                        \
    }                                                              \
    __attribute__((noinline)) static void function(void)

/* Threads take turns by these, which no checker sees. */
static volatile int turn;

UNSEEN static void end_turn(void)
{
    __sync_fetch_and_add(&turn, 1);
}

UNSEEN static void await_turn(int number)
{
    while (turn < number)
        sched_yield();
    __sync_synchronize();
}

static void *run_function(void *function)
{
    ((void (*)(void))function)();
    return NULL;
}

__attribute__((unused)) static pthread_t start(void (*function)(void))
{
    pthread_t thread;
    if (pthread_create(&thread, NULL, run_function, (void *)function) != 0)
        abort();
    return thread;
}

/* After `setup`, one thread does `first`, and then another does `second`. */
#define IN_TURN(expected, name, setup, first, second)                      \
    static void name##_first(void)                                         \
    {                                                                      \
        first;                                                             \
        end_turn();                                                        \
        await_turn(2);                                                     \
    }                                                                      \
    static void name##_second(void)                                        \
    {                                                                      \
        await_turn(1);                                                     \
        second;                                                            \
        end_turn();                                                        \
    }                                                                      \
    CASE(expected, name)                                                   \
    {                                                                      \
        setup;                                                             \
        pthread_t one = start(name##_first), other = start(name##_second); \
        pthread_join(one, NULL);                                           \
        pthread_join(other, NULL);                                         \
    }

/* The compiler can know nothing of what this returns, or of the memory that it is given. */
UNSEEN static char *hide(const void *pointer)
{
    __asm__ volatile("" : "+r"(pointer) : : "memory");
    return (char *)pointer;
}

#define NUMBER(value) ((size_t)hide((void *)(size_t)(value)))

/* Makes a decision by the value, which is when Memcheck objects. */
UNSEEN static void use(long value)
{
    if (value == 12345)
        sched_yield();
}

/* So that no pointer survives in a dead frame. */
UNSEEN static void wipe_stack(void)
{
    volatile char frames[8192];
    for (size_t i = 0; i < sizeof frames; i++)
        frames[i] = 0;
}

static int run_all(char *program)
{
    int failures = 0;
    for (int i = 0; i < case_count; i++) {
        int status;
        if (fork() == 0) {
            execlp(program, program, cases[i].name, (char *)NULL);
            _exit(127);
        }
        if (wait(&status) < 0 || status != 0)
            failures += fprintf(stderr, "%s ended with %#x\n", cases[i].name, status) > 0;
    }
    return failures != 0;
}

int main(int argc, char **argv)
{
    if (argc > 1 && strcmp(argv[1], "all") == 0)
        return run_all(argv[0]);
    for (int i = 0; i < case_count; i++) {
        char name[16];
        if (argc == 1) {
            printf("%s %s\n", cases[i].verdict, cases[i].name);
        } else if (strcmp(argv[1], cases[i].name) == 0) {
            snprintf(name, sizeof name, "case %d", i);
            prctl(PR_SET_NAME, name, 0, 0, 0);
            cases[i].run();
            wipe_stack();
            return 0;
        }
    }
    return argc > 1;
}

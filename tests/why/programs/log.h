/* What the corpus's programs in C and C++ share: their log, and work that takes a known time. */
#ifndef LOG_H
#define LOG_H

#include <stdint.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <time.h>

#define MS INT64_C(1000000)
/* A function that the corpus expects to be named keeps a frame of its own. */
#ifdef __clang__
#define NAMED __attribute__((noinline, disable_tail_calls))
#else
#define NAMED __attribute__((noinline, noclone, no_icf, optimize("no-optimize-sibling-calls")))
#endif

static inline int64_t clock_ns(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000 * MS + now.tv_nsec;
}

static inline int64_t now_ns(void)
{
    return clock_ns(CLOCK_MONOTONIC);
}

static inline void log_late(int64_t begin_ns, int64_t end_ns)
{
    printf("late %lld %lld\n", (long long)begin_ns, (long long)end_ns);
    fflush(stdout);
}

/* True if what was due at `due_ns` has only now been done, and that is too late. */
static inline int log_if_late(int64_t due_ns)
{
    int64_t end_ns = now_ns();
    if (end_ns - due_ns > 50 * MS)
        log_late(due_ns, end_ns);
    return end_ns - due_ns > 50 * MS;
}

static inline void work_us(int64_t length_us)
{
    int64_t end_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) + length_us * 1000;
    while (clock_ns(CLOCK_THREAD_CPUTIME_ID) < end_ns)
        for (volatile int i = 0; i < 3000; i++) {
        }
}

static inline void name_thread(const char *name)
{
    prctl(PR_SET_NAME, name);
}

#endif

/* The timetable of the programs of unseen_problems.py. */
#ifndef UNSEEN_H
#define UNSEEN_H

#include "log.h"

static int64_t start_ns;

static inline int running(void)
{
    return now_ns() < start_ns + 2000 * MS;
}

/* True once after 0.8 s and once after 1.4 s. `count` is the caller's, and begins at 0. */
static inline int trouble_due(int *count)
{
    if (*count == 2 || now_ns() < start_ns + (800 + 600 * *count) * MS)
        return 0;
    ++*count;
    return 1;
}

static inline void spin_us(int64_t length_us)
{
    int64_t end_ns = now_ns() + length_us * 1000;
    while (now_ns() < end_ns)
        for (volatile int i = 0; i < 3000; i++) {
        }
}

static inline void finish_job(int64_t due_ns)
{
    int64_t end_ns = now_ns();
    if (end_ns - due_ns > 40 * MS)
        log_late(due_ns, end_ns);
}

/* Ends a periodic job and returns when the next is due. Missed periods are dropped. */
static inline int64_t next_period(int64_t due_ns, int period_ms)
{
    finish_job(due_ns);
    for (int64_t end_ns = now_ns(); due_ns <= end_ns;)
        due_ns += period_ms * MS;
    return due_ns;
}

#endif

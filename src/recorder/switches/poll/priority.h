/* The highest real-time priority, for the one process that polls.
 *
 * A poller sees most when nothing can delay it. Two guards keep it from starving the board should
 * its pacing fail: it gives the priority up while it takes over half of the CPU, and the kernel
 * signals it, with the same effect, if it ever stops sleeping. */
#ifndef STINT_RECORDER_SWITCHES_POLL_PRIORITY_H
#define STINT_RECORDER_SWITCHES_POLL_PRIORITY_H

#include <stdbool.h>
#include <stdint.h>

struct former_priority {
    int policy, priority;
};

/* For a measurement of a few microseconds by the calling thread. False if it is not allowed. */
bool priority_borrow(struct former_priority *former);
void priority_give_back(const struct former_priority *former);

struct priority_guard {
    bool is_real_time;                 /* it was allowed, though it may be lowered for now */
    uint64_t judged_ns, judged_run_ns; /* the time and the CPU clock at the last judgement */
};

/* Takes the priority for good, if that is allowed. The process must have only one thread. */
void priority_take(struct priority_guard *guard);
/* Lowers or restores the priority by the recent use of the CPU. Call it at each poll. */
void priority_judge(struct priority_guard *guard, uint64_t now_ns);

#endif

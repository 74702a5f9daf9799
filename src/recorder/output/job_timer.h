/* Times one thread's jobs on the target, as `stint why` does on the host: a job runs from leaving
 * the wait where the thread usually idles until returning to it.
 *
 * There are no names here, so a place is known by its stacks or by the wait channel. */
#ifndef STINT_RECORDER_OUTPUT_JOB_TIMER_H
#define STINT_RECORDER_OUTPUT_JOB_TIMER_H

#include <stdbool.h>
#include <stdint.h>

enum place_clue {
    PLACE_BY_STACK_POINTER,
    PLACE_BY_CHANNEL,
    PLACE_BY_KERNEL_STACK, /* tells apart the waits of one function, which share a stack pointer */
    PLACE_CLUES,
};

/* Zeroed, it knows nothing. */
struct job_timer {
    uint64_t begin_ns; /* of the present job, or of the last */
    uint64_t usual_ns; /* about the median of their lengths */
    unsigned jobs;
    uint32_t place[PLACE_CLUES]; /* of the present sleep, for the caller to set; 0 if unknown */
    struct {
        uint32_t place, lead, sleeps;
    } idle[PLACE_CLUES];
};

/* A stack holds for one sleep, but a channel until the next is reported. */
static inline void job_timer_forget_stack(struct job_timer *timer)
{
    timer->place[PLACE_BY_STACK_POINTER] = timer->place[PLACE_BY_KERNEL_STACK] = 0;
}

/* Takes in a sleep as it ends. Returns whether the thread idled in it. */
bool job_timer_wake(struct job_timer *timer, uint64_t slept_ns, uint64_t now_ns);

/* Whether the present job has taken `threshold_ns` longer than usual. */
bool job_timer_is_late(const struct job_timer *timer, bool is_asleep, uint64_t threshold_ns,
                       uint64_t now_ns);

#endif

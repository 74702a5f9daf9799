/* Finds a thread that waits somewhere new, while it is still there.
 *
 * The waits that explain a stall are rare, and too short for the regular checks to be sure of
 * finding them. So threads are glanced at more often, for their stack pointer and PC alone, and a
 * stack is taken only where those differ from all that were seen lately. */
#ifndef STINT_RECORDER_STACKS_SAMPLER_NEW_WAITS_H
#define STINT_RECORDER_STACKS_SAMPLER_NEW_WAITS_H

#include "base/clock.h"
#include "recorder/stacks/thread_view.h"

/* Finds nearly every wait of 40 ms, at one part in so many of a CPU. */
#define GLANCE_PERIOD_NS (30 * NS_PER_MS)
#define GLANCES_SHARE 200
/* In a process with more threads, only those that the last check found to have run get glances. */
#define THREADS_ALWAYS_GLANCED_AT 4

#define RECENT_WAITS 8

/* Zeroed, it is empty. */
struct recent_waits {
    uint32_t places[RECENT_WAITS];
    unsigned next;
};

/* Glances at a thread. `stat` is the last that was read of it. */
bool waits_somewhere_new(struct thread_view *view, const struct proc_stat *stat,
                         struct recent_waits *recent);

#endif

/* The sampler's loop. sampler.c sleeps and takes orders; samples.c and snapshots.c
 * are its two ways of deciding when to take whose stack. */
#ifndef STINT_RECORDER_STACKS_SAMPLER_LOOP_H
#define STINT_RECORDER_STACKS_SAMPLER_LOOP_H

#include "base/clock.h"
#include "recorder/stacks/sampler/state.h"

#define WAIT_CHECK_PERIOD_NS (100 * NS_PER_MS)
/* How long one thread is awaited before the next is asked to stop. */
#define THREAD_PATIENCE_NS (2 * NS_PER_MS)

/* Something that is done again and again, at a rate that its cost allows. */
struct rhythm {
    uint64_t due_ns, last_ns;
    uint64_t spent_ns; /* since the last time */
    uint64_t cost_ns;  /* a running mean */
    unsigned weight;   /* of that mean, beside the next cost */
};

struct loop {
    struct sampler sampler;
    struct rhythm samples, wait_checks, first_checks, glances, *charged;
    uint64_t settle_ns, tick;
    uint64_t awake_ns, breathed_ns; /* since when it has run; for how long it has stepped aside */
    uint32_t random;
    bool begun, ending, goes_on_checking, ends_first_checks;
    struct buffer orders;
};

/* Reads the thread's `stat`, unless a stop of it is under way. */
const struct proc_stat *sampler_refresh(struct watched_thread *thread);
void sampler_forget_gone(struct sampler *sampler);

/* Sleeps until then, or until an attached thread or the recorder has news. */
void loop_sleep_until(struct loop *loop, uint64_t until_ns, bool sends);

/* Likewise, but for the whole time, and deaf to the recorder. */
void loop_step_aside(struct loop *loop, uint64_t until_ns);

/* Until no more than `stragglers` are still to stop. */
void loop_await_stops(struct loop *loop, unsigned stragglers, uint64_t most_ns);

/* Sets when the rhythm is next due: after `period_ns`, or later if it would otherwise take more
 * than one part in `share` of a CPU. Times vary at random, so as not to keep step with a program's
 * own period. */
void loop_beat(struct loop *loop, struct rhythm *rhythm, uint64_t now_ns, uint64_t period_ns,
               unsigned share);

void loop_begin_first_checks(struct loop *loop, uint64_t now_ns);

/* Goes on until the recorder says stop. */
void loop_sample(struct loop *loop);

/* The recording is over, and was too short for them. */
void loop_end_first_checks(struct loop *loop);

void loop_take_snapshots(struct loop *loop);

#endif

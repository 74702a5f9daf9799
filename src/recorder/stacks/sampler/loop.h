/* The sampler's loop. sampler.c sleeps and takes orders; samples.c, waits.c and snapshots.c decide
 * when to take whose stack, and rhythms.c how much of a CPU that may cost. */
#ifndef STINT_RECORDER_STACKS_SAMPLER_LOOP_H
#define STINT_RECORDER_STACKS_SAMPLER_LOOP_H

#include "base/clock.h"
#include "recorder/stacks/sampler/state.h"

/* At real-time priority it works for about so long at once, and then steps aside for so long. One
 * reading of /proc takes up to 250 us at 250 MIPS, and no thread may be kept waiting for 500. */
#define BURST_NS (150 * NS_PER_US)
#define BREATH_NS (2 * NS_PER_MS)
#define FEW_THREADS 4                /* whose clocks cost less to read than /proc/loadavg */
#define CPU_TICK_NS (10 * NS_PER_MS) /* the unit of /proc's times */
/* How long one thread is awaited before the next is asked to stop. */
#define THREAD_PATIENCE_NS (2 * NS_PER_MS)

/* Something that is done again and again, at a rate that its cost allows. */
struct rhythm {
    unsigned share;   /* it takes one part in so many of a CPU; 0 for no limit */
    int64_t spare_ns; /* what it has left unused of that share, or owes */
    int64_t spare_most_ns;
    uint64_t due_ns, last_ns;
    uint64_t spent_ns; /* since the last time */
    uint64_t cost_ns;  /* a running mean */
};

/* One pass over every thread, to check its wait. It takes as many turns as it needs. */
struct round {
    struct buffer tids;
    size_t done;
    unsigned number;
    uint64_t begin_ns;
    uint64_t first_ns; /* when the rounds last began, after a pause */
    bool is_late, is_last;
};

struct loop {
    struct sampler sampler;
    struct rhythm samples, wait_checks, first_checks, glances, *charged;
    struct round round;
    uint64_t settle_ns, tick;
    uint64_t awake_ns, busy_ns; /* since when it has run; for how long before that */
    int load_fd;                /* /proc/loadavg, or -1 */
    uint32_t random;
    bool begun, ending, goes_on_checking, ends_first_checks;
    struct buffer orders;
    struct buffer ready; /* kept, since musl would map and unmap it at every tick */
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

/* Steps aside if a burst is over, so that no thread is kept from its CPU for long. */
void loop_breathe(struct loop *loop);

/* Sets when the rhythm is next due: after `period_ns`, or later if it would otherwise take more
 * than its share. Times vary at random, so as not to keep step with a program's own period. */
void loop_beat(struct loop *loop, struct rhythm *rhythm, uint64_t now_ns, uint64_t period_ns);

/* Sets the rhythms up; goes on until the recorder says stop. */
void loop_init_rhythms(struct loop *loop);
void loop_follow_rhythms(struct loop *loop);

/* Whether the process may have run since then. Its clock is read once in each turn. */
bool loop_has_run(struct loop *loop, struct watched_process *process, uint64_t since_ns,
                  uint64_t now_ns);
/* Whether it is one of many, and has not been seen to run lately. That costs nothing to ask. */
bool loop_is_dormant(const struct loop *loop, const struct watched_process *process,
                     uint64_t now_ns);

/* One turn of each rhythm. */
void loop_sample_running(struct loop *loop, uint64_t now_ns);
void loop_check_waits(struct loop *loop, uint64_t now_ns);
void loop_glance_at_waits(struct loop *loop, uint64_t now_ns);
void loop_take_first_checks(struct loop *loop, uint64_t now_ns);
void loop_settle(struct loop *loop, uint64_t now_ns);

/* For the threads that were there before the recording. */
void loop_begin_first_checks(struct loop *loop, uint64_t now_ns);
/* The recording is over, and was too short for them. */
void loop_end_first_checks(struct loop *loop);
void loop_begin_checking_waits(struct loop *loop, uint64_t now_ns);
/* Puts a thread that has never been checked in line for that. */
void loop_await_first_check(struct loop *loop, struct watched_thread *thread, uint64_t now_ns);

void loop_take_snapshots(struct loop *loop);

#endif

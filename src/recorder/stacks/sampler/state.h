/* The sampler's state, shared by its loop, which decides when to take a stack, and
 * take.c, which takes and sends it. */
#ifndef STINT_RECORDER_STACKS_SAMPLER_STATE_H
#define STINT_RECORDER_STACKS_SAMPLER_STATE_H

#include "base/idmap.h"
#include "linux/maps.h"
#include "recorder/stacks/sampler/new_waits.h"
#include "recorder/stacks/sampler/sampler.h"
#include "recorder/stacks/sampler/thread_stop.h"
#include "recorder/stacks/thread_view.h"

#define KERNEL_NAMES_BYTES 2048

struct watched_process {
    int32_t pid;
    uint64_t cpu_ns; /* at the last tick */
    uint64_t tick;   /* the last at which that was read */
    uint64_t ran_ns; /* the last tick before which it had run */
    uint64_t
        stirred_ns; /* when it last ran so briefly, after a stop, that we took that for our doing */
    unsigned threads;
    unsigned runs_seen;   /* the ticks at which its clock had moved */
    uint32_t polled_runs; /* for exchange_shows_rest() */
    bool was_dormant;     /* as a turn of sampling began */
    struct stack_finder finder;
};

struct watched_thread {
    struct sampler *sampler;
    struct watched_process *process;
    struct thread_view view;
    struct thread_stop stop;
    struct stack_range range;
    uint64_t stack_start; /* an exec changes it */
    bool gone;

    /* The CPU time that its samples do not yet stand for. */
    int64_t credit_ns;
    uint64_t cpu_ticks;
    bool has_cpu_ticks;

    struct recent_waits recent_waits;
    bool is_dormant; /* the last check found that it had not run */
    bool awaits_first_check;
    bool was_there_first;        /* before the recording, so no other source has its wait */
    uint64_t visited_ns;         /* by a round of checks; 0 if it never was */
    uint64_t runs;               /* when its wait was last checked */
    uint64_t checked_ns;         /* 0 if it never was */
    bool settling;               /* its runs since then are of our making */
    struct thread_stack fragile; /* its registers when a stop last made its call start afresh */

    struct sighting sighting; /* what has been found so far, while a stop is under way */
    struct buffer names;      /* of its kernel frames; only the room is used */
    struct buffer early_copy; /* of its stack, from before the stop */
};

struct sampler {
    struct sampler_plan plan;
    int socket;
    bool is_real_time;
    struct idmap threads, processes;
    unsigned stopping; /* threads that have been asked to stop and have not yet */
    unsigned attached;
    unsigned gone_count; /* of the threads that are still listed */
    unsigned drops_left; /* of threads that are gone, in this turn */
    bool has_woken;      /* a thread has begun `settling` */
    bool told_of_denial;
    uint64_t missed;
    struct buffer output;
};

/* For a thread whose `sighting.stat` has been read: finds out where its stack may lie, which can be
 * slow and must not be done while it is stopped. */
void sampler_prepare(struct watched_thread *thread);

/* Takes the stack of a prepared thread whose `sighting.stat` is fresh. If it is to be stopped for
 * that, the rest happens in sampler_reap(). */
void sampler_take(struct sampler *sampler, struct watched_thread *thread, enum sighting_type type,
                  bool may_stop, uint64_t period_ns);

/* For a thread that is `settling`: false if it has not gone back to sleep yet. */
bool sampler_take_again(struct sampler *sampler, struct watched_thread *thread);

/* Deals with each attached thread that has something to report. */
void sampler_reap(struct sampler *sampler);

void sampler_say_finished(struct sampler *sampler);

#endif

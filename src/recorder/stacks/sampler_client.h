/* The guardian: a process of its own that takes stacks with ptrace and from /proc.
 *
 * It owns every attach, so whatever becomes of the recorder, it finishes the stops that it has
 * begun, lets the threads go and exits. This is the recorder's side of it; watcher.h is the other.
 */
#ifndef STINT_RECORDER_STACKS_SAMPLER_CLIENT_H
#define STINT_RECORDER_STACKS_SAMPLER_CLIENT_H

#include "recorder/stacks/sampler/sampler.h"
#include "recorder/stacks/sampling.h"

/* Zeroed, it is not running. */
struct guardian {
    struct stack_sender *sender;
    int32_t pid;
    int socket;
    bool begun, stopping;
    bool finished;     /* it has taken all that it was to */
    struct idmap told; /* the threads that it knows of */
    struct buffer orders, input;
};

bool guardian_launch(struct guardian *guardian, struct stack_sender *sender,
                     const struct watch_plan *plan, struct error *error);

/* Tells it of every covered thread, and has it begin. */
void guardian_begin(struct guardian *guardian);

/* Whether it is to go on looking at waiting threads. If not, it takes one last look, for the waits
 * that have begun since the one before. */
void guardian_look_at_waits(struct guardian *guardian, bool goes_on);

/* To be called from the source's functions of those names, or `conclude` for the stop; they do
 * nothing if it is not running.
 */
void guardian_observe(struct guardian *guardian, const struct event *record);
void guardian_step(struct guardian *guardian);
void guardian_stop(struct guardian *guardian);
void guardian_close(struct guardian *guardian);

#endif

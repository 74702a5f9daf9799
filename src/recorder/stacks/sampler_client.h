/* The sampler: a process of its own that takes stacks with ptrace and from /proc.
 *
 * It owns every attach, so whatever becomes of the recorder, it finishes the stops that it has
 * begun, lets the threads go and exits. This is the recorder's side of it; sampler/sampler.h is the
 * other.
 */
#ifndef STINT_RECORDER_STACKS_SAMPLER_CLIENT_H
#define STINT_RECORDER_STACKS_SAMPLER_CLIENT_H

#include "base/helper.h"
#include "recorder/stacks/sampler/sampler.h"
#include "recorder/stacks/sampling.h"

/* Zeroed, it is not running. */
struct sampler_client {
    struct stack_sender *sender;
    struct sampler_plan plan;
    struct helper process;
    bool begun, stopping;
    bool finished;        /* it has taken all that it was to */
    struct idmap told;    /* the threads that it knows of */
    uint64_t told_ns;     /* when it was last sent word of one */
    struct buffer untold; /* tids */
    struct buffer orders, input;
};

bool sampler_launch(struct sampler_client *client, struct stack_sender *sender,
                    const struct sampler_plan *plan, struct error *error);

/* Tells it of every covered thread, and has it begin. */
void sampler_begin(struct sampler_client *client);

/* Whether it is to go on looking at waiting threads. If not, it takes one last look, for the waits
 * that have begun since the one before. */
void sampler_check_waits(struct sampler_client *client, bool goes_on);

/* To be called from the source's functions of those names, or `conclude` for the stop; they do
 * nothing if it is not running.
 */
void sampler_observe(struct sampler_client *client, const struct event *record);
void sampler_step(struct sampler_client *client);
void sampler_stop(struct sampler_client *client);
void sampler_close(struct sampler_client *client);

#endif

/* What both sources of stacks are built on: a sender, and a sampler that may be running. */
#ifndef STINT_RECORDER_STACKS_STACK_SOURCE_H
#define STINT_RECORDER_STACKS_STACK_SOURCE_H

#include "recorder/stacks/sampler_client.h"

/* The first member of the source's own structure. Zeroed but for `sender.recorder`, it is ready. */
struct stack_source {
    struct stack_sender sender;
    struct sampler_client sampler;
};

/* For the members of `struct source` that have the same names, or to be called last in them. */
uint64_t stack_source_step(void *self, uint64_t now_ns);
void stack_source_observe(void *self, const struct event *record);
void stack_source_snapshot(void *self, uint64_t now_ns);
void stack_source_conclude(void *self);
/* Frees `self` too. */
void stack_source_close(void *self);

#endif

#include "recorder/stacks/stack_source.h"

#include <stdlib.h>

uint64_t stack_source_step(void *self, uint64_t now_ns)
{
    struct stack_source *source = self;
    sampler_step(&source->sampler);
    return stack_sender_step(&source->sender, now_ns);
}

void stack_source_observe(void *self, const struct event *record)
{
    struct stack_source *source = self;
    stack_sender_observe(&source->sender, record);
    sampler_observe(&source->sampler, record);
}

void stack_source_snapshot(void *self, uint64_t now_ns)
{
    (void)now_ns;
    stack_sender_snapshot(&((struct stack_source *)self)->sender);
}

void stack_source_conclude(void *self)
{
    struct stack_source *source = self;
    sampler_stop(&source->sampler);
    stack_sender_stop(&source->sender);
}

void stack_source_close(void *self)
{
    struct stack_source *source = self;
    sampler_close(&source->sampler);
    stack_sender_free(&source->sender);
    free(self);
}

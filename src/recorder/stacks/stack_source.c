#include "recorder/stacks/stack_source.h"

#include <stdlib.h>

uint64_t sampler_step(void *self, uint64_t now_ns)
{
    struct sampler *sampler = self;
    guardian_step(&sampler->guardian);
    return stack_sender_step(&sampler->sender, now_ns);
}

void sampler_observe(void *self, const struct event *record)
{
    struct sampler *sampler = self;
    stack_sender_observe(&sampler->sender, record);
    guardian_observe(&sampler->guardian, record);
}

void sampler_snapshot(void *self, uint64_t now_ns)
{
    (void)now_ns;
    stack_sender_snapshot(&((struct sampler *)self)->sender);
}

void sampler_conclude(void *self)
{
    struct sampler *sampler = self;
    guardian_stop(&sampler->guardian);
    stack_sender_stop(&sampler->sender);
}

void sampler_close(void *self)
{
    struct sampler *sampler = self;
    guardian_close(&sampler->guardian);
    stack_sender_free(&sampler->sender);
    free(self);
}

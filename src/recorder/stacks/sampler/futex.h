/* The futex that a thread waits on, and who holds it: found from outside, by reading alone. */
#ifndef STINT_RECORDER_STACKS_SAMPLER_FUTEX_H
#define STINT_RECORDER_STACKS_SAMPLER_FUTEX_H

#include "recorder/stacks/thread_view.h"

struct futex_wait {
    uint64_t address;  /* 0 if the thread waits on none */
    int32_t owner_tid; /* what a lock's words would have there: believe only a tid that is known */
    bool inherits;     /* priority */
};

/* The address that a call waits on, or 0. */
uint64_t futex_waited_on(const struct system_call *call);

/* Before Linux 2.6.39, the owner can be read only while the thread is stopped. */
struct futex_wait futex_wait_read(struct thread_view *view, const struct system_call *call);

#endif

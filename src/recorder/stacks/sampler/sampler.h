/* The sampler's process, and the messages between it and the recorder.
 */
#ifndef STINT_RECORDER_STACKS_SAMPLER_SAMPLER_H
#define STINT_RECORDER_STACKS_SAMPLER_SAMPLER_H

#include "base/stack_image.h"
#include "linux/proc.h"
#include "recorder/poll_exchange.h"
#include "recorder/stacks/sampler/futex.h"

struct sampler_plan {
    uint64_t period_ns; /* between samples of running threads; 0 for none */
    bool frugal;        /* lengthens the period so as to use little of the CPU */
    bool checks_first;  /* once at every thread that is already waiting, a few at a time */
    /* Whether a thread may be stopped for a sample or the first check; and in any other wait. */
    bool may_stop, may_stop_for_waits;
    bool may_catch;     /* a running thread by a perf event, which spares it the stop */
    unsigned snapshots; /* so many times every thread, whatever it does, and nothing else */
    size_t stack_bytes;
    int cpus;
    bool is_small_board;
    volatile struct poll_exchange *exchange; /* or NULL */
};

enum order_type {
    ORDER_WATCH,
    ORDER_FORGET,
    ORDER_BEGIN,
    ORDER_CHECK_WAITS,
    ORDER_CHECK_WAITS_ONCE_MORE,
    ORDER_END_FIRST_CHECKS,
};

/* The recorder closes its end to say stop. */
struct sampler_order {
    int32_t type, pid, tid;
};

enum sighting_type {
    SIGHTING_RUNNING,
    SIGHTING_WAITING,
    SIGHTING_STILL_WAITING, /* with the same stack, after a stop woke it */
    SIGHTING_DENIED,        /* the first thread that could not be stopped */
    SIGHTING_FINISHED,
};

/* It is followed by `names_size` bytes, the kernel's frames as lines of text, and then the stack.
 */
struct sighting {
    uint32_t size; /* with what follows */
    uint32_t names_size;
    int type, cause;
    uint64_t time_ns, period_ns;
    uint64_t taken_ns; /* for SIGHTING_STILL_WAITING, the time of the sighting that has the stack */
    uint64_t missed;   /* so many before this one found no room in the socket */
    bool is_woken;     /* by a stop, after which a wait begins again */
    struct futex_wait futex;
    struct proc_stat stat;
    struct thread_stack stack;
};

/* For either end: sends and drops what the socket has room for. False if the other end is gone. */
bool sampler_send(int socket, struct buffer *bytes);

/* Serves the recorder at the other end of `socket` until that closes and no thread is attached. */
void sampler_run(int socket, const struct sampler_plan *plan);

#endif

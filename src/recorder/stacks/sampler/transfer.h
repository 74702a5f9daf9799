/* A read, write or the like that a stop has cut short, and the calls that would finish it.
 *
 * Each of those is the thread's own call again, with its flags, so a seccomp filter allows it. What
 * it needs in memory, such as a shorter iovec, is put just below the thread's stack. */
#ifndef STINT_RECORDER_STACKS_SAMPLER_TRANSFER_H
#define STINT_RECORDER_STACKS_SAMPLER_TRANSFER_H

#include "recorder/stacks/thread_view.h"

#define SOCKETCALL_ARGUMENTS 6

struct transfer {
    struct thread_view *view;
    struct system_call call;
    enum call_kind kind;                           /* that of the inner call, for socketcall() */
    unsigned long arguments[SOCKETCALL_ARGUMENTS]; /* likewise */
    unsigned long done;                            /* bytes, or messages */
    unsigned long asked;                           /* by the last of transfer_rest()'s calls */
    bool is_peek; /* while `done` is 0, the call's own result stands */
};

/* Whether the call has moved something, but less than it was asked to. It does not use the first
 * argument, which some CPUs make costly to find. */
bool transfer_is_short(struct transfer *transfer, struct thread_view *view,
                       const struct system_call *call);

/* Whether that can only be for an interruption, or going on would do no harm. A short read of a
 * pipe, or of a datagram, is whole. */
bool transfer_may_go_on(struct transfer *transfer, unsigned long first_argument);

/* The call that moves the next part, for a stopped thread. False if none is left. */
bool transfer_rest(struct transfer *transfer, unsigned long stack_pointer,
                   struct system_call *rest);

/* Counts what that call returned. */
void transfer_add(struct transfer *transfer, long result);

/* Whether this is a write that a pipe takes whole or not at all, and so simply starts again. */
bool transfer_is_atomic(const struct thread_view *view, const struct system_call *call);

/* Whether a thread that sleeps in this call may have part of its data, which nothing here could
 * complete: a terminal gives what it has, however many bytes it was set to wait for. */
bool transfer_is_from_terminal(const struct thread_view *view, const struct system_call *call);

#endif

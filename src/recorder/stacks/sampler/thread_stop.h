/* Stops one thread with ptrace and lets it go again, so that its program cannot tell.
 *
 * A stop makes some calls fail with EINTR, and cuts a long read or write short; both are undone. A
 * signal that comes meanwhile is passed on. Nothing here waits: the caller reaps the thread's
 * reports with waitpid() and hands them over. */
#ifndef STINT_RECORDER_STACKS_SAMPLER_THREAD_STOP_H
#define STINT_RECORDER_STACKS_SAMPLER_THREAD_STOP_H

#include "base/error.h"
#include "recorder/stacks/sampler/transfer.h"

enum stop_phase {
    STOP_NONE,
    STOP_ASKED,
    STOP_HELD,
    /* Attached still, while the thread makes a call that finishes its read or write. */
    STOP_TRANSFER_ENTERING,
    STOP_TRANSFER_LEAVING,
    /* Likewise, while it is led to where the kernel will restart its call. */
    STOP_RESTART_ENTERING,
    STOP_RESTART_LEAVING,
};

/* Zeroed but for the ids and the view, it is ready. */
struct thread_stop {
    int32_t pid, tid;
    struct thread_view *view;
    enum stop_phase phase;
    struct cpu_state state; /* while it is held */
    bool restarted;         /* the last stop made a call start afresh, with its whole timeout */

    bool seized; /* or else attached, which sends SIGSTOP: the only way before Linux 3.4 */
    int signal;
    uint8_t was; /* enum thread_state */
    struct transfer transfer;
};

/* A thread in STATE_STOPPED, as after Ctrl-Z, is left alone on kernels where a detach would resume
 * it. False with errno. */
bool thread_stop_ask(struct thread_stop *stop, uint8_t state);

/* Takes a status from waitpid(). True if the thread is now held, and must be released. */
bool thread_stop_take(struct thread_stop *stop, int status);

void thread_stop_release(struct thread_stop *stop);

/* Lets go of a thread that reports under an id that was not asked, as after an exec. */
void thread_stop_adopt(int32_t tid, int status);

/* Says what denies us the process, from errno. */
bool ptrace_explain_refusal(int32_t pid, struct error *error);

#endif

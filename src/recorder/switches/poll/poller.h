/* The poller: a process that does nothing but glance at the kernel's counters, at real-time
 * priority, and send what it sees to the recorder. docs/polling.md explains the method.
 *
 * All other work, from encoding to the link, stays with the recorder at its ordinary priority. The
 * poller draws no conclusions about order or time; the host's solver does that.
 *
 * There are two ways to glance: at the kernel's memory (mem/) and at /proc (proc/). This is what
 * they share. */
#ifndef STINT_RECORDER_SWITCHES_POLL_POLLER_H
#define STINT_RECORDER_SWITCHES_POLL_POLLER_H

#include "format/packed_polls.h"
#include "linux/thread_counters.h"
#include "recorder/recorder.h"
#include "recorder/switches/poll/abilities.h"
#include "recorder/switches/poll/pace.h"
#include "recorder/switches/poll/priority.h"

/* A glance starts nothing new after this long, which leaves room for one slow reading within the
 * 300 us by which it may delay the board's most urgent thread. */
#define GLANCE_NS (180 * NS_PER_US)

/* What the recorder wants of the poller. */
enum poller_order {
    POLLER_REHEARSE, /* poll, but report only threads' births, names and deaths */
    POLLER_REPORT,
    POLLER_REPORT_LESS, /* the link is behind */
    POLLER_STOP,
};

/* A thread's files, and what waits.c knows of where it sleeps. */
struct watched_thread {
    struct thread_files files;
    bool is_traced;
    bool has_wchan;   /* false once it has turned out to be missing or forbidden */
    uint8_t state;    /* enum thread_state; STATE_READY stands for running too */
    uint32_t channel; /* a hash of `wchan` in this sleep, or 0 if that has not been read */
    uint32_t reported_channel;
    bool wants_channel; /* in this look at it */
    bool is_astray; /* its channel is new, and readers take it for that of each later sleep too */
    uint64_t asleep_ns, reported_ns;
    uint64_t due_ns; /* when to look at this sleep; 0 if it is not on the poller's list */
    struct watched_thread *sooner, *later;
};

struct poller {
    /* The recorder sets these before it forks. The poller's copy of it lists the first threads. */
    struct recorder *recorder;
    struct poll_abilities abilities;
    struct pace pace;
    int pipe;

    int32_t own_tid;
    struct priority_guard priority;

    /* The poll in progress. The loop sets the first four, and the glance the rest. */
    unsigned number;
    uint32_t slept_ns;        /* as asked for */
    bool begins_batch;        /* a reader may join here, so all runnable threads are reported */
    bool is_last;             /* so nothing can be left for later */
    uint64_t now_ns, last_ns; /* when the poller got the CPU for it, and for the poll before */
    uint64_t settled_ns;      /* no birth will be dated before this */
    uint64_t cost_ns;         /* of the poll before */
    uint64_t ended_ns;        /* when that went to sleep, if the method needs to know; at first 0 */
    bool is_busy;             /* as for pace_rest_ns() */
    bool is_swamped;          /* so many threads ran that the next glance might not finish */
    bool is_hurried;          /* it has been long already, so chores must wait */

    bool is_reporting;
    struct poll_packer packer;
    uint64_t batch_ns;
    struct buffer batch, unsent;
    size_t written; /* of `unsent` */

    struct watched_thread *first_due, *last_due; /* the sleeps that waits.c is to look at */
    uint64_t waits_paid_ns; /* when their share of the CPU will have paid for its readings */
};

struct poll_method {
    /* Learns the system's threads, before the poller has its priority, and returns its state. */
    void *(*prepare)(struct poller *poller, const void *context);
    /* `woke_ns` is the first reading of the clock after the sleep. */
    void (*glance)(void *self, uint64_t woke_ns);
    bool needs_end_time; /* even where CPU clocks are fine */
};

extern const struct poll_method proc_method;
/* Its context is a struct kernel_layout. */
extern const struct poll_method mem_method;

/* The poller's whole life. It writes a struct event and then its data for each record, starting
 * with a HORIZON once it is polling. */
void poller_run(struct poller *poller, const struct poll_method *method, const void *context);

/* The rest is for the methods. */

/* The flags of a POLL that tell how this kernel's clocks move. */
static inline unsigned poller_clock_flags(const struct poller *poller)
{
    return (poller->abilities.coarse_accounting ? POLL_UNTIMED : 0) |
           (poller->abilities.coarse_timers ? POLL_AT_TICK : 0);
}

/* By how much the steps of a usable CPU clock put every edge in doubt. */
static inline uint64_t poller_blur_ns(const struct poller *poller)
{
    uint64_t step_ns = poller->abilities.accounting_step_ns;
    return !poller->abilities.coarse_accounting && step_ns > 2 * NS_PER_US ? 2 * step_ns : 0;
}

/* Takes a POLL and then the other kinds that describe its interval. */
void poller_report(struct poller *poller, const struct event *record);
/* Any other record. THREAD_START, THREAD and THREAD_EXIT go to the recorder's list of threads. */
void poller_send(struct poller *poller, const struct event *record);
void poller_send_birth(struct poller *poller, const struct thread_files *thread, int32_t parent_tid,
                       uint64_t time_ns);
/* Uses the name, policy and base priority. */
void poller_send_description(struct poller *poller, int32_t tid, const struct proc_stat *stat,
                             uint64_t time_ns);

/* waits.c: says where threads sleep, in the time that glances leave. */

/* The thread has just been found in a new sleep, or awake again. */
void waits_note(struct poller *poller, struct watched_thread *thread);
/* Call it before the thread is freed. It closes the files too. */
void waits_forget(struct poller *poller, struct watched_thread *thread);
void waits_report_due(struct poller *poller);
/* A hash of the text of `wchan`; never 0. */
uint32_t channel_of(const char *text);

#endif

/* The inside of the solver. An interval is the time between two polls, and goes through four steps:
 *
 *   spread.c     puts each claim of run time into the intervals where it fits; with missed.c
 *   attribute.c  picks who had each CPU at the two ends, and divides time that has no thread
 *   arrange.c    lays the stints out by the scheduler's rules (plan.h), and bounds their errors
 *   switches.c   turns the layout into records
 *
 * With several CPUs, ledger.c first takes the claims that it can place by itself. */
#ifndef STINT_RESOLVE_SOLVER_INTERVAL_H
#define STINT_RESOLVE_SOLVER_INTERVAL_H

#include "base/clock.h"
#include "format/event.h"

#include <glib.h>

/* The error of the poller's own timing: shorter gaps are closed, and shorter remainders dropped. */
#define CRUMB_NS (8 * NS_PER_US)
/* A time from the kernel that is this near a poll, or another such time, is the same switch. */
#define SNAP_NS (4 * CRUMB_NS)
/* By so much at most, the kernel's record of a thread that runs on another CPU is behind. */
#define LONGEST_TICK_NS (10 * NS_PER_MS)
/* A trace is not trusted, and this bounds the work that one interval can cause. */
#define MOST_SHARES 2048

/* Runs a statement with `item` pointing to each element of a GArray of `type`. */
#define ARRAY_EACH(type, item, array)                                \
    for (guint item##_at = 0; item##_at < (array)->len; item##_at++) \
        for (type *item = &g_array_index(array, type, item##_at); item; item = NULL) /* NOLINT */

/* One thread in one interval. Every thread that is runnable at either end has one. */
struct thread_share {
    int32_t tid, pid;
    int cpu, prio;
    uint8_t before, after; /* enum thread_state; STATE_READY stands for running too */
    uint8_t shown;         /* the state that the records so far leave it in */
    bool is_seen;          /* `after` is what the poll read, and not carried over */
    bool has_moved;        /* the two polls saw it on different CPUs */
    bool ran;              /* for certain, even if run_ns is not known */
    bool counted;          /* sleeps and preemptions are all that there were */
    bool is_one_burst;     /* it slept, if at all, only at the end */
    bool is_brief;         /* by its nature */
    bool guessed;          /* run_ns is a part of a pool */
    bool token;            /* stands for a run that is known only to have happened */
    bool is_head, is_tail; /* had the CPU first; last */
    unsigned sleeps, preemptions;
    unsigned brevity; /* its runs that polls missed, for each poll that saw one */
    uint64_t run_ns;
    uint64_t left_ns, left_error_ns; /* when it last left the CPU; 0 if unknown */
    uint64_t last_stint_ns;          /* the length of the stint that ended then; 0 if unknown */
    uint64_t due_ns;   /* when its rhythm says that it wakes; 0 if that is not in the interval */
    uint64_t doubt_ns; /* how far outside the interval its runs may really lie */
};

/* Time of a process that no thread has been given yet. */
struct process_time {
    int32_t pid;
    int cpu;
    uint64_t run_ns, doubt_ns;
};

/* What a record says was run at some time after since_ns. */
struct run_claim {
    struct thread_share of; /* its tid is TID_UNKNOWN for a process */
    uint64_t since_ns;
    bool has_stayed; /* on one CPU, for certain */
    bool is_sole;    /* no other thread of its process has missed runs */
    unsigned missed; /* runs of unknown length, in place of run_ns */
    uint8_t turn;    /* in which spread.c places it */
};

struct poll_interval {
    uint64_t begin_ns, end_ns;
    unsigned flags;      /* enum poll_flag */
    bool begins_settled; /* the poll before had POLL_SETTLED */
    int cpus;
    int32_t own_tid;
    int own_cpu; /* where the recorder had the first own_ns */
    int end_cpu; /* where it polled at the end */
    uint64_t own_ns, stray_ns, blur_ns, late_ns;
    unsigned idle_stints, unexplained; /* as in the POLL; late claims explain more */
    uint64_t spilled_ns;               /* how long after its end its poll was still reading */
    GArray *shares, *pools, *claims;
    GArray *placed; /* the ledger's stints, which are in no share's run_ns */
};

/* A claim being spread over intervals[first] to intervals[last]. */
struct spreading {
    struct poll_interval **intervals;
    guint first, home, last; /* `home` is where it was made */
    const struct run_claim *claim;
    uint64_t left_ns; /* as claimed, if that is possible; else 0 */
    uint64_t rest_ns, doubt_ns;
    uint64_t lag_ns;       /* the further doubt where the kernel's count may have been behind */
    guint lowest, highest; /* that were given some */
};

/* A stretch of one thread on one CPU. */
struct solved_stint {
    struct thread_share *share; /* NULL for the recorder, idle and unknown */
    int32_t tid, pid;
    int cpu, prio;
    uint64_t begin_ns, end_ns;
    uint64_t begin_error_ns, end_error_ns;
    uint8_t left_in;     /* enum thread_state */
    bool begin_is_guess; /* even if its order among the others is right */
    bool needs_errors;   /* for arrange.c */
};

/* What the records so far say of a CPU. */
struct cpu_shown {
    int32_t tid;
    int prio;
    uint8_t left_in;
    uint64_t error_ns;
    uint64_t calm_ns; /* the last time when no thread could have been waiting unseen */
    int32_t tail_tid;
};

struct switch_writer {
    void (*put)(void *context, struct event *event);
    void *context;
    GHashTable *rhythms;            /* by tid */
    GArray *cpus;                   /* of struct cpu_shown */
    GArray *stints, *stints_of_cpu; /* scratch */
};

static inline uint64_t distance_ns(uint64_t one_ns, uint64_t other_ns)
{
    return MAX(one_ns, other_ns) - MIN(one_ns, other_ns);
}

static inline bool is_ready_throughout(const struct thread_share *share)
{
    return share->before == STATE_READY && share->after == STATE_READY;
}

/* Real-time threads run in order of priority, and the rest in no order that can be known. */
static inline int rank_of(const struct thread_share *share)
{
    return MIN(share->prio, PRIO_FIRST_NICE);
}

/* Whether the thread may be what kept the recorder from polling, and so have run last. */
static inline bool may_have_delayed(const struct poll_interval *interval,
                                    const struct thread_share *share)
{
    return interval->late_ns && interval->cpus == 1 && rank_of(share) < PRIO_FIRST_NICE &&
           share->before != STATE_READY && share->after != STATE_READY;
}

/* Where nothing is timed, a long wait for a poll leaves nothing to go on. */
static inline bool interval_is_blind(const struct poll_interval *interval)
{
    return interval->flags & POLL_UNTIMED && interval->late_ns > 5 * NS_PER_MS;
}

/* Who had the time that no thread has been given. */
static inline int32_t interval_free_tid(const struct poll_interval *interval)
{
    bool is_unknown = interval->flags & POLL_STRANGERS || interval->unexplained ||
                      interval_is_blind(interval) ||
                      (interval->flags & POLL_BALANCED && !interval->idle_stints);
    return is_unknown ? TID_UNKNOWN : TID_IDLE;
}

/* Whether both polls interrupted `cpu`, which brings the kernel's counts there up to date. */
static inline bool interval_is_counted(const struct poll_interval *interval, int cpu)
{
    return cpu == interval->own_cpu && cpu == interval->end_cpu;
}

/* When the CPU became free for others. */
static inline uint64_t interval_opens_ns(const struct poll_interval *interval, int cpu)
{
    return interval->begin_ns + (cpu == interval->own_cpu ? interval->own_ns : 0);
}

/* NULL if there is none. CPU_NONE stands for any. */
struct thread_share *interval_share(const struct poll_interval *interval, int32_t tid);
struct process_time *interval_pool(const struct poll_interval *interval, int32_t pid, int cpu);
/* Adds a share, asleep at both ends, for the thread of `like`. Pointers to others go stale. */
struct thread_share *interval_add_share(struct poll_interval *interval,
                                        const struct thread_share *like);
/* The same, unless the thread has one. */
struct thread_share *interval_get_share(struct poll_interval *interval,
                                        const struct thread_share *like);
/* The time on `cpu` that nobody has been given. */
uint64_t interval_free_ns(const struct poll_interval *interval, int cpu);

/* Settles the claims of intervals[at]. They reach back to any of the `count`, and on to the next.
 */
void spread_claims(struct poll_interval **intervals, guint count, guint at);
void spread_missed(const struct spreading *spreading);

/* `next` may be NULL. `tail_tid` had the CPU before the interval, and is updated. */
void attribute_cpu(struct poll_interval *interval, const struct poll_interval *next, int cpu,
                   int32_t *tail_tid);

/* Fills `stints` with the whole of the interval on `cpu`, in order. */
void arrange_cpu(const struct poll_interval *interval, int cpu, GArray *stints);

/* Does that for all but the poller's own stint, with no search for the order and no errors. */
void pack_cpu(const struct poll_interval *interval, int cpu, GArray *stints);

/* Sets the `due_ns` of the shares. */
void rhythms_predict(GHashTable *rhythms, struct poll_interval *interval);
/* `is_known`: the time is not a guess. */
void rhythms_note_wakeup(GHashTable *rhythms, int32_t tid, uint64_t time_ns, bool is_known);

void switches_write(struct switch_writer *writer, struct poll_interval *interval,
                    const struct poll_interval *next);

#endif

/* Finds the times that threads were held up, and follows each to its root.
 *
 * It makes passes of its own: one learns each thread's habits and, unless that clears them all, one
 * finds what departs from them. wording/stall_text.h turns the result into sentences and JSON.
 * docs/why.md has the rules. */
#ifndef STINT_ANALYSIS_STALLS_H
#define STINT_ANALYSIS_STALLS_H

#include "analysis/histogram.h"
#include "analysis/selection.h"

enum stall_cause {
    CAUSE_UNKNOWN,
    CAUSE_PREEMPTED,
    CAUSE_LOCK,
    CAUSE_INVERSION,
    CAUSE_DEADLOCK,
    CAUSE_IRQ,
    CAUSE_IO,
    CAUSE_PAGE_FAULT,
    CAUSE_THROTTLED,
    CAUSE_OVERRUN,
    CAUSE_SLEEP,
    CAUSE_TIMEOUT,
    CAUSE_PEER,
    CAUSE_HANG,
    CAUSE_COUNT,
};

/* How a stall was noticed. */
enum stall_symptom {
    SYMPTOM_HELD_UP,    /* ready, or waiting for something other than work */
    SYMPTOM_LATE_START, /* a periodic thread's cycle began late */
    SYMPTOM_LONG_CYCLE, /* or took too long */
    SYMPTOM_DEADLINE,   /* a span of stint.h missed its deadline */
    SYMPTOM_LONG_JOB,   /* a job of a thread that is not periodic took too long */
    SYMPTOM_BACKLOG,    /* it never got to the end of the work that it was being given */
};

/* What a thread waits for, going by the names in its stack. The later are the more telling. */
enum place_kind {
    PLACE_UNKNOWN,
    PLACE_OTHER,     /* outside the kernel, so it may be anything */
    PLACE_KERNEL,    /* in the kernel, and none of the following */
    PLACE_TIMER,     /* for a time of its choice */
    PLACE_FUTEX,     /* for another thread, which may have a lock or work for it */
    PLACE_POLL,      /* for any of several descriptors, or a timeout */
    PLACE_INPUT,     /* for data or a signal */
    PLACE_CONDITION, /* for another thread's word */
    PLACE_OUTPUT,    /* for room in a pipe or socket */
    PLACE_CHILD,     /* for a process or thread to end */
    PLACE_SEMAPHORE,
    PLACE_LOCK,
    PLACE_PARKED, /* for work, whatever the thread's routine */
    PLACE_FAULT,
    PLACE_KIND_COUNT,
};

/* What a link's thread was doing. */
enum link_kind {
    /* These lead on to a link whose thread is their `other`. */
    LINK_LOCK,     /* waiting for a lock that `other` held */
    LINK_WAKER,    /* asleep until `other` woke it */
    LINK_HANDOVER, /* it had let go of the lock, and `other` had taken it first */
    /* These end a chain. */
    LINK_PREEMPTED,     /* ready while `other` ran */
    LINK_UNPREEMPTIBLE, /* ready while `other` ran, although that is less urgent */
    LINK_IRQ,           /* kept from the CPU by interrupt `irq` */
    LINK_RT_LIMIT,      /* ready after `other` used up the real-time share of the CPU */
    LINK_QUOTA,         /* ready after its cgroup used up its quota */
    LINK_RUNNING,
    LINK_FAULTING,
    LINK_KERNEL,     /* waiting for a device, or inside the kernel */
    LINK_ASLEEP,     /* by its own choice, or for something that the trace does not show */
    LINK_TIMEOUT,    /* waiting for something that did not come in time */
    LINK_UNANSWERED, /* or that had not come by the end */
    LINK_CIRCLE,     /* waiting for a lock that `other`, earlier in the chain, holds */
    LINK_ABANDONED,  /* it ended, holding the lock */
    LINK_NO_HOLDER,  /* waiting for a lock whose holder is not known */
    LINK_CPU_IDLE,   /* ready while the CPU was idle */
    LINK_CPU_UNSEEN, /* ready, and the trace does not say who had the CPU */
    LINK_STOPPED,
    LINK_UNSEEN, /* the trace does not say */
};

#define NO_SYSCALL (-1)

struct link_piece {
    uint64_t begin_ns, end_ns;
};

struct stall_link {
    enum link_kind kind;
    enum stall_cause cause; /* of the last link; in the others, that of the stall */
    const struct thread *thread, *other;
    int prio, other_prio;      /* in force at the time */
    uint64_t begin_ns, end_ns; /* from its first moment to its last */
    uint64_t total_ns;         /* how much of that it accounts for */
    /* Which parts, in order, if they were asked for. Where there are very many, or the time was
     * only sampled, these are some of them. */
    const struct link_piece *pieces;
    unsigned piece_count;
    int cpu;
    uint32_t stack;              /* where `thread` was; 0 if unknown */
    uint32_t other_stack;        /* where `other` ran, or took the lock */
    enum place_kind place_kind;  /* of its wait */
    const char *kernel_function; /* in which `thread` waited, or NULL */
    const char *traced_call;     /* that whoever ran or waited was in for most of it; or NULL */
    uint64_t lock;               /* its address */
    const char *lock_name;       /* or NULL */
    uint8_t lock_type, lock_flags;
    const char *irq_name; /* of LINK_IRQ, or of what ended a LINK_KERNEL; or NULL */
    int syscall, abi;     /* the call that `thread` was in, or NO_SYSCALL */
    bool iowait;
    bool inferred; /* it rests on polls, or on what the thread usually does */
};

struct stall {
    const struct thread *thread;
    int prio;
    enum stall_symptom symptom;
    uint64_t begin_ns, end_ns;
    uint64_t uncertainty_ns;
    bool unfinished;      /* it lasted to the end of the trace */
    uint64_t expected_ns; /* the deadline, or the usual length of the cycle; else 0 */
    const char *span;     /* the name of the span that missed its deadline, or NULL */

    const struct thread *feeder; /* of a backlog: the periodic thread that gave it its work */
    uint64_t feeder_cycles;      /* meanwhile */
    uint64_t catch_up_ns;        /* how much longer than usual it then worked before it idled */

    enum stall_cause cause;
    const struct thread *culprit; /* the chain's far end; NULL for an interrupt or the unknown */
    bool cause_is_sure;           /* it accounts for most of the time, on firm evidence */
    bool confident;               /* and so does the chain */
    bool is_estimated;            /* the split of its time is from samples of it */
    uint64_t cause_ns[CAUSE_COUNT];
    struct stall_link *chain; /* its pieces follow it, in the same allocation */
    unsigned links;           /* at least 1 */
    unsigned group;           /* an index into `groups` */
};

/* Stalls with the same cause, culprit and lock, of one thread or of a pool: threads with the same
 * name, priority and program. */
struct stall_group {
    const struct stall *worst;
    uint64_t count, total_ns;
    unsigned threads;
};

/* A thread or interrupt handler that used a CPU that a watched thread uses. */
struct competitor {
    const struct thread *thread; /* NULL for an interrupt handler */
    int prio;
    const char *irq_name;
    uint64_t run_ns, longest_ns;
    uint64_t preemptions; /* how often it took the CPU from the watched thread */
};

struct thread_timing {
    const struct thread *thread;
    int prio;                        /* that it usually ran at */
    const struct histogram *latency; /* from being woken, or its timer's being due, to running */
    uint64_t cycles;
    uint64_t period_ns;      /* 0 unless it is periodic */
    uint64_t jitter_ns;      /* the standard deviation of the time from one start to the next */
    uint64_t longest_gap_ns; /* the longest such time */
    uint64_t worst_late_ns;  /* the most that it was held up, or that a job took beyond the usual */
    uint64_t threshold_ns;   /* what counted as a stall */
    GArray *competitors;     /* struct competitor, most urgent first */
};

/* Why a trace that shows no stall of a thread could hide one. */
enum doubt_kind {
    DOUBT_NONE,
    DOUBT_BLURRED,     /* its switches are not timed well enough to tell */
    DOUBT_UNSEEN_CPU,  /* it slept while nothing shows who had the CPU, or when it was woken */
    DOUBT_SILENCE,     /* a periodic thread left out cycles, and nothing shows why */
    DOUBT_NEVER_IDLED, /* so its jobs cannot be told apart, though another thread keeps time */
};

struct doubt {
    enum doubt_kind kind;
    const struct thread *thread;
    uint64_t begin_ns, end_ns;
};

#define STALLS_KEPT_MOST 10000
#define TIMINGS_MOST 200

struct stalls {
    GPtrArray *list;       /* struct stall *, worst first */
    GArray *groups;        /* struct stall_group, worst first */
    uint64_t omitted;      /* shorter ones, which were only counted because there were so many */
    GArray *timings;       /* struct thread_timing of the watched threads, most urgent first */
    unsigned watched;      /* how many threads were */
    unsigned untimed;      /* of those, how many ran but are beyond TIMINGS_MOST */
    bool exact;            /* switches were seen, not worked out from polls */
    bool saw_every_switch; /* as pass_is_exact() says */
    uint64_t blur_ns;      /* how uncertain the time of a switch usually is */
    uint64_t lost;         /* as in struct pass */
    unsigned lost_classes;
    struct doubt doubt; /* the longest */

    const struct selection *selection;
    bool with_pieces;
    struct habit_survey *survey;
    GStringChunk *names;
    GHashTable *shared_names; /* that several threads have */
};

/* Looks at the selected threads; if none were named, at the recorded program's, or else at all but
 * the kernel's. `threshold_ns` is what counts as a stall, or 0 to judge each thread by its habits.
 * `with_pieces` gives each link those. The selection must outlive the result. */
struct stalls *stalls_find(const struct selection *selection, uint64_t threshold_ns,
                           bool with_pieces);
void stalls_free(struct stalls *stalls);

static inline uint64_t stall_duration_ns(const struct stall *stall)
{
    return stall->end_ns - stall->begin_ns;
}

#endif

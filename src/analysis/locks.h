/* Waits and holds summed for each lock, and the faults that they show.
 *
 * Locks of one program that have the same name are summed together: those made at one place, and
 * the same variable in forked processes. Findings tell them apart by address. */
#ifndef STINT_ANALYSIS_LOCKS_H
#define STINT_ANALYSIS_LOCKS_H

#include "analysis/pass.h"

/* So many intervals, how long they took, and the longest. */
struct time_total {
    uint64_t count, sum_ns, worst_ns;
    uint64_t worst_begin_ns;
    const struct thread *worst_thread;
};

/* The waits at one stack, for a lock that was taken, or then signalled, at one other site. */
struct wait_site {
    uint32_t stack, other_site;
    struct time_total waits;
    const struct thread *other; /* the holder or signaller in the worst wait; or NULL */
};

struct take_site {
    uint32_t site;
    uint64_t acquisitions;
    struct time_total holds;
};

struct lock_total {
    uint32_t index; /* in `locks.totals` */
    char *name;
    const struct thread *process; /* the main thread of the first that used it */
    uint8_t type;                 /* enum lock_type; LOCK_WRITE for any read-write lock */
    uint8_t flags;                /* LOCK_INHERITS and LOCK_ROBUST */
    bool is_for_work;             /* a futex whose waiters' stacks show that it is no lock */
    uint64_t instances;           /* addresses that have had this name */
    uint64_t acquisitions, signals, timeouts;
    struct time_total waits;
    struct time_total holds;             /* only where every operation was recorded */
    struct idmap wait_sites, take_sites; /* of those structures */
};

/* One wait or hold, cut to the range. */
struct lock_interval {
    const struct thread *thread;
    const struct lock_total *lock;
    uint64_t address;
    uint8_t type; /* as it was asked for, so LOCK_READ or LOCK_WRITE */
    uint64_t begin_ns, end_ns;
    uint32_t stack; /* of a hold, only its site */
    /* Of a wait: who held the lock as it began, or else who ended it; and where. Or NULL and 0. */
    const struct thread *other;
    uint32_t other_site;
    bool timed_out;
};

struct lock_observer {
    void *self;
    /* Either may be NULL. Each is called as the interval ends, or the range does. */
    void (*wait)(void *self, const struct lock_interval *wait);
    void (*hold)(void *self, const struct lock_interval *hold);
    /* May be NULL. The lock was taken `count` times; `at` has no length. */
    void (*taken)(void *self, const struct lock_interval *at, uint64_t count);
};

enum finding_kind {
    FINDING_DEADLOCK,
    FINDING_STUCK,
    FINDING_LOCK_ORDER,
    FINDING_NOT_OWNER,
    FINDING_DESTROYED_HELD,
    FINDING_EXIT_HOLDING,
    FINDING_TWO_MUTEXES,
    FINDING_KINDS,
};

struct lock_ref {
    const struct lock_total *total; /* NULL for none */
    uint64_t address;
};

/* What one thread did in a finding: at `stack` it waited for, took or misused `lock`.
 *
 *   deadlock     `other` holds that lock, which it took at `held_site`; or it is being joined
 *   stuck        nothing more is known
 *   lock order   it held `held`, which it took at `held_site`
 *   two mutexes  `lock` is the condition, and `held` the mutex that it gave
 *   the rest     `other`, if any, held the lock since `held_site` */
struct finding_step {
    const struct thread *thread, *other;
    struct lock_ref lock, held;
    uint32_t stack, held_site;
    uint64_t time_ns;
};

struct lock_finding {
    enum finding_kind kind;
    uint64_t count; /* of those at the same stacks; the steps are the first one's */
    GArray *steps;  /* struct finding_step */
};

struct locks {
    struct lock_observer observer; /* the caller may set it before the pass */
    GPtrArray *totals;             /* struct lock_total *; some have nothing in the range */
    GPtrArray *findings;           /* struct lock_finding *, gravest first, after the pass */
    /* struct finding_step: the waits on futexes, with no time limit, that never ended */
    GArray *open_futex_waits;
    bool order_search_was_cut; /* there were too many cycles to examine them all */
};

struct locks *locks_new(struct pass *pass);
void locks_free(struct locks *locks);

/* Whether anything of the lock is in the selection. */
static inline bool lock_total_is_used(const struct lock_total *total)
{
    return total->acquisitions || total->signals || total->waits.count || total->holds.count;
}

/* Whether waiting for it is contention, and not waiting for work. */
static inline bool lock_type_is_contended(unsigned type)
{
    return LOCK_TYPE_IS_HELD(type) || type == LOCK_FUTEX;
}

static inline bool lock_total_is_contended(const struct lock_total *total)
{
    return lock_type_is_contended(total->type) && !total->is_for_work;
}

/* "mutex", "rwlock", "condition"... */
const char *lock_type_name(unsigned type);
/* "deadlock", "lock-order"... */
const char *finding_kind_name(enum finding_kind kind);

#endif

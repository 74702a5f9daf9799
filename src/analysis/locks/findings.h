/* The list of findings, in which those at the same stacks are one. */
#ifndef STINT_ANALYSIS_LOCKS_FINDINGS_H
#define STINT_ANALYSIS_LOCKS_FINDINGS_H

#include "analysis/locks.h"

struct findings {
    const struct selection *selection;
    GPtrArray *list; /* struct lock_finding * */
    struct idmap by_stacks;
};

void findings_init(struct findings *findings, const struct selection *selection);
/* Copies the steps, unless none of them is in the selection. */
void findings_add(struct findings *findings, enum finding_kind kind,
                  const struct finding_step *steps, size_t count);
void findings_sort(struct findings *findings);
void findings_free(struct findings *findings);

/* A lock that a thread holds. */
struct hold {
    struct lock_ref lock;
    uint32_t site;
    uint8_t type;
    uint64_t begin_ns;
    struct take_site *sums;
};

/* A thread that is in a wait with no time limit as the trace ends. */
struct stuck_thread {
    struct finding_step wait; /* `other` is set if it waits for that thread, whatever it holds */
    uint8_t type;
    const void *process;
    const GArray *holds; /* struct hold */
    uint64_t end_ns;     /* of its thread, or of the range */
};

/* Adds each cycle of threads that wait for one another. */
void findings_add_deadlocks(struct findings *findings, const struct stuck_thread *threads,
                            size_t count);

/* `hash` is spread before `value` joins it, since both may be small ids: (5, 6) is not (9, 10). */
static inline uint64_t hash_in(uint64_t hash, uint64_t value)
{
    const uint64_t golden_ratio = 0x9e3779b97f4a7c15U;
    hash = (hash * golden_ratio + value) * golden_ratio;
    return hash ^ hash >> 32;
}

/* Whether two threads cannot both have a lock in these ways. */
static inline bool modes_conflict(unsigned type, unsigned other_type)
{
    return type != LOCK_READ || other_type != LOCK_READ;
}

#endif

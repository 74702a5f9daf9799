/* One reading of a thread's record on a machine with several CPUs, and where its runs go. */
#ifndef STINT_RESOLVE_SOLVER_ENTRY_H
#define STINT_RESOLVE_SOLVER_ENTRY_H

#include "resolve/solver/lane.h"

/* When and where the kernel brought a thread's record up to date. */
struct record_update {
    uint64_t time_ns, error_ns;
    int cpu;
};

struct ledger_entry {
    struct thread_share of;      /* `left_ns` is the update: a departure, a tick, or an arrival */
    struct record_update former; /* if the thread was runnable then; else its time is 0 */
    uint64_t since_ns;           /* when the record was read before */
    uint64_t earliest_ns, latest_ns; /* between which all of its runs lie */
    bool may_have_moved;
    bool is_anchored; /* of.left_ns is the kernel's, and not a guess */
};

/* Whether the kernel's time of something for this entry may be that other time. */
static inline bool entry_agrees(const struct ledger_entry *entry, uint64_t one_ns,
                                uint64_t other_ns)
{
    return distance_ns(one_ns, other_ns) <=
           SNAP_NS + (entry->is_anchored ? entry->of.left_error_ns : 0);
}

/* Adds the entry's runs to `lanes`, one for each CPU, and none before `open_ns`. `departed`: the
 * thread left the CPU at the update. */
void entry_place(const struct ledger_entry *entry, bool departed, GPtrArray *lanes,
                 uint64_t open_ns);

#endif

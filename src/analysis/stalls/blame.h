/* Explains a stall: splits its time among the causes, following holders and wakers, and picks the
 * chain that accounts for the most. */
#ifndef STINT_ANALYSIS_STALLS_BLAME_H
#define STINT_ANALYSIS_STALLS_BLAME_H

#include "analysis/stalls/history.h"
#include "analysis/stalls/survey.h"

/* The causes, as yet none, of a stall whose thread, priority and symptom are set. */
struct cause_tree *tree_new(const struct habit_survey *survey, const struct history *history,
                            const struct stall *stall, bool with_pieces);
void tree_free(struct cause_tree *tree);

/* Adds a part of the stall, and returns the steps of work that it took. If it would take many more
 * than `steps_left`, only evenly spread samples of it are looked at. */
uint64_t tree_blame(struct cause_tree *tree, uint64_t begin_ns, uint64_t end_ns,
                    uint64_t steps_left);

/* Between parts: if the tree has grown large, keeps only the sum of its slightest branches. */
void tree_prune(struct cause_tree *tree);

/* Fills in the stall's cause, culprit and chain. `allowance_ns` of the thread's own running is no
 * fault. Returns how much of the time was lost, which leaves out that and any waiting for work; the
 * chain is set, for g_free(), unless it is 0. */
uint64_t tree_conclude(struct cause_tree *tree, struct stall *stall, uint64_t allowance_ns);

/* Whether a link is an ordinary thread's waiting for its turn behind an equal, or behind the
 * kernel's or stint's own background work. */
static inline bool link_is_taking_turns(const struct stall_link *link)
{
    enum {
        NICE_STEPS_THAT_MATTER = 5
    };
    return link->kind == LINK_PREEMPTED && link->cause == CAUSE_PREEMPTED &&
           !prio_is_real_time(link->thread, link->prio) &&
           (link->other_prio > link->prio - NICE_STEPS_THAT_MATTER ||
            link->other->flags & (THREAD_KERNEL | THREAD_RECORDER));
}

#endif

/* Explains a stall: splits its time among the causes, following holders and wakers, and picks the
 * chain that accounts for the most. */
#ifndef STINT_ANALYSIS_STALLS_BLAME_H
#define STINT_ANALYSIS_STALLS_BLAME_H

#include "analysis/stalls/history.h"
#include "analysis/stalls/survey.h"

/* The causes, as yet none, of a stall whose thread, priority and symptom are set. */
struct cause_tree *tree_new(const struct habit_survey *survey, const struct history *history,
                            const struct stall *stall);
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

/* Whether a periodic thread slept in such a place, and not where it does between its cycles. */
static inline bool sleep_is_astray(const struct habits *habits, const struct phase *phase,
                                   enum place_kind place)
{
    return habits->period_ns && PLACE_KEY_KIND(phase->place_key) == place &&
           sleep_is_elsewhere(habits, phase) && !(phase->flags & PHASE_IN_WAIT);
}

#endif

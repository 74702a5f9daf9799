/* Explains a stall: splits its time among the causes, following holders and wakers, and picks the
 * chain that accounts for the most. */
#ifndef STINT_ANALYSIS_STALLS_BLAME_H
#define STINT_ANALYSIS_STALLS_BLAME_H

#include "analysis/stalls/history.h"
#include "analysis/stalls/survey.h"

/* Fills in the cause, culprit and chain of a stall whose thread, time and symptom are set.
 * `allowance_ns` of the thread's own running is no fault. Returns how much of the time was lost,
 * which leaves out that and any waiting for work; the chain is set, for g_free(), unless it is 0.
 * The work that it took is added to `*steps`. */
uint64_t blame_stall(const struct survey *survey, const struct history *history,
                     struct stall *stall, uint64_t allowance_ns, uint64_t *steps);

/* Whether a periodic thread slept in such a place, and not where it does between its cycles. */
static inline bool sleep_is_astray(const struct habits *habits, const struct piece *piece,
                                   enum place place)
{
    return habits->period_ns && HAUNT_PLACE(piece->haunt) == place &&
           sleep_is_elsewhere(habits, piece) && !(piece->flags & PIECE_IN_WAIT);
}

#endif

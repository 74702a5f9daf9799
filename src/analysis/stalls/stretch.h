/* A time in which a thread is held up, with at most brief runs between. */
#ifndef STINT_ANALYSIS_STALLS_STRETCH_H
#define STINT_ANALYSIS_STALLS_STRETCH_H

#include "analysis/stalls/activity.h"
#include "base/clock.h"

/* A stall goes on through runs as short as this, while they are under a quarter of its time. */
#define BRIEF_RUN_NS (500 * NS_PER_US)
#define RUN_WEIGHT 3

struct stretch {
    bool open;
    bool starts_late;
    int prio;
    uint64_t begin_ns, end_ns;
    uint64_t uncertainty_ns;
    uint64_t held_ns, ready_ns;
    uint64_t credit_ns, best_credit_ns; /* time held up, less RUN_WEIGHT times that running */
};

static inline void stretch_extend(struct stretch *stretch, const struct piece *piece)
{
    if (!stretch->open)
        *stretch = (struct stretch){.open = true, .prio = piece->prio, .begin_ns = piece->begin_ns};
    stretch->held_ns += piece_ns(piece);
    stretch->ready_ns += piece->doing == DOING_READY ? piece_ns(piece) : 0;
    stretch->credit_ns += piece_ns(piece);
    stretch->uncertainty_ns = MAX(stretch->uncertainty_ns, piece->uncertainty_ns);
    if (stretch->credit_ns >= stretch->best_credit_ns) {
        stretch->best_credit_ns = stretch->credit_ns;
        stretch->end_ns = piece->end_ns;
    }
}

/* Takes in a piece in which the thread is not held up. False if that ends the stretch. */
static inline bool stretch_goes_through(struct stretch *stretch, const struct piece *piece)
{
    bool may_be_brief = piece->doing == DOING_RUN || piece->doing == DOING_STOPPED ||
                        (piece->doing == DOING_SLEEP && !piece_is_rest(piece));
    uint64_t cost_ns = RUN_WEIGHT * piece_ns(piece);
    if (!may_be_brief || cost_ns > stretch->credit_ns)
        return false;
    stretch->credit_ns -= cost_ns;
    return stretch->best_credit_ns - MIN(stretch->credit_ns, stretch->best_credit_ns) <=
           RUN_WEIGHT * BRIEF_RUN_NS;
}

#endif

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
    uint64_t held_ns;
    uint64_t ready_ns, asleep_ns;       /* parts of that; the second is in waits within a job */
    uint64_t credit_ns, best_credit_ns; /* time held up, less RUN_WEIGHT times that running */
};

static inline void stretch_extend(struct stretch *stretch, const struct phase *phase)
{
    if (!stretch->open)
        *stretch = (struct stretch){.open = true, .prio = phase->prio, .begin_ns = phase->begin_ns};
    stretch->held_ns += phase_ns(phase);
    stretch->ready_ns += phase->doing == DOING_READY ? phase_ns(phase) : 0;
    stretch->asleep_ns += phase->doing == DOING_SLEEP ? phase_ns(phase) : 0;
    stretch->credit_ns += phase_ns(phase);
    stretch->uncertainty_ns = MAX(stretch->uncertainty_ns, phase_error_ns(phase));
    if (stretch->credit_ns >= stretch->best_credit_ns) {
        stretch->best_credit_ns = stretch->credit_ns;
        stretch->end_ns = phase->end_ns;
    }
}

/* Takes in a phase in which the thread is not held up. False if that ends the stretch. */
static inline bool stretch_goes_through(struct stretch *stretch, const struct phase *phase)
{
    bool may_be_brief = phase->doing == DOING_RUN || phase->doing == DOING_STOPPED ||
                        (phase->doing == DOING_SLEEP && !phase_is_sleep(phase));
    uint64_t cost_ns = RUN_WEIGHT * phase_ns(phase);
    if (!may_be_brief || cost_ns > stretch->credit_ns)
        return false;
    stretch->credit_ns -= cost_ns;
    return stretch->best_credit_ns - MIN(stretch->credit_ns, stretch->best_credit_ns) <=
           RUN_WEIGHT * BRIEF_RUN_NS;
}

#endif

/* Finding the order of the stints of one interval on one CPU, by the scheduler's rules.
 *
 *     poll                                                               poll
 *      |own|   open window    | fixed: B |      open window, closed by A    |
 *          | idle | A  |  R   |    B     |    A     |   R   |       A       |
 *
 * The times that the kernel recorded cut the interval into windows. A fixed window is one known
 * stint. The open ones are shared by contenders: each has a total of time, and a number of stints
 * that is known or bounded. orders.c tries the orders that the rules allow, and lengths.c works out
 * whether the totals fit one. Where several do, the differences between them are the uncertainty.
 */
#ifndef STINT_RESOLVE_SOLVER_PLAN_H
#define STINT_RESOLVE_SOLVER_PLAN_H

#include "resolve/solver/interval.h"

/* A busier interval is not searched, but filled in by pack.c as well as it can. */
#define MOST_CONTENDERS 24
#define MOST_PLANNED 48
#define MOST_WINDOWS (2 * MOST_CONTENDERS + 1)

#define NOBODY (-1)
#define IDLE_RANK (PRIO_FIRST_NICE + 1)
/* Of time that is not known to be any one thread's, and so is bound by no rule. */
#define NO_RANK (-1000)

/* A thread, the idle task, or whatever had the time that nothing explains. */
struct contender {
    struct thread_share *share; /* NULL for the last two */
    int32_t tid;
    int rank;
    int64_t open_ns; /* its time in open windows */
    int least, most; /* stints there */
    int last_window; /* which its last stint fills or closes; NOBODY if that is not known */
    int sleeps;      /* NOBODY if they were not counted */
    bool was_ready, is_ready; /* at the two polls */
    uint64_t due_ns;          /* when its rhythm says that it wakes; or 0 */
};

struct plan_window {
    uint64_t begin_ns, end_ns;
    bool is_fixed;
    int closer; /* the contender whose last stint ends it, or NOBODY */
};

struct plan_problem {
    const struct poll_interval *interval;
    struct contender contenders[MOST_CONTENDERS];
    struct plan_window windows[MOST_WINDOWS];
    int contender_count, window_count;
    int64_t tolerance_ns; /* by which totals may fail to fit */
    /* Priorities change, and the kernel throttles real-time threads; so the facts can force it. */
    bool may_break_rules;
};

struct planned_stint {
    int contender, window;
    int64_t length_ns; /* 0 until it is known */
    bool is_guess;     /* the totals leave its length open */

    uint64_t begin_ns, end_ns;
    /* The bounds of its two edges, in this order of stints. */
    uint64_t begin_from_ns, begin_to_ns, end_from_ns, end_to_ns;
};

struct plan {
    struct planned_stint stints[MOST_PLANNED];
    int count;
    int broken_rules;
    int oddities;      /* coincidences that it needs, each weighed by how rare it is */
    int64_t misfit_ns; /* how badly the totals fit */
};

/* How far each edge of a plan is from the same edge in any other plan that fits as well. */
struct plan_errors {
    uint64_t begin_ns[MOST_PLANNED], end_ns[MOST_PLANNED];
};

/* What a plan must agree with. Each gives up something that can be wrong. */
enum plan_trust {
    TRUST_ALL,
    TRUST_RULES,  /* not the lengths of last stints, which the kernel may restart with no switch */
    TRUST_COUNTS, /* nor the rules */
    TRUST_TOTALS, /* nor the counts, nor the totals very closely */
    TRUST_NOTHING,
};

/* False if the interval is too busy, or the times that the kernel recorded overlap. */
bool plan_state_problem(struct plan_problem *problem, const struct poll_interval *interval, int cpu,
                        enum plan_trust trust);

enum plan_outcome {
    PLAN_FOUND,
    PLAN_IMPOSSIBLE,
    PLAN_TOO_HARD,
};

enum plan_outcome plan_find_likeliest(const struct plan_problem *problem, struct plan *best);
/* False if there are too many other plans to try. */
bool plan_bound_errors(const struct plan_problem *problem, const struct plan *best,
                       struct plan_errors *errors);

/* Gives the stints their times, and sets `misfit_ns`. False if the totals do not fit the order. */
bool plan_fit_lengths(const struct plan_problem *problem, struct plan *plan);

#endif

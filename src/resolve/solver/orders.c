/* Tries the orders in which the stints of an interval can have come, from the first stint on.
 *
 * The one firm rule is that nothing less urgent runs, and the CPU is not idle, while a real-time or
 * ordinary thread wants it. So a thread must have slept wherever that happens, and it cannot have
 * slept more often than the kernel counted. */
#include "resolve/solver/plan.h"

/* Steps of one search. Nearly all intervals need under fifty. */
#define MOST_STEPS 3000
/* Plans whose totals fit this nearly as well cannot be told apart, given how times are rounded. */
#define AS_GOOD_NS (6 * (int64_t)NS_PER_US)

/* What speaks against an order. One point counts as much as ODDITY_NS of misfit. */
#define ODDITY_NS (2 * (int64_t)NS_PER_US)
enum oddity {
    ODD_CHOICE = 1,        /* of two equal threads, the less likely one is first */
    ODD_EXTRA_IDLE = 1,    /* two runs are apart, where one may have caused the other */
    ODD_OUT_OF_RHYTHM = 2, /* a periodic thread does not wake when it is due */
    ODD_UNCOUNTED_SLEEP = 3,
    ODD_WAKES_AS_ONE_SLEEPS = 3, /* a more urgent thread would not have waited for that */
    ODD_EXTRA_STINT = 4,
    ODD_AT_POLL = 6, /* a thread wakes, or goes to sleep, just as the poller runs */
    ODD_BROKEN_RULE = 40,
};

struct contender_progress {
    int8_t stints; /* in open windows */
    int8_t sleeps;
    bool has_run, is_awake, is_done;
};

/* An order as far as it has been chosen. */
struct partial_order {
    struct contender_progress contenders[MOST_CONTENDERS];
    int count, window;
    int64_t least_ns, most_ns; /* that the stints so far in the window can add up to */

    int broken_rules, oddities;
};

struct order_search {
    const struct plan_problem *problem;
    struct plan trial;
    int steps;
    struct plan *best;
    bool has_best;
    const struct plan *chosen; /* with `errors`, when other plans are compared with it */
    struct plan_errors *errors;
};

static int64_t cost_ns(int broken_rules, int oddities, int64_t misfit_ns)
{
    return (broken_rules * ODD_BROKEN_RULE + oddities) * ODDITY_NS + misfit_ns;
}

static uint64_t farthest_ns(uint64_t time_ns, uint64_t from_ns, uint64_t to_ns)
{
    return MAX(distance_ns(time_ns, from_ns), distance_ns(time_ns, to_ns));
}

static void widen_errors(const struct order_search *search)
{
    const struct plan *other = &search->trial;
    for (int i = 0; i < search->chosen->count; i++) {
        const struct planned_stint *stint = &search->chosen->stints[i];
        uint64_t begin_ns = NEVER_NS;
        uint64_t end_ns = NEVER_NS;
        for (const struct planned_stint *like = other->stints; like < other->stints + other->count;
             like++) {
            if (like->contender != stint->contender)
                continue;
            begin_ns =
                MIN(begin_ns, farthest_ns(stint->begin_ns, like->begin_from_ns, like->begin_to_ns));
            end_ns = MIN(end_ns, farthest_ns(stint->end_ns, like->end_from_ns, like->end_to_ns));
        }
        if (begin_ns == NEVER_NS)
            continue;
        search->errors->begin_ns[i] = MAX(search->errors->begin_ns[i], begin_ns);
        search->errors->end_ns[i] = MAX(search->errors->end_ns[i], end_ns);
    }
}

/* Whether a stint begins when its thread is due, or as soon after as more urgent ones allow. */
static bool is_in_rhythm(const struct plan_problem *problem, const struct plan *plan, int at)
{
    const struct contender *contender = &problem->contenders[plan->stints[at].contender];
    uint64_t begin_ns = plan->stints[at].begin_ns;
    if (!contender->due_ns || contender->due_ns >= begin_ns + SNAP_NS)
        return false;
    while (at-- > 0 && problem->contenders[plan->stints[at].contender].rank < contender->rank)
        begin_ns = plan->stints[at].begin_ns;
    return begin_ns < contender->due_ns + SNAP_NS;
}

static int count_out_of_rhythm(const struct plan_problem *problem, const struct plan *plan)
{
    uint32_t missed = 0;
    for (int i = 0; i < problem->contender_count; i++)
        missed |= (uint32_t)(problem->contenders[i].due_ns != 0) << i;
    for (int at = 0; at < plan->count; at++)
        if (is_in_rhythm(problem, plan, at))
            missed &= ~(1U << plan->stints[at].contender);
    return __builtin_popcount(missed);
}

static int oddity_of_last(const struct plan_problem *problem, const struct plan *plan)
{
    if (!plan->count)
        return 0;
    const struct contender *last = &problem->contenders[plan->stints[plan->count - 1].contender];
    if (!last->share || last->is_ready || may_have_delayed(problem->interval, last->share))
        return 0;
    return ODD_AT_POLL;
}

static void judge(struct order_search *search, const struct partial_order *order)
{
    const struct plan_problem *problem = search->problem;
    struct plan *trial = &search->trial;
    for (int i = 0; i < problem->contender_count; i++)
        if (!order->contenders[i].is_done &&
            (order->contenders[i].stints || problem->contenders[i].least))
            return;
    trial->count = order->count;
    if (!plan_fit_lengths(problem, trial))
        return;
    if (search->errors) {
        if (trial->misfit_ns <= search->chosen->misfit_ns + AS_GOOD_NS)
            widen_errors(search);
        return;
    }
    trial->broken_rules = order->broken_rules;
    trial->oddities = order->oddities + oddity_of_last(problem, trial) +
                      ODD_OUT_OF_RHYTHM * count_out_of_rhythm(problem, trial);
    const struct plan *best = search->best;
    if (search->has_best && cost_ns(trial->broken_rules, trial->oddities, trial->misfit_ns) >=
                                cost_ns(best->broken_rules, best->oddities, best->misfit_ns))
        return;

    search->best->count = trial->count;
    search->best->broken_rules = trial->broken_rules;
    search->best->oddities = trial->oddities;
    search->best->misfit_ns = trial->misfit_ns;
    memcpy(search->best->stints, trial->stints, (size_t)trial->count * sizeof *trial->stints);
    search->has_best = true;
}

/* Whoever is awake and more urgent than `rank` must have gone to sleep by now. */
static void put_to_sleep(const struct plan_problem *problem, struct partial_order *order, int rank)
{
    for (int i = 0; i < problem->contender_count; i++) {
        const struct contender *contender = &problem->contenders[i];
        struct contender_progress *progress = &order->contenders[i];
        if (!progress->is_awake || contender->rank >= rank || contender->rank == NO_RANK)
            continue;
        progress->is_awake = false;
        /* The sleep that it is still in at the poll is kept for its last stint. */
        int spare_sleeps = contender->sleeps - !contender->is_ready - progress->sleeps;
        if (!progress->has_run || (contender->sleeps != NOBODY && spare_sleeps <= 0)) {
            order->broken_rules++;
            continue;
        }
        progress->sleeps++;

        order->oddities += contender->sleeps == NOBODY ? ODD_UNCOUNTED_SLEEP : 0;
    }
}

static int oddity_of_next(const struct order_search *search, const struct partial_order *order,
                          int next)
{
    const struct plan_problem *problem = search->problem;
    const struct contender *contender = &problem->contenders[next];
    int oddity = 0;
    if (order->contenders[next].stints >= MAX(contender->least, 1) &&
        !problem->windows[order->window].is_fixed)
        oddity = contender->share ? ODD_EXTRA_STINT : ODD_EXTRA_IDLE;
    if (!contender->share)
        return oddity;
    if (order->count) {
        int before = search->trial.stints[order->count - 1].contender;
        const struct contender *former = &problem->contenders[before];
        bool has_slept = former->share && !order->contenders[before].is_awake;
        return oddity + (has_slept && contender->rank < former->rank ? ODD_WAKES_AS_ONE_SLEEPS : 0);
    }
    if (contender->due_ns && contender->due_ns < problem->windows[0].begin_ns + CRUMB_NS)
        return 0;
    /* Where timers are coarse, those of other threads expire with the poller's. */
    if (!contender->was_ready && !(problem->interval->flags & POLL_AT_TICK))
        return ODD_AT_POLL;
    return contender->share->is_head ? 0 : ODD_CHOICE;
}

static bool is_hopeless(const struct order_search *search, const struct partial_order *order)
{
    if (search->errors)
        return order->broken_rules > search->chosen->broken_rules;
    const struct plan *best = search->best;
    return (order->broken_rules && !search->problem->may_break_rules) ||
           (search->has_best && cost_ns(order->broken_rules, order->oddities, 0) >=
                                    cost_ns(best->broken_rules, best->oddities, best->misfit_ns));
}

static void extend(struct order_search *search, const struct partial_order *order);

/* `is_final`: the contender has no more stints in open windows. */
static void try_stint(struct order_search *search, const struct partial_order *before, int next,
                      bool is_final)
{
    const struct plan_problem *problem = search->problem;
    const struct contender *contender = &problem->contenders[next];
    const struct plan_window *window = &problem->windows[before->window];
    bool ends_window = window->closer == next && (is_final || window->is_fixed);
    bool is_sole = is_final && !before->contenders[next].stints && !window->is_fixed;
    int64_t least_ns = before->least_ns + (is_sole ? contender->open_ns : 0);
    int64_t most_ns = before->most_ns + contender->open_ns;
    int64_t window_ns = (int64_t)(window->end_ns - window->begin_ns);
    if (before->count == MOST_PLANNED || least_ns > window_ns + problem->tolerance_ns ||
        (ends_window && !window->is_fixed && most_ns < window_ns - problem->tolerance_ns))
        return;

    struct partial_order order = *before;
    struct contender_progress *progress = &order.contenders[next];
    order.oddities += oddity_of_next(search, before, next);
    put_to_sleep(problem, &order, contender->rank);
    search->trial.stints[order.count].contender = next;
    search->trial.stints[order.count].window = order.window;
    order.count++;
    progress->has_run = true;
    progress->stints = (int8_t)(progress->stints + !window->is_fixed);
    progress->is_done = is_final;
    bool is_last = contender->last_window == NOBODY ? is_final : ends_window;
    progress->is_awake = contender->share && (!is_last || contender->is_ready);
    order.window += ends_window;
    order.least_ns = ends_window ? 0 : least_ns;
    order.most_ns = ends_window ? 0 : most_ns;
    if (!is_hopeless(search, &order))
        extend(search, &order);
}

static void try_contender(struct order_search *search, const struct partial_order *order, int next)
{
    const struct plan_problem *problem = search->problem;
    const struct contender *contender = &problem->contenders[next];
    int stints = order->contenders[next].stints + 1;
    bool must_close =
        contender->last_window != NOBODY && !problem->windows[contender->last_window].is_fixed;
    if (order->contenders[next].is_done || stints > contender->most ||
        (order->count && search->trial.stints[order->count - 1].contender == next))
        return;
    if (stints >= contender->least && (!must_close || contender->last_window == order->window))
        try_stint(search, order, next, true);
    if (stints < contender->most)
        try_stint(search, order, next, false);
}

static void extend(struct order_search *search, const struct partial_order *order)
{
    const struct plan_problem *problem = search->problem;
    if (++search->steps > MOST_STEPS)
        return;
    if (order->window == problem->window_count) {
        judge(search, order);
        return;
    }
    const struct plan_window *window = &problem->windows[order->window];
    if (window->is_fixed) {
        const struct contender_progress *progress = &order->contenders[window->closer];
        bool follows_itself =
            order->count && search->trial.stints[order->count - 1].contender == window->closer;
        if (!follows_itself && (progress->is_done || !problem->contenders[window->closer].most))
            try_stint(search, order, window->closer, true);
        return;
    }
    if (window->closer == NOBODY &&
        order->most_ns + problem->tolerance_ns >= (int64_t)(window->end_ns - window->begin_ns)) {
        struct partial_order closed = *order;
        closed.window++;
        closed.least_ns = closed.most_ns = 0;
        extend(search, &closed);
    }
    for (int next = 0; next < problem->contender_count; next++)
        try_contender(search, order, next);
}

static void run_search(struct order_search *search)
{
    struct partial_order order = {0};
    for (int i = 0; i < search->problem->contender_count; i++)
        order.contenders[i].is_awake = search->problem->contenders[i].was_ready;
    search->steps = 0;
    extend(search, &order);
}

enum plan_outcome plan_find_likeliest(const struct plan_problem *problem, struct plan *best)
{
    struct order_search search;
    search.problem = problem;
    search.best = best;
    search.has_best = false;
    search.errors = NULL;
    run_search(&search);
    return search.has_best             ? PLAN_FOUND
           : search.steps > MOST_STEPS ? PLAN_TOO_HARD
                                       : PLAN_IMPOSSIBLE;
}

bool plan_bound_errors(const struct plan_problem *problem, const struct plan *best,
                       struct plan_errors *errors)
{
    struct order_search search;
    search.problem = problem;
    search.chosen = best;
    search.errors = errors;
    memset(errors->begin_ns, 0, (size_t)best->count * sizeof *errors->begin_ns);
    memset(errors->end_ns, 0, (size_t)best->count * sizeof *errors->end_ns);
    run_search(&search);
    return search.steps <= MOST_STEPS;
}

/* Works out the lengths of stints whose order is given. Those of one contender add up to its total,
 * and those of one window to its length; so the last unknown of either follows from the rest. Where
 * none does, as when one thread interrupts another at an unknown moment, one length is guessed. */
#include "resolve/solver/plan.h"

/* What a contender or a window has left, and for how many stints. */
struct remainder {
    int64_t rest_ns;
    int unknown;
};

struct length_sums {
    const struct plan_problem *problem;
    struct plan *plan;
    struct remainder contenders[MOST_CONTENDERS], windows[MOST_WINDOWS];
    bool has_guessed;
};

static void set_length(struct length_sums *sums, struct planned_stint *stint, int64_t length_ns)
{
    struct remainder *both[] = {&sums->contenders[stint->contender], &sums->windows[stint->window]};
    stint->length_ns = MAX(length_ns, 1);
    stint->is_guess = sums->has_guessed;
    for (size_t i = 0; i < G_N_ELEMENTS(both); i++) {
        both[i]->rest_ns -= stint->length_ns;
        both[i]->unknown--;
    }
}

static bool derive_lengths(struct length_sums *sums)
{
    bool has_derived = false;
    for (int i = 0; i < sums->plan->count; i++) {
        struct planned_stint *stint = &sums->plan->stints[i];
        const struct remainder *contender = &sums->contenders[stint->contender];
        const struct remainder *window = &sums->windows[stint->window];
        if (stint->length_ns || (contender->unknown > 1 && window->unknown > 1))
            continue;
        set_length(sums, stint, contender->unknown == 1 ? contender->rest_ns : window->rest_ns);
        has_derived = true;
    }
    return has_derived;
}

/* When the rhythm of one of the stints that follow `at` without a break says that `at` ends. */
static uint64_t due_end_ns(const struct length_sums *sums, int at)
{
    const struct planned_stint *stints = sums->plan->stints;
    uint64_t between_ns = 0;
    for (int i = at + 1; i < sums->plan->count && stints[i].window == stints[at].window; i++) {
        uint64_t due_ns = sums->problem->contenders[stints[i].contender].due_ns;
        if (due_ns)
            return due_ns - between_ns;
        if (!stints[i].length_ns)
            break;
        between_ns += (uint64_t)stints[i].length_ns;
    }
    return 0;
}

/* `at` is the first stint of unknown length. It must take what the others cannot. */
static void guess_length(struct length_sums *sums, int at)
{
    struct planned_stint *stints = sums->plan->stints;
    struct planned_stint *stint = &stints[at];
    const struct remainder *contender = &sums->contenders[stint->contender];
    const struct remainder *window = &sums->windows[stint->window];
    int64_t for_contender_ns = contender->rest_ns;
    int64_t for_window_ns = window->rest_ns;
    uint64_t begin_ns = sums->problem->windows[stint->window].begin_ns;
    for (int i = 0; i < sums->plan->count; i++) {
        bool is_beside = stints[i].window == stint->window;
        if (i < at && is_beside)
            begin_ns += (uint64_t)stints[i].length_ns;
        if (i <= at || stints[i].length_ns)
            continue;
        if (stints[i].contender == stint->contender)
            for_contender_ns -= sums->windows[stints[i].window].rest_ns;
        if (is_beside)
            for_window_ns -= sums->contenders[stints[i].contender].rest_ns;
    }
    int64_t least_ns = MAX(MAX(for_contender_ns, for_window_ns), 0);
    int64_t most_ns = MIN(contender->rest_ns, window->rest_ns);
    int64_t due_ns = (int64_t)(due_end_ns(sums, at) - begin_ns);
    int64_t margin_ns = MIN((int64_t)CRUMB_NS, MAX(most_ns - least_ns, 0) / 2);
    sums->has_guessed = true;
    if (due_ns > least_ns - (int64_t)SNAP_NS && due_ns < most_ns + (int64_t)SNAP_NS)
        set_length(sums, stint, CLAMP(due_ns, least_ns + margin_ns, most_ns - margin_ns));
    else
        set_length(sums, stint, least_ns + (most_ns - least_ns) / contender->unknown);
}

/* Lays the stints from `first` to before `end` out in their window. What they fall short of it by,
 * or exceed it by, is the error of a measurement or time in interrupts; the longest takes it. */
static bool lay_out(const struct plan_window *window, struct planned_stint *first,
                    struct planned_stint *end, int64_t rest_ns)
{
    struct planned_stint *longest = first;
    uint64_t sure_after_ns = 0;
    int guesses_after = 0;
    for (struct planned_stint *stint = first; stint < end; stint++)
        longest = stint->length_ns > longest->length_ns ? stint : longest;
    longest->length_ns += rest_ns;
    for (const struct planned_stint *stint = first; stint < end; stint++) {
        sure_after_ns += stint->is_guess ? 0 : (uint64_t)stint->length_ns;
        guesses_after += stint->is_guess;
    }
    uint64_t at_ns = window->begin_ns;
    uint64_t from_ns = at_ns;
    uint64_t to_ns = at_ns;
    uint64_t sure_until_ns = at_ns;
    for (struct planned_stint *stint = first; stint < end; stint++) {
        stint->begin_ns = at_ns;
        stint->begin_from_ns = from_ns;
        stint->begin_to_ns = to_ns;
        at_ns += (uint64_t)stint->length_ns;
        guesses_after -= stint->is_guess;
        sure_until_ns += stint->is_guess ? 0 : (uint64_t)stint->length_ns;
        sure_after_ns -= stint->is_guess ? 0 : (uint64_t)stint->length_ns;
        bool is_sure = !guesses_after || sure_until_ns == at_ns;
        stint->end_ns = at_ns;
        stint->end_from_ns = from_ns = is_sure ? at_ns : sure_until_ns;
        stint->end_to_ns = to_ns = is_sure ? at_ns : window->end_ns - sure_after_ns;
    }
    return longest->length_ns > 0;
}

static void solve(struct length_sums *sums)
{
    const struct plan_problem *problem = sums->problem;
    struct plan *plan = sums->plan;
    for (int i = 0; i < problem->contender_count; i++)
        sums->contenders[i] = (struct remainder){problem->contenders[i].open_ns, 0};
    for (int i = 0; i < problem->window_count; i++)
        sums->windows[i] = (struct remainder){
            (int64_t)(problem->windows[i].end_ns - problem->windows[i].begin_ns), 0};
    for (struct planned_stint *stint = plan->stints; stint < plan->stints + plan->count; stint++) {
        bool is_fixed = problem->windows[stint->window].is_fixed;
        stint->length_ns = is_fixed ? sums->windows[stint->window].rest_ns : 0;
        stint->is_guess = false;
        sums->windows[stint->window].rest_ns -= stint->length_ns;
        sums->windows[stint->window].unknown += !is_fixed;
        sums->contenders[stint->contender].unknown += !is_fixed;
    }
    for (int at = 0; at < plan->count; at++) {
        while (!plan->stints[at].length_ns && derive_lengths(sums))
            continue;
        if (!plan->stints[at].length_ns)
            guess_length(sums, at);
    }
}

bool plan_fit_lengths(const struct plan_problem *problem, struct plan *plan)
{
    struct length_sums sums;
    sums.problem = problem;
    sums.plan = plan;
    sums.has_guessed = false;
    solve(&sums);
    plan->misfit_ns = 0;
    for (int i = 0; i < problem->contender_count + problem->window_count; i++) {
        int64_t rest_ns = i < problem->contender_count
                              ? sums.contenders[i].rest_ns
                              : sums.windows[i - problem->contender_count].rest_ns;
        if (ABS(rest_ns) > problem->tolerance_ns)
            return false;
        plan->misfit_ns += ABS(rest_ns);
    }
    struct planned_stint *end = plan->stints + plan->count;
    for (struct planned_stint *stint = plan->stints, *first = stint; stint < end; stint++) {
        /* A stint of next to nothing would fit into any window, and so proves nothing. */
        if (stint->length_ns <
                MIN(problem->contenders[stint->contender].open_ns, (int64_t)CRUMB_NS) / 2 &&
            !problem->windows[stint->window].is_fixed)
            plan->misfit_ns += (int64_t)CRUMB_NS;
        if (stint + 1 < end && stint[1].window == stint->window)
            continue;
        if (!lay_out(&problem->windows[stint->window], first, stint + 1,
                     sums.windows[stint->window].rest_ns))
            return false;
        first = stint + 1;
    }
    return true;
}

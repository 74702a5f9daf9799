/* Lays out the stints of one interval on one CPU, and says how far out each edge may be and in what
 * state each thread left. */
#include "resolve/solver/plan.h"

/* Returns how much had to be doubted for a plan to be found; TRUST_NOTHING if none was. */
static enum plan_trust find_plan(struct plan_problem *problem, struct plan *plan,
                                 const struct poll_interval *interval, int cpu)
{
    ARRAY_EACH (struct solved_stint, placed, interval->placed)
        if (placed->cpu == cpu)
            return TRUST_NOTHING;
    for (enum plan_trust trust = TRUST_ALL; trust < TRUST_NOTHING; trust++) {
        if (!plan_state_problem(problem, interval, cpu, trust))
            continue;
        enum plan_outcome outcome = plan_find_likeliest(problem, plan);
        if (outcome != PLAN_IMPOSSIBLE)
            return outcome == PLAN_FOUND ? trust : TRUST_NOTHING;
    }
    return TRUST_NOTHING;
}

/* Whether the plans that were tried include what really happened. */
static bool is_fully_known(const struct plan_problem *problem)
{
    for (int i = 0; i < problem->contender_count; i++) {
        const struct contender *contender = &problem->contenders[i];
        const struct thread_share *share = contender->share;
        if (share ? share->guessed || share->doubt_ns || contender->sleeps == NOBODY ||
                        (share->counted &&
                         share->sleeps + share->preemptions > (unsigned)contender->most + 1)
                  : contender->tid != TID_IDLE)
            return false;
    }
    return true;
}

/* An edge that the kernel did not record has the errors of those that it follows from. */
static uint64_t inherited_error_ns(const struct plan_problem *problem, const struct plan *plan)
{
    uint64_t error_ns = plan->misfit_ns > 2 * (int64_t)CRUMB_NS ? (uint64_t)plan->misfit_ns : 0;
    for (int i = 0; i < problem->contender_count; i++)
        if (problem->contenders[i].share)
            error_ns = MAX(error_ns, problem->contenders[i].share->left_error_ns);
    return error_ns + problem->interval->blur_ns;
}

static void take_plan(const struct plan_problem *problem, const struct plan *plan,
                      enum plan_trust trust, GArray *stints)
{
    struct plan_errors errors;
    bool is_bounded = trust < TRUST_TOTALS && is_fully_known(problem) &&
                      plan_bound_errors(problem, plan, &errors);
    uint64_t inherited_ns = inherited_error_ns(problem, plan);
    uint64_t at_ns = problem->windows[0].begin_ns;
    for (int i = 0; i < plan->count; i++) {
        const struct planned_stint *planned = &plan->stints[i];
        const struct contender *contender = &problem->contenders[planned->contender];
        /* A window that nobody needed is a crumb, and goes to a neighbour. */
        struct solved_stint stint = {
            .share = contender->share,
            .tid = contender->tid,
            .begin_ns = at_ns,
            .end_ns = i + 1 < plan->count ? planned->end_ns : problem->interval->end_ns,
            .left_in = contender->tid == problem->interval->own_tid ? STATE_SLEEPING : STATE_READY,
            .begin_is_guess = planned->begin_from_ns != planned->begin_to_ns,
            .needs_errors = !is_bounded && contender->tid != TID_IDLE &&
                            (contender->share || contender->tid != TID_UNKNOWN)};
        if (is_bounded && contender->share) {
            stint.begin_error_ns = errors.begin_ns[i] + inherited_ns;
            stint.end_error_ns = errors.end_ns[i] + inherited_ns;
        }
        g_array_append_val(stints, stint);
        at_ns = stint.end_ns;
    }
}

/* The most by which an edge can be out, whatever the order of the interval's stints. */
static uint64_t widest_error_ns(const struct poll_interval *interval, const GArray *stints,
                                const struct thread_share *share, bool is_alone, uint64_t time_ns)
{
    uint64_t opens_ns = g_array_index(stints, struct solved_stint, 0).begin_ns;
    uint64_t reach_ns = MAX(time_ns - opens_ns, interval->end_ns - time_ns);
    if (is_alone && share && !share->guessed &&
        (share->is_tail || share->left_ns || share->before == STATE_READY)) {
        /* Alone, it can have moved only by the time that it did not use. */
        uint64_t length_ns = interval->end_ns - opens_ns;
        uint64_t unused_ns = length_ns - MIN(share->run_ns, length_ns);
        bool is_at_poll = time_ns < opens_ns + CRUMB_NS || time_ns + CRUMB_NS > interval->end_ns;
        /* Runnable at both polls with time unused, it may have slept in between. */
        reach_ns = (is_at_poll && !is_ready_throughout(share)) || unused_ns < CRUMB_NS
                       ? 0
                       : MIN(reach_ns, unused_ns);
    }
    return reach_ns + interval->blur_ns + (share ? share->doubt_ns : 0);
}

static bool is_last_of_thread(const GArray *stints, guint at)
{
    const struct solved_stint *all = (const struct solved_stint *)stints->data;
    for (guint later = at + 1; later < stints->len; later++)
        if (all[later].share == all[at].share)
            return false;
    return true;
}

/* For the stints that no comparison of plans has bounded. */
static void bound_errors(const struct poll_interval *interval, GArray *stints)
{
    unsigned unbounded = 0;
    ARRAY_EACH (struct solved_stint, stint, stints)
        unbounded += stint->needs_errors;
    ARRAY_EACH (struct solved_stint, stint, stints) {
        const struct thread_share *share = stint->share;
        if (!stint->needs_errors)
            continue;
        stint->begin_error_ns +=
            widest_error_ns(interval, stints, share, unbounded == 1, stint->begin_ns);
        stint->end_error_ns =
            widest_error_ns(interval, stints, share, unbounded == 1, stint->end_ns);
        if (!share || !share->left_ns || !is_last_of_thread(stints, stint_at))
            continue;
        uint64_t moved_ns = distance_ns(share->left_ns, stint->end_ns);
        stint->end_error_ns = share->left_error_ns + (moved_ns > SNAP_NS ? moved_ns : 0);
        bool is_sole = share->counted && share->sleeps + share->preemptions == 1 && !share->guessed;
        if (is_sole && !share->doubt_ns &&
            distance_ns(stint->end_ns - stint->begin_ns, share->run_ns) < SNAP_NS)
            stint->begin_error_ns = stint->end_error_ns;
    }
}

/* Whether the CPU is idle, or has a less urgent thread, before this one runs again. */
static bool is_passed_over(const struct poll_interval *interval, const GArray *stints, guint at)
{
    const struct solved_stint *all = (const struct solved_stint *)stints->data;
    for (guint later = at + 1; later < stints->len && all[later].share != all[at].share; later++)
        if (all[later].share
                ? all[later].tid > 0 && rank_of(all[later].share) > rank_of(all[at].share)
                : all[later].tid == TID_IDLE && interval->cpus == 1)
            return true;
    return false;
}

/* A thread's sleeps go first where the rules call for one, and then where nothing more urgent came.
 */
static void choose_states(const struct poll_interval *interval, GArray *stints, guint first)
{
    struct solved_stint *all = (struct solved_stint *)stints->data;
    const struct thread_share *share = all[first].share;
    int sleeps = share->counted ? (int)share->sleeps - (share->after != STATE_READY) : 0;
    bool is_exact = share->counted && interval->flags & POLL_BALANCED;
    for (int pass = 0; pass < 3; pass++) {
        for (guint at = first; at < stints->len; at++) {
            if (all[at].share != share || all[at].left_in != STATE_READY)
                continue;
            if (share->after != STATE_READY && is_last_of_thread(stints, at)) {
                all[at].left_in = share->after;
                continue;
            }
            const struct solved_stint *next = at + 1 < stints->len ? &all[at + 1] : NULL;
            bool sleeps_here =
                pass == 0
                    ? (sleeps > 0 || !is_exact) && is_passed_over(interval, stints, at)
                    : sleeps > 0 && next &&
                          (pass == 2 || !next->share || rank_of(next->share) >= rank_of(share));
            all[at].left_in = sleeps_here ? STATE_SLEEPING : STATE_READY;
            sleeps -= sleeps_here;
        }
    }
}

void arrange_cpu(const struct poll_interval *interval, int cpu, GArray *stints)
{
    struct plan_problem problem;
    struct plan plan;
    uint64_t opens_ns = interval_opens_ns(interval, cpu);
    enum plan_trust trust = find_plan(&problem, &plan, interval, cpu);
    g_array_set_size(stints, 0);
    if (trust != TRUST_NOTHING && plan.count)
        take_plan(&problem, &plan, trust, stints);
    else
        pack_cpu(interval, cpu, stints);
    bound_errors(interval, stints);
    ARRAY_EACH (struct thread_share, share, interval->shares) {
        for (guint at = 0; share->cpu == cpu && share->run_ns && at < stints->len; at++) {
            if (g_array_index(stints, struct solved_stint, at).share == share) {
                choose_states(interval, stints, at);
                break;
            }
        }
    }
    if (opens_ns > interval->begin_ns) {
        struct solved_stint own = {.tid = interval->own_tid,
                                   .begin_ns = interval->begin_ns,
                                   .end_ns = opens_ns,
                                   .end_error_ns = interval->blur_ns,
                                   .left_in = STATE_SLEEPING};
        g_array_prepend_val(stints, own);
    }
    ARRAY_EACH (struct solved_stint, stint, stints)
        stint->cpu = cpu;
}

/* States what is known of one interval on one CPU as a problem for orders.c. */
#include "resolve/solver/plan.h"

/* A thread with more stints in one interval than the second gets about as many as the first drawn.
 */
#define MOST_DRAWN 4
#define MOST_COUNTED 8

static bool has_exact_count(const struct poll_interval *interval, const struct thread_share *share)
{
    unsigned stints = share->sleeps + share->preemptions;
    return share->counted && stints && stints <= MOST_COUNTED && interval->cpus == 1 &&
           (!share->guessed || interval->flags & POLL_BALANCED);
}

static void bound_stints(struct contender *contender, const struct poll_interval *interval,
                         enum plan_trust trust)
{
    const struct thread_share *share = contender->share;
    if (trust < TRUST_TOTALS && has_exact_count(interval, share)) {
        contender->least = contender->most = (int)(share->sleeps + share->preemptions);
        return;
    }
    if (trust < TRUST_TOTALS && share->counted &&
        share->sleeps + share->preemptions > MOST_COUNTED) {
        contender->least = MOST_DRAWN - 1;
        contender->most = MOST_DRAWN + 1;
        return;
    }
    unsigned bursts = share->sleeps + (contender->is_ready && share->preemptions);
    contender->least =
        share->counted && trust < TRUST_TOTALS ? (int)CLAMP(bursts, 1, MOST_DRAWN) : 1;
    contender->most = share->token ? 1 : contender->least + 2;
}

static bool add_window(struct plan_problem *problem, uint64_t begin_ns, uint64_t end_ns,
                       bool is_fixed, int closer)
{
    if (problem->window_count == MOST_WINDOWS || end_ns <= begin_ns)
        return false;
    if (closer != NOBODY)
        problem->contenders[closer].last_window = problem->window_count;
    problem->windows[problem->window_count++] =
        (struct plan_window){begin_ns, end_ns, is_fixed, closer};
    return true;
}

/* A stint whose end is known, and perhaps its beginning. */
struct pinned_stint {
    uint64_t begin_ns, end_ns; /* the first is 0 if unknown */
    int contender;
};

static int by_end(const void *one, const void *other)
{
    uint64_t one_ns = ((const struct pinned_stint *)one)->end_ns;
    uint64_t other_ns = ((const struct pinned_stint *)other)->end_ns;
    return one_ns < other_ns ? -1 : one_ns > other_ns;
}

static struct pinned_stint pin_last_stint(struct plan_problem *problem, int index,
                                          enum plan_trust trust)
{
    const struct poll_interval *interval = problem->interval;
    struct contender *contender = &problem->contenders[index];
    const struct thread_share *share = contender->share;
    struct pinned_stint pinned = {0, 0, index};
    /* Where counts are exact the rules show who was last, better than a guess can. */
    if (share->is_tail && (share->left_ns || !(interval->flags & POLL_BALANCED) || !share->counted))
        pinned.end_ns = interval->end_ns;
    else if (share->left_ns)
        pinned.end_ns = MIN(share->left_ns, interval->end_ns);
    bool has_length = trust == TRUST_ALL && share->last_stint_ns && contender->least > 1 &&
                      contender->least == contender->most && share->last_stint_ns < share->run_ns;
    if (pinned.end_ns && share->left_ns &&
        (has_length || (contender->most == 1 && !share->token))) {
        uint64_t length_ns = has_length ? share->last_stint_ns : share->run_ns;
        pinned.begin_ns = pinned.end_ns - MIN(length_ns, pinned.end_ns - 1);
        contender->open_ns -= (int64_t)length_ns;
        contender->most = --contender->least;
    }
    return pinned;
}

/* A crumb of time between two known stints is the error of their times, and goes to the later. */
static bool cut_windows(struct plan_problem *problem, struct pinned_stint *pins, size_t count,
                        uint64_t at_ns)
{
    qsort(pins, count, sizeof *pins, by_end);
    for (const struct pinned_stint *pin = pins; pin < pins + count; pin++) {
        if (pin->begin_ns && pin->begin_ns + (uint64_t)problem->tolerance_ns < at_ns)
            return false;
        if (pin->begin_ns > at_ns + CRUMB_NS / 2) {
            add_window(problem, at_ns, pin->begin_ns, false, NOBODY);
            at_ns = pin->begin_ns;
        }
        if (!add_window(problem, at_ns, pin->end_ns, pin->begin_ns, pin->contender))
            return false;
        at_ns = pin->end_ns;
    }
    return at_ns == problem->interval->end_ns ||
           add_window(problem, at_ns, problem->interval->end_ns, false, NOBODY);
}

static struct contender *add_contender(struct plan_problem *problem, int32_t tid, int rank,
                                       uint64_t run_ns)
{
    struct contender *contender = &problem->contenders[problem->contender_count++];
    *contender = (struct contender){.tid = tid,
                                    .rank = rank,
                                    .open_ns = (int64_t)run_ns,
                                    .last_window = NOBODY,
                                    .sleeps = NOBODY};
    return contender;
}

static void add_thread(struct plan_problem *problem, struct thread_share *share,
                       enum plan_trust trust)
{
    bool is_ranked = share->tid != TID_UNKNOWN && share->prio != PRIO_UNKNOWN;
    struct contender *contender =
        add_contender(problem, share->tid, is_ranked ? rank_of(share) : NO_RANK, share->run_ns);
    contender->share = share;
    contender->was_ready = share->before == STATE_READY;
    contender->is_ready = share->after == STATE_READY;
    contender->due_ns = share->due_ns;
    if (share->counted && trust < TRUST_TOTALS)
        contender->sleeps = (int)MAX(share->sleeps, !contender->is_ready);
    else if (share->is_one_burst && trust < TRUST_TOTALS)
        contender->sleeps = !contender->is_ready;
    bound_stints(contender, problem->interval, trust);
}

/* Time that a kernel counts for interrupts, or has not yet counted on another CPU, leaves a hole in
 * the stint of a thread that never slept. */
static bool is_only_a_hole(const struct plan_problem *problem, uint64_t free_ns)
{
    const struct poll_interval *interval = problem->interval;
    if (interval->flags & POLL_BALANCED)
        return !interval->idle_stints && !interval->unexplained;
    for (int i = 0; i < problem->contender_count; i++) {
        const struct thread_share *share = problem->contenders[i].share;
        if (share && is_ready_throughout(share) && !share->sleeps &&
            (interval->cpus > 1 || free_ns < MAX(share->run_ns / 8, 4 * SNAP_NS)))
            return true;
    }
    return free_ns < CRUMB_NS;
}

static void add_free_time(struct plan_problem *problem, uint64_t free_ns, enum plan_trust trust)
{
    const struct poll_interval *interval = problem->interval;
    if (is_only_a_hole(problem, free_ns)) {
        problem->tolerance_ns += (int64_t)free_ns;
        return;
    }
    int32_t tid = interval_free_tid(interval);
    /* A thread that is runnable can be on its way to another CPU. */
    bool is_ranked = tid == TID_IDLE && interval->cpus == 1;
    struct contender *idle = add_contender(problem, tid, is_ranked ? IDLE_RANK : NO_RANK, free_ns);
    if (interval->flags & POLL_BALANCED && is_ranked && trust < TRUST_TOTALS) {
        idle->least = idle->most = (int)MIN(interval->idle_stints, MOST_PLANNED);
    } else {
        idle->least = free_ns > SNAP_NS;
        idle->most = problem->contender_count;
    }
}

bool plan_state_problem(struct plan_problem *problem, const struct poll_interval *interval, int cpu,
                        enum plan_trust trust)
{
    struct pinned_stint pins[MOST_CONTENDERS];
    size_t pin_count = 0;
    problem->interval = interval;
    problem->contender_count = problem->window_count = 0;
    problem->may_break_rules = trust >= TRUST_COUNTS;
    problem->tolerance_ns =
        (int64_t)((trust == TRUST_TOTALS ? 4 * SNAP_NS : SNAP_NS) + interval->blur_ns);
    ARRAY_EACH (struct thread_share, share, interval->shares) {
        if (share->cpu != cpu || !share->run_ns)
            continue;
        if (problem->contender_count + 2 == MOST_CONTENDERS)
            return false;
        add_thread(problem, share, trust);
        pins[pin_count] = pin_last_stint(problem, problem->contender_count - 1, trust);
        pin_count += pins[pin_count].end_ns != 0;
    }
    if (cpu == interval->own_cpu && interval->stray_ns) {
        struct contender *stray =
            add_contender(problem, interval->own_tid, NO_RANK, interval->stray_ns);
        stray->least = stray->most = 1;
    }
    add_free_time(problem, interval_free_ns(interval, cpu), trust);
    return cut_windows(problem, pins, pin_count, interval_opens_ns(interval, cpu));
}

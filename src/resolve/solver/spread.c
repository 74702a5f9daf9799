/* Puts each claim of run time into the intervals where it fits.
 *
 * Most claims are for the interval that just ended. The rest are late: of a quiet process that is
 * read only in turn, or of a thread on another CPU, which the kernel accounts for only at ticks. */
#include "resolve/solver/interval.h"

static bool is_of(const struct thread_share *share, const struct run_claim *claim)
{
    return claim->of.tid == TID_UNKNOWN ? share->pid == claim->of.pid : share->tid == claim->of.tid;
}

static bool was_ready_before(const struct poll_interval *interval, const struct run_claim *claim)
{
    ARRAY_EACH (struct thread_share, share, interval->shares)
        if (is_of(share, claim) && share->before == STATE_READY)
            return true;
    return false;
}

/* Whether it may have been running at the poll before, on a CPU that the poll did not interrupt. */
static bool may_lag(const struct poll_interval *interval, const struct run_claim *claim)
{
    return interval->cpus > 1 && (was_ready_before(interval, claim) || !interval->begins_settled);
}

/* Where only one thread wanted a CPU, the polls show when it ran, however late its time came. */
static uint64_t doubt_in(const struct spreading *spreading, const struct poll_interval *interval,
                         int cpu)
{
    unsigned own = 0;
    unsigned rivals = 0;
    ARRAY_EACH (struct thread_share, share, interval->shares) {
        if (share->cpu == cpu && (share->before == STATE_READY || share->after == STATE_READY))
            ++*(is_of(share, spreading->claim) ? &own : &rivals);
    }
    bool is_plain = interval_is_counted(interval, cpu) || (own == 1 && !rivals);
    return spreading->doubt_ns + (is_plain ? 0 : spreading->lag_ns);
}

static guint first_reached(struct poll_interval **intervals, guint home,
                           const struct run_claim *claim)
{
    guint first = home;
    while (first > 0 && intervals[first]->begin_ns > claim->since_ns)
        first--;
    uint64_t begin_ns = intervals[first]->begin_ns;
    while (first > 0 && may_lag(intervals[first], claim) &&
           intervals[first]->begin_ns + LONGEST_TICK_NS > begin_ns)
        first--;
    return first;
}

/* What was run on a CPU before a poll there is in what that poll read. */
static uint64_t room_in(const struct spreading *spreading, const struct poll_interval *interval,
                        int cpu)
{
    bool was_counted = interval->end_ns <= spreading->claim->since_ns && cpu == interval->end_cpu;
    /* Where every switch is counted, a late run can lie only where some were not explained. */
    bool is_closed = interval->flags & POLL_BALANCED && !interval->unexplained &&
                     spreading->first < spreading->home;
    return was_counted || is_closed ? 0 : interval_free_ns(interval, cpu);
}

static uint64_t take(struct spreading *spreading, guint at, uint64_t room_ns)
{
    uint64_t taken_ns = MIN(spreading->rest_ns, room_ns);
    bool is_begun = spreading->rest_ns < spreading->claim->of.run_ns;
    if (!taken_ns || (taken_ns < CRUMB_NS && (is_begun || taken_ns < spreading->rest_ns)))
        return 0;
    spreading->rest_ns -= taken_ns;
    spreading->lowest = MIN(spreading->lowest, at);
    spreading->highest = MAX(spreading->highest, at);
    return taken_ns;
}

static void offer_to_pool(struct spreading *spreading, guint at, int cpu)
{
    struct poll_interval *interval = spreading->intervals[at];
    struct process_time added = {spreading->claim->of.pid, cpu,
                                 take(spreading, at, room_in(spreading, interval, cpu)),
                                 doubt_in(spreading, interval, cpu)};
    struct process_time *pool = interval_pool(interval, added.pid, cpu);
    if (pool)
        pool->run_ns += added.run_ns;
    else if (added.run_ns)
        g_array_append_val(interval->pools, added);
}

static void offer_to_process(struct spreading *spreading, guint at, bool only_if_ready)
{
    const struct poll_interval *interval = spreading->intervals[at];
    bool has_thread = false;
    ARRAY_EACH (struct thread_share, share, interval->shares) {
        if (is_of(share, spreading->claim) && (!only_if_ready || is_ready_throughout(share))) {
            offer_to_pool(spreading, at, share->cpu);
            has_thread = true;
        }
    }
    if (!has_thread && !only_if_ready)
        offer_to_pool(spreading, at, spreading->claim->of.cpu);
}

/* Time on the CPU of the poll is never late, so a process's thread there comes before the others.
 */
static void offer_where_polled(struct spreading *spreading)
{
    const struct poll_interval *home = spreading->intervals[spreading->home];
    ARRAY_EACH (struct thread_share, share, home->shares)
        if (is_of(share, spreading->claim) && share->cpu == home->end_cpu)
            offer_to_pool(spreading, spreading->home, share->cpu);
}

static void offer(struct spreading *spreading, guint at, bool only_if_ready)
{
    struct poll_interval *interval = spreading->intervals[at];
    const struct thread_share *of = &spreading->claim->of;
    if (!spreading->rest_ns)
        return;
    if (of->tid == TID_UNKNOWN) {
        offer_to_process(spreading, at, only_if_ready);
        return;
    }
    struct thread_share *share = interval_share(interval, of->tid);
    if (only_if_ready && (!share || !is_ready_throughout(share)))
        return;
    /* A thread that had no room where it was last seen must have moved since. */
    bool has_moved = share && !share->run_ns && share->cpu != of->cpu &&
                     room_in(spreading, interval, share->cpu) < CRUMB_NS;
    int cpu = share && !has_moved ? share->cpu : of->cpu;
    uint64_t room_ns = room_in(spreading, interval, cpu);
    if (spreading->left_ns && spreading->first < spreading->last) {
        uint64_t from_ns = interval_opens_ns(interval, cpu) + (share ? share->run_ns : 0);
        room_ns = MIN(room_ns, spreading->left_ns - MIN(from_ns, spreading->left_ns));
    }
    /* With room for only some of its switches, the interval of its last stint has no other. */
    if (interval->flags & POLL_BALANCED && spreading->first < spreading->home &&
        of->last_stint_ns && spreading->rest_ns == of->run_ns &&
        interval->unexplained < of->sleeps + of->preemptions)
        room_ns = MIN(room_ns, of->last_stint_ns);
    uint64_t taken_ns = take(spreading, at, room_ns);
    if (!taken_ns)
        return;
    share = share ? share : interval_add_share(interval, of);
    share->run_ns += taken_ns;
    share->doubt_ns = MAX(share->doubt_ns, doubt_in(spreading, interval, cpu));
    share->guessed = !interval_is_counted(interval, cpu) || share->has_moved;
    share->cpu = cpu;
    share->left_ns = 0;
    share->counted = share->is_one_burst = false;
}

/* On a CPU that polls do not interrupt, the time at the two ends of a run is known only in sum. */
static void offer_half_where_woken(struct spreading *spreading)
{
    for (guint at = spreading->home; at-- > spreading->first;) {
        const struct poll_interval *interval = spreading->intervals[at];
        ARRAY_EACH (struct thread_share, share, interval->shares) {
            if (!is_of(share, spreading->claim) || share->before == STATE_READY ||
                share->after != STATE_READY || share->run_ns ||
                interval_pool(interval, share->pid, share->cpu))
                continue;
            uint64_t kept_ns = spreading->rest_ns / 2;
            spreading->rest_ns -= kept_ns;
            offer(spreading, at, false);
            spreading->rest_ns += kept_ns;
            return;
        }
    }
}

/* Where a late claim most likely ends when nothing says so: where a thread waited although the CPU
 * seems to have been free, or else in the middle, which is never far off. */
static guint likely_end(const struct spreading *spreading)
{
    const struct thread_share *of = &spreading->claim->of;
    if (of->after == STATE_READY || spreading->intervals[0]->cpus > 1 ||
        was_ready_before(spreading->intervals[spreading->home], spreading->claim))
        return spreading->home;
    for (guint at = spreading->home + 1; at-- > spreading->first;) {
        const struct poll_interval *interval = spreading->intervals[at];
        uint64_t wanted_ns = MIN(of->run_ns, interval->end_ns - interval->begin_ns) / 2;
        ARRAY_EACH (struct thread_share, share, interval->shares)
            if ((is_of(share, spreading->claim) && share->after == STATE_READY) ||
                (is_ready_throughout(share) && interval_free_ns(interval, 0) > wanted_ns))
                return at;
    }
    return (spreading->first + spreading->home + 1) / 2;
}

/* A thread was runnable between the parts of one run, and after it if it never slept. */
static void join_up(const struct spreading *spreading)
{
    const struct thread_share *of = &spreading->claim->of;
    bool stayed = of->after == STATE_READY && !of->sleeps;
    guint end = stayed ? MAX(spreading->highest, spreading->home) : spreading->highest;
    for (guint at = spreading->lowest; at <= end; at++) {
        struct thread_share *share = interval_get_share(spreading->intervals[at], of);
        if (at > spreading->lowest)
            share->before = STATE_READY;
        if (at < end)
            share->after = STATE_READY;
        else if (share->after != STATE_READY && of->after != STATE_READY)
            share->after = of->after;
    }
    struct thread_share *last = interval_share(spreading->intervals[spreading->highest], of->tid);
    last->left_ns = spreading->left_ns;
    last->left_error_ns = of->left_error_ns;
    if (spreading->lowest == spreading->highest &&
        last->run_ns + spreading->rest_ns == of->run_ns) {
        last->counted = of->counted;
        last->sleeps = of->sleeps;
        last->preemptions = of->preemptions;
        last->last_stint_ns = of->last_stint_ns;
    }
}

/* A process that had been quiet was found running: by the one thread that is runnable now. */
static void backdate_runnable(const struct spreading *spreading)
{
    struct thread_share runnable = {0};
    guint found = spreading->highest + 1;
    while (!runnable.tid && found > spreading->lowest) {
        ARRAY_EACH (struct thread_share, share, spreading->intervals[found - 1]->shares)
            if (is_of(share, spreading->claim) && share->before != STATE_READY &&
                share->after == STATE_READY)
                runnable = *share;
        found--;
    }
    for (guint at = found; runnable.tid && at > spreading->lowest; at--) {
        struct poll_interval *earlier = spreading->intervals[at - 1];
        if (interval_share(earlier, runnable.tid))
            return;
        interval_share(spreading->intervals[at], runnable.tid)->before = STATE_READY;
        interval_add_share(earlier, &runnable)->after = STATE_READY;
    }
}

/* If it had as many stints as it has been given intervals, then it had one in each. */
static void count_parts(const struct spreading *spreading)
{
    const struct thread_share *of = &spreading->claim->of;
    unsigned parts = 0;
    for (guint at = spreading->lowest; at <= spreading->highest; at++)
        parts += interval_share(spreading->intervals[at], of->tid)->run_ns != 0;
    if (!(spreading->intervals[spreading->home]->flags & POLL_BALANCED) || parts < 2 ||
        parts != of->sleeps + of->preemptions || of->sleeps > (of->after != STATE_READY))
        return;
    for (guint at = spreading->lowest; at <= spreading->highest; at++) {
        struct thread_share *share = interval_share(spreading->intervals[at], of->tid);
        share->counted = share->run_ns;
        share->sleeps = at == spreading->highest ? of->sleeps : 0;
        share->preemptions = share->run_ns && !share->sleeps;
    }
}

/* A late claim explains a switch in each interval that it went to, and its other switches in the
 * latest that lack some. */
static void explain_switches(const struct spreading *spreading)
{
    const struct thread_share *of = &spreading->claim->of;
    unsigned switches = spreading->first < spreading->home ? of->sleeps + of->preemptions : 0;
    for (int pass = 0; pass < 2; pass++) {
        for (guint at = spreading->highest + 1; switches && at-- > spreading->lowest;) {
            struct poll_interval *interval = spreading->intervals[at];
            const struct thread_share *share = interval_share(interval, of->tid);
            unsigned explained =
                share->run_ns ? MIN(interval->unexplained, pass ? switches : 1) : 0;
            interval->unexplained -= explained;
            switches -= explained;
        }
    }
}

/* The counts are of all that the thread did since it was last asleep. */
static void vouch_for_burst(const struct spreading *spreading)
{
    for (guint at = spreading->highest + 1; at-- > 0;) {
        struct thread_share *share =
            interval_share(spreading->intervals[at], spreading->claim->of.tid);
        if (!share || share->is_one_burst)
            return;
        share->is_one_burst = true;
        if (share->before != STATE_READY)
            return;
    }
}

static void spread_time(struct spreading *spreading)
{
    struct poll_interval **intervals = spreading->intervals;
    const struct poll_interval *home = intervals[spreading->home];
    const struct thread_share *of = &spreading->claim->of;
    uint64_t slack_ns = SNAP_NS + of->left_error_ns;
    uint64_t begin_ns = MIN(intervals[spreading->first]->begin_ns, spreading->claim->since_ns);
    if (of->left_ns <= intervals[spreading->last]->end_ns + slack_ns &&
        of->left_ns + slack_ns >= begin_ns)
        spreading->left_ns = of->left_ns;
    bool is_one_run = of->counted && of->sleeps <= (of->after != STATE_READY);
    if (spreading->claim->since_ns < home->begin_ns && !(spreading->left_ns && is_one_run))
        spreading->doubt_ns = home->end_ns - begin_ns;
    else if (home->cpus > 1 && begin_ns < home->begin_ns)
        spreading->lag_ns = home->end_ns - begin_ns;
    spreading->doubt_ns += home->spilled_ns;

    if (of->tid == TID_UNKNOWN && home->cpus > 1 && !spreading->doubt_ns)
        offer_where_polled(spreading);
    guint end = spreading->left_ns ? spreading->last : likely_end(spreading);
    for (guint at = spreading->first; !spreading->left_ns && at < spreading->home; at++)
        offer(spreading, at, true);
    if (spreading->lag_ns && !spreading->left_ns)
        offer_half_where_woken(spreading);
    for (guint at = end + 1; at-- > spreading->first;)
        offer(spreading, at, false);
    for (guint at = end + 1; at <= spreading->last; at++)
        offer(spreading, at, false);
    if (spreading->lowest > spreading->highest)
        return;
    if (of->tid == TID_UNKNOWN) {
        backdate_runnable(spreading);
        return;
    }
    join_up(spreading);
    count_parts(spreading);
    explain_switches(spreading);
    if (is_one_run)
        vouch_for_burst(spreading);
}

/* The surer a claim is of its place, the earlier it chooses. */
enum turn {
    TURN_PUNCTUAL,
    TURN_BRIEF,
    TURN_ANCHORED,
    TURN_LATE,
    TURN_MISSED,
    TURNS
};

static enum turn turn_of(const struct run_claim *claim, const struct poll_interval *home)
{
    if (claim->missed)
        return TURN_MISSED;
    if (claim->since_ns >= home->begin_ns && (home->cpus == 1 || claim->of.left_ns))
        return TURN_PUNCTUAL;
    if (!claim->of.left_ns)
        return TURN_LATE;
    return was_ready_before(home, claim) ? TURN_ANCHORED : TURN_BRIEF;
}

static gint by_length(gconstpointer one, gconstpointer other)
{
    uint64_t one_ns = ((const struct run_claim *)one)->of.run_ns;
    uint64_t other_ns = ((const struct run_claim *)other)->of.run_ns;
    return one_ns < other_ns ? -1 : one_ns > other_ns;
}

void spread_claims(struct poll_interval **intervals, guint count, guint at)
{
    struct poll_interval *home = intervals[at];
    /* If others ran while the poll was under way, it saw a little of the next interval. */
    bool spills = at + 1 < count && (home->cpus > 1 || intervals[at + 1]->blur_ns);
    if (spills && intervals[at + 1]->blur_ns > home->blur_ns)
        home->spilled_ns = intervals[at + 1]->blur_ns;
    g_array_sort(home->claims, by_length);
    /* Spreading a claim changes what its turn goes by, and it must not get a second one. */
    ARRAY_EACH (struct run_claim, claim, home->claims)
        claim->turn = turn_of(claim, home);
    for (enum turn turn = 0; turn < TURNS && home->begin_ns < home->end_ns; turn++) {
        ARRAY_EACH (struct run_claim, claim, home->claims) {
            if (claim->turn != turn)
                continue;
            struct spreading spreading = {.intervals = intervals,
                                          .first = first_reached(intervals, at, claim),
                                          .home = at,
                                          .last = at + spills,
                                          .claim = claim,
                                          .rest_ns = claim->of.run_ns,
                                          .lowest = G_MAXUINT};
            if (claim->missed)
                spread_missed(&spreading);
            else
                spread_time(&spreading);
        }
    }
}

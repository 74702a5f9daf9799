/* Places the runs that no poll saw, and that only the kernel's count of switches reveals. */
#include "resolve/solver/interval.h"

#define MOST_MISSED 256

/* Whether the process ran in the interval although none of its threads is known to have. */
static bool is_orphaned(const struct poll_interval *interval, const struct thread_share *of)
{
    ARRAY_EACH (struct thread_share, share, interval->shares)
        if (share->pid == of->pid &&
            (share->ran || share->before == STATE_READY || share->after == STATE_READY))
            return false;
    return interval_pool(interval, of->pid, CPU_NONE);
}

static bool could_hide_run(const struct poll_interval *interval, const struct thread_share *of)
{
    const struct thread_share *share = interval_share(interval, of->tid);
    if (share && (share->ran || share->before == STATE_READY || share->after == STATE_READY))
        return false;
    if (interval->flags & POLL_BALANCED)
        return interval->unexplained;
    return interval->end_ns > interval->begin_ns &&
           (interval->flags & POLL_UNTIMED || interval_pool(interval, of->pid, CPU_NONE));
}

static struct thread_share *mark_run(const struct spreading *spreading, guint at, bool is_certain)
{
    struct poll_interval *interval = spreading->intervals[at];
    const struct run_claim *claim = spreading->claim;
    struct thread_share *share = interval_get_share(interval, &claim->of);
    share->ran = true;
    interval->unexplained -= interval->unexplained > 0;
    /* Where it ran is not known, and its time can come only from where its process has some. */
    const struct process_time *pool = interval_pool(interval, share->pid, CPU_NONE);
    if (pool && !share->run_ns && !interval_pool(interval, share->pid, share->cpu))
        share->cpu = pool->cpu;
    if (!is_certain)
        share->doubt_ns = MAX(interval->begin_ns - MIN(claim->since_ns, interval->begin_ns),
                              spreading->intervals[spreading->home]->end_ns - interval->end_ns);
    return share;
}

/* A poll falls within a run in proportion to its length, so a thread that is mostly missed has
 * short runs, even when it is seen. */
static void note_brevity(const struct spreading *spreading)
{
    unsigned seen = 0;
    for (guint at = spreading->first; at <= spreading->home; at++) {
        const struct thread_share *share =
            interval_share(spreading->intervals[at], spreading->claim->of.tid);
        seen += share && share->after == STATE_READY;
    }
    for (guint at = spreading->first; seen && at <= spreading->home; at++) {
        struct thread_share *share =
            interval_share(spreading->intervals[at], spreading->claim->of.tid);
        if (share)
            share->brevity = spreading->claim->missed / seen;
    }
}

static bool is_blocked_after(const struct poll_interval *interval, const struct thread_share *of,
                             bool was_blocked)
{
    const struct thread_share *share = interval_share(interval, of->tid);
    return share ? share->after == STATE_BLOCKED : was_blocked;
}

/* Lists the intervals up to `last` that could hide `missed` runs, in order. A thread that is known
 * to have been blocked most likely ran before that, or else as it ended. */
static GArray *hiding_places(const struct spreading *spreading, guint last, unsigned missed)
{
    const struct thread_share *of = &spreading->claim->of;
    GArray *places = g_array_new(false, false, sizeof(guint));
    bool is_blocked = false;
    for (guint at = 0; at <= last; at++) {
        if (at >= spreading->first && (!is_blocked || at + missed >= last) &&
            could_hide_run(spreading->intervals[at], of))
            g_array_append_val(places, at);
        is_blocked = is_blocked_after(spreading->intervals[at], of, is_blocked);
    }
    return places;
}

/* Places the last missed run where the claim says that it ended, and returns its interval. */
static guint place_last_missed(const struct spreading *spreading)
{
    const struct thread_share *of = &spreading->claim->of;
    guint at = spreading->home;
    for (guint earlier = at + 1; earlier-- > spreading->first;) {
        const struct poll_interval *interval = spreading->intervals[earlier];
        if (interval->end_ns + of->left_error_ns < of->left_ns)
            break;
        if (could_hide_run(interval, of) &&
            (at == spreading->home || interval->end_ns >= of->left_ns))
            at = earlier;
        if (at == earlier && is_orphaned(interval, of))
            break;
    }
    bool is_orphan = is_orphaned(spreading->intervals[at], of);
    struct thread_share *share = mark_run(spreading, at, true);
    share->token = !is_orphan;
    share->doubt_ns = 2 * of->left_error_ns;
    if (share->after != STATE_READY && of->after != STATE_READY)
        share->after = of->after;
    return at;
}

/* Runs that only the kernel's count shows explain the process's unexplained time, if it has any;
 * the rest are spaced evenly over the intervals that could hide them. */
void spread_missed(const struct spreading *spreading)
{
    const struct thread_share *of = &spreading->claim->of;
    const struct poll_interval *home = spreading->intervals[spreading->home];
    const struct thread_share asleep = {.prio = of->prio};
    unsigned missed = MIN(spreading->claim->missed, MOST_MISSED);
    guint last = spreading->home;
    note_brevity(spreading);
    if (may_have_delayed(home, &asleep) && could_hide_run(home, of) && !is_orphaned(home, of)) {
        mark_run(spreading, last, false);
        missed--;
    } else if (of->left_ns && !is_orphaned(home, of)) {
        last = place_last_missed(spreading);
        missed--;
    }
    for (guint at = last + 1; missed && at-- > spreading->first;) {
        if (is_orphaned(spreading->intervals[at], of)) {
            mark_run(spreading, at, at == spreading->home && spreading->claim->is_sole);
            missed--;
        }
    }
    g_autoptr(GArray) places = hiding_places(spreading, last, missed);
    missed = MIN(missed, places->len);
    for (unsigned i = 0; i < missed; i++)
        mark_run(spreading, g_array_index(places, guint, (2 * i + 1) * places->len / (2 * missed)),
                 false)
            ->token = true;
}

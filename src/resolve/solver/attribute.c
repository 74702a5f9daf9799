/* Picks who had a CPU at the two ends of an interval, and divides among threads the time that the
 * kernel gave only to a process, or (where its accounting is coarse) to nobody. */
#include "resolve/solver/interval.h"

#define TOKEN_NS (20 * NS_PER_US)
#define BRIEF_DIVISOR 16

enum evidence {
    DID_NOT_RUN,
    MAY_HAVE_RUN,
    DID_RUN,
};

/* A change at an unknown time is best put in the middle, so each end of an interval weighs the
 * same. A run that fell wholly between two polls was probably short. */
enum weight {
    WEIGHT_OF_RUN_BETWEEN = 32,
    WEIGHT_OF_END = 64,
};

static enum evidence evidence_of(const struct poll_interval *interval,
                                 const struct thread_share *share)
{
    if (!share)
        return DID_NOT_RUN;
    if (share->run_ns)
        return DID_RUN;
    if (!(interval->flags & POLL_UNTIMED) && !interval_pool(interval, share->pid, share->cpu))
        return DID_NOT_RUN;
    if (share->ran || (share->before == STATE_READY && share->after != STATE_READY))
        return DID_RUN;
    bool was_runnable = share->before == STATE_READY || share->after == STATE_READY;
    return was_runnable && !share->counted ? MAY_HAVE_RUN : DID_NOT_RUN;
}

/* Less is likelier. Among equals in rank, one that has just woken has most likely taken the CPU.
 * Who runs next tells little, since the kernel chooses afresh after each poll. */
static int tail_score(const struct poll_interval *interval, const struct poll_interval *next,
                      const struct thread_share *share, int32_t former_tid)
{
    enum evidence later = next ? evidence_of(next, interval_share(next, share->tid)) : MAY_HAVE_RUN;
    int score = share->left_ns ? G_MININT16 : rank_of(share);
    score = score * 2 + share->is_brief;
    score = score * 2 + (share->before == STATE_READY);
    score = score * 3 - (int)evidence_of(interval, share);
    score = score * 3 - (int)later;
    return score * 2 + (share->run_ns ? share->tid == former_tid : share->tid != former_tid);
}

/* Between ticks, equals change places only when one sleeps or wakes; so one that slept came first,
 * and failing that the one that had the CPU last had it all along. */
static int head_score(const struct poll_interval *interval, const struct thread_share *share,
                      int32_t former_tid)
{
    int score = (rank_of(share) * 2 + share->is_brief) * 3 - (int)evidence_of(interval, share);
    score = score * 2 + (share->after == STATE_READY);
    score = score * 2 + (share->is_tail == (share->run_ns > 0));
    return score * 2 + (share->tid != former_tid);
}

static bool could_be_tail(const struct poll_interval *interval, const struct thread_share *share)
{
    bool left_early = share->left_ns && share->left_ns + (interval->flags & POLL_BALANCED
                                                              ? CRUMB_NS / 2
                                                              : SNAP_NS + share->left_error_ns) <
                                            interval->end_ns;
    bool only_slept = share->counted && share->sleeps && !share->preemptions && interval->cpus == 1;
    bool only_woke = interval->flags & POLL_AT_TICK && share->before != STATE_READY &&
                     evidence_of(interval, share) != DID_RUN;
    return share->after == STATE_READY && !only_woke && !left_early && !only_slept;
}

static void pick_ends(struct poll_interval *interval, const struct poll_interval *next, int cpu,
                      int32_t *tail_tid)
{
    struct thread_share *head = NULL;
    struct thread_share *tail = NULL;
    ARRAY_EACH (struct thread_share, share, interval->shares)
        if (share->cpu == cpu && evidence_of(interval, share) != DID_NOT_RUN &&
            could_be_tail(interval, share) &&
            (!tail || tail_score(interval, next, share, *tail_tid) <
                          tail_score(interval, next, tail, *tail_tid)))
            tail = share;
    if (tail)
        tail->is_tail = true;
    ARRAY_EACH (struct thread_share, share, interval->shares)
        if (share->cpu == cpu && evidence_of(interval, share) != DID_NOT_RUN &&
            share->before == STATE_READY &&
            (!head ||
             head_score(interval, share, *tail_tid) < head_score(interval, head, *tail_tid)))
            head = share;
    if (head)
        head->is_head = true;
    *tail_tid = tail ? tail->tid : TID_IDLE;
}

/* A pool whose pid is 0 is of every thread. */
static bool draws_from(const struct thread_share *share, const struct process_time *pool)
{
    return share->cpu == pool->cpu && !share->run_ns && (!pool->pid || share->pid == pool->pid);
}

static unsigned weight_of(const struct poll_interval *interval, const struct thread_share *share)
{
    unsigned weight = WEIGHT_OF_END * (unsigned)(share->is_head + share->is_tail);
    if (!weight && evidence_of(interval, share) == DID_RUN)
        weight = WEIGHT_OF_RUN_BETWEEN;
    unsigned divisor = share->is_brief ? BRIEF_DIVISOR : 1 + share->brevity;
    return (weight + divisor - 1) / divisor;
}

static struct thread_share *add_unknown(struct poll_interval *interval,
                                        const struct process_time *pool)
{
    struct thread_share unknown = {
        .tid = TID_UNKNOWN, .pid = pool->pid, .cpu = pool->cpu, .prio = PRIO_UNKNOWN};
    return interval_add_share(interval, &unknown);
}

/* The process ran, so one of its runnable threads did; failing that, nobody can be named. */
static void give_to_likeliest(struct poll_interval *interval, const struct process_time *pool)
{
    struct thread_share *likeliest = NULL;
    ARRAY_EACH (struct thread_share, share, interval->shares)
        if (draws_from(share, pool) && evidence_of(interval, share) != DID_NOT_RUN &&
            (!likeliest || rank_of(share) < rank_of(likeliest)))
            likeliest = share;
    if (!likeliest)
        likeliest = add_unknown(interval, pool);
    likeliest->run_ns = pool->run_ns;
    likeliest->guessed = true;
    likeliest->doubt_ns = MAX(likeliest->doubt_ns, pool->doubt_ns);
}

/* Whether a runnable thread that gets nothing may yet have run, while others came and went. */
static bool may_hide_run(const struct poll_interval *interval, const struct process_time *pool)
{
    int blocking_rank = PRIO_FIRST_NICE;
    int hidden_rank = G_MAXINT;
    /* With no run times at all, even a change of places at a tick goes unseen. With several CPUs
     * so does one at a poll, after which the kernel chooses afresh among equals. */
    bool has_change = interval->flags & POLL_UNTIMED || interval->cpus > 1;
    ARRAY_EACH (struct thread_share, share, interval->shares) {
        if (share->cpu != pool->cpu)
            continue;
        enum evidence evidence = evidence_of(interval, share);
        if (is_ready_throughout(share) && evidence != DID_NOT_RUN)
            blocking_rank = MIN(blocking_rank, rank_of(share));
        has_change |= !is_ready_throughout(share) && !share->token;
        if (draws_from(share, pool) && !share->is_head && !share->is_tail && !share->is_brief &&
            evidence == MAY_HAVE_RUN)
            hidden_rank = MIN(hidden_rank, rank_of(share));
    }
    return has_change && hidden_rank <= blocking_rank;
}

/* `idle_weight` is for a part that goes to no thread. */
static void divide(struct poll_interval *interval, struct process_time pool, unsigned idle_weight)
{
    unsigned total_weight = idle_weight;
    struct thread_share *delayer = NULL;
    if (may_hide_run(interval, &pool)) {
        struct thread_share *unknown = add_unknown(interval, &pool);
        unknown->token = true;
        unknown->before = STATE_READY; /* which puts it next to a switch that there is anyway */
    }
    ARRAY_EACH (struct thread_share, share, interval->shares) {
        if (draws_from(share, &pool) && share->token) {
            share->run_ns = MIN(share->tid == TID_UNKNOWN ? CRUMB_NS : TOKEN_NS, pool.run_ns / 2);
            share->guessed = true;
            pool.run_ns -= share->run_ns;
        } else if (draws_from(share, &pool) && share->ran && may_have_delayed(interval, share)) {
            share->run_ns = MIN(interval->late_ns, pool.run_ns / 8 * 7);
            share->guessed = true;
            pool.run_ns -= share->run_ns;
            delayer = share;
        } else if (draws_from(share, &pool)) {
            total_weight += weight_of(interval, share);
        }
    }
    if (!total_weight && delayer) {
        delayer->run_ns += pool.run_ns;
        return;
    }
    if (!total_weight) {
        give_to_likeliest(interval, &pool);
        return;
    }
    ARRAY_EACH (struct thread_share, share, interval->shares) {
        if (draws_from(share, &pool) && !share->token) {
            share->run_ns = pool.run_ns * weight_of(interval, share) / total_weight;
            share->guessed = true;
            share->doubt_ns = MAX(share->doubt_ns, pool.doubt_ns);
        }
    }
}

static unsigned idle_weight_of(const struct poll_interval *interval, int cpu)
{
    unsigned weight = 2 * WEIGHT_OF_END;
    ARRAY_EACH (struct thread_share, share, interval->shares)
        if (share->cpu == cpu)
            weight -= WEIGHT_OF_END * (unsigned)(share->is_head + share->is_tail);
    if (interval->flags & POLL_BALANCED) {
        unsigned at_ends = MIN(weight / WEIGHT_OF_END, interval->idle_stints);
        return at_ends * WEIGHT_OF_END +
               (interval->idle_stints - at_ends + interval->unexplained) * WEIGHT_OF_RUN_BETWEEN;
    }
    /* A runnable thread that was not found is as likely to have run as one that was. */
    return interval->flags & POLL_STRANGERS ? 2 * WEIGHT_OF_END : weight;
}

/* A process takes its clock with it, so its last moments are part of what nobody claimed. */
static void give_last_moments(struct poll_interval *interval, int cpu)
{
    bool was_busy = false;
    ARRAY_EACH (struct thread_share, share, interval->shares)
        was_busy |= share->cpu == cpu && is_ready_throughout(share);
    ARRAY_EACH (struct thread_share, share, interval->shares) {
        if (share->cpu == cpu && share->before == STATE_READY && share->after == STATE_DEAD &&
            evidence_of(interval, share) == DID_NOT_RUN) {
            share->run_ns = interval_free_ns(interval, cpu) / (was_busy ? 1 : 2);
            share->guessed = true;
        }
    }
}

void attribute_cpu(struct poll_interval *interval, const struct poll_interval *next, int cpu,
                   int32_t *tail_tid)
{
    bool is_untimed = interval->flags & POLL_UNTIMED;
    if (!is_untimed && !(interval->flags & POLL_BALANCED))
        give_last_moments(interval, cpu);
    pick_ends(interval, next, cpu, tail_tid);
    if (is_untimed && !interval_is_blind(interval))
        divide(interval,
               (struct process_time){.cpu = cpu, .run_ns = interval_free_ns(interval, cpu)},
               idle_weight_of(interval, cpu));
    ARRAY_EACH (struct process_time, pool, interval->pools)
        if (pool->cpu == cpu)
            divide(interval, *pool, 0);
}

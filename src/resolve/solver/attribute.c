/* Picks who had a CPU at the two ends of an interval, and divides among threads the time that the
 * kernel gave only to a process, or (where its accounting is coarse) to nobody. */
#include "resolve/solver/interval.h"

#define TOKEN_NS (20 * NS_PER_US)

enum evidence {
    DID_NOT_RUN,
    MAY_HAVE_RUN,
    DID_RUN,
};

/* A change at an unknown time is best put in the middle, so each end of an interval weighs the
 * same. A run that fell wholly between two polls was probably short. */
enum weight {
    WEIGHT_OF_RUN_BETWEEN = 1,
    WEIGHT_OF_END = 2,
};

static enum evidence evidence_of(const struct interval *interval, const struct share *share)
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

/* Less is likelier. A thread that the poll interrupted most likely goes on after it. */
static int tail_score(const struct interval *interval, const struct interval *next,
                      const struct share *share, int32_t former_tid)
{
    enum evidence later = next ? evidence_of(next, interval_share(next, share->tid)) : MAY_HAVE_RUN;
    int score = rank_of(share);
    if (share->left_ns && share->left_ns + 4 * CRUMB_NS >= interval->end_ns)
        score = G_MININT16;
    score = score * 3 - (int)later;
    /* Of two that both ran in both intervals, the newcomer took over. */
    score = score * 3 - (int)evidence_of(interval, share);
    return score * 2 + (share->run_ns ? share->tid == former_tid : share->tid != former_tid);
}

static bool could_be_tail(const struct interval *interval, const struct share *share)
{
    bool left_early =
        share->left_ns && share->left_ns + 4 * CRUMB_NS + share->left_error_ns < interval->end_ns;
    bool only_slept = share->counted && share->sleeps && !share->preemptions && interval->cpus == 1;
    return share->after == STATE_READY && !left_early && !only_slept;
}

static void pick_ends(struct interval *interval, const struct interval *next, int cpu,
                      int32_t *tail_tid)
{
    struct share *head = NULL;
    struct share *tail = NULL;
    int best_score = G_MAXINT;
    ARRAY_EACH (struct share, share, interval->shares) {
        if (share->cpu != cpu || evidence_of(interval, share) == DID_NOT_RUN)
            continue;
        if (share->before == STATE_READY &&
            (!head || rank_of(share) < rank_of(head) ||
             (rank_of(share) == rank_of(head) && share->tid == *tail_tid)))
            head = share;
        int score = could_be_tail(interval, share) ? tail_score(interval, next, share, *tail_tid)
                                                   : G_MAXINT;
        if (score < best_score) {
            best_score = score;
            tail = share;
        }
    }
    if (head)
        head->is_head = true;
    if (tail)
        tail->is_tail = true;
    *tail_tid = tail ? tail->tid : TID_IDLE;
}

/* A pool whose pid is 0 is of every thread. */
static bool draws_from(const struct share *share, const struct pool *pool)
{
    return share->cpu == pool->cpu && !share->run_ns && (!pool->pid || share->pid == pool->pid);
}

static unsigned weight_of(const struct interval *interval, const struct share *share)
{
    if (share->is_head || share->is_tail)
        return WEIGHT_OF_END * (unsigned)(share->is_head + share->is_tail);
    return evidence_of(interval, share) == DID_RUN ? WEIGHT_OF_RUN_BETWEEN : 0;
}

/* The process ran, so one of its runnable threads did; failing that, nobody can be named. */
static void give_to_likeliest(struct interval *interval, const struct pool *pool)
{
    struct share *likeliest = NULL;
    ARRAY_EACH (struct share, share, interval->shares)
        if (draws_from(share, pool) && evidence_of(interval, share) != DID_NOT_RUN &&
            (!likeliest || rank_of(share) < rank_of(likeliest)))
            likeliest = share;
    if (!likeliest)
        likeliest = interval_add_share(
            interval, &(struct share){.tid = TID_UNKNOWN, .cpu = pool->cpu, .prio = PRIO_UNKNOWN});
    likeliest->run_ns = pool->run_ns;
    likeliest->guessed = true;
    likeliest->doubt_ns = MAX(likeliest->doubt_ns, pool->doubt_ns);
}

/* `idle_weight` is for a part that goes to no thread. */
static void divide(struct interval *interval, struct pool pool, unsigned idle_weight)
{
    unsigned total_weight = idle_weight;
    ARRAY_EACH (struct share, share, interval->shares) {
        if (draws_from(share, &pool) && share->token) {
            share->run_ns = MIN(TOKEN_NS, pool.run_ns / 2);
            share->guessed = true;
            pool.run_ns -= share->run_ns;
        } else if (draws_from(share, &pool)) {
            total_weight += weight_of(interval, share);
        }
    }
    if (!total_weight) {
        give_to_likeliest(interval, &pool);
        return;
    }
    ARRAY_EACH (struct share, share, interval->shares) {
        if (draws_from(share, &pool) && !share->token) {
            share->run_ns = pool.run_ns * weight_of(interval, share) / total_weight;
            share->guessed = true;
            share->doubt_ns = MAX(share->doubt_ns, pool.doubt_ns);
        }
    }
}

static unsigned idle_weight_of(const struct interval *interval, int cpu)
{
    unsigned weight = 2 * WEIGHT_OF_END;
    ARRAY_EACH (struct share, share, interval->shares)
        if (share->cpu == cpu)
            weight -= WEIGHT_OF_END * (unsigned)(share->is_head + share->is_tail);
    return weight;
}

/* A process takes its clock with it, so its last moments are part of what nobody claimed. */
static void give_last_moments(struct interval *interval, int cpu)
{
    bool was_busy = false;
    ARRAY_EACH (struct share, share, interval->shares)
        was_busy |= share->cpu == cpu && is_ready_throughout(share);
    ARRAY_EACH (struct share, share, interval->shares) {
        if (share->cpu == cpu && share->before == STATE_READY && share->after == STATE_DEAD &&
            evidence_of(interval, share) == DID_NOT_RUN) {
            share->run_ns = interval_free_ns(interval, cpu) / (was_busy ? 1 : 2);
            share->guessed = true;
        }
    }
}

void attribute_cpu(struct interval *interval, const struct interval *next, int cpu,
                   int32_t *tail_tid)
{
    bool is_untimed = interval->flags & POLL_UNTIMED;
    if (!is_untimed)
        give_last_moments(interval, cpu);
    pick_ends(interval, next, cpu, tail_tid);
    if (is_untimed && !(interval->flags & POLL_LATE))
        divide(interval, (struct pool){.cpu = cpu, .run_ns = interval_free_ns(interval, cpu)},
               idle_weight_of(interval, cpu));
    ARRAY_EACH (struct pool, pool, interval->pools)
        if (pool->cpu == cpu)
            divide(interval, *pool, 0);
}

#include "resolve/solver/interval.h"

struct share *interval_share(const struct interval *interval, int32_t tid)
{
    ARRAY_EACH (struct share, share, interval->shares)
        if (share->tid == tid)
            return share;
    return NULL;
}

struct pool *interval_pool(const struct interval *interval, int32_t pid, int cpu)
{
    ARRAY_EACH (struct pool, pool, interval->pools)
        if (pool->pid == pid && (pool->cpu == cpu || cpu == CPU_NONE))
            return pool;
    return NULL;
}

struct share *interval_add_share(struct interval *interval, const struct share *like)
{
    struct share share = {.tid = like->tid,
                          .pid = like->pid,
                          .cpu = like->cpu < interval->cpus ? like->cpu : 0,
                          .prio = like->prio,
                          .is_brief = like->is_brief,
                          .before = STATE_SLEEPING,
                          .after = STATE_SLEEPING};
    g_array_append_val(interval->shares, share);
    return &g_array_index(interval->shares, struct share, interval->shares->len - 1);
}

struct share *interval_get_share(struct interval *interval, const struct share *like)
{
    struct share *share = interval_share(interval, like->tid);
    return share ? share : interval_add_share(interval, like);
}

uint64_t interval_free_ns(const struct interval *interval, int cpu)
{
    uint64_t open_ns = interval->end_ns - interval_opens_ns(interval, cpu);
    uint64_t used_ns = cpu == interval->own_cpu ? interval->stray_ns : 0;
    ARRAY_EACH (struct share, share, interval->shares)
        used_ns += share->cpu == cpu ? share->run_ns : 0;
    ARRAY_EACH (struct pool, pool, interval->pools)
        used_ns += pool->cpu == cpu ? pool->run_ns : 0;
    ARRAY_EACH (struct piece, piece, interval->placed)
        used_ns += piece->cpu == cpu ? piece->end_ns - piece->begin_ns : 0;
    return open_ns - MIN(used_ns, open_ns);
}

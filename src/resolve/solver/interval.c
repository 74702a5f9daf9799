#include "resolve/solver/interval.h"

struct thread_share *interval_share(const struct poll_interval *interval, int32_t tid)
{
    ARRAY_EACH (struct thread_share, share, interval->shares)
        if (share->tid == tid)
            return share;
    return NULL;
}

struct process_time *interval_pool(const struct poll_interval *interval, int32_t pid, int cpu)
{
    ARRAY_EACH (struct process_time, pool, interval->pools)
        if (pool->pid == pid && (pool->cpu == cpu || cpu == CPU_NONE))
            return pool;
    return NULL;
}

struct thread_share *interval_add_share(struct poll_interval *interval,
                                        const struct thread_share *like)
{
    struct thread_share share = {.tid = like->tid,
                                 .pid = like->pid,
                                 .cpu = like->cpu < interval->cpus ? like->cpu : 0,
                                 .prio = like->prio,
                                 .is_brief = like->is_brief,
                                 .before = STATE_SLEEPING,
                                 .after = STATE_SLEEPING};
    g_array_append_val(interval->shares, share);
    return &g_array_index(interval->shares, struct thread_share, interval->shares->len - 1);
}

struct thread_share *interval_get_share(struct poll_interval *interval,
                                        const struct thread_share *like)
{
    struct thread_share *share = interval_share(interval, like->tid);
    return share ? share : interval_add_share(interval, like);
}

uint64_t interval_free_ns(const struct poll_interval *interval, int cpu)
{
    uint64_t open_ns = interval->end_ns - interval_opens_ns(interval, cpu);
    uint64_t used_ns = cpu == interval->own_cpu ? interval->stray_ns : 0;
    ARRAY_EACH (struct thread_share, share, interval->shares)
        used_ns += share->cpu == cpu ? share->run_ns : 0;
    ARRAY_EACH (struct process_time, pool, interval->pools)
        used_ns += pool->cpu == cpu ? pool->run_ns : 0;
    ARRAY_EACH (struct solved_stint, stint, interval->placed)
        used_ns += stint->cpu == cpu ? stint->end_ns - stint->begin_ns : 0;
    return open_ns - MIN(used_ns, open_ns);
}

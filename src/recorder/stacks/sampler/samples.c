/* Samples the threads that are running. */
#include "linux/thread_counters.h"
#include "recorder/stacks/sampler/loop.h"

#include <limits.h>
#include <sched.h>
#include <stdlib.h>

/* A process that has used less than this has only been forked. Most then sleep or soon end, and
 * opening the files of each would use up the share for seconds. */
#define NEWBORN_NS NS_PER_MS
#define CREDIT_PERIODS 20

static void earn_credit(struct watched_thread *thread, uint64_t period_ns)
{
    uint64_t ticks = thread->sighting.stat.cpu_ticks;
    int64_t most_ns = (int64_t)(CREDIT_PERIODS * period_ns + 2 * CPU_TICK_NS);
    if (thread->has_cpu_ticks)
        thread->credit_ns += (int64_t)((ticks - thread->cpu_ticks) * CPU_TICK_NS);
    thread->has_cpu_ticks = true;
    thread->cpu_ticks = ticks;
    if (thread->credit_ns > most_ns)
        thread->credit_ns = most_ns;
}

static int likelier_running_first(const void *one, const void *other)
{
    const struct watched_thread *a = *(struct watched_thread *const *)one;
    const struct watched_thread *b = *(struct watched_thread *const *)other;
    int a_prio = a->sighting.stat.prio;
    int b_prio = b->sighting.stat.prio;
    if (a_prio != b_prio && (a_prio < PRIO_FIRST_NICE || b_prio < PRIO_FIRST_NICE))
        return a_prio - b_prio;
    return (a->credit_ns < b->credit_ns) - (a->credit_ns > b->credit_ns);
}

/* How many threads on the whole machine want a CPU, besides this one; UINT_MAX if not known. */
static unsigned count_runnable(const struct loop *loop)
{
    struct load load;
    bool is_known = loop->sampler.threads.count > FEW_THREADS && load_read(loop->load_fd, &load) &&
                    load.runnable;
    return is_known ? load.runnable - 1 : UINT_MAX;
}

static bool is_ready(struct loop *loop, struct watched_thread *thread, uint64_t now_ns)
{
    const struct watched_process *process = thread->process;
    if (!loop_has_run(loop, thread->process, loop->samples.last_ns, now_ns))
        return false;
    bool is_new = process->runs_seen < 2 && process->threads == 1;
    if (is_new ? process->cpu_ns && process->cpu_ns < NEWBORN_NS
               : thread_view_is_waiting(&thread->view))
        return false;
    const struct proc_stat *stat = sampler_refresh(thread);
    return stat && stat->state == STATE_READY && !thread->settling;
}

/* A stop sends a FIFO thread to the back of its queue, and its program may count on its equals'
 * not running until it sleeps. */
static bool would_lose_turn(struct loop *loop, const struct watched_thread *thread)
{
    const struct proc_stat *own = &thread->sighting.stat;
    struct watched_thread *other;
    struct load load;
    /* Two are runnable if only it and the sampler are. */
    if (own->policy != SCHED_FIFO || (load_read(loop->load_fd, &load) && load.runnable == 2))
        return false;
    /* New threads inherit the priority, and word of them comes late. */
    if (own->threads > thread->process->threads)
        return true;
    IDMAP_EACH (&loop->sampler.threads, other) {
        const struct proc_stat *last = &other->sighting.stat;
        bool may_be_equal = last->threads ? last->prio == own->prio && last->cpu == own->cpu
                                          : other->process == thread->process;
        if (other != thread && may_be_equal && !thread_view_is_waiting(&other->view))
            return true;
    }
    return false;
}

/* /proc shows the same state for a thread that runs and one that only wants to. So no more are
 * sampled than there are CPUs, and none more often than its CPU time has paid for. The kernel's
 * count of such threads says when all have been found, which spares those that only sleep. */
void loop_sample_running(struct loop *loop, uint64_t now_ns)
{
    struct sampler *sampler = &loop->sampler;
    struct watched_process *process;
    struct watched_thread *thread;
    struct watched_thread **ready =
        (void *)buffer_room(&loop->ready, (sampler->threads.count + 1) * sizeof(void *));
    size_t count = 0;
    uint64_t period_ns = now_ns - loop->samples.last_ns;
    uint64_t awake_ns = loop->awake_ns;
    unsigned runnable = count_runnable(loop);
    if (!runnable)
        return;
    IDMAP_EACH (&sampler->processes, process)
        process->was_dormant = loop_is_dormant(loop, process, now_ns);
    for (int dormant = 0; dormant <= 1 && count < runnable; dormant++) {
        IDMAP_EACH (&sampler->threads, thread) {
            if (count == runnable || thread->process->was_dormant != dormant ||
                (loop->sampler.plan.exchange &&
                 !loop_has_run(loop, thread->process, loop->samples.last_ns, now_ns)))
                continue;
            /* A breath makes stale what has been found, so it is put off for longer than usual. */
            if (clock_now_ns() > loop->awake_ns + 2 * BURST_NS)
                loop_breathe(loop);
            if (is_ready(loop, thread, now_ns)) {
                thread->awaits_first_check &= thread->process->threads == 1;
                earn_credit(thread, period_ns);
                ready[count++] = thread;
            }
        }
    }
    qsort(ready, count, sizeof(void *), likelier_running_first);
    for (size_t i = 0; i < count && i < (size_t)sampler->plan.cpus; i++) {
        if (ready[i]->credit_ns < -(int64_t)(2 * CPU_TICK_NS))
            continue;
        sampler_prepare(ready[i]);
        const struct proc_stat *stat =
            loop->awake_ns == awake_ns ? &ready[i]->sighting.stat : sampler_refresh(ready[i]);
        if (!stat || stat->state != STATE_READY)
            continue;
        ready[i]->credit_ns -= (int64_t)period_ns;
        bool may_stop = sampler->plan.may_stop && !would_lose_turn(loop, ready[i]);
        sampler_take(sampler, ready[i], SIGHTING_RUNNING, may_stop, period_ns);
    }
}

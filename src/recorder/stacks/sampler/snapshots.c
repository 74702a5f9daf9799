/* Takes every thread's stack, so many times. */
#include "recorder/stacks/sampler/loop.h"

#include <sched.h>
#include <stdlib.h>

/* How long a snapshot waits at its end for the threads that have not stopped. */
#define SNAPSHOT_PATIENCE_NS (2 * NS_PER_S)
/* For a running thread: how long it is awaited without sleeping, and given to get going again. */
#define VIGIL_NS (50 * NS_PER_US)
#define HEAD_START_NS (100 * NS_PER_US)

/* A thread on another CPU stops sooner than this one could wake from a sleep. */
static void keep_vigil(struct sampler *sampler, const struct watched_thread *thread)
{
    if (sampler->plan.cpus == 1 || sched_getcpu() == thread->sighting.stat.cpu)
        return;
    for (uint64_t until_ns = clock_now_ns() + VIGIL_NS;
         thread->stop.phase == STOP_ASKED && clock_now_ns() < until_ns;)
        sampler_reap(sampler);
}

static void snapshot_thread(struct loop *loop, struct watched_thread *thread)
{
    struct sampler *sampler = &loop->sampler;
    const struct sampler_plan *plan = &sampler->plan;
    const struct proc_stat *stat = sampler_refresh(thread);
    unsigned stragglers = sampler->stopping;
    if (!stat)
        return;
    sampler_prepare(thread);
    bool runs = stat->state == STATE_READY;
    sampler_take(sampler, thread, runs ? SIGHTING_RUNNING : SIGHTING_WAITING,
                 runs ? plan->may_stop : plan->may_stop_for_waits, plan->period_ns);
    bool halts_work = runs && sampler->stopping > stragglers;
    if (halts_work)
        keep_vigil(sampler, thread);
    loop_await_stops(loop, stragglers, THREAD_PATIENCE_NS);
    /* It may have been woken on our CPU, where it would wait for all that we do next. */
    if (halts_work)
        loop_step_aside(loop, clock_now_ns() + HEAD_START_NS);
}

/* One thread at a time, so that each is stopped for as short a time as can be. Orders may come
 * while it waits, so it goes by a list of its own. */
static void take_snapshot(struct loop *loop)
{
    struct sampler *sampler = &loop->sampler;
    struct watched_thread *thread;
    int32_t *tids = memory_new(sampler->threads.count + 1, sizeof *tids);
    size_t count = 0;
    IDMAP_EACH (&sampler->threads, thread)
        tids[count++] = thread->stop.tid;
    for (size_t i = 0; i < count && !loop->ending; i++)
        snapshot_thread(loop, idmap_get(&sampler->threads, (uint32_t)tids[i]));
    free(tids);
    for (uint64_t until_ns = clock_now_ns() + SNAPSHOT_PATIENCE_NS;
         sampler->stopping && !loop->ending && clock_now_ns() < until_ns;)
        loop_sleep_until(loop, until_ns, true);
}

void loop_take_snapshots(struct loop *loop)
{
    const struct sampler_plan *plan = &loop->sampler.plan;
    while (!loop->begun && !loop->ending)
        loop_sleep_until(loop, NEVER_NS, true);
    for (unsigned left = plan->snapshots; left-- && !loop->ending;) {
        loop_beat(loop, &loop->samples, clock_now_ns(), plan->period_ns);
        take_snapshot(loop);
        while (left && !loop->ending && clock_now_ns() < loop->samples.due_ns)
            loop_sleep_until(loop, loop->samples.due_ns, true);
    }
}

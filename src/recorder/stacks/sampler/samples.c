/* Samples running threads and looks at waiting ones, each at a rate that its cost allows. */
#include "linux/thread_counters.h"
#include "recorder/stacks/sampler/loop.h"

#include <stdlib.h>

/* After we woke a waiting thread: when to see that it waits again, and when to give that up. */
#define SETTLE_PERIOD_NS (3 * NS_PER_MS)
#define SETTLE_MOST_NS (50 * NS_PER_MS)
#define BURST_NS (200 * NS_PER_US)
#define BREATH_NS (2 * NS_PER_MS)
/* First checks take this long at the start, and from then on only their share. */
#define OPENING_NS (2 * NS_PER_MS)
#define CPU_TICK_NS (10 * NS_PER_MS) /* the unit of /proc's times */

enum {
    /* To be frugal, sampling takes one part in so many of a CPU, and looking at waits likewise. */
    SAMPLING_SHARE = 100,
    WAIT_CHECKS_SHARE = 200,
    FIRST_CHECKS_SHARE = 400,
    LEAST_SHARE = 3, /* whatever rate is asked for, the target must get on */
    CREDIT_PERIODS = 20,
    COST_WEIGHT_MOST = 7,
};

/* A process's CPU clock is much the cheapest thing to read. It lags for a thread that is running on
 * another CPU, by up to a tick of the kernel's. */
static bool has_run_since(struct loop *loop, struct watched_process *process, uint64_t since_ns,
                          uint64_t now_ns)
{
    uint64_t cpu_ns = 0;
    if (process->tick != loop->tick) {
        process->tick = loop->tick;
        if (!process_run_ns(process->pid, &cpu_ns) || cpu_ns != process->cpu_ns)
            process->ran_ns = now_ns;
        process->cpu_ns = cpu_ns;
    }
    return process->ran_ns + (loop->sampler.plan.cpus > 1 ? 2 * CPU_TICK_NS : 0) > since_ns;
}

/* Steps aside after a short burst, so that no thread is kept from its CPU for long. */
static void breathe(struct loop *loop)
{
    uint64_t now_ns = clock_now_ns();
    if (!loop->sampler.is_real_time || now_ns < loop->awake_ns + BURST_NS)
        return;
    loop_step_aside(loop, now_ns + BREATH_NS);
    loop->breathed_ns += loop->awake_ns - now_ns;
}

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

/* /proc shows the same state for a thread that runs and one that only wants to. So no more are
 * sampled than there are CPUs, and none more often than its CPU time has paid for. */
static void sample_running(struct loop *loop, uint64_t now_ns)
{
    struct sampler *sampler = &loop->sampler;
    struct watched_thread *thread;
    struct watched_thread **ready = memory_new(sampler->threads.count + 1, sizeof(void *));
    size_t count = 0;
    uint64_t period_ns = now_ns - loop->samples.last_ns;
    IDMAP_EACH (&sampler->threads, thread) {
        if (!has_run_since(loop, thread->process, loop->samples.last_ns, now_ns) ||
            (thread->process->threads > 1 && thread_view_is_waiting(&thread->view)))
            continue;
        const struct proc_stat *stat = sampler_refresh(thread);
        if (stat && stat->state == STATE_READY && !thread->settling) {
            thread->awaits_first_check = false;
            earn_credit(thread, period_ns);
            ready[count++] = thread;
        }
    }
    qsort(ready, count, sizeof(void *), likelier_running_first);
    for (size_t i = 0; i < count && i < (size_t)sampler->plan.cpus; i++) {
        if (ready[i]->credit_ns < -(int64_t)(2 * CPU_TICK_NS))
            continue;
        ready[i]->credit_ns -= (int64_t)period_ns;
        sampler_take(sampler, ready[i], SIGHTING_RUNNING, sampler->plan.may_stop, period_ns);
    }
    free(ready);
}

/* Each wait is taken once, by the first check that finds it. */
static void check_wait(struct loop *loop, struct watched_thread *thread, bool may_stop,
                       uint64_t period_ns, uint64_t now_ns)
{
    breathe(loop);
    const struct proc_stat *stat = sampler_refresh(thread);
    if (!stat || stat->state == STATE_READY)
        return;
    uint64_t runs = thread_view_runs(&thread->view);
    if (!thread->checked_ns || runs != thread->runs)
        sampler_take(&loop->sampler, thread, SIGHTING_WAITING, may_stop, period_ns);
    thread->is_dormant = runs == thread->runs;
    thread->runs = runs;
    thread->checked_ns = now_ns;
}

static void check_waits(struct loop *loop, uint64_t now_ns)
{
    struct watched_thread *thread;
    IDMAP_EACH (&loop->sampler.threads, thread) {
        if (thread->settling || thread->awaits_first_check)
            continue;
        /* A CPU clock that moves in whole ticks of the kernel's misses brief runs. */
        if (has_run_since(loop, thread->process, thread->checked_ns, now_ns) ||
            thread->process->cpu_ns % NS_PER_MS == 0)
            check_wait(loop, thread, loop->sampler.plan.may_stop_for_waits,
                       now_ns - loop->wait_checks.last_ns, now_ns);
    }
}

static void glance_at_waits(struct loop *loop, uint64_t now_ns)
{
    struct watched_thread *thread;
    IDMAP_EACH (&loop->sampler.threads, thread) {
        if (thread->settling || thread->stop.phase != STOP_NONE ||
            (thread->process->threads > THREADS_ALWAYS_GLANCED_AT && thread->is_dormant) ||
            !has_run_since(loop, thread->process, loop->glances.last_ns, now_ns))
            continue;
        breathe(loop);
        if (waits_somewhere_new(&thread->view, &thread->sighting.stat, &thread->recent_waits) &&
            thread->recent_waits.next > 1)
            check_wait(loop, thread, loop->sampler.plan.may_stop_for_waits, 0, now_ns);
    }
}

/* A wait keeps its stack, so threads that were waiting at the start can be taken one by one. Those
 * of the process that ran last are the likeliest to move on. False if none is left. */
static bool take_first_check(struct loop *loop, uint64_t now_ns)
{
    struct watched_thread *thread;
    struct watched_thread *next = NULL;
    IDMAP_EACH (&loop->sampler.threads, thread)
        if (thread->awaits_first_check &&
            (!next || thread->process->ran_ns > next->process->ran_ns))
            next = thread;
    if (!next)
        return false;
    next->awaits_first_check = false;
    check_wait(loop, next, loop->sampler.plan.may_stop, 0, now_ns);
    return true;
}

/* Returns when to do it again. */
static uint64_t settle(struct loop *loop, uint64_t now_ns)
{
    struct sampler *sampler = &loop->sampler;
    struct watched_thread *thread;
    uint64_t next_ns = NEVER_NS;
    IDMAP_EACH (&sampler->threads, thread) {
        if (!thread->settling)
            continue;
        breathe(loop);
        if (sampler_take_again(sampler, thread) ||
            now_ns > thread->sighting.time_ns + SETTLE_MOST_NS)
            thread->settling = false;
        else
            next_ns = now_ns + SETTLE_PERIOD_NS;
    }
    return next_ns;
}

void loop_beat(struct loop *loop, struct rhythm *rhythm, uint64_t now_ns, uint64_t period_ns,
               unsigned share)
{
    if (rhythm->spent_ns) {
        rhythm->cost_ns =
            (rhythm->weight * rhythm->cost_ns + rhythm->spent_ns) / (rhythm->weight + 1);
        rhythm->weight += rhythm->weight < COST_WEIGHT_MOST;
    }
    rhythm->spent_ns = 0;
    if (period_ns < rhythm->cost_ns * share)
        period_ns = rhythm->cost_ns * share;
    loop->random = loop->random * 1664525 + 1013904223;
    rhythm->due_ns = now_ns + period_ns * 3 / 4 + (period_ns * (loop->random >> 24) >> 9);
    rhythm->last_ns = now_ns;
    loop->charged = rhythm;
    loop->tick++;
}

static void do_what_is_due(struct loop *loop, uint64_t now_ns)
{
    struct sampler *sampler = &loop->sampler;
    if (sampler->has_woken && loop->settle_ns == NEVER_NS)
        loop->settle_ns = now_ns + SETTLE_PERIOD_NS;
    sampler->has_woken = false;
    if (now_ns >= loop->settle_ns) {
        loop->settle_ns = settle(loop, now_ns);
        loop->charged = &loop->wait_checks;
    } else if (now_ns >= loop->samples.due_ns) {
        sample_running(loop, now_ns);
        loop_beat(loop, &loop->samples, now_ns, sampler->plan.period_ns,
                  sampler->plan.frugal ? SAMPLING_SHARE : LEAST_SHARE);
    } else if (now_ns >= loop->wait_checks.due_ns) {
        check_waits(loop, now_ns);
        /* Where threads seldom run, looking can have what sampling leaves. */
        bool has_spare = loop->samples.cost_ns * 2 * SAMPLING_SHARE <= sampler->plan.period_ns &&
                         loop->first_checks.due_ns == NEVER_NS;
        loop_beat(loop, &loop->wait_checks, now_ns, WAIT_CHECK_PERIOD_NS,
                  has_spare ? SAMPLING_SHARE : WAIT_CHECKS_SHARE);
        if (!loop->goes_on_checking)
            loop->wait_checks.due_ns = NEVER_NS;
    } else if (now_ns >= loop->glances.due_ns) {
        glance_at_waits(loop, now_ns);
        loop_beat(loop, &loop->glances, now_ns, GLANCE_PERIOD_NS, GLANCES_SHARE);
        if (!loop->goes_on_checking)
            loop->glances.due_ns = NEVER_NS;
    } else if (now_ns >= loop->first_checks.due_ns) {
        bool found = take_first_check(loop, now_ns);
        loop_beat(loop, &loop->first_checks, now_ns, SETTLE_PERIOD_NS, FIRST_CHECKS_SHARE);
        if (!found)
            loop->first_checks.due_ns = NEVER_NS;
    } else {
        return;
    }
    sampler_forget_gone(sampler);
}

void loop_begin_first_checks(struct loop *loop, uint64_t now_ns)
{
    struct watched_thread *thread;
    unsigned looks = 0;
    IDMAP_EACH (&loop->sampler.threads, thread) {
        thread->awaits_first_check = true;
        process_run_ns(thread->process->pid, &thread->process->cpu_ns);
    }
    uint64_t begin_ns = clock_now_ns();
    do
        looks++;
    while (take_first_check(loop, now_ns) && clock_now_ns() < begin_ns + OPENING_NS);
    loop->first_checks.spent_ns = 2 * (clock_now_ns() - begin_ns) / looks;
    loop_beat(loop, &loop->first_checks, now_ns, SETTLE_PERIOD_NS, FIRST_CHECKS_SHARE);
}

/* Without a real-time priority, the time that passes may be someone else's. With one it is exact,
 * while the CPU clock of some boards moves in steps of 10 ms. */
static uint64_t own_time_ns(const struct loop *loop)
{
    uint64_t time_ns = 0;
    clock_read(loop->sampler.is_real_time ? CLOCK_MONOTONIC : CLOCK_THREAD_CPUTIME_ID, &time_ns);
    return time_ns - loop->breathed_ns;
}

static uint64_t earlier(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

void loop_sample(struct loop *loop)
{
    struct sampler *sampler = &loop->sampler;
    /* Their first turn also opens files, and must not alone decide when the second comes. */
    loop->samples.weight = loop->wait_checks.weight = loop->glances.weight = COST_WEIGHT_MOST / 2;
    while (!loop->ending) {
        uint64_t before_ns = own_time_ns(loop);
        do_what_is_due(loop, clock_now_ns());
        /* A stop's second half, and the thread's own part in it, cost about as much as the first.
         */
        if (loop->charged)
            loop->charged->spent_ns +=
                (own_time_ns(loop) - before_ns) * (sampler->stopping ? 2 : 1);
        if (sampler->has_woken)
            continue;
        loop_sleep_until(
            loop,
            earlier(earlier(loop->settle_ns, earlier(loop->samples.due_ns, loop->glances.due_ns)),
                    earlier(loop->wait_checks.due_ns, loop->first_checks.due_ns)),
            true);
    }
}

void loop_end_first_checks(struct loop *loop)
{
    while (take_first_check(loop, clock_now_ns())) {
        loop_await_stops(loop, 0, THREAD_PATIENCE_NS);
        sampler_send(loop->sampler.socket, &loop->sampler.output);
    }
    loop_await_stops(loop, 0, SETTLE_MOST_NS);
}

/* Relates the scheduler's clock, on which threads' last departures are kept, to CLOCK_MONOTONIC.
 *
 * While a thread runs, the scheduler's clock and its run time move together. So the poller's own
 * counters, with a fresh reading of its CPU clock, give the scheduler's clock at this moment. Each
 * CPU has its own, which may leave out time spent in interrupts or stolen by a hypervisor. */
#include "recorder/switches/poll/proc/proc_poller.h"

#include <sched.h>

/* Two measurements of a steady clock differ by about this much. */
#define NOISE_NS (2 * NS_PER_US)
#define STEADY_ROUNDS 4
#define STEADY_VISIT_ROUNDS 16
#define UNDISTURBED_NS (20 * NS_PER_US)

static void measure_here(struct proc_poller *proc, struct scheduler_clock *clock)
{
    struct thread_counters counters;
    struct thread_counters after;
    if (!thread_files_count(&proc->own, FILE_SCHED, &counters))
        return;
    uint64_t before_ns = clock_now_ns();
    uint64_t run_ns = own_run_ns();
    uint64_t taken_ns = clock_now_ns() - before_ns;
    own_switches(&after);
    if (!counters.left_ns || after.sleeps != counters.sleeps ||
        after.preemptions != counters.preemptions || (clock->known && taken_ns > UNDISTURBED_NS))
        return;
    uint64_t offset_ns = before_ns + taken_ns / 2 - (counters.left_ns + run_ns - counters.run_ns);
    uint64_t drift_ns = offset_ns - clock->offset_ns;
    drift_ns = (int64_t)drift_ns < 0 ? 0 - drift_ns : drift_ns;
    clock->drift_ns = clock->known && drift_ns > NOISE_NS ? drift_ns : 0;
    clock->offset_ns = offset_ns;
    clock->known = true;
}

static void visit_cpu(struct proc_poller *proc, int cpu)
{
    cpu_set_t allowed;
    cpu_set_t one;
    if (!proc_times_threads(proc) || !proc->poller->abilities.has_sched)
        return;
    if (!proc_is_smp(proc)) {
        measure_here(proc, &proc->clocks[0]);
        return;
    }
    CPU_ZERO(&one);
    CPU_SET(cpu, &one);
    /* Without the priority, a visit to a busy CPU could take long. */
    if ((!proc->poller->abilities.may_be_urgent && cpu != sched_getcpu()) ||
        sched_getaffinity(0, sizeof allowed, &allowed) != 0 ||
        sched_setaffinity(0, sizeof one, &one) != 0)
        return;
    measure_here(proc, &proc->clocks[cpu]);
    sched_setaffinity(0, sizeof allowed, &allowed);
}

void scheduler_clocks_begin(struct proc_poller *proc)
{
    struct former_priority former;
    priority_borrow(&former);
    for (int cpu = 0; cpu < proc->cpus; cpu++)
        visit_cpu(proc, cpu);
    priority_give_back(&former);
}

/* A visit disturbs two CPUs, so visits are rare unless some clock drifts. */
void scheduler_clock_keep(struct proc_poller *proc, unsigned round)
{
    bool drifts = false;
    for (int cpu = 0; cpu < proc->cpus; cpu++)
        drifts |= proc->clocks[cpu].drift_ns > 0;
    if (proc->poller->abilities.may_be_urgent && (drifts || round % STEADY_VISIT_ROUNDS == 0)) {
        if (++proc->visited_cpu >= proc->cpus)
            proc->visited_cpu = 0;
        visit_cpu(proc, proc->visited_cpu);
    } else if (drifts || round % STEADY_ROUNDS == 0) {
        visit_cpu(proc, proc->cpu);
    }
}

/* Relates the scheduler's clock, on which threads' last departures are kept, to CLOCK_MONOTONIC.
 *
 * While a thread runs, the scheduler's clock and its run time move together. So the recorder's own
 * counters, with a fresh reading of its CPU clock, give the scheduler's clock at this moment. Each
 * CPU has its own, which may leave out time spent in interrupts or stolen by a hypervisor. */
#include "recorder/switches/poll/kernel_memory.h"
#include "recorder/switches/poll/poller.h"

#include <sched.h>

/* Two measurements of a steady clock differ by about this much. */
#define NOISE_NS (2 * NS_PER_US)
#define STEADY_ROUNDS 4
#define STEADY_VISIT_ROUNDS 16
#define UNDISTURBED_NS (20 * NS_PER_US)

static void measure_here(struct poller *poller, struct scheduler_clock *clock)
{
    struct thread_counters counters;
    struct thread_counters after;
    if (poller->memory ? !kernel_memory_read_own(poller->memory, &counters)
                       : !thread_files_count(&poller->own, FILE_SCHED, &counters))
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

void scheduler_clock_measure(struct poller *poller, int cpu)
{
    cpu_set_t allowed;
    cpu_set_t one;
    if (!poller_times_threads(poller) || (!poller->memory && !poller->abilities.has_sched))
        return;
    if (!poller_is_smp(poller)) {
        measure_here(poller, &poller->clocks[0]);
        return;
    }
    CPU_ZERO(&one);
    CPU_SET(cpu, &one);
    /* Without the priority, a visit to a busy CPU could take long. */
    if ((!poller->pace.urgent && cpu != sched_getcpu()) ||
        sched_getaffinity(0, sizeof allowed, &allowed) != 0 ||
        sched_setaffinity(0, sizeof one, &one) != 0)
        return;
    measure_here(poller, &poller->clocks[cpu]);
    sched_setaffinity(0, sizeof allowed, &allowed);
}

/* A visit disturbs two CPUs, so visits are rare unless some clock drifts. */
void scheduler_clock_keep(struct poller *poller, unsigned round)
{
    bool drifts = false;
    for (int cpu = 0; cpu < poller->recorder->cpus; cpu++)
        drifts |= poller->clocks[cpu].drift_ns > 0;
    if (poller->pace.urgent && (drifts || round % STEADY_VISIT_ROUNDS == 0)) {
        if (++poller->visited_cpu >= poller->recorder->cpus)
            poller->visited_cpu = 0;
        scheduler_clock_measure(poller, poller->visited_cpu);
    } else if (drifts || round % STEADY_ROUNDS == 0) {
        scheduler_clock_measure(poller, poller->cpu);
    }
}

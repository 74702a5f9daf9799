/* Keeps the trace's count of CPUs up to date as more come online. The other sources have room for
 * every CPU that is present; one that is plugged in later is a gap. */
#include "linux/cpus.h"
#include "recorder/recorder.h"

#include <stdlib.h>

struct cpus {
    struct recorder *recorder;
    int counted, highest_used;
    bool has_sysfs;
};

static bool wanted(const struct recorder *recorder)
{
    (void)recorder;
    return true;
}

static void *open_cpus(struct recorder *recorder, struct error *error)
{
    struct cpus *cpus = memory_new(1, sizeof *cpus);
    struct cpu_list online;
    (void)error;
    cpus->recorder = recorder;
    cpus->has_sysfs = cpus_online(&online);
    cpus->counted = cpu_list_end(&online);
    recorder_fact(recorder, "cpus=%d", cpus->counted);
    return cpus;
}

static void count_up_to(struct cpus *cpus, int end)
{
    if (end <= cpus->counted)
        return;
    cpus->counted = end;
    recorder_fact(cpus->recorder, "cpus=%d", end);
}

/* A CPU can come and go between two looks. Each source says who runs on one that is new to it. */
static void observe(void *self, const struct event *record)
{
    struct cpus *cpus = self;
    if (record->cpu > cpus->highest_used)
        cpus->highest_used = record->cpu;
}

/* Nothing runs on a CPU that is offline, and no source would ever say so. */
static void look(struct cpus *cpus)
{
    struct recorder *recorder = cpus->recorder;
    const struct moment now = {recorder->now_ns, RAW_CLOCK_MONOTONIC};
    struct cpu_list online;
    cpus_online(&online);
    count_up_to(cpus, cpu_list_end(&online));
    count_up_to(cpus, cpus->highest_used + 1);
    for (int cpu = 0; recorder->switch_source && cpu < cpus->counted; cpu++)
        if (!cpu_list_has(&online, cpu))
            recorder_emit_running(recorder, cpu, TID_IDLE, now);
}

static uint64_t step(void *self, uint64_t now_ns)
{
    const struct cpus *cpus = self;
    (void)now_ns;
    if (cpus->has_sysfs && cpus->recorder->cpus > 1)
        look(self);
    return NEVER_NS;
}

static void stop(void *self)
{
    struct cpus *cpus = self;
    struct recorder *recorder = cpus->recorder;
    const struct moment end = {recorder->now_ns, RAW_CLOCK_MONOTONIC};
    look(cpus);
    for (int cpu = recorder->cpus; cpu < cpus->counted; cpu++) {
        recorder_notice(recorder, "CPU %d was added during the recording, and is not in it", cpu);
        recorder_emit_loss(recorder, cpu, recorder->claimed, 0, end, end.time - recorder->begin_ns);
    }
}

const struct source source_cpus = {
    .name = "cpus",
    .wanted = wanted,
    .open = open_cpus,
    .close = free,
    .step = step,
    .observe = observe,
    .stop = stop,
};

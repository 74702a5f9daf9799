/* Keeps the trace's count of CPUs up to date as more come online. The other sources have room for
 * every CPU that is present; one that is plugged in later is a gap. */
#include "linux/cpus.h"
#include "recorder/recorder.h"

#include <stdlib.h>

struct cpus {
    struct recorder *recorder;
    int counted;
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

/* Nothing runs on a CPU that is offline, and no source would ever say so. */
static void look(struct cpus *cpus)
{
    struct recorder *recorder = cpus->recorder;
    const struct moment now = {recorder->now_ns, RAW_CLOCK_MONOTONIC};
    struct cpu_list online;
    cpus_online(&online);
    if (cpu_list_end(&online) > cpus->counted) {
        cpus->counted = cpu_list_end(&online);
        recorder_fact(recorder, "cpus=%d", cpus->counted);
    }
    for (int cpu = 0; recorder->switch_source && cpu < cpus->counted; cpu++)
        if (!cpu_list_has(&online, cpu))
            recorder_emit_running(recorder, cpu, TID_IDLE, now);
}

static uint64_t step(void *self, uint64_t now_ns)
{
    (void)now_ns;
    if (((struct cpus *)self)->has_sysfs)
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
    .stop = stop,
};

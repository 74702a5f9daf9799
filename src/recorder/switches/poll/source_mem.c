/* Polling that reads threads' counters from the kernel's memory, which is far cheaper than /proc
 * and needs no SCHED_DEBUG. Where that cannot be done, or trusted, it polls /proc instead. */
#include "recorder/switches/poll/kernel_memory.h"
#include "recorder/switches/poll/poller.h"

static void *open_mem(struct recorder *recorder, struct error *error)
{
    struct error refusal;
    struct kernel_memory *memory = kernel_memory_open(&refusal);
    if (!memory)
        recorder_notice(recorder, "polling /proc, and not the kernel's memory: %s", refusal.text);
    return poller_open(recorder, memory, error);
}

const struct source source_mem = {
    .name = "mem",
    .provides = EVENTS_SWITCHES | EVENTS_WAKEUPS | EVENTS_IRQS,
    .on_request = true,
    .open = open_mem,
    .close = poller_close,
    .start = poller_start,
    .step = poller_step,
    .snapshot = poller_snapshot,
    .stop = poller_stop,
};

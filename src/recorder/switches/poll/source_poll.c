/* Switches on a kernel with no tracing at all, worked out from /proc and CPU clocks. */
#include "recorder/switches/poll/poller.h"

static void *open_poll(struct recorder *recorder, struct error *error)
{
    return poller_open(recorder, NULL, error);
}

const struct source source_poll = {
    .name = "poll",
    .provides = EVENTS_SWITCHES | EVENTS_WAKEUPS | EVENTS_IRQS,
    .open = open_poll,
    .close = poller_close,
    .start = poller_start,
    .step = poller_step,
    .snapshot = poller_snapshot,
    .stop = poller_stop,
};

/* Keeps a set of events for every thread open on every CPU.
 *
 * Such an event cannot be opened on a CPU that is offline, and ends for good, without a word, when
 * its CPU goes offline. A suspend does that to all CPUs but the first, and has them back before any
 * program can look. Events for one thread need none of this. */
#ifndef STINT_RECORDER_PERF_HOTPLUG_H
#define STINT_RECORDER_PERF_HOTPLUG_H

#include "recorder/perf/ring.h"

/* Notes an event that has been opened for every thread. */
void perf_hotplug_remember(struct perf_set *set, const struct perf_event_attr *attr,
                           const char *filter);

/* After a drain: opens the events on CPUs that lack them, and emits the gaps. `is_last` checks even
 * if that was done a moment ago. */
void perf_hotplug_check(struct perf_set *set, bool is_last);

void perf_hotplug_free(struct perf_set *set);

/* From ring.c. The first is false with errno, which is ENODEV for a CPU that is offline. */
bool perf_set_add_on_cpu(struct perf_set *set, const struct perf_event_attr *attr, int32_t tid,
                         int cpu, const char *filter);
void perf_set_close_cpu(struct perf_set *set, int cpu);

#endif

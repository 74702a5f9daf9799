/* What each thread did in the latest stretch of a live stream, as rows for `stint top`. */
#ifndef STINT_VIEW_LIVE_H
#define STINT_VIEW_LIVE_H

#include "resolve/resolver.h"

#include <jansson.h>

struct live;

/* After each `interval_ns` of the target's time, `show` is given a frame, which it then owns:
 *     {elapsed_ns, interval_ns, system, source, cpus, exact, has_switches, busy_ns, unknown_ns,
 *      switches, lost, threads: [{name, tid, process, priority, run_ns, cpu_percent,
 *      switches, wait_ns, worst_ns, function, function_percent}]}
 * `wait_ns` is the longest wait for a CPU in the interval, and `worst_ns` the longest so far. */
struct live *live_new(struct catalog *catalog, uint64_t interval_ns,
                      void (*show)(void *context, json_t *frame), void *context);
struct event_sink live_sink(struct live *live);
/* Shows what is left of a last, shorter interval. */
void live_finish(struct live *live);
void live_free(struct live *live);

#endif

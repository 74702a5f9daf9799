/* What each thread did in the latest stretch of a live stream. */
#ifndef STINT_ANALYSIS_LIVE_H
#define STINT_ANALYSIS_LIVE_H

#include "resolve/resolver.h"

struct live_thread {
    const struct thread *thread;
    uint64_t run_ns, switches;
    uint64_t wait_ns, worst_ns;  /* its longest wait for a CPU: in the stretch, and so far */
    const struct frame *hottest; /* of its samples; NULL if it has none */
    uint64_t hottest_weight, weight;
};

struct live_stretch {
    const struct catalog *catalog;
    bool has_switches; /* if not, time on a CPU is what the samples stand for */
    uint64_t elapsed_ns, length_ns, busy_ns, unknown_ns;
    uint64_t switches, lost;
    GArray *threads; /* struct live_thread, for those that have done anything of note */
};

struct live;

/* `show` is called after each `interval_ns` of the target's time. */
struct live *live_new(struct catalog *catalog, uint64_t interval_ns,
                      void (*show)(const struct live_stretch *stretch));
struct event_sink live_sink(struct live *live);
/* Shows what is left of a last, shorter interval. */
void live_finish(struct live *live);
void live_free(struct live *live);

#endif

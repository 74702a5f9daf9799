/* What the poller and stint's other processes tell each other, in memory that they share. */
#ifndef STINT_RECORDER_POLL_EXCHANGE_H
#define STINT_RECORDER_POLL_EXCHANGE_H

#include <stdbool.h>
#include <stdint.h>

/* Processes whose ids differ by a multiple of this share a counter, which only costs a look. */
#define RUN_COUNTERS 1024

struct poll_exchange {
    int order; /* from the recorder: an enum poller_order */

    /* The stack sampler's last stint, by its own readings of the clock. Linux 2.6 forgets when a
     * real-time thread ran, so each would leave the order of its neighbours in doubt. The sampler
     * and the poller both have the top priority on one CPU, so neither interrupts the other. */
    int32_t sampler_tid;
    uint64_t sampler_awake_ns, sampler_asleep_ns;

    /* From the recorder: over 100 while polls leave too little of the CPU for all else. */
    unsigned thrift_percent;

    /* The `mem` poller sees each thread that runs, and counts that to its process. */
    bool counts_runs;
    uint16_t runs[RUN_COUNTERS];
};

static inline void exchange_count_run(volatile struct poll_exchange *exchange, int32_t pid)
{
    exchange->runs[(uint32_t)pid % RUN_COUNTERS]++;
}

/* What `cost_ns` counts as, against the share of work that gives way to polls. */
static inline uint64_t exchange_weigh(const volatile struct poll_exchange *exchange,
                                      uint64_t cost_ns)
{
    return exchange && exchange->thrift_percent ? cost_ns * exchange->thrift_percent / 100
                                                : cost_ns;
}

/* Whether polls have shown that the process did not run since the last call with this `seen`, which
 * starts at 0. It is up to a poll behind, but a board has hundreds of processes that only sleep,
 * and this spares a system call for each. `exchange` may be NULL. */
static inline bool exchange_shows_rest(const volatile struct poll_exchange *exchange, int32_t pid,
                                       uint32_t *seen)
{
    uint32_t before = *seen;
    if (!exchange || !exchange->counts_runs)
        return false;
    *seen = exchange->runs[(uint32_t)pid % RUN_COUNTERS] + 1U;
    return *seen == before;
}

#endif

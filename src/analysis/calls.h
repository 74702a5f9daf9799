/* Exact calls: how often each function was called, along which path, and its time on the CPU. */
#ifndef STINT_ANALYSIS_CALLS_H
#define STINT_ANALYSIS_CALLS_H

#include "analysis/histogram.h"
#include "analysis/weights.h"

/* One call, and how its time was spent. */
struct call_split {
    const struct thread *thread;
    uint64_t begin_ns;
    uint64_t running_ns, ready_ns; /* it waited for the rest */
};

/* How long one function's calls lasted, from entry to return. A call that the range or a gap cuts
 * is left out; one that its thread or the trace ends in counts as far as it got. */
struct call_times {
    struct histogram durations;
    struct call_split worst;
};

/* A function that was to be traced, and was left alone. */
struct untraced_function {
    const struct frame *frame;
    uint64_t refusal; /* enum patch_refusal */
};

struct calls {
    /* Set when the pass ends: a struct profile_entry for each thread and path of calls, whose
     * `cost.samples` counts the calls and `cost.weight` is the time in the innermost itself. */
    GArray *entries;
    struct cost total;
    bool is_cpu_time; /* false if the trace has no switches, so that waits count too */

    /* Of the whole trace, and each module once. */
    uint64_t patched_count;
    GArray *untraced; /* struct untraced_function */

    /* These may be set before the pass. `path` is a stack. The first is told of each call that is
     * counted; the second of the time from one event to the next, of which `self_ns` counts. */
    void *context;
    void (*on_enter)(void *context, const struct thread *thread, uint32_t path, uint64_t time_ns);
    void (*on_charge)(void *context, const struct thread *thread, uint32_t path, uint64_t begin_ns,
                      uint64_t end_ns, uint64_t self_ns);
    /* Of each call that struct call_times counts, as it ends or, for a coroutine's, later. */
    void (*on_return)(void *context, uint32_t path, uint64_t end_ns, const struct call_split *call);

    const struct catalog *catalog;
};

struct calls *calls_new(struct pass *pass);
void calls_free(struct calls *calls);

/* Those of the function that the frame is in, once the pass has ended; or NULL. */
const struct call_times *calls_times_of(const struct calls *calls, const struct frame *frame);

/* For functions_of(): in each row, `self.samples` is the calls and `total.weight` the inclusive
 * time. */
static inline struct profile_part calls_part(const struct calls *calls)
{
    return (struct profile_part){calls->catalog, (const struct profile_entry *)calls->entries->data,
                                 calls->entries->len, calls->total};
}

/* A row of weights_types. */
struct weights calls_weights(struct pass *pass);

#endif

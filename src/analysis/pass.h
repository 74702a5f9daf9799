/* One walk through a selection, feeding any number of analyses.
 *
 *     struct pass pass;
 *     pass_init(&pass, &selection);
 *     struct usage *usage = usage_new(&pass);     each analysis adds its visitor
 *     pass_run(&pass);
 *     ... read the results ...
 *     pass_free(&pass);
 */
#ifndef STINT_ANALYSIS_PASS_H
#define STINT_ANALYSIS_PASS_H

#include "analysis/selection.h"
#include "trace/state.h"

/* Any of the functions may be NULL. */
struct visitor {
    void *self;
    const uint8_t *kinds; /* that `event` is called for, ended by 0; NULL for all */
    /* Called after the state has taken the event in. Events that are not `selected` are context:
     * those of other threads, and those before the range, starting at a snapshot. A stack is for
     * the visitor to check, with selection_has_stack(). */
    void (*event)(void *self, const struct event *event, const struct thread *thread,
                  bool selected);
    /* The selected threads' intervals, cut to the range, as each ends. */
    void (*interval)(void *self, const struct interval *interval);
    void (*irq)(void *self, const struct irq_span *span);
    /* After the last event and interval. */
    void (*end)(void *self);
    /* A hint that a thread which has not been met lately is about to be. Among thousands, its items
     * have left the cache, and fetching them would otherwise be most of the work. */
    void (*expect)(void *self, const struct thread *thread);
    /* The stints of the threads that are not selected, which are not cut to the range. */
    void (*other_stint)(void *self, const struct interval *stint);
};

#define PASS_MOST_VISITORS 16
#define PASS_THREADS_IN_CACHE 256

struct pass {
    const struct selection *selection;
    struct state state;
    const char *purpose; /* for showing progress: "reading", unless it is set */
    bool from_start;     /* set by an analysis that needs every event before the range too */
    bool stopped;        /* set by a visitor to end the walk early */
    /* Within the range. A gap of unknown size counts as one event. */
    uint64_t lost;
    unsigned lost_classes;

    uint64_t missed_before;
    const struct thread *met_lately[PASS_THREADS_IN_CACHE], *expected;
    struct visitor visitors[PASS_MOST_VISITORS];
    unsigned visitor_count;
    uint16_t takers[KIND_LIMIT], interval_takers; /* a bit for each visitor */
};

void pass_init(struct pass *pass, const struct selection *selection);
void pass_add(struct pass *pass, struct visitor visitor);
/* Reads the selection from its trace. */
void pass_run(struct pass *pass);
/* For a live stream instead: takes in one event. */
void pass_put(struct pass *pass, const struct event *event);
void pass_free(struct pass *pass);

/* Switches in the range that must have happened, though the source reported neither them nor a
 * loss. */
static inline uint64_t pass_missed_switches(const struct pass *pass)
{
    return pass->state.missed_switches - pass->missed_before;
}

/* Whether every switch in the range was seen. Call it after the pass. */
static inline bool pass_is_exact(const struct pass *pass)
{
    return catalog_fact_number(pass->selection->catalog, "exact") &&
           !(pass->lost_classes & EVENTS_SWITCHES) && !pass_missed_switches(pass);
}

/* For a visitor's `expect`. */
static inline void prefetch_bytes(const void *start, size_t size)
{
    enum {
        CACHE_LINE_BYTES = 64
    };
    for (size_t at = 0; at < size; at += CACHE_LINE_BYTES)
        __builtin_prefetch((const char *)start + at);
    __builtin_prefetch((const char *)start + size - 1);
}

/* The zeroed item of `array` for a thread, growing the array as needed. */
static inline void *thread_item(GArray *array, const struct thread *thread, size_t item_size)
{
    if (thread->index >= array->len)
        g_array_set_size(array, thread->index + 1);
    return array->data + thread->index * item_size;
}

#endif

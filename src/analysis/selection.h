/* The part of a trace that the shared filters pick: a range of time, threads, and stacks. */
#ifndef STINT_ANALYSIS_SELECTION_H
#define STINT_ANALYSIS_SELECTION_H

#include "base/options.h"
#include "trace/trace.h"

/* Zeroed, it picks everything. */
struct filter {
    struct option_list threads, processes; /* ids, names or patterns with * and ? */
    uint64_t from_ns, to_ns;               /* since the trace began; `to_ns` 0 is its end */
    const char *called_by;                 /* a function's name or a pattern */
};

struct selection {
    struct trace *trace; /* NULL for a live stream */
    struct catalog *catalog;
    uint64_t begin_ns, end_ns;
    bool *threads; /* by index; NULL for all */
    uint32_t thread_count;
    bool *stacks;         /* by id; NULL for all */
    struct filter filter; /* that it was made from */
    /* If set, each pass calls it now and then with the share done, from 0 to 1. */
    void (*progress)(const char *purpose, double share);
};

/* Fails if the range is outside the trace, or a name matches nothing, listing the nearest. */
bool selection_init(struct selection *selection, struct trace *trace, const struct filter *filter,
                    struct error *error);
void selection_free(struct selection *selection);

static inline bool selection_has_thread(const struct selection *selection,
                                        const struct thread *thread)
{
    return !selection->threads ||
           (thread->index < selection->thread_count && selection->threads[thread->index]);
}

static inline bool selection_has_stack(const struct selection *selection, uint64_t stack)
{
    return !selection->stacks || selection->stacks[stack];
}

#endif

/* Any of a trace's profiles in one shape, a count and a weight for each thread and stack, which is
 * what other tools' profile formats hold. */
#ifndef STINT_ANALYSIS_WEIGHTS_H
#define STINT_ANALYSIS_WEIGHTS_H

#include "analysis/profile.h"

#define WEIGHTS_MORE_MOST 8

struct weights {
    /* struct profile_entry; `cost.samples` is the count, and `thread` may be NULL */
    GArray *entries;
    const char *count_name, *weight_name;
    const char *weight_unit; /* "nanoseconds", "bytes" or "count" */
    bool sampled;            /* so the count alone is a measure too */
    bool counts_calls;       /* the count is of calls of the innermost function */
    /* Further measures, for a format with room for them: `more_count` uint64_t for each entry. */
    const char *more_names; /* with spaces between */
    unsigned more_count;
    GArray *more; /* or NULL */
};

struct weights_type {
    const char *name;
    unsigned needs; /* one of these classes of events */
    /* Runs the pass. The caller frees `entries` and `more`. */
    struct weights (*collect)(struct pass *pass);
};

/* Ended by a zeroed one. */
extern const struct weights_type weights_types[];

#endif

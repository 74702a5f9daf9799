/* The second pass: notices each stall of a watched thread as it ends, and has it explained. */
#ifndef STINT_ANALYSIS_STALLS_FINDER_H
#define STINT_ANALYSIS_STALLS_FINDER_H

#include "analysis/stalls/survey.h"

/* How evenly a periodic thread began its cycles. */
struct cycle_starts {
    uint64_t gaps, total_ns, longest_ns;
    uint64_t regular_gaps, regular_ns; /* those near the period */
    double squares;                    /* the sum of each gap's squared distance from the period */
};

struct timekeeping {
    struct cycle_starts starts;
    uint64_t worst_late_ns; /* of its jobs */
};

/* Adds to the list, to `omitted` and to `doubt`, and fills in an item for each thread. */
void finder_run(struct stalls *stalls, const struct selection *everyone,
                struct timekeeping *timekeeping);

/* Sorts a list of stalls, longest first. */
void stalls_sort(GPtrArray *list);

#endif

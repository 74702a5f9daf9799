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

/* Adds to the list and to `omitted`, and fills in a rhythm for each thread of the survey. */
void finder_run(struct stalls *stalls, const struct selection *everyone,
                struct cycle_starts *rhythms);

/* Sorts a list of stalls, longest first. */
void stalls_sort(GPtrArray *list);

#endif

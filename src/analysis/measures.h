/* What is gathered from one trace, for comparison.c. */
#ifndef STINT_ANALYSIS_MEASURES_H
#define STINT_ANALYSIS_MEASURES_H

#include "analysis/comparison.h"
#include "analysis/histogram.h"

#define MEASURE_PARTS 20

/* The names of the rows of MEASURE_RUN and MEASURE_HEAP. */
#define RUN_ELAPSED "elapsed"
#define RUN_CPU "CPU"
#define HEAP_AT_PEAK "at the peak"
#define HEAP_NEVER_FREED "never freed"

/* One row of one measure, in each part of the trace. */
struct series {
    double sums[MEASURE_PARTS], counts[MEASURE_PARTS];
    struct histogram values; /* of latency */
    /* Of a sum that was not all seen: the part that is estimated from samples or looks. */
    double estimated;
    bool is_of_program;
};

struct measures {
    const struct selection *selection;
    unsigned classes;
    bool is_whole_run, has_program;
    uint64_t counter;
    uint64_t part_ns;
    double samples_weight[MEASURE_PARTS];
    bool has_gap[MEASURE_PARTS]; /* such parts are left out */
    uint64_t cpu_ns, ready_ns;   /* of the program's threads */
    GHashTable *by_name[MEASURES];

    struct idmap by_id[MEASURES];
    GHashTable *names_in_program; /* of its threads */
    const struct heap *heap;
};

#endif

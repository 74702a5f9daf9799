/* What changed from one trace to another.
 *
 * Each measure is a rate or a mean, so the traces' lengths do not matter, and things are matched by
 * name. A trace is cut into equal parts, and how much a measure varies from one part to the next
 * says how much of a difference is noise. */
#ifndef STINT_ANALYSIS_COMPARISON_H
#define STINT_ANALYSIS_COMPARISON_H

#include "analysis/pass.h"

enum measure {
    MEASURE_THREAD,   /* a thread's time on a CPU, in percent of the trace's length */
    MEASURE_FUNCTION, /* a function's own samples, likewise; for other events, in percent of all */
    MEASURE_LOCK,     /* the time spent waiting for a lock, likewise */
    MEASURE_LATENCY,  /* a thread's mean wait for a CPU, in nanoseconds */
    MEASURES,
};

/* Runs the pass. */
struct measures *measures_take(struct pass *pass);
void measures_free(struct measures *measures);

struct difference {
    const char *name; /* lasts as long as the measures */
    double before, after;
    double noise;                         /* the difference that chance alone would seldom reach */
    bool changed;                         /* beyond the noise, and large enough to matter */
    uint64_t before_p99_ns, after_p99_ns; /* of latency */
};

/* An array of struct difference: the changes, largest first, and then the rest. NULL if either
 * trace lacks the events. */
GArray *measures_compare(const struct measures *before, const struct measures *after,
                         enum measure measure);

#endif

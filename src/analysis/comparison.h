/* What changed from one trace to another. Things are matched by name.
 *
 * A trace is cut into equal parts, and how much a measure varies from one part to the next says how
 * much of a difference is noise. Each measure is a share, a rate or a mean, so the traces' lengths
 * do not matter. But two *whole runs*, of commands that ended by themselves, did the same job:
 * there counts are compared as totals, and so is the time that the job took. */
#ifndef STINT_ANALYSIS_COMPARISON_H
#define STINT_ANALYSIS_COMPARISON_H

#include "analysis/pass.h"

/* A share is in percent of the trace's length. A count is for each second, or of a whole run. */
enum measure {
    MEASURE_RUN,          /* a whole run's elapsed time and CPU time, in nanoseconds */
    MEASURE_THREAD,       /* a thread's share on a CPU */
    MEASURE_FUNCTION,     /* a function's own samples; for other events, in percent of all */
    MEASURE_WAIT,         /* the share spent off the CPU in a call, by the call and its caller */
    MEASURE_BLOCKED,      /* a thread's share in waits that cannot be interrupted, as for a disk */
    MEASURE_LOCK,         /* the share spent waiting for a lock */
    MEASURE_LATENCY,      /* a thread's mean wait for a CPU, in nanoseconds */
    MEASURE_SYSCALL,      /* the count of a system call */
    MEASURE_SYSCALL_TIME, /* the share spent in it */
    MEASURE_CALL,         /* the count of a function's calls */
    MEASURE_CALL_TIME,    /* its own share, from exact calls */
    MEASURE_HEAP,         /* the heap's peak, and what a whole run never freed, in bytes */
    MEASURE_ALLOCATION,   /* the count of a function's allocations */
    MEASURE_ALLOCATED,    /* and of their bytes */
    MEASURES,
};

/* Runs the pass. */
struct measures *measures_take(struct pass *pass);
void measures_free(struct measures *measures);

bool measures_are_of_whole_runs(const struct measures *before, const struct measures *after);

/* Whether the trace has the events for a measure. */
bool measures_have(const struct measures *measures, enum measure measure);

struct difference {
    const char *name; /* lasts as long as the measures */
    double before, after;
    double noise;                         /* the difference that chance alone would seldom reach */
    bool changed;                         /* beyond the noise, and large enough to matter */
    bool is_of_program;                   /* not of a bystander, if a program was named */
    bool is_regression;                   /* a change of the program's for the worse */
    uint64_t before_p99_ns, after_p99_ns; /* of latency */
};

/* An array of struct difference: the changes, the program's and the largest first, and then the
 * rest. NULL if either trace lacks the events. */
GArray *measures_compare(const struct measures *before, const struct measures *after,
                         enum measure measure);

#endif

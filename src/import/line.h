/* The columns with which ftrace, trace-cmd, systrace and `perf script` begin an event's line:
 *
 *     my thread-123  (  120) [001] d..3  4021.003114: sched_switch: ...        ftrace
 *     my thread-123   1d..3  3114us+: sched_switch: ...                        its latency layout
 *     my thread  120/123 [001]  4021.003114:  250000 cpu-clock:u: ...          perf
 *
 * All but the name and the thread's id are optional. */
#ifndef STINT_IMPORT_LINE_H
#define STINT_IMPORT_LINE_H

#include "import/span.h"

struct line {
    struct span name;
    int32_t tid;
    int32_t pid; /* 0 if not given */
    int cpu;     /* CPU_NONE if not given */
    bool in_irq;
    bool of_perf;
    bool timed;
    bool whole_seconds; /* its time has no fraction, so the clock is some counter */
    uint64_t time_ns;
    struct span rest;
};

/* False if `text`, which has been trimmed, is no event's line. */
bool line_parse(struct span text, struct line *line);

/* For perf's samples without a time: "name 123 cpu-clock:". */
bool line_parse_untimed(struct span text, struct line *line);

#endif

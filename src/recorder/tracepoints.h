/* The scheduler's and interrupts' trace events, which the perf and ftrace sources both receive:
 * which to ask for, and turning their records into ours. */
#ifndef STINT_RECORDER_TRACEPOINTS_H
#define STINT_RECORDER_TRACEPOINTS_H

#include "recorder/recorder.h"
#include "recorder/tracefs.h"

#define TRACEPOINTS_MOST 16

struct tracepoint_type;

struct tracepoint {
    const char *path; /* below events/, such as "sched/sched_switch" */
    unsigned id;
    unsigned classes; /* enum event_class; 0 for threads' starts, names and exits */
    const struct tracepoint_type *type;
    struct trace_field fields[7];
};

struct tracepoints {
    struct recorder *recorder;
    struct tracepoint list[TRACEPOINTS_MOST]; /* the switch is first */
    size_t count;
    unsigned classes;        /* those that the list gives */
    uint64_t uncertainty_ns; /* of every time, where the kernel's clock is coarse */
    struct trace_field id, flags, tid;
};

/* Lists the events that this kernel has for what the recorder wants. False if it lacks the switch.
 * With `lives`, the list also has those for threads' starts, names and exits. */
bool tracepoints_find(struct tracepoints *tracepoints, struct recorder *recorder, int tracefs,
                      bool lives, struct error *error);

/* Emits what one of the kernel's records says. Those of a CPU must come in order, and those of
 * different CPUs nearly so. */
void tracepoints_emit(struct tracepoints *tracepoints, const uint8_t *record, size_t size, int cpu,
                      struct moment when);

/* The id of one event, with its format in `format`; or 0. */
unsigned tracepoint_read_format(int tracefs, const char *path, struct buffer *format);

#endif

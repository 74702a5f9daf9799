/* Borrowing the kernel's tracer, and giving it back as it was.
 *
 * Since Linux 3.10 that means an instance of our own. Before, there is one tracer for everybody: it
 * is taken only if nobody is using it, and its settings are put back. A small process stands by to
 * do either if the recorder is killed. */
#ifndef STINT_RECORDER_SWITCHES_FTRACE_CONTROL_H
#define STINT_RECORDER_SWITCHES_FTRACE_CONTROL_H

#include "base/helper.h"
#include "recorder/switches/tracepoints.h"

struct ftrace_control {
    int tracefs;
    int directory;     /* the instance, or the same folder as `tracefs` */
    char instance[32]; /* its path; empty if there is none */
    struct {
        const char *file;
        char text[32];
    } saved[4];
    size_t saved_count;
    struct helper restorer;
    bool clock_is_monotonic, takes_functions;
};

/* Takes the tracer, with empty rings of `ring_kb` on each CPU, switched on but with no events.
 * `tracefs` stays the caller's. On failure nothing has changed. With `takes_functions` it is the
 * shared tracer on any kernel, and its filter of functions is the caller's too. */
bool ftrace_control_take(struct ftrace_control *control, int tracefs, unsigned ring_kb, int cpus,
                         bool takes_functions, struct error *error);

/* Replaces what one of the tracer's files holds. That empties `trace` or `set_event`. */
bool ftrace_control_set(const struct ftrace_control *control, const char *file, const char *text);

bool ftrace_control_enable(const struct ftrace_control *control, const struct tracepoint *point,
                           struct error *error);

/* Pauses or resumes writing to the rings. */
void ftrace_control_switch(const struct ftrace_control *control, bool on);

/* A number from a CPU's `stats`, such as "overrun:"; or 0. */
uint64_t ftrace_control_count(const struct ftrace_control *control, int cpu, const char *key);

/* The tracer's files must have been closed. */
void ftrace_control_give_back(struct ftrace_control *control);

#endif

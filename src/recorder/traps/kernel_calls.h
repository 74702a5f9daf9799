/* --trace-kernel: the kernel's functions, through kprobes or else its function-graph tracer. Either
 * writes to the trace ring, which source_ftrace.c reads. */
#ifndef STINT_RECORDER_TRAPS_KERNEL_CALLS_H
#define STINT_RECORDER_TRAPS_KERNEL_CALLS_H

#include "recorder/switches/ftrace/control.h"
#include "recorder/traps/traps.h"

/* Zeroed, it traces nothing. */
struct kernel_calls {
    struct traps traps;
    bool by_graph; /* which needs the tracer that everybody shares */
    unsigned graph_ids[2];
    struct trace_field graph_fields[2]; /* the function, in an entry and in a return */
    struct idmap sites;                 /* the traps, by what those fields hold */
};

#define KERNEL_CALLS_OPTIONS \
    "CONFIG_KPROBE_EVENTS, or CONFIG_FUNCTION_GRAPH_TRACER with DYNAMIC_FTRACE"

/* Which ways this kernel offers. */
enum {
    BY_KPROBES = 1,
    BY_GRAPH = 2,
    BY_UPROBES = 4,
};
unsigned kernel_calls_ways(int tracefs);

/* Finds the functions that the settings name, and picks the way. Nothing is changed yet. */
bool kernel_calls_choose(struct kernel_calls *calls, struct recorder *recorder, int tracefs,
                         struct error *error);
bool kernel_calls_enable(struct kernel_calls *calls, const struct ftrace_control *control,
                         struct error *error);

/* Emits what one of the kernel's records says; false if it is of no traced function. */
bool kernel_calls_take(struct kernel_calls *calls, const uint8_t *record, size_t size, int cpu,
                       struct moment when);
void kernel_calls_emit_names(const struct kernel_calls *calls);

/* Once the tracer has been given back. */
void kernel_calls_free(struct kernel_calls *calls);

#endif

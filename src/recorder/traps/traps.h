/* Functions whose calls the kernel reports: its own (kernel_calls.h), and those of a program that
 * has no preload library (source_uprobes.c).
 *
 * The probes are in a group of their own, which a small process removes if the recorder is killed.
 */
#ifndef STINT_RECORDER_TRAPS_TRAPS_H
#define STINT_RECORDER_TRAPS_TRAPS_H

#include "recorder/recorder.h"

/* They would take the agents of the CPUs with the longest code beyond their limit of size. */
#ifdef STINT_WITHOUT_TRAPS
#define HAS_TRAPS false
#else
#define HAS_TRAPS true
#endif
#define WITHOUT_TRAPS_TEXT "--trace-kernel and uprobes need an agent from `make agents TRAPS=1`"

/* The kernel takes tens of milliseconds to remove each probe. */
#define PROBED_FUNCTIONS_MOST 256

struct trap {
    uint64_t address, deadline_ns;
    char *name;
    char *place; /* as a probe's definition, or the graph tracer's filter, names it */
};

struct traps {
    struct recorder *recorder;
    struct trap *list;
    size_t count;
    int tracefs;
    const char *definitions; /* the file, once there may be probes in it */
    char group[24];
    bool follows_many; /* calls of one function at a time */
    struct helper restorer;
    struct idmap edges;       /* by event id: twice the trap's index, plus 1 or, for a return, 2 */
    struct idmap span_depths; /* by tid */
};

/* The texts are copied. */
void traps_add(struct traps *traps, struct trap trap);

/* `definitions` is "kprobe_events" or "uprobe_events". False if the kernel lacks it. */
bool traps_begin_probes(struct traps *traps, int tracefs, const char *definitions);

/* Defines the probe of a trap's entry or return, and gives its event's id; or 0. */
unsigned traps_probe(struct traps *traps, size_t index, bool returns, struct buffer *format);

/* The trap of that event, or NULL. */
const struct trap *traps_find(const struct traps *traps, unsigned id, bool *returns);

/* `record` is a TRAP. If the function has a deadline, its span goes with it. */
void traps_emit(struct traps *traps, const struct trap *trap, struct event *record);

/* The probes must not be enabled any more. */
void traps_free(struct traps *traps);

#endif

/* The scheduler's and interrupts' trace events, which the perf and ftrace sources both receive:
 * which to ask for, and turning their records into ours. */
#ifndef STINT_RECORDER_SWITCHES_TRACEPOINTS_H
#define STINT_RECORDER_SWITCHES_TRACEPOINTS_H

#include "linux/tracefs.h"
#include "recorder/recorder.h"

#define TRACEPOINTS_MOST 12
#define TRACEPOINT_FIELDS 7

struct tracepoints;

struct tracepoint {
    const char *path; /* below events/, such as "sched/sched_switch" */
    unsigned id;
    void (*emit)(struct tracepoints *all, struct tracepoint *point, const uint8_t *record);
    /* Of each field: a number's low word, or a name. 0 if this kernel lacks it. */
    uint16_t offsets[TRACEPOINT_FIELDS];
    uint16_t least_size;
    unsigned irq_base;
    struct event event; /* what it becomes; kept, since most of it is the same each time */
};

struct tracepoints {
    struct recorder *recorder;
    struct tracepoint list[TRACEPOINTS_MOST]; /* the switch first, and ended by an id of 0 */
    size_t count;
    unsigned classes; /* those that the list gives */
    /* How this kernel encodes a switch's state; see format/linux_states.h. */
    bool needs_trial; /* it may be shifted */
    bool is_shifted;
    uint32_t parked_bit; /* or 0, if that needs no special case */
};

/* How every record has begun since Linux 2.6.31. */
struct __attribute__((may_alias)) trace_entry {
    uint16_t id;
    uint8_t flags, preempt_count;
    int32_t tid; /* the current thread */
};

/* NULL if the record is too short. */
static inline const struct trace_entry *trace_entry_of(const uint8_t *record, size_t size)
{
    return size >= sizeof(struct trace_entry) ? (const void *)record : NULL;
}

/* Lists the events that this kernel has for what the recorder wants. False if it lacks the switch.
 * With `lives`, the list also has those for threads' starts, names and exits. */
bool tracepoints_find(struct tracepoints *tracepoints, struct recorder *recorder, int tracefs,
                      bool lives, struct error *error);

/* A trial, before the recording: with the events on, take a nap. Then show each of the kernel's
 * records to tracepoints_learn(). */
void tracepoints_nap(void);
void tracepoints_learn(struct tracepoints *tracepoints, const uint8_t *record, size_t size);

/* For a kernel whose clock is coarse. */
void tracepoints_set_uncertainty(struct tracepoints *tracepoints, uint64_t uncertainty_ns);

/* Emits what one of the kernel's records says; false if it is of no listed event. Those of a CPU
 * must come in order, and those of different CPUs nearly so. */
bool tracepoints_emit(struct tracepoints *tracepoints, const uint8_t *record, size_t size, int cpu,
                      struct moment when);

/* The id of one event, with its format in `format`; or 0. */
unsigned tracepoint_read_format(int tracefs, const char *path, struct buffer *format);

#endif

/* What the parts of the importer share: the trace being written and the threads seen so far. */
#ifndef STINT_IMPORT_IMPORTER_H
#define STINT_IMPORT_IMPORTER_H

#include "import/import.h"
#include "import/line.h"
#include "import/switch_states.h"
#include "trace/writer.h"

struct imported_thread {
    int32_t tid, pid;
    int prio;
    bool exited;
    uint64_t died_ns; /* when it last left a CPU, if it was dead by then; else 0 */
    uint8_t name_size;
    char name[THREAD_NAME_SIZE];
    uint64_t span_depth;
};

struct imported_cpu {
    bool seen;
    uint64_t last_ns;
    /* Events were lost here, in a gap that the CPU's next event will end. */
    bool has_gap;
    uint64_t lost;
};

struct importer {
    struct catalog *catalog;
    struct trace_writer *writer;
    struct import_summary *summary;
    struct idmap threads; /* tid to struct imported_thread */
    struct imported_cpu cpus[CPU_LIMIT];
    int cpu_count;
    unsigned classes;
    uint64_t first_ns, now_ns;
    bool has_waking;        /* so sched_wakeup would say each wakeup twice */
    bool has_new_task;      /* likewise sched_process_fork */
    bool has_switch_events; /* likewise perf's own records of switches */
    bool has_broken_switch;
    bool is_last_line; /* and has no end, so it may have been cut */
    struct idmap named_irqs;
    struct state_survey states;

    /* The perf event whose frames may follow, and those frames, innermost first. */
    bool takes_frames;
    struct event pending; /* of kind 0 if its frames are not wanted */
    GArray *frames;
    char *counter; /* the event of the first sample; samples of others would not add up with it */
};

/* The next event, at the line's time, on its CPU, and of its thread. */
static inline struct event importer_event(const struct importer *importer, const struct line *line,
                                          enum kind kind)
{
    return event_make(kind, importer->now_ns, line->cpu, line->tid);
}

void importer_put(struct importer *importer, const struct event *event, unsigned classes);

/* Notes what a line says of a thread: an empty name, a `pid` of 0 and PRIO_UNKNOWN say nothing. */
struct imported_thread *importer_see_thread(struct importer *importer, int64_t tid,
                                            struct span name, int32_t pid, int64_t prio);

/* Each is false if the line is not in a form that it knows. `name` is the event's, and `fields`
 * what follows it. */
bool import_trace_event(struct importer *importer, const struct line *line, struct span name,
                        struct span fields);
/* Shows the survey of states any switch or wakeup in a line that is yet to be imported. */
void import_survey_line(struct state_survey *survey, struct span text);
/* A line of the sched_switch tracer that Linux had until 2.6.38. */
bool import_tracer_line(struct importer *importer, const struct line *line);
/* A line of `perf script`, whatever its event. */
bool import_perf_line(struct importer *importer, const struct line *line);
/* One frame of the call chain under such a line. */
bool import_perf_frame(struct importer *importer, struct span text);
/* Writes the event that was waiting for its frames. */
void import_perf_flush(struct importer *importer);

#endif

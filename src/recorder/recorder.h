/* Records a Linux system: picks the sources, runs the program, and sends one raw stream.
 * The same code is in `stint` and `stint-agent`. */
#ifndef STINT_RECORDER_RECORDER_H
#define STINT_RECORDER_RECORDER_H

#include "base/helper.h"
#include "recorder/output/filter.h"
#include "recorder/poll_exchange.h"
#include "recorder/program.h"
#include "recorder/settings.h"
#include "recorder/source.h"
#include "recorder/tasks.h"

#include <poll.h>

#define RECORDER_MOST_SOURCES 16

struct open_source {
    const struct source *source;
    void *self;
    uint64_t due_ns, stepped_ns;
};

struct recorder {
    const struct record_settings *settings;
    struct raw_stream stream;
    struct output_filter filter;
    struct program program;
    struct idmap tasks; /* tid to struct task */
    int32_t own_pid;
    int cpus; /* one more than the highest that is present; some may be offline */
    uint64_t kernel_clock_offset_ns; /* to add to the kernel's own CLOCK_MONOTONIC, to have ours */
    unsigned claimed;                /* the classes being recorded */
    bool traces_kernel;              /* a source has taken --trace-kernel */
    const char *switch_source;       /* its name, or NULL */
    uint64_t begin_ns;
    uint64_t now_ns;  /* when the loop last woke */
    uint64_t stop_ns; /* when to stop; a source may bring it forward */
    uint64_t lost;
    int failure_status;                      /* what to exit with, if recording fails */
    bool has_missed_pattern;                 /* one of --trace matched nothing */
    volatile struct poll_exchange *exchange; /* NULL unless switches are polled */

    /* The caller may set these. `progress` is called a few times a second. */
    void (*notice)(const char *text);
    void (*progress)(void *context, struct recorder *recorder);
    void *context;

    struct open_source sources[RECORDER_MOST_SOURCES];
    size_t source_count;
    struct open_source *observers[RECORDER_MOST_SOURCES];
    size_t observer_count;
    struct pollfd *watched;
    const struct source **watchers;
    size_t watch_count;
    struct buffer facts, notices; /* texts, each with its NUL */
    struct error refusals[EVENT_CLASS_COUNT];
    sigset_t original_signals;
    int detaching; /* with --detach, a descriptor until the recording is under way; else -1 */
    bool started;
};

void recorder_init(struct recorder *recorder, const struct record_settings *settings,
                   struct output output);
/* Finds the program and opens the sources. Nothing is written yet. */
bool recorder_open(struct recorder *recorder, struct error *error);
/* Records until the program ends, the time is up, or SIGINT, SIGTERM or SIGHUP comes. */
bool recorder_run(struct recorder *recorder, struct error *error);
void recorder_free(struct recorder *recorder);

/* What to exit with after a recording: the command's status, unless that hides a mistake. */
static inline int recorder_exit_status(const struct recorder *recorder)
{
    int status = program_exit_status(&recorder->program);
    return status ? status : recorder->has_missed_pattern;
}

/* The rest is for sources and filters. */

/* Whether the process is stint, or one of its helpers. */
static inline bool recorder_owns(const struct recorder *recorder, int32_t pid)
{
    return pid == recorder->own_pid || helper_is_ours(pid);
}

/* Whether any of the classes is asked for, and not yet claimed by another source. */
static inline bool recorder_wants(const struct recorder *recorder, unsigned classes)
{
    return recorder->settings->classes & ~recorder->claimed & classes;
}

/* Why the last source that could have given this class did not; "" if none has refused. */
const char *recorder_refusal(const struct recorder *recorder, enum event_class one);

/* Says that this source records those of the classes that are asked for. */
void recorder_claim(struct recorder *recorder, unsigned classes);

/* For a source that sees each event: how far off its times may be, given the step of its own clock
 * (0 if that is fine) and of CLOCK_MONOTONIC. Unless that is 0, the user is told. */
uint64_t recorder_uncertainty_ns(struct recorder *recorder, uint64_t own_step_ns);

/* From a source's `start` on. */
void recorder_emit(struct recorder *recorder, const struct event *record);
/* `count` events are missing from the `gap_ns` before `end`. */
void recorder_emit_loss(struct recorder *recorder, int cpu, unsigned classes, uint64_t count,
                        struct moment end, uint64_t gap_ns);
/* Says that `tid` has the CPU, for one that may never switch. */
void recorder_emit_running(struct recorder *recorder, int cpu, int32_t tid, struct moment when);
/* Says that `clock` read `ticks` at `time_ns`. */
void recorder_emit_sync(struct recorder *recorder, enum raw_clock clock, uint64_t ticks,
                        uint64_t hz, uint64_t time_ns);

/* A fact about the recording, as "key=value"; docs/format.md lists the keys. */
void recorder_fact(struct recorder *recorder, const char *format, ...) PRINTF_LIKE(2);
/* A line for the user, shown now and kept in the trace. */
void recorder_notice(struct recorder *recorder, const char *format, ...) PRINTF_LIKE(2);

/* Has the source stepped whenever `fd` is readable, until it hangs up or is unwatched. */
void recorder_watch(struct recorder *recorder, int fd, const struct source *source);
void recorder_unwatch(struct recorder *recorder, int fd);

/* Emits all that a reader who joins now needs: facts, threads, and each source's own state. */
void recorder_snapshot(struct recorder *recorder, uint64_t now_ns);

#endif

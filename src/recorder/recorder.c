/* Setting a recorder up, and its services to sources. The loop is in run.c. */
#include "recorder/recorder.h"

#include "base/clock.h"
#include "base/cursor.h"
#include "base/duration.h"
#include "format/classes.h"
#include "linux/cpus.h"
#include "linux/time_namespace.h"
#include "recorder/detach.h"

#include <assert.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

void recorder_init(struct recorder *recorder, const struct record_settings *settings,
                   struct output output)
{
    memset(recorder, 0, sizeof *recorder);
    recorder->settings = settings;
    recorder->own_pid = getpid();
    recorder->cpus = cpus_present_end();
    recorder->kernel_clock_offset_ns = time_namespace_offset_ns(recorder->own_pid);
    recorder->stop_ns = NEVER_NS;
    recorder->failure_status = 1;
    recorder->detaching = -1;
    recorder->now_ns = clock_now_ns();
    recorder->filter =
        (struct output_filter){.recorder = recorder, .next = output, .due_ns = NEVER_NS};
    raw_stream_init(&recorder->stream, output);
    sigprocmask(SIG_SETMASK, NULL, &recorder->original_signals);
}

static bool is_worth_trying(const struct recorder *recorder, const struct source *source)
{
    const char *chosen = recorder->settings->source;
    if (!source->provides)
        return source->wanted(recorder);
    if (!(source->provides & EVENTS_SWITCHES))
        return recorder_wants(recorder, source->provides);
    return recorder_wants(recorder, EVENTS_SWITCHES) &&
           (strcmp(chosen, "auto") == 0 || strcmp(chosen, source->name) == 0);
}

static bool try_source(struct recorder *recorder, const struct source *source, struct error *error)
{
    assert(recorder->source_count < RECORDER_MOST_SOURCES);
    struct open_source *open = &recorder->sources[recorder->source_count];
    open->source = source;
    open->self = source->open(recorder, error);
    if (!open->self)
        return false;
    recorder->source_count++;
    if (source->provides & EVENTS_SWITCHES)
        recorder->switch_source = source->name;
    if (source->observe)
        recorder->observers[recorder->observer_count++] = open;
    return true;
}

static bool open_sources(struct recorder *recorder, bool before_command, struct error *error)
{
    for (const struct source *const *each = all_sources; *each; each++) {
        const struct source *source = *each;
        if (source->before_command != before_command || !is_worth_trying(recorder, source) ||
            try_source(recorder, source, error))
            continue;
        if (!source->provides)
            return false;
        if (source->provides & EVENTS_SWITCHES)
            error_prefix(error, "%s", source->name);
        for (unsigned i = 0; i < COUNT_OF(recorder->refusals); i++)
            if (source->provides >> i & 1 &&
                !(source->is_last_resort && *recorder->refusals[i].text))
                recorder->refusals[i] = *error;
    }
    return true;
}

/* A class that was asked for by name, or the switches, must be recorded; the rest of the default is
 * taken as far as the target allows. */
static bool check_classes(struct recorder *recorder, struct error *error)
{
    const struct record_settings *settings = recorder->settings;
    const unsigned optional = EVENTS_WAKEUPS | EVENTS_IRQS;
    for (unsigned i = 0; i < COUNT_OF(recorder->refusals); i++) {
        unsigned missing = settings->classes & ~recorder->claimed & 1U << i;
        const char *reason = recorder->refusals[i].text;
        if (missing & optional & settings->named_classes)
            recorder_notice(recorder, "the %s source cannot record %s here",
                            recorder->switch_source, classes_text(missing).text);
        else if (missing & (settings->named_classes | EVENTS_SWITCHES))
            return error_set(error, "cannot record %s: %s", classes_text(missing).text,
                             *reason ? reason : "nothing in this build records them");
        else if (missing & ~optional && *reason && recorder->program.pid)
            recorder_notice(recorder, "not recording %s: %s", classes_text(missing).text, reason);
    }
    return recorder->claimed || error_set(error, "none of those events can be recorded here");
}

static void note_facts(struct recorder *recorder)
{
    struct utsname system;
    uname(&system);
    recorder_fact(recorder, "source=%s",
                  recorder->switch_source ? recorder->switch_source : "none");
    recorder_fact(recorder, "events=%s", classes_text(recorder->claimed).text);
    recorder_fact(recorder, "system=%s %s", system.sysname, system.release);
    recorder_fact(recorder, "machine=%s", system.machine);
    recorder_fact(recorder, "host=%s", system.nodename);
    recorder_fact(recorder, "word_bytes=%d", (int)sizeof(long));
    recorder_fact(recorder, "big_endian=%d", native_big_endian());
    if (recorder->program.pid)
        recorder_fact(recorder, "pid=%d", recorder->program.pid);
    /* Arguments can hold secrets, so only the command's name is kept. */
    if (recorder->settings->command)
        recorder_fact(recorder, "command=%s", recorder->settings->command[0]);
}

static void open_filter(struct recorder *recorder)
{
    /* The flight recorder needs no queue: it writes only at the end, which is worth waiting for. */
    static const struct filter_type *const types[] = {&filter_flight, &filter_queue};
    struct output_filter *filter = &recorder->filter;
    for (size_t i = 0; i < COUNT_OF(types) && !filter->type; i++)
        if ((filter->self = types[i]->open(filter)))
            filter->type = types[i];
    if (filter->type)
        recorder->stream.output = (struct output){filter->self, filter->type->write, NULL};
}

bool recorder_open(struct recorder *recorder, struct error *error)
{
    const struct record_settings *settings = recorder->settings;
    struct program *program = &recorder->program;
    if (proc_pid_of(recorder->own_pid) != recorder->own_pid)
        return error_set(error, "/proc is missing, or is of another pid namespace; "
                                "try `mount -t proc proc /proc`");
    if (settings->process && !program_find(program, settings->process, error))
        return false;
    if (settings->command && !program_locate(program, settings->command[0], error)) {
        recorder->failure_status = errno == ENOENT ? 127 : 126;
        return false;
    }
    if (settings->detach && (recorder->detaching = detach_begin(error)) < 0)
        return false;
    recorder->own_pid = getpid();
    open_filter(recorder);
    if (!open_sources(recorder, true, error) ||
        (settings->command &&
         !program_fork(program, settings->command, &recorder->original_signals, error)))
        return false;
    tasks_scan(recorder);
    if (!open_sources(recorder, false, error) || !check_classes(recorder, error))
        return false;
    /* Only now, since the kernel's calls must not pass for the program's. */
    recorder->claimed |= recorder->traces_kernel ? EVENTS_CALLS : 0;
    note_facts(recorder);
    return true;
}

void recorder_free(struct recorder *recorder)
{
    while (recorder->source_count) {
        const struct open_source *open = &recorder->sources[--recorder->source_count];
        open->source->close(open->self);
    }
    if (recorder->filter.type)
        recorder->filter.type->close(recorder->filter.self);
    program_free(&recorder->program);
    idmap_free(&recorder->tasks, free);
    raw_stream_free(&recorder->stream);
    buffer_free(&recorder->facts);
    buffer_free(&recorder->notices);
    free(recorder->watched);
    free(recorder->watchers);
}

const char *recorder_refusal(const struct recorder *recorder, enum event_class one)
{
    return recorder->refusals[__builtin_ctz(one)].text;
}

void recorder_claim(struct recorder *recorder, unsigned classes)
{
    recorder->claimed |= classes & recorder->settings->classes;
}

/* Without a better clock source it counts jiffies, whatever clock_getres() says. */
static uint64_t measure_clock_step(void)
{
    enum {
        STILL_READS = 4
    };
    uint64_t step_ns = NEVER_NS;
    uint64_t last_ns = clock_now_ns();
    for (int steps = 0; steps < 3; steps++) {
        uint64_t now_ns;
        unsigned reads = 0;
        while ((now_ns = clock_now_ns()) == last_ns)
            reads++;
        if (steps && reads < STILL_READS)
            return 0;
        step_ns = now_ns - last_ns < step_ns ? now_ns - last_ns : step_ns;
        last_ns = now_ns;
    }
    return step_ns > NS_PER_US ? step_ns : 0;
}

uint64_t recorder_uncertainty_ns(struct recorder *recorder, uint64_t own_step_ns)
{
    uint64_t step_ns = measure_clock_step();
    if (own_step_ns > step_ns)
        step_ns = own_step_ns;
    if (step_ns)
        recorder_notice(recorder,
                        "this kernel's clock moves in steps of %s: the order of events is exact, "
                        "but not their times",
                        duration_label(step_ns).text);
    return step_ns;
}

/* Out of line, so that the way of a switch through recorder_emit() needs no stack frame. */
static __attribute__((noinline)) void emit_and_show(struct recorder *recorder,
                                                    const struct event *record)
{
    const struct output_filter *filter = &recorder->filter;
    if (!filter->sees_records || filter->type->admit(filter->self, record))
        raw_stream_put(&recorder->stream, record);
    for (size_t i = 0; i < recorder->observer_count && !kind_is_scheduling(record->kind); i++)
        recorder->observers[i]->source->observe(recorder->observers[i]->self, record);
}

void recorder_emit(struct recorder *recorder, const struct event *record)
{
    if (kind_is_scheduling(record->kind) && !recorder->filter.sees_records)
        raw_stream_put(&recorder->stream, record);
    else
        emit_and_show(recorder, record);
}

void recorder_emit_loss(struct recorder *recorder, int cpu, unsigned classes, uint64_t count,
                        struct moment end, uint64_t gap_ns)
{
    struct event record = event_make(KIND_LOSS, end.time, cpu, TID_UNKNOWN);
    record.clock = end.clock;
    record.as.loss.classes = classes;
    record.as.loss.count = count;
    record.as.loss.gap_ns = gap_ns;
    recorder->lost += count;
    recorder_emit(recorder, &record);
}

void recorder_emit_running(struct recorder *recorder, int cpu, int32_t tid, struct moment when)
{
    struct event record = event_make(KIND_THREAD_STATE, when.time, cpu, tid);
    record.clock = when.clock;
    record.as.thread_state.state = STATE_RUNNING;
    record.as.thread_state.prio = tasks_get(recorder, tid, when)->prio;
    recorder_emit(recorder, &record);
}

void recorder_emit_sync(struct recorder *recorder, enum raw_clock clock, uint64_t ticks,
                        uint64_t hz, uint64_t time_ns)
{
    struct event record = event_make(KIND_CLOCK_SYNC, time_ns, CPU_NONE, TID_UNKNOWN);
    record.as.clock_sync.clock = clock;
    record.as.clock_sync.ticks = ticks;
    record.as.clock_sync.hz = hz;
    recorder_emit(recorder, &record);
}

/* Emits the texts from `offset` on. */
static void emit_texts(struct recorder *recorder, enum kind kind, const struct buffer *texts,
                       size_t offset)
{
    struct event record = event_make(kind, recorder->now_ns, CPU_NONE, TID_UNKNOWN);
    for (; recorder->started && offset < texts->size; offset += record.size + 1) {
        event_set_text(&record, (const char *)texts->bytes + offset);
        recorder_emit(recorder, &record);
    }
}

/* Returns the text as kept, or NULL if it was there already. */
static const char *keep_text(struct recorder *recorder, enum kind kind, struct buffer *texts,
                             const char *format, va_list arguments)
{
    enum {
        TEXT_MOST = 1024,
        TEXTS_MOST = 16 * 1024
    };
    size_t offset = texts->size;
    char *text = (char *)buffer_room(texts, TEXT_MOST);
    vsnprintf(text, TEXT_MOST, format, arguments);
    for (const char *kept = (char *)texts->bytes; kind == KIND_NOTICE && kept < text;
         kept += strlen(kept) + 1)
        if (strcmp(kept, text) == 0)
            return NULL;
    texts->size += strlen(text) + 1;
    emit_texts(recorder, kind, texts, offset);
    if (texts->size > TEXTS_MOST)
        texts->size = offset;
    return text;
}

void recorder_fact(struct recorder *recorder, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    keep_text(recorder, KIND_INFO, &recorder->facts, format, arguments);
    va_end(arguments);
}

void recorder_notice(struct recorder *recorder, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const char *text = keep_text(recorder, KIND_NOTICE, &recorder->notices, format, arguments);
    va_end(arguments);
    if (text && recorder->notice)
        recorder->notice(text);
}

void recorder_watch(struct recorder *recorder, int fd, const struct source *source)
{
    size_t at = recorder->watch_count++;
    recorder->watched = memory_resize(recorder->watched, at + 1, sizeof *recorder->watched);
    recorder->watchers = memory_resize(recorder->watchers, at + 1, sizeof(void *));
    recorder->watched[at].fd = fd;
    recorder->watched[at].events = POLLIN;
    recorder->watched[at].revents = 0;
    recorder->watchers[at] = source;
}

void recorder_unwatch(struct recorder *recorder, int fd)
{
    for (size_t i = recorder->watch_count; i-- > 0;) {
        if (recorder->watched[i].fd == fd) {
            recorder->watched[i] = recorder->watched[--recorder->watch_count];
            recorder->watchers[i] = recorder->watchers[recorder->watch_count];
        }
    }
}

void recorder_snapshot(struct recorder *recorder, uint64_t now_ns)
{
    emit_texts(recorder, KIND_INFO, &recorder->facts, 0);
    emit_texts(recorder, KIND_NOTICE, &recorder->notices, 0);
    tasks_snapshot(recorder, now_ns, now_ns == recorder->begin_ns);
    for (size_t i = 0; i < recorder->source_count; i++)
        if (recorder->sources[i].source->snapshot)
            recorder->sources[i].source->snapshot(recorder->sources[i].self, now_ns);
}

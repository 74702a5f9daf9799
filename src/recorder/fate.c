/* A command's wait status tells how it ended. A process that we did not start gives that only to
 * its parent, so there the source in this file watches the kernel's trace events for signals. */
#include "recorder/fate.h"

#include "recorder/perf/ring.h"
#include "recorder/switches/tracepoints.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#define RING_BYTES (32U << 10)

/* Their numbers differ between CPUs, so the trace has the name. */
/* clang-format off */
#define NAMED(number) {number, #number}
static const struct {
    uint8_t number;
    char name[10];
} signals[] = {
    /* Those that dump core come first. */
    NAMED(SIGSEGV), NAMED(SIGABRT), NAMED(SIGBUS), NAMED(SIGILL), NAMED(SIGFPE), NAMED(SIGTRAP),
    NAMED(SIGSYS), NAMED(SIGQUIT), NAMED(SIGXCPU), NAMED(SIGXFSZ),
    NAMED(SIGKILL), NAMED(SIGTERM), NAMED(SIGINT), NAMED(SIGHUP), NAMED(SIGPIPE), NAMED(SIGALRM),
    NAMED(SIGUSR1), NAMED(SIGUSR2), NAMED(SIGVTALRM), NAMED(SIGPROF), NAMED(SIGIO), NAMED(SIGPWR),
};
/* clang-format on */
#define CORE_SIGNALS 10

/* Its place in the table, or the table's length. */
static size_t place_of(int64_t number)
{
    size_t at = 0;
    while (at < COUNT_OF(signals) && signals[at].number != number)
        at++;
    return at;
}

void fate_note(struct recorder *recorder, int expected)
{
    const struct program *program = &recorder->program;
    int number = WTERMSIG(program->wait_status);
    char name[24];
    if (!WIFSIGNALED(program->wait_status) || !program->ended || number == expected)
        return;
    if (place_of(number) < COUNT_OF(signals))
        snprintf(name, sizeof name, "%s", signals[place_of(number)].name);
    else
        snprintf(name, sizeof name, "signal %d", number);
    recorder_fact(recorder, "fatal_signal=%s", name);
    recorder_notice(recorder, "the program died of %s", name);
    raw_stream_flush(&recorder->stream);
}

struct fate_watch {
    struct perf_set set;
    unsigned delivery_id;
    struct trace_field delivered;
    int fatal;
};

extern const struct source source_fate;

static bool wanted(const struct recorder *recorder)
{
    return recorder->program.pid && !recorder->program.is_child && recorder->switch_source;
}

static bool add_event(struct fate_watch *watch, unsigned id, const char *filter)
{
    const struct perf_event_attr attr =
        perf_attr(PERF_TYPE_TRACEPOINT, id, PERF_SAMPLE_TID | PERF_SAMPLE_RAW);
    return id && perf_set_add(&watch->set, &attr, PERF_EVERY_THREAD, filter);
}

/* A signal that dumps core is delivered under its own number. Any other that kills becomes a
 * SIGKILL first, just as an ordinary exit does for the other threads; so a real SIGKILL is told by
 * its sending, and the rest cannot be told. */
static void *open_watch(struct recorder *recorder, struct error *error)
{
    struct fate_watch *watch = memory_new(1, sizeof *watch);
    struct buffer format = {0};
    char killed[48];
    int tracefs = pid_namespace() ? -1 : tracefs_open(error);
    perf_set_init(&watch->set, recorder, &source_fate, RING_BYTES, 0);
    if (tracefs < 0)
        return watch;
    unsigned sending_id = tracepoint_read_format(tracefs, "signal/signal_generate", &format);
    watch->delivery_id = tracepoint_read_format(tracefs, "signal/signal_deliver", &format);
    if (watch->delivery_id)
        watch->delivered = trace_field_find((char *)format.bytes, "sig");
    snprintf(killed, sizeof killed, "sig == %d && pid == %d", SIGKILL, (int)recorder->program.pid);
    if (!add_event(watch, watch->delivery_id, "sa_handler == 0") ||
        !add_event(watch, sending_id, killed))
        perf_set_close(&watch->set);
    buffer_free(&format);
    close(tracefs);
    return watch;
}

static void close_watch(void *self)
{
    perf_set_close(&((struct fate_watch *)self)->set);
    free(self);
}

static void take_record(void *self, struct perf_record *record)
{
    struct fate_watch *watch = self;
    int32_t pid = (int32_t)cursor_uint(&record->body, 4);
    cursor_bytes(&record->body, 4 + sizeof(uint64_t)); /* the thread and the time */
    size_t size = (size_t)cursor_uint(&record->body, 4);
    const uint8_t *raw = cursor_bytes(&record->body, size);
    const struct trace_entry *entry = raw ? trace_entry_of(raw, size) : NULL;
    if (record->type != PERF_RECORD_SAMPLE || !entry || watch->fatal)
        return;
    int64_t number = trace_field_read(watch->delivered, raw, size);
    if (entry->id != watch->delivery_id)
        watch->fatal = SIGKILL;
    else if (pid == watch->set.recorder->program.pid && place_of(number) < CORE_SIGNALS)
        watch->fatal = (int)number;
}

static void start(void *self)
{
    perf_set_enable(&((struct fate_watch *)self)->set, true);
}

static uint64_t step(void *self, uint64_t now_ns)
{
    (void)now_ns;
    perf_set_drain(&((struct fate_watch *)self)->set, take_record, self);
    return NEVER_NS;
}

static void stop(void *self)
{
    struct fate_watch *watch = self;
    perf_set_stop(&watch->set, take_record, watch);
    watch->set.recorder->program.wait_status = watch->fatal;
}

const struct source source_fate = {
    .name = "fate",
    .wanted = wanted,
    .open = open_watch,
    .close = close_watch,
    .start = start,
    .step = step,
    .stop = stop,
};

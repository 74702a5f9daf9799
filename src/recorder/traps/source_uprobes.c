/* --trace where the preload library cannot be had: with -p, and in a static program.
 *
 * The probes are opened as perf events of the program's threads. Enabled in any other way, they
 * would stop every process that runs the same files. */
#include "linux/maps.h"
#include "recorder/perf/ring.h"
#include "recorder/preload/plan.h"
#include "recorder/switches/tracepoints.h"
#include "recorder/traps/file_functions.h"

#include <stdlib.h>
#include <unistd.h>

#define RING_BYTES ((size_t)4 << 20)

extern const struct source source_uprobes;

struct uprobes {
    struct traps traps;
    struct perf_set set;
    struct buffer plan;
    int tracefs;
    bool spares_returns;
    struct trace_field address; /* the function's: the first field of both kinds of probe */
};

static void take_file(struct uprobes *uprobes, const char *path)
{
    uprobes->spares_returns |=
        file_functions_add(&uprobes->traps, (char *)uprobes->plan.bytes, path);
}

static void take_mapping(void *uprobes, const struct maps_line *line)
{
    if (line->executable && *line->path == '/')
        take_file(uprobes, line->path);
}

static bool add_probes(struct uprobes *uprobes, struct error *error)
{
    struct traps *traps = &uprobes->traps;
    struct buffer format = {0};
    size_t refused = 0;
    for (size_t i = 0; i < traps->count; i++) {
        bool is_added = true;
        for (int returns = !uprobes->spares_returns; is_added && returns >= 0; returns--) {
            struct perf_event_attr attr =
                perf_attr(PERF_TYPE_TRACEPOINT, traps_probe(traps, i, returns, &format),
                          PERF_SAMPLE_TID | PERF_SAMPLE_RAW);
            attr.enable_on_exec = traps->recorder->program.is_child;
            is_added = attr.config && perf_set_add_program(&uprobes->set, &attr, NULL);
        }
        if (is_added) {
            uprobes->address = trace_field_find((char *)format.bytes, "__probe_ip");
        } else {
            error_format_errno(error, "the kernel refuses a uprobe on %s", traps->list[i].name);
            recorder_notice(traps->recorder, "%s", error->text);
            refused++;
        }
    }
    buffer_free(&format);
    return refused < traps->count;
}

static bool set_up(struct uprobes *uprobes, struct recorder *recorder, struct error *error)
{
    struct traps *traps = &uprobes->traps;
    struct trace_pattern pattern;
    if (!recorder->program.pid || !recorder->settings->trace.count)
        return error_set(error, "uprobes need a program, and its functions named with --trace");
    if ((uprobes->tracefs = tracefs_open(error)) < 0)
        return false;
    plan_make(recorder->settings, &uprobes->plan, error);
    if (recorder->program.is_child)
        take_file(uprobes, recorder->program.path);
    else
        maps_each(recorder->program.pid, take_mapping, uprobes);
    if (!traps_begin_probes(traps, uprobes->tracefs, "uprobe_events"))
        return error_set(error, "the kernel has no uprobes (CONFIG_UPROBE_EVENTS, from Linux 3.5)");
    for (char *item = (char *)uprobes->plan.bytes; plan_take_pattern(&item, &pattern);)
        if (*pattern.letter != PLAN_MATCHED_PATTERN || !traps->count)
            return error_set(error, "'%s' matches no function that a uprobe can take",
                             pattern.name);
    if (traps->count > PROBED_FUNCTIONS_MOST)
        return error_set(error, "more than %zu functions match, which is the limit here",
                         (size_t)PROBED_FUNCTIONS_MOST);
    if (uprobes->spares_returns)
        recorder_notice(recorder, "calls are counted but not timed: a uprobe on a return would "
                                  "break this program's exceptions or coroutines");
    return add_probes(uprobes, error);
}

static void close_uprobes(void *self)
{
    struct uprobes *uprobes = self;
    perf_set_close(&uprobes->set);
    traps_free(&uprobes->traps);
    close(uprobes->tracefs);
    buffer_free(&uprobes->plan);
    free(uprobes);
}

static void *open_uprobes(struct recorder *recorder, struct error *error)
{
    struct uprobes *uprobes = memory_new(1, sizeof *uprobes);
    uprobes->traps.recorder = recorder;
    uprobes->tracefs = -1;
    perf_set_init(&uprobes->set, recorder, &source_uprobes, RING_BYTES, EVENTS_CALLS);
    if (!set_up(uprobes, recorder, error)) {
        error_prefix(error, "%s", recorder_refusal(recorder, EVENTS_CALLS));
        close_uprobes(uprobes);
        return NULL;
    }
    recorder_claim(recorder, EVENTS_CALLS);
    return uprobes;
}

static void take_record(void *self, struct perf_record *record)
{
    struct uprobes *uprobes = self;
    struct cursor *body = &record->body;
    bool returns;
    cursor_bytes(body, 4); /* the pid */
    struct event event =
        event_make(KIND_TRAP, record->when.time, CPU_NONE, (int32_t)cursor_uint(body, 4));
    cursor_bytes(body, sizeof(uint64_t));
    const size_t size = (size_t)cursor_uint(body, 4);
    const uint8_t *raw = cursor_bytes(body, size);
    const struct trap *trap =
        record->type == PERF_RECORD_SAMPLE && trace_entry_of(raw, size) && raw
            ? traps_find(&uprobes->traps, trace_entry_of(raw, size)->id, &returns)
            : NULL;
    if (!trap)
        return;
    event.clock = record->when.clock;
    event.as.trap.function = PLACE_OF((uintptr_t)trace_field_read(uprobes->address, raw, size));
    event.as.trap.flags = returns ? TRAP_RETURNS : uprobes->spares_returns ? TRAP_ALONE : 0;
    traps_emit(&uprobes->traps, trap, &event);
}

static void start(void *self)
{
    struct uprobes *uprobes = self;
    if (!uprobes->traps.recorder->program.is_child)
        perf_set_enable(&uprobes->set, true);
}

static uint64_t step(void *self, uint64_t now_ns)
{
    (void)now_ns;
    perf_set_drain(&((struct uprobes *)self)->set, take_record, self);
    return NEVER_NS;
}

static void stop(void *self)
{
    perf_set_stop(&((struct uprobes *)self)->set, take_record, self);
}

const struct source source_uprobes = {
    .name = "uprobes",
    .provides = EVENTS_CALLS,
    .open = open_uprobes,
    .close = close_uprobes,
    .start = start,
    .step = step,
    .stop = stop,
};

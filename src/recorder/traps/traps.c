#include "recorder/traps/traps.h"

#include "recorder/switches/tracepoints.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    /* Above any of the program's own spans, so that these lie inside those. */
    FIRST_SPAN_DEPTH = 1 << 16,
    REMOVAL_TRIES = 3000,
};

void traps_add(struct traps *traps, struct trap trap)
{
    trap.name = memory_copy_text(trap.name);
    trap.place = memory_copy_text(trap.place);
    traps->list = memory_resize(traps->list, traps->count + 1, sizeof trap);
    traps->list[traps->count++] = trap;
}

/* Writes "HEAD:GROUP/eEDGE PLACE". To truncate the file would remove everybody's probes. */
static bool define(const struct traps *traps, const char *head, size_t edge, const char *place)
{
    char line[PATH_MAX];
    snprintf(line, sizeof line, "%s:%s/e%zu %s\n", head, traps->group, edge, place);
    int fd = openat(traps->tracefs, traps->definitions, O_WRONLY | O_APPEND | O_CLOEXEC);
    bool is_written = write(fd, line, strlen(line)) > 0;
    int cause = errno;
    close(fd);
    errno = cause;
    return is_written;
}

/* After a kill, a probe is busy until the tracer has been given back or its events have closed. */
static void remove_probes(const struct traps *traps)
{
    const struct timespec pause = clock_timespec(10 * NS_PER_MS);
    unsigned tries = 0;
    for (size_t edge = 1; edge <= 2 * traps->count; edge++)
        while (!define(traps, "-", edge, "") && errno == EBUSY && tries++ < REMOVAL_TRIES)
            nanosleep(&pause, NULL);
}

static void remove_if_orphaned(void *context)
{
    const struct traps *traps = context;
    helper_await_parents_death(&traps->restorer);
    remove_probes(traps);
}

bool traps_begin_probes(struct traps *traps, int tracefs, const char *definitions)
{
    const int kept[] = {tracefs, -1};
    struct buffer manual = {0};
    /* A kretprobe follows ten calls at a time, unless it is told more. A kernel before 4.12 would
     * take that number for the end of the probe's name, and give it one that is not ours. */
    traps->follows_many = *definitions == 'k' && tracefs_read(tracefs, "README", &manual) &&
                          strstr((char *)manual.bytes, "r[maxactive]");
    buffer_free(&manual);
    traps->tracefs = tracefs;
    traps->definitions = definitions;
    snprintf(traps->group, sizeof traps->group, "stint_%c%d", *definitions, (int)getpid());
    if (faccessat(tracefs, definitions, W_OK, 0) != 0 ||
        !helper_start(&traps->restorer, "stint-restore", kept, remove_if_orphaned, traps))
        traps->definitions = NULL;
    return traps->definitions != NULL;
}

unsigned traps_probe(struct traps *traps, size_t index, bool returns, struct buffer *format)
{
    const uintptr_t edge = 2 * index + 1 + returns;
    const char *place = traps->list[index].place;
    char path[48];
    if (!define(traps, !returns ? "p" : traps->follows_many ? "r512" : "r", edge, place))
        return 0;
    snprintf(path, sizeof path, "%s/e%zu", traps->group, (size_t)edge);
    unsigned id = tracepoint_read_format(traps->tracefs, path, format);
    idmap_put(&traps->edges, id, (void *)edge); /* NOLINT(*-int-to-ptr) */
    return id;
}

const struct trap *traps_find(const struct traps *traps, unsigned id, bool *returns)
{
    const uintptr_t edge = (uintptr_t)idmap_get(&traps->edges, id);
    *returns = edge % 2 == 0;
    return edge ? &traps->list[(edge - 1) / 2] : NULL;
}

void traps_emit(struct traps *traps, const struct trap *trap, struct event *record)
{
    const bool returns = record->as.trap.flags & TRAP_RETURNS;
    const bool is_whole = !(record->as.trap.flags & TRAP_ALONE);
    const uint32_t tid = (uint32_t)record->tid;
    tasks_get(traps->recorder, record->tid, (struct moment){record->time_ns, record->clock});
    recorder_emit(traps->recorder, record);
    uintptr_t depth = (uintptr_t)idmap_get(&traps->span_depths, tid);
    if (!trap->deadline_ns || !is_whole || !tid || (returns && !depth))
        return;
    record->kind = returns ? KIND_SPAN_END : KIND_SPAN_BEGIN;
    memset(&record->as, 0, sizeof record->as);
    record->as.span_begin.depth = FIRST_SPAN_DEPTH + (returns ? --depth : depth++);
    if (!returns) {
        record->as.span_begin.deadline_ns = trap->deadline_ns;
        event_set_text(record, trap->name);
    }
    recorder_emit(traps->recorder, record);
    if (depth)
        idmap_put(&traps->span_depths, tid, (void *)depth); /* NOLINT(*-int-to-ptr) */
    else
        idmap_remove(&traps->span_depths, tid);
}

void traps_free(struct traps *traps)
{
    if (traps->definitions)
        remove_probes(traps);
    helper_dismiss(&traps->restorer);
    while (traps->count--) {
        free(traps->list[traps->count].name);
        free(traps->list[traps->count].place);
    }
    free(traps->list);
    idmap_free(&traps->edges, NULL);
    idmap_free(&traps->span_depths, NULL);
}

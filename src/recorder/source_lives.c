/* Follows the program's threads when no switches are recorded, whose source would do that: by
 * perf's records where those are allowed, else by looking in /proc now and then. */
#include "recorder/perf/lives.h"

#include <stdlib.h>

#define RING_BYTES (256U << 10)

extern const struct source source_lives;

struct perf_event_attr perf_with_lives(struct perf_event_attr attr)
{
    attr.task = 1;
    attr.comm = 1;
    return attr;
}

int32_t perf_take_life(struct recorder *recorder, struct perf_record *record)
{
    struct cursor *body = &record->body;
    bool renames = record->type == PERF_RECORD_COMM;
    if (!renames && record->type != PERF_RECORD_FORK && record->type != PERF_RECORD_EXIT)
        return 0;
    int32_t pid = (int32_t)cursor_uint(body, 4);
    cursor_bytes(body, renames ? 0 : 4); /* the parent's pid */
    int32_t tid = (int32_t)cursor_uint(body, 4);
    if (tid <= 0)
        return 0;
    if (renames)
        tasks_rename(recorder, tasks_get(recorder, tid, record->when), (const char *)body->at,
                     cursor_left(body), record->when);
    else if (record->type == PERF_RECORD_FORK)
        tasks_start(recorder, tid, pid, (int32_t)cursor_uint(body, 4), record->when);
    else
        tasks_exit(recorder, tid, record->when);
    return tid;
}

static bool wanted(const struct recorder *recorder)
{
    return !recorder->switch_source && recorder->program.pid &&
           recorder->settings->sampling.snapshots != 1;
}

static void *open_lives(struct recorder *recorder, struct error *error)
{
    struct perf_set *set = memory_new(1, sizeof *set);
    struct perf_event_attr attr =
        perf_with_lives(perf_attr(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY, 0));
    (void)error;
    attr.exclude_kernel = 1;
    perf_set_init(set, recorder, &source_lives, RING_BYTES, 0);
    if (!perf_set_add_program(set, &attr, NULL))
        perf_set_close(set);
    return set;
}

static void close_lives(void *set)
{
    perf_set_close(set);
    free(set);
}

static void start(void *set)
{
    perf_set_enable(set, true);
}

static void take_record(void *recorder, struct perf_record *record)
{
    perf_take_life(recorder, record);
}

static uint64_t step(void *self, uint64_t now_ns)
{
    struct perf_set *set = self;
    if (set->event_count)
        perf_set_drain(set, take_record, set->recorder);
    else
        tasks_rescan(set->recorder, now_ns);
    return NEVER_NS;
}

static void stop(void *set)
{
    step(set, ((struct perf_set *)set)->recorder->now_ns);
}

const struct source source_lives = {
    .name = "lives",
    .wanted = wanted,
    .open = open_lives,
    .close = close_lives,
    .start = start,
    .step = step,
    .stop = stop,
};

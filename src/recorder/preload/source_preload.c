/* Waits, locks, the heap and calls, from the library that is preloaded into the command. */
#include "base/atomic.h"
#include "recorder/preload/area.h"
#include "recorder/preload/library.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* The programs cannot wake the recorder, since they keep no descriptor. */
#define DRAIN_PERIOD_NS (20 * NS_PER_MS)
#define BUSY_DRAIN_PERIOD_NS (2 * NS_PER_MS)
#define COUNTS_PERIOD_NS (200 * NS_PER_MS)
#define DEAD_PERIOD_NS NS_PER_S
/* Once more pages than this share of all are in use, drains are frequent. */
#define BUSY_SHARE 8

struct preload_source {
    struct preload_area area;
    uint64_t counted_ns, swept_ns;
    uint64_t settled_ns;
    bool is_busy;
};

static void pass_call_limits(struct recorder *recorder)
{
    const struct record_settings *settings = recorder->settings;
    char limits[48];
    if (!settings->call_depth && !settings->call_least_ns)
        return;
    snprintf(limits, sizeof limits, "%u:%" PRIu64, settings->call_depth, settings->call_least_ns);
    program_setenv(&recorder->program, CALL_LIMITS_VARIABLE, limits);
    recorder_fact(recorder, "call_depth=%u", settings->call_depth);
    recorder_fact(recorder, "call_least_ns=%" PRIu64, settings->call_least_ns);
}

static void *open_preload(struct recorder *recorder, struct error *error)
{
    struct preload_library library;
    unsigned classes = recorder->settings->classes & EVENTS_PRELOADED;
    if (!recorder->settings->command) {
        error_set(error, recorder->program.pid ? "the program was not started by stint"
                                               : "they need a command to run");
        return NULL;
    }
    struct preload_source *source = memory_new(1, sizeof *source);
    if (!preload_library_find(&library, &recorder->program, error) ||
        !preload_area_create(&source->area, recorder, classes, &library, error)) {
        free(source);
        return NULL;
    }
    preload_library_use(&library, &recorder->program);
    pass_call_limits(recorder);
    recorder_claim(recorder, classes);
    return source;
}

static void close_preload(void *self)
{
    preload_area_free(&((struct preload_source *)self)->area);
    free(self);
}

static uint64_t step(void *self, uint64_t now_ns)
{
    struct preload_source *source = self;
    unsigned tasks = 0;
    if (now_ns >= source->counted_ns + COUNTS_PERIOD_NS) {
        tasks |= DRAIN_COUNTS;
        source->counted_ns = now_ns;
    }
    if (now_ns >= source->swept_ns + (source->is_busy ? DRAIN_PERIOD_NS : DEAD_PERIOD_NS)) {
        tasks |= DRAIN_DEAD;
        source->swept_ns = now_ns;
    }
    source->settled_ns = source->area.drained_ns - SETTLING_NS;
    uint32_t in_use = preload_area_drain(&source->area, tasks, now_ns);
    source->is_busy = in_use > source->area.page_count / BUSY_SHARE;
    return now_ns + (source->is_busy ? BUSY_DRAIN_PERIOD_NS : DRAIN_PERIOD_NS);
}

/* A drain behind, for the threads that are listed only at the next. */
static uint64_t settled_ns(void *self)
{
    return ((struct preload_source *)self)->settled_ns;
}

/* The library keeps the stacks, so it is asked to define each again when it next uses it. */
static void snapshot(void *self, uint64_t now_ns)
{
    struct preload_area *area = &((struct preload_source *)self)->area;
    shared_add(&area->shared->epoch, 1);
    preload_area_sync(area);
    if (!area->drained_ns)
        area->drained_ns = now_ns;
}

static void stop(void *self)
{
    struct preload_area *area = &((struct preload_source *)self)->area;
    shared_publish(&area->shared->classes, 0);
    preload_area_drain(area, DRAIN_COUNTS, area->recorder->now_ns);
    newcomers_settle(&area->newcomers, area->recorder);
}

const struct source source_preload = {
    .name = "preload",
    .provides = EVENTS_PRELOADED,
    .before_command = true,
    .open = open_preload,
    .close = close_preload,
    .step = step,
    .settled_ns = settled_ns,
    .snapshot = snapshot,
    .stop = stop,
};

/* Waits, locks, the heap and calls, from the library that is preloaded into the command. */
#include "base/atomic.h"
#include "recorder/preload/area.h"
#include "recorder/preload/library.h"
#include "recorder/preload/trial.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* The programs cannot wake the recorder, since they keep no descriptor. */
#define DRAIN_PERIOD_NS (20 * NS_PER_MS)
#define BUSY_DRAIN_PERIOD_NS (2 * NS_PER_MS)
#define COUNTS_PERIOD_NS (200 * NS_PER_MS)
#define DEAD_PERIOD_NS NS_PER_S
/* After one thread has waited for an answer, more are likely to for this long. */
#define ASKING_NS NS_PER_S
/* Once more pages than this share of the buffer are filled between drains, those are frequent. */
#define BUSY_SHARE 8

struct preload_source {
    struct preload_area area;
    uint64_t counted_ns, swept_ns;
    uint64_t settled_ns;
};

static void note_call_limits(struct recorder *recorder)
{
    const struct record_settings *settings = recorder->settings;
    if (!settings->call_depth && !settings->call_least_ns)
        return;
    recorder_fact(recorder, "call_depth=%u", settings->call_depth);
    recorder_fact(recorder, "call_least_ns=%" PRIu64, settings->call_least_ns);
}

static void *open_preload(struct recorder *recorder, struct error *error)
{
    struct preload_library library;
    if (!recorder->settings->command) {
        error_set(error, recorder->program.pid ? "the program was not started by stint"
                                               : "they need a command to run");
        return NULL;
    }
    struct preload_source *source = memory_new(1, sizeof *source);
    if (!preload_library_find(&library, &recorder->program, recorder->settings->classes, error) ||
        !preload_trial(recorder, &library, error) ||
        !preload_area_create(&source->area, recorder, &recorder->program, &library, error)) {
        const char *slash = strrchr(recorder->program.path, '/');
        recorder_fact(recorder, UNSEEN_FACT "%s=%s", slash ? slash + 1 : recorder->program.path,
                      error->text);
        free(source);
        return NULL;
    }
    preload_library_use(&library, &recorder->program);
    note_call_limits(recorder);
    recorder_claim(recorder, EVENTS_PRELOADED);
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
    const uint32_t many_pages = source->area.buffer_pages / BUSY_SHARE;
    unsigned tasks = 0;
    if (now_ns >= source->counted_ns + COUNTS_PERIOD_NS) {
        tasks |= DRAIN_COUNTS;
        source->counted_ns = now_ns;
    }
    if (now_ns >= source->swept_ns + DEAD_PERIOD_NS || source->area.unswept_pages > many_pages) {
        tasks |= DRAIN_DEAD;
        source->swept_ns = now_ns;
    }
    source->settled_ns = source->area.drained_ns - SETTLING_NS;
    bool is_busy = preload_area_drain(&source->area, tasks, now_ns) > many_pages;
    is_busy |= source->area.asked_ns && now_ns < source->area.asked_ns + ASKING_NS;
    return now_ns + (is_busy ? BUSY_DRAIN_PERIOD_NS : DRAIN_PERIOD_NS);
}

static void start(void *self)
{
    struct preload_area *area = &((struct preload_source *)self)->area;
    const struct program *program = &area->recorder->program;
    absences_take_news(&area->absences, program->pid, PROGRAM_COMING, ABSENCE_UNKNOWN,
                       program->path);
}

static void observe(void *self, const struct event *record)
{
    absences_observe(&((struct preload_source *)self)->area.absences, record);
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

static bool is_inlined(char *items, uint64_t index)
{
    for (char *item = items; *item; item = plan_next_item(item)) {
        char *number = item + 1;
        if (*item == PLAN_INLINED && plan_take_number(&number) == index)
            return true;
    }
    return false;
}

/* The programs can write anything into their copy of the plan, so only its letters are read. */
static void check_patterns(const struct preload_area *area)
{
    char *const plan = (char *)area->plan.bytes;
    char *rest = plan;
    struct trace_pattern pattern;
    while (plan && plan_take_pattern(&rest, &pattern))
        ;
    uint64_t index = 0;
    for (char *item = plan; plan && plan_take_pattern(&item, &pattern); index++) {
        if (area->shared_plan[pattern.letter - plan] == PLAN_MATCHED_PATTERN)
            continue;
        const bool inlined = is_inlined(rest, index);
        recorder_notice(area->recorder,
                        inlined ? "%s cannot be traced: it is inlined everywhere"
                                : "--trace: '%s' matched no function; a stripped program needs its "
                                  "symbols on a host, in --sysroot or --debug-dir",
                        pattern.name);
        area->recorder->has_missed_pattern |= !inlined;
    }
}

/* By now the source of switches has told of its last threads. */
static void conclude(void *self)
{
    struct preload_area *area = &((struct preload_source *)self)->area;
    absences_settle(&area->absences, area->recorder->now_ns, true);
    check_patterns(area);
}

const struct source source_preload = {
    .name = "preload",
    .provides = EVENTS_PRELOADED,
    .before_command = true,
    .open = open_preload,
    .close = close_preload,
    .start = start,
    .step = step,
    .observe = observe,
    .settled_ns = settled_ns,
    .snapshot = snapshot,
    .stop = stop,
    .conclude = conclude,
};

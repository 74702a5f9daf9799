#include "analysis/live.h"

#include "analysis/functions.h"
#include "analysis/usage.h"

/* Each stretch cuts the intervals, so a wait is added up here until it really ends. */
struct waits {
    uint64_t open_ns, longest_ns, worst_ns;
};

struct live {
    struct selection selection;
    struct pass pass;
    struct usage *usage;
    struct profile *profile;
    GArray *waits; /* by thread */
    uint64_t interval_ns, stretch_begin_ns;
    void (*show)(const struct live_stretch *stretch);
};

static void take_interval(void *self, const struct interval *interval)
{
    struct live *live = self;
    struct waits *waits = thread_item(live->waits, interval->thread, sizeof *waits);
    if (interval->state != STATE_READY) {
        waits->open_ns = 0;
        return;
    }
    waits->open_ns += interval->end_ns - interval->begin_ns;
    waits->longest_ns = MAX(waits->longest_ns, waits->open_ns);
    waits->worst_ns = MAX(waits->worst_ns, waits->open_ns);
    if (interval->next_state != STATE_UNKNOWN)
        waits->open_ns = 0;
}

static void add_if_of_note(struct live *live, const struct thread *thread,
                           struct live_stretch *stretch)
{
    const struct thread_usage *usage = usage_of(live->usage, thread);
    struct waits *waits = thread_item(live->waits, thread, sizeof *waits);
    struct profile_part part = profile_part(live->profile, thread);
    uint64_t run_ns = stretch->has_switches ? usage->state_ns[STATE_RUNNING] : part.total.weight;
    const struct thread_now *now = state_of(&live->pass.state, thread);
    bool watched = !now->exited && now->open.state != STATE_DEAD &&
                   ((thread->flags & THREAD_TRACED) || waits->worst_ns);
    if (!run_ns && !usage->switches && !part.count && !watched)
        return;
    struct live_thread row = {thread,          run_ns,
                              usage->switches, waits->longest_ns,
                              waits->worst_ns, .weight = part.total.weight};
    g_autoptr(GArray) functions = functions_of(part, BY_FUNCTION);
    if (functions->len) {
        row.hottest = g_array_index(functions, struct function_cost, 0).frame;
        row.hottest_weight = g_array_index(functions, struct function_cost, 0).self.weight;
    }
    g_array_append_val(stretch->threads, row);
    stretch->busy_ns += run_ns;
    waits->longest_ns = 0;
}

static void end_stretch(struct live *live, uint64_t end_ns)
{
    const struct catalog *catalog = live->selection.catalog;
    const struct thread *unknown = catalog_thread(catalog, THREAD_INDEX_UNKNOWN);
    g_autoptr(GArray) threads = g_array_new(false, false, sizeof(struct live_thread));
    state_cut(&live->pass.state, end_ns);
    profile_update(live->profile);
    struct live_stretch stretch = {
        .catalog = catalog,
        .has_switches = catalog_classes(catalog) & EVENTS_SWITCHES,
        .elapsed_ns = end_ns - live->selection.begin_ns,
        .length_ns = end_ns - live->stretch_begin_ns,
        .unknown_ns = usage_of(live->usage, unknown)->state_ns[STATE_RUNNING],
        .switches = live->usage->switches,
        .lost = live->pass.lost,
        .threads = threads,
    };
    for (guint index = THREAD_INDEX_IDLE + 1; index < catalog->threads->len; index++)
        add_if_of_note(live, catalog_thread(catalog, index), &stretch);
    live->show(&stretch);

    g_array_set_size(live->usage->threads, 0);
    live->usage->switches = 0;
    profile_clear(live->profile);
    live->stretch_begin_ns = end_ns;
}

static void put(void *self, const struct event *event)
{
    struct live *live = self;
    if (!live->pass.state.begun) {
        if (event->kind == KIND_HORIZON)
            return;
        live->stretch_begin_ns = live->selection.begin_ns = event->time_ns;
    }
    /* A silence of several intervals makes one long stretch. */
    uint64_t passed_ns = event->time_ns - MIN(event->time_ns, live->stretch_begin_ns);
    if (passed_ns / live->interval_ns)
        end_stretch(live, event->time_ns - passed_ns % live->interval_ns);
    if (event->kind != KIND_HORIZON)
        pass_put(&live->pass, event);
}

struct live *live_new(struct catalog *catalog, uint64_t interval_ns,
                      void (*show)(const struct live_stretch *stretch))
{
    struct live *live = g_new(struct live, 1);
    *live = (struct live){
        .selection = {.catalog = catalog, .end_ns = UINT64_MAX},
        .waits = g_array_new(false, true, sizeof(struct waits)),
        .interval_ns = interval_ns,
        .show = show,
    };
    pass_init(&live->pass, &live->selection);
    live->usage = usage_new(&live->pass);
    live->profile = profile_new(&live->pass, PROFILE_CPU);
    pass_add(&live->pass, (struct visitor){live, .interval = take_interval});
    return live;
}

struct event_sink live_sink(struct live *live)
{
    return (struct event_sink){live, put};
}

void live_finish(struct live *live)
{
    /* The sliver after a whole number of intervals would say nothing. */
    uint64_t now_ns = live->pass.state.now_ns;
    bool first = live->stretch_begin_ns == live->selection.begin_ns;
    if (now_ns > live->stretch_begin_ns + (first ? 0 : live->interval_ns / 10))
        end_stretch(live, now_ns);
}

void live_free(struct live *live)
{
    usage_free(live->usage);
    profile_free(live->profile);
    pass_free(&live->pass);
    g_array_unref(live->waits);
    g_free(live);
}

#include "view/live.h"

#include "analysis/functions.h"
#include "analysis/usage.h"
#include "text/escape.h"
#include "text/labels.h"
#include "text/table.h"

/* Each frame cuts the intervals, so a wait is added up here until it really ends. */
struct waits {
    uint64_t open_ns, longest_ns, worst_ns;
};

struct live {
    struct selection selection;
    struct pass pass;
    struct usage *usage;
    struct profile *profile;
    GArray *waits; /* by thread */
    uint64_t interval_ns, frame_begin_ns;
    void (*show)(void *context, json_t *frame);
    void *context;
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

static void put_hottest_function(json_t *row, struct profile_part part)
{
    g_autoptr(GArray) functions = functions_of(part, BY_FUNCTION);
    const struct function_cost *hottest =
        functions->len ? &g_array_index(functions, struct function_cost, 0) : NULL;
    json_object_set_new(row, "function",
                        hottest ? json_text(function_name(part.catalog, hottest->frame))
                                : json_null());
    json_object_set_new(row, "function_percent",
                        hottest
                            ? json_percent((double)hottest->self.weight, (double)part.total.weight)
                            : json_null());
}

/* NULL for a thread that has done nothing of note. */
static json_t *thread_row(struct live *live, const struct thread *thread, uint64_t length_ns,
                          bool has_switches)
{
    const struct thread_usage *usage = usage_of(live->usage, thread);
    struct waits *waits = thread_item(live->waits, thread, sizeof *waits);
    struct profile_part part = profile_part(live->profile, thread);
    uint64_t run_ns = has_switches ? usage->state_ns[STATE_RUNNING] : part.total.weight;
    const struct thread_now *now = state_of(&live->pass.state, thread);
    bool watched = !now->exited && now->open.state != STATE_DEAD &&
                   ((thread->flags & THREAD_TRACED) || waits->worst_ns);
    if (!run_ns && !usage->switches && !part.count && !watched)
        return NULL;
    json_t *row =
        json_pack("{so si so ss so}", "name", json_text(thread->name), "tid", thread->tid,
                  "process", json_text(catalog_process_of(live->selection.catalog, thread)->name),
                  "priority", priority_label(thread->policy, thread->prio).text, "cpu_percent",
                  json_percent((double)run_ns, (double)length_ns));
    put_hottest_function(row, part);
    json_put_number(row, "run_ns", run_ns);
    json_put_number_if(row, "switches", usage->switches, has_switches);
    json_put_number_if(row, "wait_ns", waits->longest_ns, waits->longest_ns);
    json_put_number_if(row, "worst_ns", waits->worst_ns, waits->worst_ns);
    waits->longest_ns = 0;
    return row;
}

static void show_frame(struct live *live, uint64_t end_ns)
{
    const struct catalog *catalog = live->selection.catalog;
    bool has_switches = catalog_classes(catalog) & EVENTS_SWITCHES;
    uint64_t length_ns = end_ns - live->frame_begin_ns;
    uint64_t busy_ns = 0;
    json_t *rows = json_array();
    state_cut(&live->pass.state, end_ns);
    profile_update(live->profile);
    for (guint index = THREAD_INDEX_IDLE + 1; index < catalog->threads->len; index++) {
        json_t *row = thread_row(live, catalog_thread(catalog, index), length_ns, has_switches);
        if (row) {
            busy_ns += (uint64_t)json_number_at(row, "run_ns");
            json_array_append_new(rows, row);
        }
    }
    json_t *frame =
        json_pack("{so so si sb sb so}", "system", json_text(catalog_fact(catalog, "system")),
                  "source", json_text(catalog_fact(catalog, "source")), "cpus",
                  (int)CLAMP(catalog_fact_number(catalog, "cpus"), 1, CPU_LIMIT), "exact",
                  catalog_fact_number(catalog, "exact") != 0, "has_switches", has_switches,
                  "threads", json_sort_descending(rows, "run_ns"));
    const struct thread *unknown = catalog_thread(catalog, THREAD_INDEX_UNKNOWN);
    json_put_number(frame, "unknown_ns", usage_of(live->usage, unknown)->state_ns[STATE_RUNNING]);
    json_put_number(frame, "elapsed_ns", end_ns - live->selection.begin_ns);
    json_put_number(frame, "interval_ns", length_ns);
    json_put_number(frame, "busy_ns", busy_ns);
    json_put_number(frame, "switches", live->usage->switches);
    json_put_number(frame, "lost", live->pass.lost);
    live->show(live->context, frame);

    g_array_set_size(live->usage->threads, 0);
    live->usage->switches = 0;
    profile_clear(live->profile);
    live->frame_begin_ns = end_ns;
}

static void put(void *self, const struct event *event)
{
    struct live *live = self;
    if (!live->pass.state.begun) {
        if (event->kind == KIND_HORIZON)
            return;
        live->frame_begin_ns = live->selection.begin_ns = event->time_ns;
    }
    /* A silence of several intervals makes one long frame. */
    uint64_t passed_ns = event->time_ns - MIN(event->time_ns, live->frame_begin_ns);
    if (passed_ns / live->interval_ns)
        show_frame(live, event->time_ns - passed_ns % live->interval_ns);
    if (event->kind != KIND_HORIZON)
        pass_put(&live->pass, event);
}

struct live *live_new(struct catalog *catalog, uint64_t interval_ns,
                      void (*show)(void *context, json_t *frame), void *context)
{
    struct live *live = g_new(struct live, 1);
    *live = (struct live){
        .selection = {.catalog = catalog, .end_ns = UINT64_MAX},
        .waits = g_array_new(false, true, sizeof(struct waits)),
        .interval_ns = interval_ns,
        .show = show,
        .context = context,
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
    bool first = live->frame_begin_ns == live->selection.begin_ns;
    if (now_ns > live->frame_begin_ns + (first ? 0 : live->interval_ns / 10))
        show_frame(live, now_ns);
}

void live_free(struct live *live)
{
    usage_free(live->usage);
    profile_free(live->profile);
    pass_free(&live->pass);
    g_array_unref(live->waits);
    g_free(live);
}

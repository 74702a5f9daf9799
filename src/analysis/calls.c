#include "analysis/calls.h"

/* With a least duration a call is told of late, and needs the thread's recent waits. */
#define WAITS_KEPT 4096
/* Deeper recursion is summed at this depth, which bounds the number and length of paths. */
#define PATH_MOST_DEPTH 1024

/* One thread's calls along one path. */
struct path {
    struct profile_entry entry;
    bool is_selected;
    uint32_t last_function; /* and the path that calling it gave */
    struct path *last_callee;
};

struct pending_call {
    uint64_t depth;
    struct path *path;
};

struct call_wait {
    uint64_t begin_ns, end_ns;
    uint64_t earlier_ns; /* the sum of all before it */
};

struct thread_calls {
    const struct thread *thread;
    GArray *open;  /* struct pending_call */
    GArray *waits; /* struct call_wait */
    uint64_t waited_ns;
    uint64_t charged_ns;    /* on the thread's own clock, which stands still while it waits */
    uint64_t charged_at_ns; /* the same moment, on the trace's */
    struct idmap paths;     /* by the caller's path and the function's place */
};

struct call_tally {
    struct calls calls;
    struct pass *pass;
    GArray *threads;  /* struct thread_calls */
    GPtrArray *paths; /* all, owned */
};

static struct thread_calls *calls_of(struct call_tally *counting, const struct thread *thread)
{
    struct thread_calls *own = thread_item(counting->threads, thread, sizeof *own);
    if (!own->thread) {
        own->thread = thread;
        own->open = g_array_new(false, false, sizeof(struct pending_call));
        own->waits = g_array_new(false, false, sizeof(struct call_wait));
    }
    return own;
}

static bool is_wait(const struct call_tally *counting, enum thread_state state)
{
    return counting->calls.is_cpu_time && state != STATE_RUNNING && state != STATE_UNKNOWN;
}

static void take_interval(void *self, const struct interval *interval)
{
    struct call_tally *counting = self;
    if (!is_wait(counting, interval->state))
        return;
    struct thread_calls *own = calls_of(counting, interval->thread);
    struct call_wait wait = {interval->begin_ns, interval->end_ns, own->waited_ns};
    if (own->waits->len == 2 * WAITS_KEPT)
        g_array_remove_range(own->waits, 0, WAITS_KEPT);
    g_array_append_val(own->waits, wait);
    own->waited_ns += interval->end_ns - interval->begin_ns;
}

/* The time, within the range, less all the thread's waits until then. */
static uint64_t own_clock(const struct call_tally *counting, const struct thread_calls *own,
                          uint64_t time_ns)
{
    const struct selection *selection = counting->pass->selection;
    const struct interval *now = &state_of(&counting->pass->state, own->thread)->open;
    /* Polled switches are inexact, so a thread can make calls while it seems to wait. */
    if (is_wait(counting, now->state))
        time_ns = MIN(time_ns, now->begin_ns);
    time_ns = CLAMP(time_ns, selection->begin_ns, selection->end_ns);
    uint64_t waited_ns = own->waited_ns;
    for (guint i = own->waits->len; i-- > 0;) {
        const struct call_wait *wait = &g_array_index(own->waits, struct call_wait, i);
        if (wait->end_ns <= time_ns)
            break;
        waited_ns = wait->earlier_ns + (time_ns > wait->begin_ns ? time_ns - wait->begin_ns : 0);
    }
    return time_ns - MIN(waited_ns, time_ns);
}

static struct pending_call *innermost(const struct thread_calls *own)
{
    return own->open->len ? &g_array_index(own->open, struct pending_call, own->open->len - 1)
                          : NULL;
}

/* Gives the time since the thread's last event to the call that it was in. */
static void charge(const struct call_tally *counting, struct thread_calls *own, uint64_t time_ns)
{
    uint64_t clock_ns = MAX(own_clock(counting, own, time_ns), own->charged_ns);
    const struct calls *calls = &counting->calls;
    struct path *path = own->open->len ? innermost(own)->path : NULL;
    if (path)
        path->entry.cost.weight += clock_ns - own->charged_ns;
    if (path && path->is_selected && calls->on_charge && clock_ns > own->charged_ns)
        calls->on_charge(calls->context, own->thread, path->entry.stack, own->charged_at_ns,
                         time_ns, clock_ns - own->charged_ns);
    own->charged_ns = clock_ns;
    own->charged_at_ns = MAX(own->charged_at_ns, time_ns);
}

static void close_from(struct thread_calls *own, uint64_t depth)
{
    guint count = own->open->len;
    while (count && g_array_index(own->open, struct pending_call, count - 1).depth >= depth)
        count--;
    g_array_set_size(own->open, count);
}

static struct path *add_path(struct call_tally *counting, const struct thread *thread,
                             const struct path *caller, uint32_t caller_stack, uint32_t function)
{
    const struct selection *selection = counting->pass->selection;
    struct catalog *catalog = selection->catalog;
    /* Something may have been inlined at the function's first instruction. */
    uint32_t outermost = function;
    while (catalog_stack(catalog, outermost)->caller)
        outermost = catalog_stack(catalog, outermost)->caller;
    struct path *path = g_new0(struct path, 1);
    path->entry.thread = thread;
    path->entry.stack =
        catalog_add_stack(catalog, caller_stack, catalog_stack(catalog, outermost)->frame);
    path->is_selected = (caller && caller->is_selected) || selection_has_stack(selection, function);
    g_ptr_array_add(counting->paths, path);
    return path;
}

static struct path *path_for(struct call_tally *counting, struct thread_calls *own,
                             uint32_t function)
{
    guint depth = MIN(own->open->len, PATH_MOST_DEPTH);
    struct path *caller =
        depth ? g_array_index(own->open, struct pending_call, depth - 1).path : NULL;
    if (caller && caller->last_callee && caller->last_function == function)
        return caller->last_callee;
    uint32_t caller_stack = caller ? caller->entry.stack : 0;
    uint64_t key = (uint64_t)caller_stack << 32 | function;
    struct path *path = idmap_get(&own->paths, key);
    if (!path) {
        path = add_path(counting, own->thread, caller, caller_stack, function);
        idmap_put(&own->paths, key, path);
    }
    if (caller) {
        caller->last_function = function;
        caller->last_callee = path;
    }
    return path;
}

static void end_calls(struct call_tally *counting, struct thread_calls *own, uint64_t time_ns)
{
    if (own->thread) {
        charge(counting, own, time_ns);
        close_from(own, 0);
    }
}

static void end_all_calls(struct call_tally *counting, uint64_t time_ns)
{
    for (guint i = 0; i < counting->threads->len; i++)
        end_calls(counting, &g_array_index(counting->threads, struct thread_calls, i), time_ns);
}

static void take_event(void *self, const struct event *event, const struct thread *thread,
                       bool selected)
{
    struct call_tally *counting = self;
    uint64_t time_ns = event->time_ns;
    if (event->kind == KIND_LOSS) {
        if (event->as.loss.classes & EVENTS_CALLS)
            end_all_calls(counting, time_before(event, event->as.loss.gap_ns));
        return;
    }
    if (!selection_has_thread(counting->pass->selection, thread))
        return;
    struct thread_calls *own = calls_of(counting, thread);
    if (event->kind == KIND_THREAD_EXIT) {
        end_calls(counting, own, time_ns);
        return;
    }
    bool enters = event->kind == KIND_CALL_ENTER;
    charge(counting, own, time_before(event, enters ? event->as.call_enter.age_ns : 0));
    close_from(own, event->as.call_enter.depth);
    if (enters) {
        struct pending_call call = {
            event->as.call_enter.depth,
            path_for(counting, own, (uint32_t)event->as.call_enter.function)};
        call.path->entry.cost.samples += selected;
        if (selected && call.path->is_selected && counting->calls.on_enter)
            counting->calls.on_enter(counting->calls.context, thread, call.path->entry.stack,
                                     time_ns);
        g_array_append_val(own->open, call);
    }
}

static void end(void *self)
{
    struct call_tally *counting = self;
    end_all_calls(counting, counting->pass->selection->end_ns);
    for (guint i = 0; i < counting->paths->len; i++) {
        struct path *path = counting->paths->pdata[i];
        if (path->is_selected && (path->entry.cost.samples || path->entry.cost.weight)) {
            /* Coarse clocks and polls can leave a call no time, and profiles drop those. */
            path->entry.cost.weight = MAX(path->entry.cost.weight, 1);
            g_array_append_val(counting->calls.entries, path->entry);
            cost_add(&counting->calls.total, path->entry.cost);
        }
    }
    profile_entries_sort(counting->calls.entries);
}

struct calls *calls_new(struct pass *pass)
{
    static const uint8_t kinds[] = {KIND_CALL_ENTER, KIND_CALL_EXIT, KIND_THREAD_EXIT, KIND_LOSS,
                                    0};
    struct call_tally *counting = g_new0(struct call_tally, 1);
    const struct catalog *catalog = pass->selection->catalog;
    counting->calls.entries = g_array_new(false, false, sizeof(struct profile_entry));
    counting->calls.catalog = catalog;
    counting->calls.is_cpu_time = catalog_classes(catalog) & EVENTS_SWITCHES;
    counting->pass = pass;
    counting->threads = g_array_new(false, true, sizeof(struct thread_calls));
    counting->paths = g_ptr_array_new_with_free_func(g_free);
    if (catalog_classes(catalog) & EVENTS_CALLS)
        pass_add(pass, (struct visitor){counting, kinds, take_event, take_interval, NULL, end});
    return &counting->calls;
}

void calls_free(struct calls *calls)
{
    struct call_tally *counting = (struct call_tally *)calls;
    for (guint i = 0; i < counting->threads->len; i++) {
        struct thread_calls *own = &g_array_index(counting->threads, struct thread_calls, i);
        g_clear_pointer(&own->open, g_array_unref);
        g_clear_pointer(&own->waits, g_array_unref);
        idmap_free(&own->paths, NULL);
    }
    g_array_unref(counting->threads);
    g_ptr_array_unref(counting->paths);
    g_array_unref(calls->entries);
    g_free(counting);
}

struct weights calls_weights(struct pass *pass)
{
    struct calls *calls = calls_new(pass);
    pass_run(pass);
    struct weights weights = {
        .entries = g_array_ref(calls->entries),
        .count_name = "calls",
        .weight_name = calls->is_cpu_time ? "cpu" : "wall",
        .weight_unit = "nanoseconds",
        .counts_calls = true,
    };
    calls_free(calls);
    return weights;
}

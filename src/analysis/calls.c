#include "analysis/calls.h"

#include "analysis/functions.h"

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
    struct call_times *times;
    const struct calls *calls;
};

/* A moment on the trace's clock, and on two of a thread's own that stand still at times. */
struct thread_clocks {
    uint64_t time_ns;
    uint64_t running_ns, ready_ns;
};

struct pending_call {
    uint64_t depth;
    struct path *path;
    bool is_timed; /* its beginning was seen */
    struct thread_clocks began;
};

/* A coroutine's call, between two stretches in which a thread is in it. */
struct suspended_call {
    struct pending_call call;
    struct thread_clocks left;
};

struct call_wait {
    uint64_t begin_ns, end_ns;
    uint64_t earlier_ns, earlier_ready_ns; /* the sums of all before it */
    bool is_ready;
};

struct thread_calls {
    const struct thread *thread;
    GArray *open;  /* struct pending_call */
    GArray *waits; /* struct call_wait */
    uint64_t waited_ns, ready_ns;
    struct thread_clocks charged;
    struct idmap paths; /* by the caller's path and the function's place */
};

struct call_tally {
    struct calls calls;
    struct pass *pass;
    GArray *threads;        /* struct thread_calls */
    GPtrArray *paths;       /* all, owned */
    struct idmap times;     /* struct call_times, by function_key() */
    struct idmap suspended; /* struct suspended_call, by its process and number */
    GHashTable *told;       /* the PATCHED and UNPATCHED records so far, by place and kind */
};

/* Each CPU has an idle thread of its own, which interrupt handlers come on top of. */
static struct thread_calls *calls_of(struct call_tally *counting, const struct thread *thread,
                                     int cpu)
{
    const guint count = counting->calls.catalog->threads->len;
    const guint index =
        thread->index == THREAD_INDEX_IDLE && cpu > 0 ? count + (guint)cpu : thread->index;
    if (index >= counting->threads->len)
        g_array_set_size(counting->threads, index + 1);
    struct thread_calls *own = &g_array_index(counting->threads, struct thread_calls, index);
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
    struct thread_calls *own = calls_of(counting, interval->thread, CPU_NONE);
    struct call_wait wait = {interval->begin_ns, interval->end_ns, own->waited_ns, own->ready_ns,
                             interval->state == STATE_READY};
    if (own->waits->len == 2 * WAITS_KEPT)
        g_array_remove_range(own->waits, 0, WAITS_KEPT);
    g_array_append_val(own->waits, wait);
    own->waited_ns += interval->end_ns - interval->begin_ns;
    own->ready_ns += wait.is_ready ? interval->end_ns - interval->begin_ns : 0;
}

/* The thread's clocks at that time, within the range. They never go back. */
static inline struct thread_clocks clocks_at(const struct call_tally *counting,
                                             const struct thread_calls *own, uint64_t time_ns)
{
    const struct selection *selection = counting->pass->selection;
    const struct interval *now = &state_of(&counting->pass->state, own->thread)->open;
    const uint64_t at_ns = time_ns = CLAMP(time_ns, selection->begin_ns, selection->end_ns);
    uint64_t waited_ns = own->waited_ns, ready_ns = own->ready_ns;
    /* Polled switches are inexact, so a thread can make calls while it seems to wait. */
    if (is_wait(counting, now->state)) {
        time_ns = MAX(MIN(time_ns, now->begin_ns), selection->begin_ns);
        ready_ns += now->state == STATE_READY ? at_ns - time_ns : 0;
    }
    for (guint i = own->waits->len; i-- > 0;) {
        const struct call_wait *wait = &g_array_index(own->waits, struct call_wait, i);
        if (wait->end_ns <= time_ns)
            break;
        const uint64_t part_ns = time_ns > wait->begin_ns ? time_ns - wait->begin_ns : 0;
        waited_ns = wait->earlier_ns + part_ns;
        ready_ns = wait->earlier_ready_ns + (wait->is_ready ? part_ns : 0);
    }
    return (struct thread_clocks){MAX(at_ns, own->charged.time_ns),
                                  MAX(time_ns - MIN(waited_ns, time_ns), own->charged.running_ns),
                                  MAX(ready_ns, own->charged.ready_ns)};
}

static struct pending_call *innermost(const struct thread_calls *own)
{
    return own->open->len ? &g_array_index(own->open, struct pending_call, own->open->len - 1)
                          : NULL;
}

/* Gives the time since the thread's last event to the call that it was in. */
static void charge(const struct call_tally *counting, struct thread_calls *own, uint64_t time_ns)
{
    const struct thread_clocks now = clocks_at(counting, own, time_ns);
    const uint64_t self_ns = now.running_ns - own->charged.running_ns;
    const struct calls *calls = &counting->calls;
    struct path *path = own->open->len ? innermost(own)->path : NULL;
    if (path)
        path->entry.cost.weight += self_ns;
    if (path && path->is_selected && calls->on_charge && self_ns)
        calls->on_charge(calls->context, own->thread, path->entry.stack, own->charged.time_ns,
                         now.time_ns, self_ns);
    own->charged = now;
}

static inline void time_call(const struct pending_call *call, const struct thread_clocks *ended)
{
    struct call_times *times = call->path->times;
    const uint64_t duration_ns = ended->time_ns - call->began.time_ns;
    if (!call->is_timed || !call->path->is_selected)
        return;
    const uint64_t running_ns = MIN(ended->running_ns - call->began.running_ns, duration_ns);
    const struct call_split split = {
        call->path->entry.thread, call->began.time_ns, running_ns,
        MIN(ended->ready_ns - call->began.ready_ns, duration_ns - running_ns)};
    const struct calls *calls = call->path->calls;
    if (duration_ns > times->durations.most || !times->durations.count)
        times->worst = split;
    if (calls->on_return)
        calls->on_return(calls->context, call->path->entry.stack, ended->time_ns, &split);
    histogram_add(&times->durations, duration_ns);
}

/* Ends the calls at `depth` and deeper, at the moment of the last charge. */
static inline void close_from(struct thread_calls *own, uint64_t depth, bool is_seen)
{
    for (; own->open->len && innermost(own)->depth >= depth; own->open->len--)
        if (is_seen)
            time_call(innermost(own), &own->charged);
}

/* One that nobody has resumed was left by a jump, and ended then. */
static void end_suspended(void *suspended)
{
    struct suspended_call *left = suspended;
    if (left)
        time_call(&left->call, &left->left);
    g_free(left);
}

static uint64_t suspension_key(const struct thread_calls *own, uint64_t number)
{
    return (uint64_t)(uint32_t)own->thread->pid << 32 | (uint32_t)number;
}

static void suspend(struct call_tally *counting, struct thread_calls *own, uint64_t number)
{
    const struct suspended_call left = {*innermost(own), own->charged};
    end_suspended(idmap_get(&counting->suspended, suspension_key(own, number)));
    idmap_put(&counting->suspended, suspension_key(own, number), g_memdup2(&left, sizeof left));
    own->open->len--;
}

/* The time between its stretches counts as waiting. */
static void resume(struct call_tally *counting, const struct thread_calls *own,
                   struct pending_call *call, uint64_t number)
{
    g_autofree struct suspended_call *left =
        idmap_remove(&counting->suspended, suspension_key(own, number));
    call->is_timed = left && left->call.is_timed;
    if (left) {
        call->began.time_ns = MIN(left->call.began.time_ns, call->began.time_ns);
        call->began.running_ns -= left->left.running_ns - left->call.began.running_ns;
        call->began.ready_ns -= left->left.ready_ns - left->call.began.ready_ns;
    }
}

static struct call_times *times_for(struct call_tally *counting, const struct frame *frame)
{
    struct call_times *times = idmap_get(&counting->times, function_key(frame));
    if (!times)
        idmap_put(&counting->times, function_key(frame), times = g_new0(struct call_times, 1));
    return times;
}

const struct call_times *calls_times_of(const struct calls *calls, const struct frame *frame)
{
    const struct call_times *times =
        idmap_get(&((const struct call_tally *)calls)->times, function_key(frame));
    return times && times->durations.count ? times : NULL;
}

static struct path *add_path(struct call_tally *counting, const struct thread *thread,
                             const struct path *caller, uint32_t caller_stack, uint32_t function)
{
    const struct selection *selection = counting->pass->selection;
    struct catalog *catalog = selection->catalog;
    /* Something may have been inlined at the function's first instruction. */
    const uint32_t outermost = catalog_root(catalog, function);
    struct path *path = g_new0(struct path, 1);
    path->entry.thread = thread;
    path->entry.stack =
        catalog_add_stack(catalog, caller_stack, catalog_stack(catalog, outermost)->frame);
    path->is_selected = (caller && caller->is_selected) || selection_has_stack(selection, function);
    path->calls = &counting->calls;
    path->times = times_for(counting, catalog_leaf(catalog, outermost));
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

static void end_calls(struct call_tally *counting, struct thread_calls *own, uint64_t time_ns,
                      bool is_seen)
{
    if (own->thread) {
        charge(counting, own, time_ns);
        close_from(own, 0, is_seen);
    }
}

static void end_all_calls(struct call_tally *counting, uint64_t time_ns, bool is_seen)
{
    for (guint i = 0; i < counting->threads->len; i++)
        end_calls(counting, &g_array_index(counting->threads, struct thread_calls, i), time_ns,
                  is_seen);
}

static void enter(struct call_tally *counting, struct thread_calls *own, const struct event *event,
                  bool selected)
{
    const uint64_t begin_ns = time_before(event, event->as.call_enter.age_ns);
    const uint64_t resumes = event->as.call_enter.resumes;
    charge(counting, own, begin_ns);
    close_from(own, event->as.call_enter.depth, true);
    struct pending_call call = {event->as.call_enter.depth,
                                path_for(counting, own, (uint32_t)event->as.call_enter.function),
                                selected && begin_ns >= counting->pass->selection->begin_ns,
                                own->charged};
    if (resumes)
        resume(counting, own, &call, resumes);
    call.path->entry.cost.samples += selected && !resumes;
    if (selected && !resumes && call.path->is_selected && counting->calls.on_enter)
        counting->calls.on_enter(counting->calls.context, own->thread, call.path->entry.stack,
                                 event->time_ns);
    g_array_append_val(own->open, call);
}

static void leave(struct call_tally *counting, struct thread_calls *own, const struct event *event)
{
    const uint64_t depth = event->as.call_exit.depth;
    charge(counting, own, event->time_ns);
    if (event->as.call_exit.suspends && own->open->len && innermost(own)->depth == depth)
        suspend(counting, own, event->as.call_exit.suspends);
    close_from(own, depth, true);
}

static void take_patch(struct call_tally *counting, const struct event *event)
{
    const struct untraced_function function = {
        catalog_outermost(counting->calls.catalog, (uint32_t)event->as.patched.function),
        event->as.unpatched.refusal};
    if (!g_hash_table_add(counting->told,
                          GSIZE_TO_POINTER(2 * event->as.patched.function + event->kind % 2)))
        return;
    if (event->kind == KIND_PATCHED)
        counting->calls.patched_count += event->as.patched.count;
    else
        g_array_append_val(counting->calls.untraced, function);
}

static void take_event(void *self, const struct event *event, const struct thread *thread,
                       bool selected)
{
    struct call_tally *counting = self;
    if (event->kind == KIND_LOSS) {
        if (event->as.loss.classes & EVENTS_CALLS)
            end_all_calls(counting, time_before(event, event->as.loss.gap_ns), false);
    } else if (event->kind == KIND_PATCHED || event->kind == KIND_UNPATCHED) {
        take_patch(counting, event);
    } else if (selection_has_thread(counting->pass->selection, thread)) {
        struct thread_calls *own = calls_of(counting, thread, event->cpu);
        if (event->kind == KIND_CALL_ENTER)
            enter(counting, own, event, selected);
        else if (event->kind == KIND_CALL_EXIT)
            leave(counting, own, event);
        else
            end_calls(counting, own, event->time_ns, true);
    }
}

static void end(void *self)
{
    struct call_tally *counting = self;
    const struct selection *selection = counting->pass->selection;
    end_all_calls(counting, selection->end_ns, selection->end_ns >= selection->trace->end_ns);
    idmap_free(&counting->suspended, end_suspended);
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
    static const uint8_t kinds[] = {KIND_CALL_ENTER,
                                    KIND_CALL_EXIT,
                                    KIND_THREAD_EXIT,
                                    KIND_LOSS,
                                    KIND_PATCHED,
                                    KIND_UNPATCHED,
                                    0};
    struct call_tally *counting = g_new0(struct call_tally, 1);
    const struct catalog *catalog = pass->selection->catalog;
    counting->calls.entries = g_array_new(false, false, sizeof(struct profile_entry));
    counting->calls.untraced = g_array_new(false, false, sizeof(struct untraced_function));
    counting->told = g_hash_table_new(NULL, NULL);
    counting->calls.catalog = catalog;
    counting->calls.is_cpu_time = catalog_classes(catalog) & EVENTS_SWITCHES;
    counting->pass = pass;
    counting->threads = g_array_new(false, true, sizeof(struct thread_calls));
    counting->paths = g_ptr_array_new_with_free_func(g_free);
    if (catalog_classes(catalog) & EVENTS_CALLS)
        pass_add(pass, (struct visitor){counting, kinds, take_event, take_interval, NULL, end});
    return &counting->calls;
}

static void free_times(void *times)
{
    histogram_free(&((struct call_times *)times)->durations);
    g_free(times);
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
    idmap_free(&counting->suspended, g_free);
    idmap_free(&counting->times, free_times);
    g_hash_table_unref(counting->told);
    g_array_unref(calls->untraced);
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

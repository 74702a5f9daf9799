#include "analysis/slices.h"

#include "analysis/functions.h"
#include "analysis/syscall_names.h"

#include <inttypes.h>

/* Deeper than this, ends are not being recorded, and the innermost gives way. */
enum {
    MOST_OPEN = 4096
};

struct name {
    uint32_t id;
    char text[];
};

struct thread_slices {
    GArray *open[SLICE_TYPES]; /* struct slice, outermost first */
};

struct slices {
    struct pass *pass;
    struct slice_observer observer;
    GArray *threads;
    GHashTable *names;         /* text to struct name */
    GHashTable *process_locks; /* pid to an idmap of address to struct name */
    struct idmap functions, syscalls;
    GString *scratch;
    bool in_range;
};

const char *slice_type_name(enum slice_type type)
{
    static const char *const names[SLICE_TYPES] = {"span", "call", "wait", "syscall"};
    return names[type];
}

static struct name *name_of(struct slices *slices, const char *text)
{
    struct name *name = g_hash_table_lookup(slices->names, text);
    if (!name) {
        name = g_malloc(sizeof *name + strlen(text) + 1);
        name->id = g_hash_table_size(slices->names);
        memcpy(name->text, text, strlen(text) + 1);
        g_hash_table_insert(slices->names, name->text, name);
    }
    return name;
}

static struct name *name_in(struct slices *slices, const struct event *event)
{
    g_string_truncate(slices->scratch, 0);
    return name_of(
        slices, g_string_append_len(slices->scratch, (const char *)event->data, event->size)->str);
}

static struct idmap *locks_of(struct slices *slices, const struct thread *thread)
{
    struct idmap *locks = g_hash_table_lookup(slices->process_locks, GINT_TO_POINTER(thread->pid));
    if (!locks) {
        locks = g_new0(struct idmap, 1);
        g_hash_table_insert(slices->process_locks, GINT_TO_POINTER(thread->pid), locks);
    }
    return locks;
}

static struct name *name_for(struct slices *slices, const struct event *event,
                             const struct thread *thread)
{
    const struct catalog *catalog = slices->pass->selection->catalog;
    struct idmap *known = event->kind == KIND_CALL_ENTER ? &slices->functions : &slices->syscalls;
    uint64_t key = event->as.call_enter.function;
    if (event->kind == KIND_SPAN_BEGIN)
        return name_in(slices, event);
    if (event->kind == KIND_SYSCALL_ENTER)
        key = event->as.syscall_enter.abi << 32 | (uint32_t)event->as.syscall_enter.number;
    if (event->kind == KIND_WAIT_BEGIN) {
        known = locks_of(slices, thread);
        key = event->as.wait_begin.lock;
    }
    struct name *name = idmap_get(known, key);
    if (name)
        return name;
    g_string_printf(slices->scratch, "0x%" PRIx64, key);
    name = name_of(slices, event->kind == KIND_WAIT_BEGIN ? slices->scratch->str
                           : event->kind == KIND_CALL_ENTER
                               ? function_name(catalog, catalog_outermost(catalog, (uint32_t)key))
                               : syscall_name(key >> 32, (uint32_t)key));
    idmap_put(known, key, name);
    return name;
}

static GArray *open_slices(struct slices *slices, const struct thread *thread, enum slice_type type)
{
    GArray **open = &((struct thread_slices *)thread_item(slices->threads, thread,
                                                          sizeof(struct thread_slices)))
                         ->open[type];
    return *open ? *open : (*open = g_array_new(false, false, sizeof(struct slice)));
}

/* Ends all but the outermost `kept`. */
static void end_down_to(struct slices *slices, GArray *open, guint kept, uint64_t end_ns)
{
    for (; open && open->len > kept; open->len--) {
        struct slice *slice = &g_array_index(open, struct slice, open->len - 1);
        slice->end_ns = MAX(end_ns, slice->begin_ns);
        if (slices->in_range && slices->observer.end)
            slices->observer.end(slices->observer.self, slice);
    }
}

static void begin_slice(struct slices *slices, const struct event *event,
                        const struct thread *thread, enum slice_type type)
{
    GArray *open = open_slices(slices, thread, type);
    const struct name *name = name_for(slices, event, thread);
    /* A call that must last for some time to be recorded is told of once it has. */
    uint64_t begin_ns = time_before(event, type == SLICE_CALL ? event->as.call_enter.age_ns : 0);
    struct slice slice = {
        .type = type,
        .thread = thread,
        .key = event->as.field[0],
        .name = name->text,
        .name_id = name->id,
        .begin_ns = MAX(begin_ns, slices->pass->selection->begin_ns),
    };
    /* Spans and calls state their depth, which shows those that a jump has left. */
    guint kept = type == SLICE_SPAN || type == SLICE_CALL ? MIN(open->len, MOST_OPEN) : 0;
    while (kept && g_array_index(open, struct slice, kept - 1).key >= slice.key)
        kept--;
    end_down_to(slices, open, kept, begin_ns);
    slice.is_of_kernel = type == SLICE_CALL && slice.key >= CALL_FIRST_KERNEL_DEPTH;
    if (type == SLICE_SPAN)
        slice.deadline_ns = event->as.span_begin.deadline_ns;
    if (type == SLICE_WAIT) {
        slice.stack = (uint32_t)event->as.wait_begin.stack;
        slice.lock_type = (uint8_t)event->as.wait_begin.type;
        slice.holder = state_thread_if_any(&slices->pass->state, event->as.wait_begin.holder_tid);
    }
    g_array_append_val(open, slice);
    if (slices->in_range && slices->observer.begin)
        slices->observer.begin(slices->observer.self, &slice);
}

static void end_slice(struct slices *slices, const struct event *event, const struct thread *thread,
                      enum slice_type type)
{
    GArray *open = open_slices(slices, thread, type);
    guint kept = type == SLICE_SPAN || type == SLICE_CALL ? open->len : 0;
    while (kept && g_array_index(open, struct slice, kept - 1).key >= event->as.field[0])
        kept--;
    if (type == SLICE_WAIT && open->len)
        g_array_index(open, struct slice, 0).waker =
            state_thread_if_any(&slices->pass->state, event->as.wait_end.waker_tid);
    end_down_to(slices, open, kept, event->time_ns);
}

static void end_thread(struct slices *slices, guint index, uint64_t end_ns)
{
    for (int type = 0; index < slices->threads->len && type < SLICE_TYPES; type++)
        end_down_to(slices, g_array_index(slices->threads, struct thread_slices, index).open[type],
                    0, end_ns);
}

/* What was open when the range began, begins with it. */
static void enter_range(struct slices *slices)
{
    slices->in_range = true;
    for (guint index = 0; slices->observer.begin && index < slices->threads->len; index++) {
        for (int type = 0; type < SLICE_TYPES; type++) {
            const GArray *open =
                g_array_index(slices->threads, struct thread_slices, index).open[type];
            for (guint i = 0; open && i < open->len; i++)
                slices->observer.begin(slices->observer.self,
                                       &g_array_index(open, struct slice, i));
        }
    }
}

static void take_event(void *self, const struct event *event, const struct thread *thread,
                       bool selected)
{
    static const uint8_t types[KIND_LIMIT] = {
        [KIND_SPAN_BEGIN] = SLICE_SPAN,
        [KIND_CALL_ENTER] = SLICE_CALL,
        [KIND_WAIT_BEGIN] = SLICE_WAIT,
        [KIND_SYSCALL_ENTER] = SLICE_SYSCALL,
    };
    struct slices *slices = self;
    if (selected && !slices->in_range)
        enter_range(slices);
    if (event->kind == KIND_LOCK_NAME)
        idmap_put(locks_of(slices, thread), event->as.lock_name.lock, name_in(slices, event));
    else if (event->kind == KIND_THREAD_EXIT)
        end_thread(slices, thread->index, event->time_ns);
    else if (!selection_has_thread(slices->pass->selection, thread))
        return;
    else if (kind_shapes[event->kind].keep == KEEP_OPEN)
        begin_slice(slices, event, thread, types[event->kind]);
    else
        end_slice(slices, event, thread, types[event->kind - 1]);
}

static void end_all(void *self)
{
    struct slices *slices = self;
    if (!slices->in_range)
        enter_range(slices);
    for (guint index = 0; index < slices->threads->len; index++)
        end_thread(slices, index, slices->pass->selection->end_ns);
}

static void clear_thread(gpointer thread)
{
    for (int type = 0; type < SLICE_TYPES; type++)
        g_clear_pointer(&((struct thread_slices *)thread)->open[type], g_array_unref);
}

static void free_locks(gpointer locks)
{
    idmap_free(locks, NULL);
    g_free(locks);
}

struct slices *slices_new(struct pass *pass, struct slice_observer observer)
{
    static const uint8_t kinds[] = {KIND_SPAN_BEGIN,
                                    KIND_SPAN_END,
                                    KIND_CALL_ENTER,
                                    KIND_CALL_EXIT,
                                    KIND_WAIT_BEGIN,
                                    KIND_WAIT_END,
                                    KIND_LOCK_NAME,
                                    KIND_SYSCALL_ENTER,
                                    KIND_SYSCALL_EXIT,
                                    KIND_THREAD_EXIT,
                                    0};
    struct slices *slices = g_new0(struct slices, 1);
    slices->pass = pass;
    slices->observer = observer;
    slices->threads = g_array_new(false, true, sizeof(struct thread_slices));
    g_array_set_clear_func(slices->threads, clear_thread);
    slices->names = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
    slices->process_locks = g_hash_table_new_full(NULL, NULL, NULL, free_locks);
    slices->scratch = g_string_new(NULL);
    pass_add(pass,
             (struct visitor){.self = slices, .kinds = kinds, .event = take_event, .end = end_all});
    return slices;
}

void slices_free(struct slices *slices)
{
    g_array_unref(slices->threads);
    g_hash_table_unref(slices->names);
    g_hash_table_unref(slices->process_locks);
    idmap_free(&slices->functions, NULL);
    idmap_free(&slices->syscalls, NULL);
    g_string_free(slices->scratch, true);
    g_free(slices);
}

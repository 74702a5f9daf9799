/* A catalog as records, and back. */
#include "trace/catalog.h"

#include <string.h>

/* How many definitions may be missing, as after a damaged chunk, before the rest are ignored. */
enum {
    MOST_MISSING = 1 << 17
};

static struct event text_record(enum kind kind, const char *text)
{
    struct event record = event_make(kind, 0, CPU_NONE, TID_UNKNOWN);
    event_set_data(&record, text, MIN(strlen(text), EVENT_DATA_MOST));
    return record;
}

static struct event frame_record(uint32_t id, const struct frame *frame)
{
    struct event record = event_make(KIND_DEF_FRAME, 0, CPU_NONE, TID_UNKNOWN);
    record.as.def_frame.id = id;
    record.as.def_frame.function = frame->function;
    record.as.def_frame.module = frame->module;
    record.as.def_frame.file = frame->file;
    record.as.def_frame.line = frame->line;
    record.as.def_frame.offset = frame->offset;
    record.as.def_frame.flags = frame->flags;
    record.as.def_frame.scope = frame->scope;
    return record;
}

static struct event stack_record(uint32_t id, const struct stack *stack)
{
    struct event record = event_make(KIND_DEF_STACK, 0, CPU_NONE, TID_UNKNOWN);
    record.as.def_stack.id = id;
    record.as.def_stack.caller_distance = id - stack->caller;
    record.as.def_stack.frame = stack->frame;
    return record;
}

static struct event thread_record(const struct thread *thread)
{
    struct event record = text_record(KIND_DEF_THREAD, thread->name);
    record.time_ns = thread->described_ns;
    record.tid = thread->tid;
    record.as.def_thread.first_ns = thread->first_ns;
    record.as.def_thread.start_ns = thread->start_ns;
    record.as.def_thread.pid = thread->pid;
    record.as.def_thread.parent_tid = thread->parent_tid;
    record.as.def_thread.policy = thread->policy;
    record.as.def_thread.prio = thread->prio;
    record.as.def_thread.flags = thread->flags;
    return record;
}

void catalog_store(struct catalog *catalog, struct catalog_mark *mark,
                   void (*put)(void *context, const struct event *record), void *context)
{
    struct event record;
    for (guint i = 0; i < catalog->changed_facts->len; i++) {
        record = text_record(KIND_INFO, catalog->changed_facts->pdata[i]);
        put(context, &record);
    }
    g_ptr_array_set_size(catalog->changed_facts, 0);
    for (; mark->notices < catalog->notices->len; mark->notices++) {
        record = text_record(KIND_NOTICE, catalog->notices->pdata[mark->notices]);
        put(context, &record);
    }
    while (mark->strings + 1 < catalog->strings->len) {
        record = text_record(KIND_DEF_STRING, catalog_string(catalog, ++mark->strings));
        record.as.def_string.id = mark->strings;
        put(context, &record);
    }
    while (mark->frames + 1 < catalog->frames->len) {
        uint32_t id = ++mark->frames;
        record = frame_record(id, catalog_frame(catalog, id));
        put(context, &record);
    }
    for (guint i = 0; i < catalog->changed_frames->len; i++) {
        uint32_t id = g_array_index(catalog->changed_frames, uint32_t, i);
        record = frame_record(id, catalog_frame(catalog, id));
        put(context, &record);
    }
    g_array_set_size(catalog->changed_frames, 0);
    while (mark->stacks + 1 < catalog->stacks->len) {
        uint32_t id = ++mark->stacks;
        record = stack_record(id, catalog_stack(catalog, id));
        put(context, &record);
    }
    for (guint i = 0; i < catalog->changed_threads->len; i++) {
        struct thread *thread = catalog->changed_threads->pdata[i];
        thread->changed = false;
        record = thread_record(thread);
        put(context, &record);
    }
    g_ptr_array_set_size(catalog->changed_threads, 0);
}

/* Whether `id` can be the next of `count` items. */
static bool follows(struct catalog *catalog, uint64_t id, guint count)
{
    if (id < count || id - count > MOST_MISSING - catalog->missing)
        return false;
    catalog->missing += id - count;
    return true;
}

static char *text_of(const struct event *record)
{
    return g_strndup(record->size ? (const char *)record->data : "", record->size);
}

static void load_string(struct catalog *catalog, const struct event *record)
{
    if (!follows(catalog, record->as.def_string.id, catalog->strings->len))
        return;
    while (catalog->strings->len < record->as.def_string.id)
        g_ptr_array_add(catalog->strings, g_strdup(""));
    g_ptr_array_add(catalog->strings, text_of(record));
}

/* References are checked here, so that analyses can index arrays by them. */
static uint32_t defined(uint64_t id, guint count)
{
    return id < count ? (uint32_t)id : 0;
}

static void load_frame(struct catalog *catalog, const struct event *record)
{
    struct frame frame = {
        .function = defined(record->as.def_frame.function, catalog->strings->len),
        .module = defined(record->as.def_frame.module, catalog->strings->len),
        .file = defined(record->as.def_frame.file, catalog->strings->len),
        .line = (uint32_t)record->as.def_frame.line,
        .flags = (uint32_t)record->as.def_frame.flags,
        .scope = defined(record->as.def_frame.scope, catalog->strings->len),
        .offset = record->as.def_frame.offset,
    };
    if (catalog_frame(catalog, record->as.def_frame.id)->flags & FRAME_UNNAMED)
        g_array_index(catalog->frames, struct frame, record->as.def_frame.id) = frame;
    else if (follows(catalog, record->as.def_frame.id, catalog->frames->len))
        g_array_append_val(g_array_set_size(catalog->frames, (guint)record->as.def_frame.id),
                           frame);
}

static void load_stack(struct catalog *catalog, const struct event *record)
{
    uint64_t id = record->as.def_stack.id;
    struct stack stack = {
        .caller = defined(id - record->as.def_stack.caller_distance, (guint)id),
        .frame = defined(record->as.def_stack.frame, catalog->frames->len),
    };
    if (follows(catalog, id, catalog->stacks->len))
        g_array_append_val(g_array_set_size(catalog->stacks, (guint)id), stack);
}

static void load_thread(struct catalog *catalog, const struct event *record)
{
    uint64_t first_ns = record->as.def_thread.first_ns;
    struct thread *thread = catalog_thread_at(catalog, record->tid, first_ns);
    if (thread->index <= THREAD_INDEX_IDLE)
        return;
    if (thread->first_ns != first_ns)
        thread = catalog_add_thread(catalog, record->tid, first_ns);
    thread_name_from(thread->name, record);
    thread->described_ns = record->time_ns;
    thread->start_ns = record->as.def_thread.start_ns;
    thread->pid = (int32_t)record->as.def_thread.pid;
    thread->parent_tid = (int32_t)record->as.def_thread.parent_tid;
    thread->policy = (uint8_t)record->as.def_thread.policy;
    thread->prio = (int16_t)record->as.def_thread.prio;
    thread->flags = (unsigned)record->as.def_thread.flags;
}

static void load_text(struct catalog *catalog, const struct event *record)
{
    g_autofree char *text = text_of(record);
    char *equals = strchr(text, '=');
    if (record->kind == KIND_NOTICE) {
        catalog_add_notice(catalog, text);
    } else if (equals) {
        *equals = '\0';
        catalog_set_fact(catalog, text, equals + 1);
    }
}

void catalog_load(struct catalog *catalog, const struct event *record)
{
    switch (record->kind) {
    case KIND_DEF_STRING:
        load_string(catalog, record);
        break;
    case KIND_DEF_FRAME:
        load_frame(catalog, record);
        break;
    case KIND_DEF_STACK:
        load_stack(catalog, record);
        break;
    case KIND_DEF_THREAD:
        load_thread(catalog, record);
        break;
    case KIND_INFO:
    case KIND_NOTICE:
        load_text(catalog, record);
        break;
    default:
        break;
    }
}

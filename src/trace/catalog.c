#include "trace/catalog.h"

#include "format/classes.h"

#include <string.h>

enum {
    MOST_NOTICES = 200
};

static guint frame_hash(gconstpointer key)
{
    const struct frame *frame = key;
    return (frame->function * 31 + frame->line) * 0x9e3779b1U + (guint)frame->offset;
}

static gboolean frames_equal(gconstpointer one, gconstpointer other)
{
    const struct frame *a = one;
    const struct frame *b = other;
    return a->function == b->function && a->module == b->module && a->file == b->file &&
           a->line == b->line && a->flags == b->flags && a->offset == b->offset &&
           a->scope == b->scope;
}

static void add_fixed_thread(struct catalog *catalog, int32_t tid, const char *name)
{
    struct thread *thread = catalog_add_thread(catalog, tid, 0);
    g_strlcpy(thread->name, name, sizeof thread->name);
    thread->described_ns = UINT64_MAX;
}

struct catalog *catalog_new(void)
{
    struct catalog *catalog = g_new0(struct catalog, 1);
    catalog->strings = g_ptr_array_new_with_free_func(g_free);
    g_ptr_array_add(catalog->strings, g_strdup(""));
    catalog->frames = g_array_set_size(g_array_new(false, true, sizeof(struct frame)), 1);
    catalog->stacks = g_array_set_size(g_array_new(false, true, sizeof(struct stack)), 1);
    catalog->threads = g_ptr_array_new_with_free_func(g_free);
    catalog->notices = g_ptr_array_new_with_free_func(g_free);
    catalog->facts = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    catalog->string_ids = g_hash_table_new(g_str_hash, g_str_equal);
    catalog->frame_ids = g_hash_table_new_full(frame_hash, frames_equal, g_free, NULL);
    catalog->changed_threads = g_ptr_array_new();
    catalog->changed_frames = g_array_new(false, false, sizeof(uint32_t));
    catalog->changed_facts = g_ptr_array_new_with_free_func(g_free);
    add_fixed_thread(catalog, TID_UNKNOWN, "unknown");
    add_fixed_thread(catalog, TID_IDLE, "idle");
    return catalog;
}

void catalog_free(struct catalog *catalog)
{
    if (!catalog)
        return;
    g_ptr_array_unref(catalog->strings);
    g_array_unref(catalog->frames);
    g_array_unref(catalog->stacks);
    g_ptr_array_unref(catalog->threads);
    g_ptr_array_unref(catalog->notices);
    g_hash_table_unref(catalog->facts);
    g_hash_table_unref(catalog->string_ids);
    g_hash_table_unref(catalog->frame_ids);
    idmap_free(&catalog->stack_ids, NULL);
    idmap_free(&catalog->latest_by_tid, NULL);
    g_ptr_array_unref(catalog->changed_threads);
    g_array_unref(catalog->changed_frames);
    g_ptr_array_unref(catalog->changed_facts);
    g_free(catalog);
}

uint32_t catalog_add_string(struct catalog *catalog, const char *text)
{
    if (!text || !*text)
        return 0;
    uint32_t id = GPOINTER_TO_UINT(g_hash_table_lookup(catalog->string_ids, text));
    if (!id) {
        char *copy = g_strdup(text);
        id = catalog->strings->len;
        g_ptr_array_add(catalog->strings, copy);
        g_hash_table_insert(catalog->string_ids, copy, GUINT_TO_POINTER(id));
    }
    return id;
}

uint32_t catalog_add_frame(struct catalog *catalog, const struct frame *frame)
{
    uint32_t id = GPOINTER_TO_UINT(g_hash_table_lookup(catalog->frame_ids, frame));
    if (!id) {
        struct frame *copy = g_memdup2(frame, sizeof *frame);
        id = catalog->frames->len;
        g_array_append_vals(catalog->frames, copy, 1);
        g_hash_table_insert(catalog->frame_ids, copy, GUINT_TO_POINTER(id));
    }
    return id;
}

void catalog_name_frame(struct catalog *catalog, uint32_t id, const struct frame *named)
{
    g_hash_table_remove(catalog->frame_ids, catalog_frame(catalog, id));
    g_array_index(catalog->frames, struct frame, id) = *named;
    g_array_append_val(catalog->changed_frames, id);
}

uint32_t catalog_add_stack(struct catalog *catalog, uint32_t caller, uint32_t frame)
{
    uint64_t key = (uint64_t)caller << 32 | frame;
    uint32_t id = GPOINTER_TO_UINT(idmap_get(&catalog->stack_ids, key));
    if (!id) {
        struct stack stack = {caller, frame};
        id = catalog->stacks->len;
        g_array_append_val(catalog->stacks, stack);
        idmap_put(&catalog->stack_ids, key, GUINT_TO_POINTER(id));
    }
    return id;
}

struct thread *catalog_add_thread(struct catalog *catalog, int32_t tid, uint64_t first_ns)
{
    if (catalog->has_all_threads)
        return catalog_thread(catalog, THREAD_INDEX_UNKNOWN);
    struct thread *thread = g_new0(struct thread, 1);
    thread->index = catalog->threads->len;
    thread->tid = thread->pid = tid;
    thread->policy = POLICY_UNKNOWN;
    thread->prio = PRIO_UNKNOWN;
    thread->first_ns = first_ns;
    thread->earlier = idmap_get(&catalog->latest_by_tid, (uint32_t)tid);
    if (thread->earlier)
        thread->earlier->later = thread;
    g_ptr_array_add(catalog->threads, thread);
    idmap_put(&catalog->latest_by_tid, (uint32_t)tid, thread);
    catalog_touch_thread(catalog, thread);
    return thread;
}

/* An RTOS may give one address to a million tasks in turn, and look-ups come in time order. */
struct thread *thread_life_at(struct thread *latest, uint64_t time_ns)
{
    if (latest->first_ns <= time_ns)
        return latest;
    struct thread *thread = latest->last_found ? latest->last_found : latest;
    while (thread->later && thread->later->first_ns <= time_ns)
        thread = thread->later;
    while (thread->first_ns > time_ns && thread->earlier)
        thread = thread->earlier;
    return latest->last_found = thread;
}

const struct thread *catalog_process_of(const struct catalog *catalog, const struct thread *thread)
{
    if (thread->pid == thread->tid)
        return thread;
    struct thread *leader = idmap_get(&catalog->latest_by_tid, (uint32_t)thread->pid);
    return leader ? thread_life_at(leader, thread->start_ns) : thread;
}

void catalog_touch_thread(struct catalog *catalog, struct thread *thread)
{
    if (!thread->changed && thread->index > THREAD_INDEX_IDLE)
        g_ptr_array_add(catalog->changed_threads, thread);
    thread->changed = true;
}

void thread_name_from(char name[THREAD_NAME_SIZE], const struct event *event)
{
    size_t length = MIN(event->size, THREAD_NAME_SIZE - 1);
    if (length)
        memcpy(name, event->data, length);
    name[length] = '\0';
}

void catalog_set_fact(struct catalog *catalog, const char *key, const char *value)
{
    if (strcmp(catalog_fact(catalog, key), value) == 0)
        return;
    g_ptr_array_add(catalog->changed_facts, g_strconcat(key, "=", value, NULL));
    g_hash_table_replace(catalog->facts, g_strdup(key), g_strdup(value));
}

const char *catalog_fact(const struct catalog *catalog, const char *key)
{
    const char *value = g_hash_table_lookup(catalog->facts, key);
    return value ? value : "";
}

uint64_t catalog_fact_number(const struct catalog *catalog, const char *key)
{
    return g_ascii_strtoull(catalog_fact(catalog, key), NULL, 10);
}

unsigned catalog_classes(const struct catalog *catalog)
{
    g_auto(GStrv) names = g_strsplit(catalog_fact(catalog, "events"), ",", -1);
    unsigned classes = 0;
    for (char **name = names; *name; name++)
        classes |= class_named(*name, strlen(*name));
    return classes;
}

uint64_t catalog_item_bytes(const struct catalog *catalog)
{
    enum {
        BLOCK_OVERHEAD = 64 /* in malloc, and in the tables that point to it */
    };
    return catalog->threads->len * (sizeof(struct thread) + BLOCK_OVERHEAD) +
           catalog->frames->len * sizeof(struct frame) +
           catalog->stacks->len * sizeof(struct stack) +
           (catalog->strings->len + catalog->changed_facts->len * (uint64_t)3) * BLOCK_OVERHEAD;
}

uint32_t catalog_deepest_stack(const struct catalog *catalog)
{
    g_autofree uint32_t *depths = g_new0(uint32_t, catalog->stacks->len);
    uint32_t deepest = 0;
    for (guint id = 1; id < catalog->stacks->len; id++) {
        depths[id] = depths[catalog_stack(catalog, id)->caller] + 1;
        deepest = MAX(deepest, depths[id]);
    }
    return deepest;
}

bool catalog_add_notice(struct catalog *catalog, const char *text)
{
    if (catalog->notices->len >= MOST_NOTICES ||
        g_ptr_array_find_with_equal_func(catalog->notices, text, g_str_equal, NULL))
        return false;
    g_ptr_array_add(catalog->notices, g_strdup(text));
    return true;
}

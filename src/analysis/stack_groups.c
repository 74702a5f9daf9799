#include "analysis/stack_groups.h"

#include "analysis/profile.h"

static void free_group(gpointer group)
{
    g_ptr_array_unref(((struct stack_group *)group)->threads);
    g_free(group);
}

static GBytes *key_of(const struct catalog *catalog, uint32_t stack, bool running)
{
    GByteArray *key = g_byte_array_append(g_byte_array_new(), &(uint8_t){running}, 1);
    for (; stack; stack = catalog_stack(catalog, stack)->caller) {
        const struct frame *frame = catalog_leaf(catalog, stack);
        uint32_t shown[] = {frame->function, frame->module, frame->file, frame->line};
        g_byte_array_append(key, (const uint8_t *)shown, sizeof shown);
    }
    return g_byte_array_free_to_bytes(key);
}

void stack_groups_init(struct stack_groups *groups, bool with_kernel)
{
    *groups = (struct stack_groups){
        .catalog = catalog_new(),
        .all = g_ptr_array_new_with_free_func(free_group),
        .with_kernel = with_kernel,
        .by_text =
            g_hash_table_new_full(g_bytes_hash, g_bytes_equal, (GDestroyNotify)g_bytes_unref, NULL),
    };
    state_init(&groups->state, groups->catalog, NULL);
}

void stack_groups_take(void *self, const struct event *event)
{
    struct stack_groups *groups = self;
    if (event->kind == KIND_HORIZON)
        return;
    struct thread *thread = state_apply(&groups->state, event);
    if (event->kind != KIND_SAMPLE && event->kind != KIND_BLOCKED_AT)
        return;
    uint32_t stack = (uint32_t)event->as.sample.stack;
    bool running = event->kind == KIND_SAMPLE;
    if (!groups->with_kernel)
        stack = stack_without_kernel(groups->catalog, stack);
    g_autoptr(GBytes) key = key_of(groups->catalog, stack, running);
    struct stack_group *group = g_hash_table_lookup(groups->by_text, key);
    if (!group) {
        group = g_new(struct stack_group, 1);
        *group = (struct stack_group){stack, running, 0, g_ptr_array_new()};
        g_hash_table_insert(groups->by_text, g_bytes_ref(key), group);
        g_ptr_array_add(groups->all, group);
    }
    if (!g_ptr_array_find(group->threads, thread, NULL))
        g_ptr_array_add(group->threads, thread);
    group->count++;
    groups->count++;
}

static gint by_tid(gconstpointer one, gconstpointer other)
{
    int32_t a = (*(const struct thread *const *)one)->tid;
    int32_t b = (*(const struct thread *const *)other)->tid;
    return (a > b) - (a < b);
}

static gint commoner_first(gconstpointer one, gconstpointer other)
{
    const struct stack_group *a = *(const struct stack_group *const *)one;
    const struct stack_group *b = *(const struct stack_group *const *)other;
    if (a->count != b->count)
        return a->count > b->count ? -1 : 1;
    return by_tid(a->threads->pdata, b->threads->pdata);
}

void stack_groups_sort(const struct stack_groups *groups)
{
    for (guint i = 0; i < groups->all->len; i++)
        g_ptr_array_sort(((struct stack_group *)groups->all->pdata[i])->threads, by_tid);
    g_ptr_array_sort(groups->all, commoner_first);
}

bool stack_groups_need_stops(const struct stack_groups *groups)
{
    bool has_cut = false;
    for (guint i = 0; i < groups->all->len; i++) {
        const struct stack_group *group = groups->all->pdata[i];
        has_cut |= !group->running && stack_is_cut(groups->catalog, group->stack);
    }
    return has_cut && catalog_fact_number(groups->catalog, "spared_waits");
}

void stack_groups_free(struct stack_groups *groups)
{
    g_hash_table_unref(groups->by_text);
    g_ptr_array_unref(groups->all);
    state_free(&groups->state);
    catalog_free(groups->catalog);
}

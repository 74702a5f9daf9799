#include "analysis/functions.h"

#include <string.h>

struct function_group {
    struct function_cost cost;
    const struct profile_entry *last_counted;
};

struct summing {
    const struct catalog *catalog;
    enum grouping grouping;
    GHashTable *groups;    /* a frame to the group of those that are like it */
    struct idmap by_frame; /* the same by id, which is quicker */
};

const char *function_name(const struct catalog *catalog, const struct frame *frame)
{
    return frame->function ? catalog_string(catalog, frame->function) : "[not seen]";
}

const char *function_module(const struct catalog *catalog, const struct frame *frame)
{
    return basename(catalog_string(catalog, frame->module));
}

static GBytes *key_of(const struct frame *frame, enum grouping grouping)
{
    uint32_t key[] = {frame->module, grouping <= BY_LINE ? frame->function : 0,
                      grouping == BY_LINE ? frame->file : 0, grouping == BY_LINE ? frame->line : 0};
    return g_bytes_new(key, sizeof key);
}

/* NULL if the grouping leaves the frame out. */
static struct function_group *group_of(struct summing *summing, uint32_t frame_id)
{
    const struct frame *frame = catalog_frame(summing->catalog, frame_id);
    if (summing->grouping == BY_UNNAMED_MODULE && !(frame->flags & FRAME_UNNAMED))
        return NULL;
    struct function_group *group = idmap_get(&summing->by_frame, frame_id);
    if (group)
        return group;
    g_autoptr(GBytes) key = key_of(frame, summing->grouping);
    group = g_hash_table_lookup(summing->groups, key);
    if (!group) {
        group = g_new0(struct function_group, 1);
        group->cost.frame = frame;
        g_hash_table_insert(summing->groups, g_bytes_ref(key), group);
    }
    idmap_put(&summing->by_frame, frame_id, group);
    return group;
}

static void add_entry(struct summing *summing, const struct profile_entry *entry)
{
    uint32_t id = entry->stack;
    do {
        const struct stack *stack = catalog_stack(summing->catalog, id);
        struct function_group *group = group_of(summing, stack->frame);
        if (group && id == entry->stack)
            cost_add(&group->cost.self, entry->cost);
        if (group && group->last_counted != entry) {
            cost_add(&group->cost.total, entry->cost);
            group->last_counted = entry;
        }
        id = stack->caller;
    } while (id);
}

static gint heavier_first(gconstpointer one, gconstpointer other)
{
    const struct function_cost *a = one;
    const struct function_cost *b = other;
    if (a->self.weight != b->self.weight)
        return a->self.weight > b->self.weight ? -1 : 1;
    if (a->total.weight != b->total.weight)
        return a->total.weight > b->total.weight ? -1 : 1;
    return (a->frame > b->frame) - (a->frame < b->frame);
}

GArray *functions_of(struct profile_part part, enum grouping grouping)
{
    g_autoptr(GHashTable) groups =
        g_hash_table_new_full(g_bytes_hash, g_bytes_equal, (GDestroyNotify)g_bytes_unref, g_free);
    struct summing summing = {part.catalog, grouping, groups, {0}};
    for (size_t i = 0; i < part.count; i++)
        add_entry(&summing, &part.entries[i]);
    idmap_free(&summing.by_frame, NULL);

    GArray *functions = g_array_new(false, false, sizeof(struct function_cost));
    GHashTableIter each;
    g_hash_table_iter_init(&each, groups);
    for (gpointer group; g_hash_table_iter_next(&each, NULL, &group);)
        g_array_append_val(functions, ((struct function_group *)group)->cost);
    g_array_sort(functions, heavier_first);
    return functions;
}

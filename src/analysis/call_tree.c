#include "analysis/call_tree.h"

#include <stdlib.h>

static struct call_node *child_of(struct call_node *node, const struct frame *frame)
{
    struct call_node *child = idmap_get(&node->by_function, function_key(frame));
    if (!child) {
        child = g_new0(struct call_node, 1);
        child->frame = frame;
        idmap_put(&node->by_function, function_key(frame), child);
    }
    return child;
}

static int heavier_first(const void *one, const void *other)
{
    const struct call_node *a = *(struct call_node *const *)one;
    const struct call_node *b = *(struct call_node *const *)other;
    if (a->total.weight != b->total.weight)
        return a->total.weight > b->total.weight ? -1 : 1;
    return (a->frame > b->frame) - (a->frame < b->frame);
}

static void sort_children(struct call_node *node) /* NOLINT(misc-no-recursion): depth is bounded */
{
    struct call_node *child;
    node->children = g_new(struct call_node *, node->by_function.count + 1);
    IDMAP_EACH (&node->by_function, child) {
        node->children[node->child_count++] = child;
        sort_children(child);
    }
    idmap_free(&node->by_function, NULL);
    qsort(node->children, node->child_count, sizeof(struct call_node *), heavier_first);
}

struct call_node *call_tree_of(struct profile_part part, enum tree_direction direction)
{
    struct call_node *root = g_new0(struct call_node, 1);
    g_autoptr(GPtrArray) frames = g_ptr_array_new();
    root->total = part.total;
    for (const struct profile_entry *entry = part.entries; part.count--; entry++) {
        uint32_t stack = entry->stack;
        g_ptr_array_set_size(frames, 0);
        do {
            g_ptr_array_add(frames, (gpointer)catalog_leaf(part.catalog, stack));
            stack = catalog_stack(part.catalog, stack)->caller;
        } while (stack);

        struct call_node *node = root;
        for (guint i = 0; i < MIN(frames->len, CALL_TREE_DEPTH_MOST); i++) {
            node =
                child_of(node, frames->pdata[direction == TREE_CALLERS ? i : frames->len - 1 - i]);
            cost_add(&node->total, entry->cost);
        }
        cost_add(&node->self, entry->cost);
    }
    sort_children(root);
    return root;
}

void call_tree_free(struct call_node *root) /* NOLINT(misc-no-recursion): depth is bounded */
{
    for (size_t i = 0; i < root->child_count; i++)
        call_tree_free(root->children[i]);
    g_free(root->children);
    g_free(root);
}

/* Takes KERNEL_SYMBOL records before ordering, because each follows the stack that needed it. */
#include "resolve/kernel_symbols.h"

struct kernel_function {
    uint64_t start, length;
    uint32_t name;
};

struct kernel_symbols {
    struct stage stage;
    GTree *by_start;
};

extern const struct stage_type stage_kernel_symbols;

uint32_t kernel_symbol_at(const struct resolver *resolver, uint64_t address)
{
    GTree *tree =
        ((struct kernel_symbols *)resolver_stage(resolver, &stage_kernel_symbols))->by_start;
    GTreeNode *after = g_tree_upper_bound(tree, &address);
    GTreeNode *node = after ? g_tree_node_previous(after) : g_tree_node_last(tree);
    const struct kernel_function *symbol = node ? g_tree_node_value(node) : NULL;
    return symbol && address - symbol->start < symbol->length ? symbol->name : 0;
}

static void push(struct stage *stage, struct event *event)
{
    if (!event->size)
        return;
    g_autofree char *name = g_strndup((const char *)event->data, event->size);
    struct kernel_function *symbol = g_new(struct kernel_function, 1);
    *symbol =
        (struct kernel_function){event->as.kernel_symbol.start, event->as.kernel_symbol.length,
                                 catalog_add_string(resolver_catalog(stage->resolver), name)};
    g_tree_replace(((struct kernel_symbols *)stage)->by_start, &symbol->start, symbol);
}

static gint by_address(gconstpointer one, gconstpointer other, gpointer unused)
{
    (void)unused;
    uint64_t a = *(const uint64_t *)one;
    uint64_t b = *(const uint64_t *)other;
    return (a > b) - (a < b);
}

static void init(struct stage *stage)
{
    ((struct kernel_symbols *)stage)->by_start = g_tree_new_full(by_address, NULL, NULL, g_free);
}

static void free_symbols(struct stage *stage)
{
    g_tree_unref(((struct kernel_symbols *)stage)->by_start);
}

const struct stage_type stage_kernel_symbols = {
    .size = sizeof(struct kernel_symbols),
    .kinds = (const uint8_t[]){KIND_KERNEL_SYMBOL, 0},
    .push = push,
    .init = init,
    .free = free_symbols,
};

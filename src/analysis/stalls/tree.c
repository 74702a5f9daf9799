#include "analysis/stalls/tree.h"

#include "base/clock.h"

void tree_init(struct tree *tree, const struct survey *survey, const struct history *history,
               const struct stall *stall)
{
    const struct node first[] = {
        [NODE_ROOT] = {{.cause = CAUSE_NONE}}, [NODE_EXCUSED] = {{.cause = CAUSE_NONE}}};
    *tree = (struct tree){survey, history, stall,
                          g_array_sized_new(false, false, sizeof(struct node), 16)};
    g_array_append_vals(tree->nodes, first, COUNT_OF(first));
}

void tree_free(struct tree *tree)
{
    g_array_unref(tree->nodes);
    idmap_free(&tree->by_key, NULL);
}

struct stall_link tree_link(const struct tree *tree, const struct trail *trail,
                            const struct piece *piece, enum link_kind kind, enum stall_cause cause)
{
    bool waits = piece->doing == DOING_SLEEP || piece->doing >= DOING_LOCK;
    return (struct stall_link){
        .kind = kind,
        .cause = cause,
        .thread = trail->thread,
        .prio = piece->prio == PRIO_UNKNOWN ? trail->thread->prio : piece->prio,
        .other_prio = PRIO_UNKNOWN,
        .begin_ns = piece->begin_ns,
        .end_ns = piece->end_ns,
        .cpu = piece->cpu,
        .stack = waits ? piece->spot : 0, /* until the verdict turns it into a stack */
        .irq_name = piece->flags & PIECE_WOKEN_BY_IRQ ? tree_irq_name(tree, piece->other) : NULL,
        .syscall = waits ? piece->syscall : NO_SYSCALL,
        .abi = piece->abi,
        .iowait = piece->flags & PIECE_IOWAIT,
    };
}

/* A hash of all that makes two links different; 64 bits of it do not collide in practice. */
static uint64_t key_of(unsigned parent, const struct stall_link *link)
{
    const uint64_t parts[] = {(uint64_t)parent << 16 | link->kind << 8 | link->cause,
                              (uintptr_t)link->other, link->lock,
                              link->kind == LINK_IRQ ? (uintptr_t)link->irq_name : 0};
    uint64_t key = 0;
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        key = (key ^ parts[i]) * UINT64_C(0x9e3779b97f4a7c15);
        key ^= key >> 29;
    }
    return key;
}

unsigned tree_child(struct tree *tree, unsigned parent, const struct stall_link *link)
{
    uint64_t key = key_of(parent, link);
    tree->steps++;
    unsigned child = GPOINTER_TO_UINT(idmap_get(&tree->by_key, key));
    if (!child) {
        struct node added = {.link = {.begin_ns = NEVER_NS}, .parent = parent};
        child = tree->nodes->len;
        g_array_append_val(tree->nodes, added);
        idmap_put(&tree->by_key, key, GUINT_TO_POINTER(child));
    }
    struct node *node = tree_node(tree, child);
    if (link->end_ns - link->begin_ns >= node->longest_ns) {
        const struct stall_link so_far = node->link;
        node->longest_ns = link->end_ns - link->begin_ns;
        node->link = *link;
        node->link.begin_ns = so_far.begin_ns;
        node->link.end_ns = so_far.end_ns;
        node->link.total_ns = so_far.total_ns;
    }
    return child;
}

void tree_give(struct tree *tree, unsigned leaf, uint64_t begin_ns, uint64_t end_ns,
               uint64_t total_ns)
{
    for (unsigned at = leaf; at != NODE_ROOT && total_ns; at = tree_node(tree, at)->parent) {
        struct stall_link *link = &tree_node(tree, at)->link;
        link->begin_ns = MIN(link->begin_ns, begin_ns);
        link->end_ns = MAX(link->end_ns, end_ns);
        link->total_ns += total_ns;
    }
}

const char *tree_irq_name(const struct tree *tree, uint32_t irq)
{
    const struct irq_habits *habits = idmap_get(&tree->survey->irqs, irq);
    return habits ? habits->name : NULL;
}

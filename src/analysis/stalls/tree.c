#include "analysis/stalls/tree.h"

#include "base/clock.h"

#define NODES_WORTH_PRUNING 512
#define SLIGHT_ONE_IN 2000
/* The samples of a time together hold about so many stints. */
#define STINTS_SAMPLED 128
#define GIVEN_KEPT_MOST 4096

struct cause_tree *tree_new(const struct habit_survey *survey, const struct history *history,
                            const struct stall *stall, bool with_pieces)
{
    const struct cause_node first[] = {
        [NODE_ROOT] = {{.cause = CAUSE_NONE}}, [NODE_EXCUSED] = {{.cause = CAUSE_NONE}}};
    struct cause_tree *tree = g_new(struct cause_tree, 1);
    *tree = (struct cause_tree){
        survey,         history,
        stall->thread,  stall->prio,
        stall->symptom, g_array_sized_new(false, false, sizeof(struct cause_node), 16)};
    g_array_append_vals(tree->nodes, first, COUNT_OF(first));
    tree->given = with_pieces ? g_array_new(false, false, sizeof(struct given_piece)) : NULL;
    return tree;
}

void tree_free(struct cause_tree *tree)
{
    g_array_unref(tree->nodes);
    g_clear_pointer(&tree->given, g_array_unref);
    idmap_free(&tree->by_key, NULL);
    g_free(tree);
}

struct stall_link tree_link(const struct cause_tree *tree, const struct trail *trail,
                            const struct phase *phase, enum link_kind kind, enum stall_cause cause)
{
    bool waits = phase->doing == DOING_SLEEP || phase->doing >= DOING_LOCK;
    const struct wait_place *place = place_at(&tree->survey->places, waits ? phase->place : 0);
    return (struct stall_link){
        .kind = kind,
        .cause = cause,
        .thread = trail->thread,
        .prio = phase->prio == PRIO_UNKNOWN ? trail->thread->prio : phase->prio,
        .other_prio = PRIO_UNKNOWN,
        .begin_ns = phase->begin_ns,
        .end_ns = phase->end_ns,
        .cpu = phase->cpu,
        .stack = place->stack,
        .place_kind = place->kind,
        .kernel_function = place->kernel_function,
        .irq_name = phase->flags & PHASE_WOKEN_BY_IRQ ? tree_irq_name(tree, phase->other) : NULL,
        .syscall = waits ? phase->syscall : NO_SYSCALL,
        .abi = phase->abi,
        .iowait = phase->flags & PHASE_IOWAIT,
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

unsigned tree_child(struct cause_tree *tree, unsigned parent, const struct stall_link *link)
{
    uint64_t key = key_of(parent, link);
    tree->steps++;
    unsigned child = GPOINTER_TO_UINT(idmap_get(&tree->by_key, key));
    if (!child) {
        struct cause_node added = {.link = {.begin_ns = NEVER_NS}, .parent = parent};
        child = tree->nodes->len;
        g_array_append_val(tree->nodes, added);
        idmap_put(&tree->by_key, key, GUINT_TO_POINTER(child));
    }
    struct cause_node *node = tree_node(tree, child);
    /* Of a series of like waits, only some may have been seen with a stack. */
    const uint64_t weight_ns = (link->end_ns - link->begin_ns) * (link->stack ? 2 : 1);
    if (weight_ns >= node->heaviest_ns) {
        const struct stall_link so_far = node->link;
        node->heaviest_ns = weight_ns;
        node->link = *link;
        node->link.begin_ns = so_far.begin_ns;
        node->link.end_ns = so_far.end_ns;
        node->link.total_ns = so_far.total_ns;
    }
    return child;
}

void tree_give(struct cause_tree *tree, unsigned leaf, uint64_t begin_ns, uint64_t end_ns,
               uint64_t total_ns)
{
    struct given_piece given = {{begin_ns, end_ns}, leaf};
    if (tree->given && tree->given->len < GIVEN_KEPT_MOST && total_ns && leaf != NODE_EXCUSED)
        g_array_append_val(tree->given, given);
    for (unsigned at = leaf; at != NODE_ROOT && total_ns; at = tree_node(tree, at)->parent) {
        struct stall_link *link = &tree_node(tree, at)->link;
        link->begin_ns = MIN(link->begin_ns, begin_ns);
        link->end_ns = MAX(link->end_ns, end_ns);
        link->total_ns += total_ns * tree->weight;
    }
}

struct time_samples time_samples_of(struct cause_tree *tree, uint64_t begin_ns, uint64_t end_ns,
                                    uint64_t stints)
{
    uint64_t slot_ns = (end_ns - begin_ns) / TIME_SAMPLES;
    uint64_t weight =
        tree->steps + stints > tree->steps_left ? MIN(stints / STINTS_SAMPLED, slot_ns) : 1;
    tree->is_estimated |= weight > 1;
    return (struct time_samples){tree, begin_ns, weight > 1 ? slot_ns : end_ns - begin_ns,
                                 MAX(weight, 1), tree->weight};
}

bool time_samples_next(struct time_samples *samples, uint64_t *begin_ns, uint64_t *end_ns)
{
    uint64_t slot = samples->next++;
    uint64_t length_ns = samples->slot_ns / samples->weight;
    bool has_more = slot < (samples->weight > 1 ? TIME_SAMPLES : 1);
    /* Its place in the slot moves about, so as not to keep step with anything periodic. */
    *begin_ns = samples->begin_ns + slot * samples->slot_ns +
                (samples->slot_ns - length_ns) / TIME_SAMPLES * (slot * 13 % TIME_SAMPLES);
    *end_ns = *begin_ns + length_ns;
    samples->tree->weight = samples->weight_before * (has_more ? samples->weight : 1);
    return has_more;
}

/* Those that the verdict could come to rest on: the heavy, and the heaviest of each cause. */
static bool *nodes_worth_keeping(const struct cause_tree *tree)
{
    bool *kept = g_new0(bool, tree->nodes->len);
    uint64_t heaviest_ns[CAUSE_COUNT + 1] = {0};
    uint64_t all_ns = 0;
    for (unsigned at = 0; at < tree->nodes->len; at++) {
        const struct cause_node *node = tree_node(tree, at);
        heaviest_ns[node->link.cause] = MAX(heaviest_ns[node->link.cause], node->link.total_ns);
        all_ns += node->parent == NODE_ROOT ? node->link.total_ns : 0;
    }
    /* A parent comes before its children. */
    for (unsigned at = tree->nodes->len; at-- > 0;) {
        const struct cause_node *node = tree_node(tree, at);
        kept[at] |= at <= NODE_EXCUSED || node->link.total_ns > all_ns / SLIGHT_ONE_IN ||
                    node->link.total_ns == heaviest_ns[node->link.cause] ||
                    (node->parent == NODE_ROOT && node->link.kind == LINK_RUNNING) ||
                    node_is_recorders(node);
        kept[node->parent] |= kept[at];
    }
    return kept;
}

void tree_prune(struct cause_tree *tree)
{
    if (tree->nodes->len < NODES_WORTH_PRUNING)
        return;
    g_autofree bool *kept = nodes_worth_keeping(tree);
    g_autofree unsigned *moved_to = g_new0(unsigned, tree->nodes->len);
    unsigned count = NODE_EXCUSED + 1;
    idmap_free(&tree->by_key, NULL);
    for (unsigned at = count; at < tree->nodes->len; at++) {
        struct cause_node node = *tree_node(tree, at);
        if (!kept[at]) {
            tree->pruned_ns[node.link.cause] += node.link.total_ns;
            moved_to[at] = moved_to[node.parent];
            continue;
        }
        node.parent = moved_to[node.parent];
        idmap_put(&tree->by_key, key_of(node.parent, &node.link), GUINT_TO_POINTER(count));
        *tree_node(tree, moved_to[at] = count++) = node;
    }
    g_array_set_size(tree->nodes, count);
    for (guint i = 0; tree->given && i < tree->given->len; i++) {
        unsigned *leaf = &g_array_index(tree->given, struct given_piece, i).leaf;
        *leaf = moved_to[*leaf];
    }
}

const char *tree_irq_name(const struct cause_tree *tree, uint32_t irq)
{
    const struct irq_habits *habits = idmap_get(&tree->survey->irqs, irq);
    return habits ? habits->name : NULL;
}

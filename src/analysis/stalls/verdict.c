/* From the tree of a stall's causes to its one cause, culprit and chain. */
#include "analysis/stalls/tree.h"
#include "base/clock.h"
#include "trace/own_code.h"

#include <string.h>

/* Running counts as faulting if there was a fault this often, and the kernel had this share. */
#define FAULT_EVERY_NS (200 * NS_PER_US)
#define FAULTING_SYSTEM_SHARE 3

/* Of a long run, so many samples are looked at, evenly spread. */
#define SAMPLES_USED 64

struct sampled {
    uint32_t stacks[SAMPLES_USED];
    unsigned count;
};

static struct sampled samples_in(const struct cause_tree *tree, const struct thread *thread,
                                 const struct stall_link *link)
{
    const struct time_ring *samples = &history_of(tree->history, thread)->samples;
    uint32_t first = ring_seek(samples, link->begin_ns);
    uint64_t count = ring_seek(samples, link->end_ns) - first;
    struct sampled sampled;
    sampled.count = (unsigned)MIN(count, SAMPLES_USED);
    for (unsigned at = 0; at < sampled.count; at++) {
        const struct stack_sample *sample =
            ring_at(samples, first + (uint32_t)(at * count / sampled.count));
        sampled.stacks[at] = sample->stack;
    }
    return sampled;
}

static uint32_t function_of(const struct catalog *catalog, uint32_t stack)
{
    return catalog_leaf(catalog, stack)->function;
}

struct sample_counts {
    unsigned through;     /* the innermost function of some stack */
    unsigned by_same_way; /* and came to it from that stack's caller */
};

static struct sample_counts count_samples(const struct catalog *catalog,
                                          const struct sampled *sampled, uint32_t stack)
{
    struct sample_counts counts = {0};
    for (unsigned at = 0; at < sampled->count; at++) {
        uint32_t other = sampled->stacks[at];
        while (other && function_of(catalog, other) != function_of(catalog, stack))
            other = catalog_stack(catalog, other)->caller;
        counts.through += other != 0;
        counts.by_same_way +=
            other && catalog_stack(catalog, other)->caller == catalog_stack(catalog, stack)->caller;
    }
    return counts;
}

/* A callee is in no more samples than its caller, and has the higher id. Of the ways to one
 * function, the commonest tells the most. */
static bool is_better_stack(const struct catalog *catalog, uint32_t stack,
                            struct sample_counts counts, uint32_t best,
                            struct sample_counts of_best)
{
    if (counts.through != of_best.through)
        return counts.through < of_best.through;
    return function_of(catalog, stack) == function_of(catalog, best)
               ? counts.by_same_way > of_best.by_same_way
               : stack > best;
}

/* Where a thread ran: the deepest stack that ends in a function which over half of its samples
 * passed through. That is the work as a whole, and not whichever of its helpers was hottest. */
static uint32_t hot_stack(const struct cause_tree *tree, const struct thread *thread,
                          const struct stall_link *link)
{
    enum {
        FRAMES_TRIED = 64
    };
    const struct catalog *catalog = tree->survey->catalog;
    const struct sampled sampled = samples_in(tree, thread, link);
    uint32_t best = sampled.count ? sampled.stacks[sampled.count / 2] : 0;
    struct sample_counts of_best = {UINT_MAX};
    for (unsigned at = 0; at < sampled.count; at += sampled.count / 8 + 1) {
        uint32_t stack = sampled.stacks[at];
        for (unsigned tries = 0; stack && tries < FRAMES_TRIED; tries++) {
            const struct sample_counts counts = count_samples(catalog, &sampled, stack);
            if (2 * counts.through > sampled.count && own_part_of_stack(catalog, stack)) {
                if (is_better_stack(catalog, stack, counts, best, of_best)) {
                    best = stack;
                    of_best = counts;
                }
                break;
            }
            stack = catalog_stack(catalog, stack)->caller;
        }
    }
    return best;
}

/* How much of a thread's running went to page faults, by its samples or else by its counters. */
static uint64_t faulting_ns(const struct cause_tree *tree, const struct stall_link *link)
{
    const struct sampled sampled = samples_in(tree, link->thread, link);
    unsigned in_faults = 0;
    bool in_kernel = false;
    for (unsigned at = 0; at < sampled.count; at++) {
        in_faults += places_kind_of_stack(&tree->survey->places, sampled.stacks[at]) == PLACE_FAULT;
        in_kernel |= catalog_leaf(tree->survey->catalog, sampled.stacks[at])->flags & FRAME_KERNEL;
    }
    struct counter_reading tally =
        survey_faults(tree->survey, link->thread, link->begin_ns, link->end_ns);
    bool counted = tally.minor_faults + tally.major_faults > link->total_ns / FAULT_EVERY_NS &&
                   tally.system_ns >= link->total_ns / FAULTING_SYSTEM_SHARE;
    if (!counted)
        return in_faults ? link->total_ns / sampled.count * in_faults : 0;
    if (in_faults || !tree->survey->exact)
        return link->total_ns;
    if (in_kernel)
        return 0;
    /* Samples in user code show that there was other work too. */
    return sampled.count > 1 ? MIN(link->total_ns, tally.system_ns) : link->total_ns;
}

static void split_off_faults(struct cause_tree *tree, unsigned leaf, uint64_t excused_ns)
{
    struct stall_link link = tree_node(tree, leaf)->link;
    uint64_t part_ns = MIN(faulting_ns(tree, &link), link.total_ns - excused_ns);
    if (!part_ns)
        return;
    link.kind = LINK_FAULTING;
    link.cause = CAUSE_PAGE_FAULT;
    link.total_ns = part_ns;
    tree_node(tree, leaf)->link.total_ns -= part_ns;
    struct cause_node added = {link, tree_node(tree, leaf)->parent, 0};
    g_array_append_val(tree->nodes, added);
}

static uint64_t excused_in(const struct cause_node *node, uint64_t allowance_ns)
{
    bool own_work = node->parent == NODE_ROOT && node->link.kind == LINK_RUNNING;
    return own_work ? MIN(allowance_ns, node->link.total_ns) : 0;
}

static void add_details(const struct cause_tree *tree, struct stall_link *link)
{
    if (link->kind == LINK_RUNNING || link->kind == LINK_FAULTING || link->kind == LINK_UNSEEN)
        link->stack = hot_stack(tree, link->thread, link);
    else if (link->kind == LINK_PREEMPTED || link->kind == LINK_UNPREEMPTIBLE)
        link->other_stack = hot_stack(tree, link->other, link);
}

static const struct thread *culprit_of(const struct stall_link *last)
{
    if (last->cause == CAUSE_UNKNOWN || last->kind == LINK_IRQ || last->kind == LINK_NO_HOLDER)
        return NULL;
    return last->other && last->kind != LINK_CIRCLE ? last->other : last->thread;
}

static gint earlier_piece_first(gconstpointer one, gconstpointer other)
{
    uint64_t a = ((const struct given_piece *)one)->piece.begin_ns;
    uint64_t b = ((const struct given_piece *)other)->piece.begin_ns;
    return (a > b) - (a < b);
}

/* Appends the time that was given to a node and those under it, joining what touches, and returns
 * in how many pieces. */
static unsigned add_pieces(const struct cause_tree *tree, unsigned node, GArray *pieces)
{
    enum {
        PIECES_MOST = 512
    };
    unsigned count = 0;
    for (guint i = 0; i < tree->given->len && count < PIECES_MOST; i++) {
        const struct given_piece *given = &g_array_index(tree->given, struct given_piece, i);
        struct link_piece *last =
            count ? &g_array_index(pieces, struct link_piece, pieces->len - 1) : NULL;
        unsigned at = given->leaf;
        while (at != node && at != NODE_ROOT)
            at = tree_node(tree, at)->parent;
        if (at != node)
            continue;
        if (last && given->piece.begin_ns <= last->end_ns) {
            last->end_ns = MAX(last->end_ns, given->piece.end_ns);
        } else {
            g_array_append_val(pieces, given->piece);
            count++;
        }
    }
    return count;
}

static void take_pieces(const struct cause_tree *tree, struct stall *stall, unsigned leaf)
{
    g_autoptr(GArray) pieces = g_array_new(false, false, sizeof(struct link_piece));
    g_array_sort(tree->given, earlier_piece_first);
    for (unsigned at = leaf, link = stall->links; link-- > 0; at = tree_node(tree, at)->parent)
        stall->chain[link].piece_count = add_pieces(tree, at, pieces);
    if (!pieces->len)
        return;
    size_t size = pieces->len * sizeof(struct link_piece);
    stall->chain = g_realloc(stall->chain, stall->links * sizeof *stall->chain + size);
    const struct link_piece *next = memcpy(stall->chain + stall->links, pieces->data, size);
    for (unsigned link = stall->links; link-- > 0; next += stall->chain[link].piece_count)
        stall->chain[link].pieces = next;
}

static void take_chain(const struct cause_tree *tree, struct stall *stall, unsigned leaf)
{
    stall->links = 0;
    for (unsigned at = leaf; at != NODE_ROOT; at = tree_node(tree, at)->parent)
        stall->links++;
    stall->chain = g_new0(struct stall_link, stall->links);
    struct stall_link *link = stall->chain + stall->links;
    for (unsigned at = leaf; at != NODE_ROOT; at = tree_node(tree, at)->parent) {
        *--link = tree_node(tree, at)->link;
        link->cause = stall->cause;
        if (at != leaf)
            link->other_prio = link[1].prio;
        stall->cause_is_sure &= !link->inferred;
        add_details(tree, link);
    }
    if (tree->given)
        take_pieces(tree, stall, leaf);
    stall->culprit = culprit_of(&stall->chain[stall->links - 1]);
}

/* A recorder that polls takes a slice of every stall. It is the cause only if it took most. */
static bool is_recorder_excused(const struct cause_tree *tree, const struct stall *stall)
{
    uint64_t recorder_ns = 0;
    for (unsigned at = 0; at < tree->nodes->len; at++)
        recorder_ns +=
            node_is_recorders(tree_node(tree, at)) ? tree_node(tree, at)->link.total_ns : 0;
    return recorder_ns < stall_duration_ns(stall) / 4 * 3;
}

static enum stall_cause main_cause(const struct cause_tree *tree,
                                   const uint64_t lost_ns[CAUSE_COUNT])
{
    enum stall_cause most = CAUSE_UNKNOWN;
    if (lost_ns[CAUSE_DEADLOCK])
        return CAUSE_DEADLOCK;
    for (enum stall_cause cause = 0; cause < CAUSE_COUNT; cause++)
        most = lost_ns[cause] > lost_ns[most] ? cause : most;
    /* A poll that catches an urgent thread's brief run gives it as much as the time between polls,
     * at the cost of whoever was running on either side. */
    if (most == CAUSE_PREEMPTED && lost_ns[CAUSE_INVERSION] &&
        lost_ns[CAUSE_INVERSION] + tree->survey->blur_ns > lost_ns[most])
        return CAUSE_INVERSION;
    /* Others that cannot be seen may join in an inversion, but it is one all the same. */
    if (most == CAUSE_UNKNOWN && lost_ns[CAUSE_INVERSION] > lost_ns[most] / 8)
        return CAUSE_INVERSION;
    return most;
}

/* An ordinary thread that works for long has to take turns with its equals, and would not have had
 * to without that work. So for each thread in the tree, this finds the leaf of its running. */
static unsigned *runs_by_parent(const struct cause_tree *tree)
{
    unsigned *runs = g_new0(unsigned, tree->nodes->len);
    for (unsigned at = 0; at < tree->nodes->len; at++)
        if (tree_node(tree, at)->link.kind == LINK_RUNNING)
            runs[tree_node(tree, at)->parent] = at;
    return runs;
}

/* The leaf to hold responsible for the time of the leaf `at`. */
static unsigned responsible_for(const struct cause_tree *tree, unsigned at, const unsigned *runs,
                                uint64_t allowance_ns)
{
    enum {
        TURN_TIMES_MOST = 3 /* how much more than the thread itself an equal may get */
    };
    const struct cause_node *node = tree_node(tree, at);
    const struct cause_node *run = tree_node(tree, runs[node->parent]);
    uint64_t work_ns = run->link.total_ns - excused_in(run, allowance_ns);
    return link_is_taking_turns(&node->link) && runs[node->parent] && work_ns >= ORDINARY_NS &&
                   node->link.total_ns <= TURN_TIMES_MOST * work_ns
               ? runs[node->parent]
               : at;
}

uint64_t tree_conclude(struct cause_tree *tree, struct stall *stall, uint64_t allowance_ns)
{
    bool recorder_excused = is_recorder_excused(tree, stall);
    uint64_t recorder_ns = 0;
    uint64_t lost_by_cause_ns[CAUSE_COUNT] = {0};
    uint64_t heaviest_ns[CAUSE_COUNT] = {0};
    unsigned heaviest[CAUSE_COUNT] = {0};
    uint64_t lost_ns = 0;
    for (enum stall_cause cause = 0; cause < CAUSE_COUNT; cause++)
        lost_ns += lost_by_cause_ns[cause] = stall->cause_ns[cause] = tree->pruned_ns[cause];
    for (unsigned at = 0, count = tree->nodes->len; at < count; at++)
        if (tree_node(tree, at)->link.kind == LINK_RUNNING)
            split_off_faults(tree, at, excused_in(tree_node(tree, at), allowance_ns));
    g_autofree unsigned *runs = runs_by_parent(tree);
    g_autofree uint64_t *owed_ns = g_new0(uint64_t, tree->nodes->len);
    for (unsigned at = 0; at < tree->nodes->len; at++) {
        const struct cause_node *node = tree_node(tree, at);
        if (node->link.cause == CAUSE_NONE)
            continue;
        uint64_t part_ns = node->link.total_ns - excused_in(node, allowance_ns);
        stall->cause_ns[node->link.cause] += node->link.total_ns;
        if (recorder_excused && node_is_recorders(node)) {
            recorder_ns += part_ns;
            continue;
        }
        unsigned leaf = responsible_for(tree, at, runs, allowance_ns);
        enum stall_cause cause = tree_node(tree, leaf)->link.cause;
        owed_ns[leaf] += part_ns;
        lost_by_cause_ns[cause] += part_ns;
        lost_ns += part_ns;
        heaviest[cause] = owed_ns[leaf] > heaviest_ns[cause] ? leaf : heaviest[cause];
        heaviest_ns[cause] = MAX(heaviest_ns[cause], owed_ns[leaf]);
    }
    if (!lost_ns)
        return 0;

    stall->is_estimated = tree->is_estimated;
    stall->cause = main_cause(tree, lost_by_cause_ns);
    uint64_t most_ns = stall->cause == CAUSE_DEADLOCK ? 0 : lost_ns / 2;
    stall->cause_is_sure = stall->cause != CAUSE_UNKNOWN &&
                           lost_by_cause_ns[stall->cause] >= most_ns &&
                           stall->uncertainty_ns <= stall_duration_ns(stall);
    take_chain(tree, stall, heaviest[stall->cause]);
    stall->confident = stall->cause_is_sure && heaviest_ns[stall->cause] >= most_ns &&
                       stall->chain[stall->links - 1].kind != LINK_NO_HOLDER;
    return lost_ns + recorder_ns;
}

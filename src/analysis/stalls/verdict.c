/* From the tree of a stall's causes to its one cause, culprit and chain. */
#include "analysis/stalls/tree.h"
#include "base/clock.h"

/* Running counts as faulting if there was a fault this often, and the kernel had this share. */
#define FAULT_EVERY_NS (200 * NS_PER_US)
#define FAULTING_SYSTEM_SHARE 3

struct sampled {
    uint64_t count, in_faults, in_kernel;
    uint32_t stack; /* one in the function of the program that was sampled most */
};

static struct sampled samples_in(const struct cause_tree *tree, const struct thread *thread,
                                 const struct stall_link *link)
{
    const struct catalog *catalog = tree->survey->catalog;
    const struct time_ring *samples = &history_of(tree->history, thread)->samples;
    struct sampled sampled = {0};
    struct idmap counts = {0};
    size_t most = 0;
    for (uint32_t at = ring_seek(samples, link->begin_ns); at < samples->count; at++) {
        const struct stack_sample *sample = ring_at(samples, at);
        if (sample->end_ns > link->end_ns)
            break;
        sampled.count++;
        sampled.in_faults += place_kind_of(&tree->survey->places, sample->stack) == PLACE_FAULT;
        sampled.in_kernel += catalog_leaf(catalog, sample->stack)->flags & FRAME_KERNEL;
        const struct frame *frame = places_program_frame(&tree->survey->places, sample->stack);
        uint32_t function = frame ? frame->function : 0;
        size_t count = GPOINTER_TO_SIZE(idmap_get(&counts, function)) + 1;
        idmap_put(&counts, function, GSIZE_TO_POINTER(count));
        sampled.stack = count > most ? sample->stack : sampled.stack;
        most = MAX(most, count);
    }
    idmap_free(&counts, NULL);
    return sampled;
}

/* How much of a thread's running went to page faults, by its samples or else by its counters. */
static uint64_t faulting_ns(const struct cause_tree *tree, const struct stall_link *link)
{
    struct sampled sampled = samples_in(tree, link->thread, link);
    struct counter_reading tally =
        survey_faults(tree->survey, link->thread, link->begin_ns, link->end_ns);
    bool counted = tally.minor_faults + tally.major_faults > link->total_ns / FAULT_EVERY_NS &&
                   tally.system_ns >= link->total_ns / FAULTING_SYSTEM_SHARE;
    if (sampled.in_faults && !counted)
        return (uint64_t)((double)link->total_ns * (double)sampled.in_faults /
                          (double)sampled.count);
    return counted && (sampled.in_faults || !sampled.in_kernel || !tree->survey->exact)
               ? link->total_ns
               : 0;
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
    const struct habit_survey *survey = tree->survey;
    link->kernel_function = places_kernel_function(&survey->places, link->stack);
    if (link->stack >= survey->places.stack_count)
        link->stack = 0;
    if (link->kind == LINK_RUNNING || link->kind == LINK_FAULTING || link->kind == LINK_UNSEEN)
        link->stack = samples_in(tree, link->thread, link).stack;
    else if (link->kind == LINK_PREEMPTED || link->kind == LINK_UNPREEMPTIBLE)
        link->other_stack = samples_in(tree, link->other, link).stack;
    link->place = places_program_frame(&survey->places, link->stack);
    link->other_place = places_program_frame(&survey->places, link->other_stack);
}

static const struct thread *culprit_of(const struct stall_link *last)
{
    if (last->cause == CAUSE_UNKNOWN || last->kind == LINK_IRQ || last->kind == LINK_NO_HOLDER)
        return NULL;
    return last->other && last->kind != LINK_CIRCLE ? last->other : last->thread;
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
    for (unsigned at = 0; at < tree->nodes->len; at++) {
        if (tree_node(tree, at)->link.kind == LINK_RUNNING)
            split_off_faults(tree, at, excused_in(tree_node(tree, at), allowance_ns));
        const struct cause_node *node = tree_node(tree, at);
        enum stall_cause cause = node->link.cause;
        if (cause == CAUSE_NONE)
            continue;
        uint64_t part_ns = node->link.total_ns - excused_in(node, allowance_ns);
        stall->cause_ns[cause] += node->link.total_ns;
        if (recorder_excused && node_is_recorders(node)) {
            recorder_ns += part_ns;
            continue;
        }
        lost_by_cause_ns[cause] += part_ns;
        lost_ns += part_ns;
        heaviest[cause] = part_ns > heaviest_ns[cause] ? at : heaviest[cause];
        heaviest_ns[cause] = MAX(heaviest_ns[cause], part_ns);
    }
    if (!lost_ns)
        return 0;

    stall->is_estimated = tree->is_estimated;
    stall->cause = main_cause(tree, lost_by_cause_ns);
    uint64_t most_ns = stall->cause == CAUSE_DEADLOCK ? 0 : lost_ns / 2;
    stall->cause_is_sure =
        stall->cause != CAUSE_UNKNOWN && lost_by_cause_ns[stall->cause] >= most_ns;
    take_chain(tree, stall, heaviest[stall->cause]);
    stall->confident = stall->cause_is_sure && heaviest_ns[stall->cause] >= most_ns;
    return lost_ns + recorder_ns;
}

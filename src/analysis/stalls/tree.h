/* The tree of a stall's causes as it is being built. Each node is a link, each leaf has a cause,
 * and a node's time is the sum of its children's. Shared by blame.c, holders.c, wakers.c, ready.c
 * and verdict.c. */
#ifndef STINT_ANALYSIS_STALLS_TREE_H
#define STINT_ANALYSIS_STALLS_TREE_H

#include "analysis/stalls/blame.h"

/* The cause of a leaf whose time was not lost: the thread had nothing to do. */
#define CAUSE_NONE CAUSE_COUNT

#define NODE_ROOT 0
#define NODE_EXCUSED 1 /* a leaf with CAUSE_NONE */

struct cause_node {
    struct stall_link link;
    unsigned parent;
    uint64_t heaviest_ns; /* of the parts that it was given; its details are that one's */
};

/* A time that was given to a leaf. */
struct given_piece {
    struct link_piece piece;
    unsigned leaf;
};

struct cause_tree {
    const struct habit_survey *survey;
    const struct history *history;
    const struct thread *victim;
    int victim_prio;
    enum stall_symptom symptom;
    GArray *nodes;
    struct idmap by_key;
    uint64_t pruned_ns[CAUSE_COUNT + 1]; /* the time of leaves that are gone */
    uint64_t steps, steps_left;          /* taken in the present part; and granted for it */
    uint64_t weight;   /* how many like it the time that is being given stands for */
    bool is_estimated; /* that has been more than 1 */
    GArray *given;     /* struct given_piece; NULL unless links are to have pieces */
};

/* Why a thread is being looked at. */
enum trail_role {
    ROLE_VICTIM,
    ROLE_HOLDER,   /* it had something that the last one needed, so all its time counts */
    ROLE_PEER,     /* the last one waited for it within a job, so all but its idling counts */
    ROLE_PRODUCER, /* it gives the last one its work, so its own idling is no fault */
    ROLE_HELPER,   /* it finishes a wait in the kernel, so only its being kept waiting counts */
};

/* The way from the victim to the thread being looked at. */
struct trail {
    const struct trail *before;
    const struct thread *thread;
    enum trail_role role;
    unsigned node;                /* under which this thread's time goes */
    unsigned fallback;            /* the leaf for the time that its role excuses */
    const struct lock_wait *wait; /* the last thread's wait for this one's lock, or NULL */
    unsigned depth;
};

static inline struct cause_node *tree_node(const struct cause_tree *tree, unsigned node)
{
    return &g_array_index(tree->nodes, struct cause_node, node);
}

/* A link for what the trail's thread did in a phase. */
struct stall_link tree_link(const struct cause_tree *tree, const struct trail *trail,
                            const struct phase *phase, enum link_kind kind, enum stall_cause cause);

/* The child of `parent` that is like `link`, which is added if need be. */
unsigned tree_child(struct cause_tree *tree, unsigned parent, const struct stall_link *link);

/* Gives `total_ns` of the time between `begin_ns` and `end_ns` to a leaf and all above it. */
void tree_give(struct cause_tree *tree, unsigned leaf, uint64_t begin_ns, uint64_t end_ns,
               uint64_t total_ns);

/* Both: all of a link's time goes to it, as a leaf. */
static inline void tree_put(struct cause_tree *tree, unsigned parent, const struct stall_link *link)
{
    tree_give(tree, tree_child(tree, parent, link), link->begin_ns, link->end_ns,
              link->end_ns - link->begin_ns);
}

static inline bool node_is_recorders(const struct cause_node *node)
{
    return node->link.cause != CAUSE_NONE && node->link.other &&
           node->link.other->flags & THREAD_RECORDER;
}

/* NULL for an interrupt that was never seen. */
const char *tree_irq_name(const struct cause_tree *tree, uint32_t irq);

/* How many threads a chain goes through at most. */
#define DEPTH_MOST 16

static inline bool is_user_thread(const struct thread *thread)
{
    return thread && !(thread->flags & (THREAD_KERNEL | THREAD_RECORDER));
}

static inline const struct trail *find_on_trail(const struct trail *trail,
                                                const struct thread *thread)
{
    while (trail && trail->thread != thread)
        trail = trail->before;
    return trail;
}

/* The thread that was seen to end a wait, or NULL. */
static inline const struct thread *waker_of(const struct cause_tree *tree, const struct phase *wait)
{
    return phase_waker(wait) ? catalog_thread(tree->survey->catalog, phase_waker(wait)) : NULL;
}

/* Goes through evenly spread samples of a time that has too many stints to go through them all.
 * What is given to the tree during a sample counts for that sample's whole share. */
struct time_samples {
    struct cause_tree *tree;
    uint64_t begin_ns, slot_ns;
    uint64_t weight, weight_before;
    unsigned next;
};

#define TIME_SAMPLES 32

/* If the `stints` in this time are within the tree's budget, there is one sample of all of it. */
struct time_samples time_samples_of(struct cause_tree *tree, uint64_t begin_ns, uint64_t end_ns,
                                    uint64_t stints);
bool time_samples_next(struct time_samples *samples, uint64_t *begin_ns, uint64_t *end_ns);

/* blame.c: blames all that the trail's thread did in a time. */
void blame_thread(struct cause_tree *tree, const struct trail *trail, uint64_t begin_ns,
                  uint64_t end_ns);

/* holders.c: blames a wait for a lock, of which `phase` is the part that matters. */
void blame_lock(struct cause_tree *tree, const struct trail *trail, const struct phase *phase,
                const struct phase *whole);

/* wakers.c: where wakeups are not recorded, the thread that most likely ended a wait; or NULL. */
const struct thread *guess_waker(struct cause_tree *tree, const struct trail *trail,
                                 const struct phase *wait);

/* ready.c: blames a time in which the trail's thread wanted a CPU. `next_cpu` is the one that it
 * got, or CPU_NONE. */
void blame_ready(struct cause_tree *tree, const struct trail *trail, const struct phase *phase,
                 int next_cpu);

/* ready.c: from when, up to a phase's end, `cpu` was all taken by interrupts and by threads more
 * urgent than the phase's. */
uint64_t cpu_taken_since_ns(const struct cause_tree *tree, const struct trail *trail,
                            const struct phase *phase, int cpu);

#endif

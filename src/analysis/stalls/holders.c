/* Follows a wait for a lock to whoever held it. */
#include "analysis/stalls/tree.h"

static struct stall_link lock_link(const struct cause_tree *tree, const struct trail *trail,
                                   const struct phase *phase, const struct lock_wait *wait,
                                   const struct thread *holder)
{
    struct stall_link link = tree_link(tree, trail, phase, LINK_LOCK, CAUSE_LOCK);
    link.other = holder;
    link.inferred = holder && holder != wait->holder && holder != wait->releaser &&
                    holder != waker_of(tree, phase);
    link.lock = wait->lock;
    link.lock_name = wait->lock_name;
    link.lock_type = wait->type;
    link.lock_flags = wait->flags;
    link.stack = wait->stack ? wait->stack : link.stack;
    link.other_stack = holder == wait->holder ? wait->holder_site : 0;
    return link;
}

/* Whoever woke the waiter held the lock last; but a wait that timed out names its first holder. */
static const struct thread *last_holder(const struct cause_tree *tree, const struct phase *phase,
                                        const struct lock_wait *wait)
{
    const struct thread *waker = waker_of(tree, phase);
    if (wait->holder && (wait->failed || wait->end_ns == NEVER_NS))
        return wait->holder;
    return is_user_thread(waker) ? waker : wait->releaser ? wait->releaser : wait->holder;
}

/* A circle of waits is a deadlock only if none of them came to a good end; else one of the holders
 * had let go already, at a moment that the trace does not show. */
static bool is_deadlock(const struct trail *trail, const struct lock_wait *wait,
                        const struct thread *holder)
{
    bool all_open = wait->end_ns == NEVER_NS;
    bool any_failed = wait->failed;
    for (; trail->thread != holder; trail = trail->before) {
        if (!trail->wait)
            return false;
        all_open &= trail->wait->end_ns == NEVER_NS;
        any_failed |= trail->wait->failed;
    }
    return all_open || any_failed;
}

/* The node for a holder's time. A chain always goes to the one who held the lock when the wait
 * began, as `stint locks` does, and from there to any that got it next. */
static unsigned node_of_holder(struct cause_tree *tree, const struct trail *trail,
                               const struct lock_wait *wait, struct stall_link link)
{
    link.cause = CAUSE_NONE;
    if (!wait->holder || link.other == wait->holder)
        return tree_child(tree, trail->node, &link);
    struct stall_link handover = link;
    handover.kind = LINK_HANDOVER;
    handover.thread = link.other = wait->holder;
    handover.prio = wait->holder->prio;
    handover.stack = 0;
    handover.kernel_function = NULL;
    link.other_stack = wait->holder_site;
    return tree_child(tree, tree_child(tree, trail->node, &link), &handover);
}

/* The earliest that the last holder can have had the lock, if it was not the first: not while it
 * queued for it too, nor while it waited on a condition, whose mutex it takes again unseen. */
static uint64_t held_from_ns(struct cause_tree *tree, const struct phase *phase,
                             const struct lock_wait *wait, const struct thread *holder)
{
    uint64_t from_ns = phase->begin_ns;
    if (holder == wait->holder)
        return from_ns;
    const struct lock_wait *queued =
        history_wait(tree->history, holder, phase->begin_ns, phase->end_ns);
    if (queued && queued->lock == wait->lock)
        return MAX(queued->begin_ns, from_ns);
    struct phase_walk walk = walk_thread(tree->history, holder, phase->begin_ns, phase->end_ns);
    for (struct phase held; wait->holder && walk_next(&walk, &held); tree->steps++)
        from_ns = held.doing == DOING_SLEEP && phase_waker(&held) ? held.end_ns : from_ns;
    return from_ns;
}

static void follow_holder(struct cause_tree *tree, const struct trail *trail,
                          const struct phase *phase, const struct lock_wait *wait,
                          const struct thread *holder, unsigned depth)
{
    struct stall_link link = lock_link(tree, trail, phase, wait, holder);
    bool circles = holder && find_on_trail(trail, holder);
    if (circles && is_deadlock(trail, wait, holder)) {
        link.kind = LINK_CIRCLE;
        link.cause = CAUSE_DEADLOCK;
        tree_put(tree, trail->node, &link);
    } else if (!holder || circles || depth == DEPTH_MOST) {
        link.kind = LINK_NO_HOLDER;
        link.other = NULL;
        tree_put(tree, trail->node, &link);
    } else {
        const struct trail next = {
            trail,        holder, ROLE_HOLDER, node_of_holder(tree, trail, wait, link),
            NODE_EXCUSED, wait,   depth + 1};
        struct phase earlier = *phase;
        earlier.end_ns = held_from_ns(tree, phase, wait, holder);
        blame_thread(tree, &next, earlier.end_ns, phase->end_ns);
        if (phase_ns(&earlier))
            follow_holder(tree, trail, &earlier, wait, wait->holder, depth + 1);
    }
}

/* Where wakeups are not recorded, the lock was free by the end of its holder's last run. */
static uint64_t released_by_ns(const struct cause_tree *tree, const struct phase *phase,
                               const struct lock_wait *wait)
{
    uint64_t released_ns = phase->end_ns;
    if (!tree->survey->exact || !(phase->flags & PHASE_NEVER_READY) || !wait->releaser ||
        wait->failed)
        return released_ns;
    struct phase_walk walk =
        walk_thread(tree->history, wait->releaser, phase->begin_ns, wait->end_ns);
    for (struct phase held; walk_next(&walk, &held);)
        if (held.doing == DOING_RUN || held.doing == DOING_UNKNOWN)
            released_ns = MIN(held.end_ns, phase->end_ns);
    return released_ns;
}

void blame_lock(struct cause_tree *tree, const struct trail *trail, const struct phase *phase,
                const struct phase *whole)
{
    static const struct lock_wait unreported = {.type = LOCK_FUTEX};
    const struct lock_wait *wait =
        history_wait(tree->history, trail->thread, phase->begin_ns, phase->end_ns);
    wait = wait ? wait : &unreported;
    const struct thread *holder = last_holder(tree, phase, wait);
    holder = holder ? holder : guess_waker(tree, trail, whole);
    if (trail->wait && wait->lock && trail->wait->lock == wait->lock && holder != trail->thread &&
        trail->wait->holder != trail->thread) {
        /* It was only ahead in the same queue, so the last thread waited for this holder too. */
        struct phase waiting = *phase;
        waiting.prio = (int16_t)tree_node(tree, trail->node)->link.prio;
        follow_holder(tree, trail->before, &waiting, trail->wait, holder, trail->depth);
        return;
    }
    struct phase held = *phase;
    struct phase freed = *phase;
    held.end_ns = freed.begin_ns = released_by_ns(tree, phase, wait);
    follow_holder(tree, trail, &held, wait, holder, trail->depth);
    blame_ready(tree, trail, &freed, CPU_NONE);
}

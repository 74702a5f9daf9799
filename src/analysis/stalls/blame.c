#include "analysis/stalls/blame.h"

#include "analysis/stalls/tree.h"
#include "base/clock.h"

#define DEPTH_MOST 16
/* A sampled stall is looked at in so many places, which together hold about so many stints. */
#define SAMPLES 32
#define STINTS_SAMPLED 192

/* The functions below call each other down a chain, as far as DEPTH_MOST. */

static void blame_thread(struct cause_tree *tree, const struct trail *trail, uint64_t begin_ns,
                         uint64_t end_ns);

static void put(struct cause_tree *tree, const struct trail *trail, const struct phase *phase,
                enum link_kind kind, enum stall_cause cause)
{
    struct stall_link link = tree_link(tree, trail, phase, kind, cause);
    tree_put(tree, trail->node, &link);
}

static void give(struct cause_tree *tree, unsigned leaf, const struct phase *phase)
{
    tree_give(tree, leaf, phase->begin_ns, phase->end_ns, phase_ns(phase));
}

static const struct thread *waker_of(const struct cause_tree *tree, const struct phase *phase)
{
    return phase_waker(phase) ? catalog_thread(tree->survey->catalog, phase_waker(phase)) : NULL;
}

static bool is_user_thread(const struct thread *thread)
{
    return thread && !(thread->flags & (THREAD_KERNEL | THREAD_RECORDER));
}

static const struct trail *find_on_trail(const struct trail *trail, const struct thread *thread)
{
    while (trail && trail->thread != thread)
        trail = trail->before;
    return trail;
}

/* Goes on to the thread that ended a phase. What its role excuses goes to the leaf `fallback`. */
static void follow_waker(struct cause_tree *tree, const struct trail *trail,
                         const struct phase *phase, const struct thread *waker,
                         enum trail_role role, unsigned fallback)
{
    if (!waker || waker->flags & THREAD_RECORDER || trail->depth == DEPTH_MOST ||
        find_on_trail(trail, waker)) {
        give(tree, fallback, phase);
        return;
    }
    struct stall_link link = tree_link(tree, trail, phase, LINK_WAKER, CAUSE_NONE);
    link.other = waker;
    link.inferred = !phase_waker(phase);
    const struct trail next = {
        trail, waker, role, tree_child(tree, trail->node, &link), fallback, NULL, trail->depth + 1};
    blame_thread(tree, &next, phase->begin_ns, phase->end_ns);
}

static unsigned leaf_for(struct cause_tree *tree, const struct trail *trail,
                         const struct phase *phase, enum link_kind kind, enum stall_cause cause)
{
    struct stall_link link = tree_link(tree, trail, phase, kind, cause);
    return tree_child(tree, trail->node, &link);
}

/* Locks. */

static struct stall_link lock_link(const struct cause_tree *tree, const struct trail *trail,
                                   const struct phase *phase, const struct lock_wait *wait,
                                   const struct thread *holder)
{
    struct stall_link link = tree_link(tree, trail, phase, LINK_LOCK, CAUSE_LOCK);
    link.other = holder;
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
    if (wait->failed || (wait->end_ns == NEVER_NS && wait->holder))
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
        link.cause = CAUSE_NONE;
        const struct trail next = {
            trail,        holder, ROLE_HOLDER, tree_child(tree, trail->node, &link),
            NODE_EXCUSED, wait,   depth + 1};
        /* If the last holder queued for the lock too, it was not the holder before that. */
        const struct lock_wait *queued =
            history_wait(tree->history, holder, phase->begin_ns, phase->end_ns);
        struct phase earlier = *phase;
        earlier.end_ns = queued && queued->lock == wait->lock && holder != wait->holder
                             ? MAX(queued->begin_ns, phase->begin_ns)
                             : phase->begin_ns;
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

static void blame_lock(struct cause_tree *tree, const struct trail *trail,
                       const struct phase *phase)
{
    static const struct lock_wait unreported = {.type = LOCK_FUTEX};
    const struct lock_wait *wait =
        history_wait(tree->history, trail->thread, phase->begin_ns, phase->end_ns);
    wait = wait ? wait : &unreported;
    const struct thread *holder = last_holder(tree, phase, wait);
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

/* Waits in the kernel, and sleeps. */

static bool waits_for_page(const struct cause_tree *tree, const struct trail *trail,
                           const struct phase *phase)
{
    const struct places *places = &tree->survey->places;
    enum place_kind place = place_kind_of(places, phase->place_id);
    if (place == PLACE_FAULT || (place == PLACE_KERNEL && phase->place_id < places->stack_count))
        return place == PLACE_FAULT;
    return phase->doing == DOING_KERNEL && phase->syscall == NO_SYSCALL &&
           survey_faults(tree->survey, trail->thread, phase->begin_ns, phase->end_ns).major_faults;
}

static void blame_kernel(struct cause_tree *tree, const struct trail *trail,
                         const struct phase *phase)
{
    const struct thread *waker = waker_of(tree, phase);
    enum stall_cause cause = waits_for_page(tree, trail, phase) ? CAUSE_PAGE_FAULT : CAUSE_IO;
    /* A program's thread ends such a wait by giving up one of the kernel's own locks. I/O just
     * completes on top of whoever is running. */
    if (is_user_thread(waker) && phase->flags & PHASE_IOWAIT)
        waker = NULL;
    follow_waker(tree, trail, phase, waker, is_user_thread(waker) ? ROLE_HOLDER : ROLE_HELPER,
                 leaf_for(tree, trail, phase, LINK_KERNEL, cause));
}

static bool is_sibling(const struct thread *one, const struct thread *other)
{
    return one != other && one->pid == other->pid && one->index > THREAD_INDEX_IDLE &&
           is_user_thread(one);
}

/* When a thread first did one thing during a phase, and for how long in all. */
static uint64_t time_doing(const struct cause_tree *tree, const struct thread *thread,
                           enum doing doing, const struct phase *during, uint64_t *total_ns)
{
    uint64_t first_ns = NEVER_NS;
    struct phase_walk walk = walk_thread(tree->history, thread, during->begin_ns, during->end_ns);
    *total_ns = 0;
    for (struct phase phase; walk_next(&walk, &phase);) {
        first_ns = MIN(first_ns, phase.doing == doing ? phase.begin_ns : NEVER_NS);
        *total_ns += phase.doing == doing ? phase_ns(&phase) : 0;
    }
    return first_ns;
}

/* Where wakers are not seen, it was probably the sibling that ran for most of the sleep; or one
 * that was kept waiting by that one all along, and took only a moment to let go of a lock. */
static const struct thread *guess_waker(struct cause_tree *tree, const struct trail *trail,
                                        const struct phase *whole)
{
    const struct habit_survey *survey = tree->survey;
    const struct thread *guess = NULL;
    uint64_t busiest_ns = phase_ns(whole) / 3;
    uint64_t busy_from_ns = 0;
    uint64_t total_ns;
    if (whole->other != THREAD_INDEX_UNKNOWN)
        return NULL;
    tree->steps += survey->thread_count;
    for (uint32_t i = 0; i < survey->thread_count; i++) {
        const struct thread *thread = catalog_thread(survey->catalog, i);
        if (!is_sibling(thread, trail->thread))
            continue;
        uint64_t from_ns = time_doing(tree, thread, DOING_RUN, whole, &total_ns);
        if (total_ns > busiest_ns) {
            guess = thread;
            busiest_ns = total_ns;
            busy_from_ns = from_ns;
        }
    }
    for (uint32_t i = 0; guess && i < survey->thread_count; i++) {
        const struct thread *thread = catalog_thread(survey->catalog, i);
        if (is_sibling(thread, trail->thread) &&
            time_doing(tree, thread, DOING_READY, whole, &total_ns) <=
                busy_from_ns + survey->blur_ns &&
            total_ns >= busiest_ns / 4 * 3)
            return thread;
    }
    return guess;
}

/* It slept with something still to do: it held a lock, or its deadline was running. */
static void blame_needless_sleep(struct cause_tree *tree, const struct trail *trail,
                                 const struct phase *phase)
{
    const struct thread *waker = waker_of(tree, phase);
    enum stall_cause cause = trail->role == ROLE_HOLDER ? CAUSE_LOCK : CAUSE_OVERRUN;
    if (place_kind_of(&tree->survey->places, phase->place_id) == PLACE_KERNEL)
        blame_kernel(tree, trail, phase);
    else
        follow_waker(tree, trail, phase, waker, is_user_thread(waker) ? ROLE_HOLDER : ROLE_HELPER,
                     leaf_for(tree, trail, phase, LINK_ASLEEP, cause));
}

/* A sleep between cycles is no fault, unless it is an odd one or the work was held up on its way.
 */
static void blame_rest(struct cause_tree *tree, const struct trail *trail,
                       const struct phase *phase, const struct phase *whole, int next_cpu)
{
    const struct habits *habits = habits_of(tree->survey, trail->thread);
    const struct thread *waker = waker_of(tree, phase);
    enum place_kind place = place_kind_of(&tree->survey->places, phase->place_id);
    bool may_be_odd = habits->period_ns && !(phase->flags & PHASE_IN_WAIT) && place != PLACE_TIMER;
    bool odd_place = may_be_odd && sleep_is_elsewhere(habits, phase);
    bool odd_waker =
        may_be_odd && phase->other && is_odd(&habits->waker_key, phase_waker_key(phase));
    bool by_device = phase->flags & PHASE_WOKEN_BY_IRQ && phase->other < IRQ_SOFT;

    if (sleep_is_astray(habits, phase, PLACE_KERNEL) ||
        (odd_waker && (by_device || (waker && !is_user_thread(waker))))) {
        blame_kernel(tree, trail, phase);
    } else if (odd_waker && waker &&
               history_wait(tree->history, trail->thread, phase->begin_ns, phase->end_ns)) {
        blame_lock(tree, trail, phase);
    } else if (odd_place || (odd_waker && waker)) {
        follow_waker(tree, trail, phase, waker ? waker : guess_waker(tree, trail, whole),
                     ROLE_HOLDER, leaf_for(tree, trail, phase, LINK_ASLEEP, CAUSE_UNKNOWN));
    } else if (waker) {
        follow_waker(tree, trail, phase, waker, ROLE_PRODUCER, trail->fallback);
    } else {
        struct phase idle = *phase;
        struct phase kept = *phase;
        if (trail->role == ROLE_VICTIM && phase->end_ns == whole->end_ns)
            idle.end_ns =
                cpu_taken_since_ns(tree, trail, phase, next_cpu < 0 ? phase->cpu : next_cpu);
        kept.begin_ns = idle.end_ns;
        kept.cpu = (int16_t)(next_cpu < 0 ? phase->cpu : next_cpu);
        give(tree, trail->fallback, &idle);
        blame_ready(tree, trail, &kept, next_cpu);
    }
}

static void blame_run(struct cause_tree *tree, const struct trail *trail, const struct phase *phase)
{
    if (trail->role == ROLE_PRODUCER && !habits_of(tree->survey, trail->thread)->period_ns)
        give(tree, trail->fallback, phase);
    else
        put(tree, trail, phase, LINK_RUNNING,
            trail->role == ROLE_HOLDER ? CAUSE_LOCK : CAUSE_OVERRUN);
}

static void blame_unseen(struct cause_tree *tree, const struct trail *trail,
                         const struct phase *phase)
{
    struct stall_link link = tree_link(tree, trail, phase, LINK_UNSEEN, CAUSE_UNKNOWN);
    if (phase->doing == DOING_DEAD && trail->wait && trail->wait->end_ns == NEVER_NS) {
        link.kind = LINK_ABANDONED;
        link.cause = CAUSE_DEADLOCK;
    } else if (phase->doing == DOING_STOPPED) {
        link.kind = LINK_STOPPED;
        link.cause = trail->wait ? CAUSE_LOCK : CAUSE_UNKNOWN;
    } else if (trail->wait) {
        link.cause = CAUSE_LOCK;
        link.inferred = true;
    } else if (trail->role == ROLE_PRODUCER) {
        give(tree, trail->fallback, phase);
        return;
    }
    tree_put(tree, trail->node, &link);
}

/* The CPU that a thread got after the walk's last phase. */
static int next_cpu_of(const struct cause_tree *tree, const struct phase_walk *walk)
{
    enum {
        PHASES_SOUGHT = 3
    };
    struct phase_walk ahead = walk_on(walk, tree->history->state->now_ns + 1);
    struct phase phase;
    for (int i = 0; i < PHASES_SOUGHT && walk_next(&ahead, &phase); i++)
        if (phase.doing == DOING_RUN || phase.doing == DOING_IRQ)
            return phase.cpu;
    return CPU_NONE;
}

static void blame_thread(struct cause_tree *tree, const struct trail *trail, uint64_t begin_ns,
                         uint64_t end_ns)
{
    struct phase_walk walk = walk_thread(tree->history, trail->thread, begin_ns, end_ns);
    bool has_duty = trail->role == ROLE_HOLDER ||
                    (trail->role == ROLE_VICTIM && tree->symptom == SYMPTOM_DEADLINE);
    for (struct phase phase; walk_next(&walk, &phase);) {
        if (phase.doing == DOING_READY) {
            blame_ready(tree, trail, &phase, next_cpu_of(tree, &walk));
        } else if (trail->role == ROLE_HELPER) {
            give(tree, trail->fallback, &phase);
        } else if (phase.doing == DOING_RUN) {
            blame_run(tree, trail, &phase);
        } else if (phase.doing == DOING_IRQ) {
            struct stall_link link = tree_link(tree, trail, &phase, LINK_IRQ, CAUSE_IRQ);
            link.irq_name = tree_irq_name(tree, phase.other);
            tree_put(tree, trail->node, &link);
        } else if (phase.doing == DOING_LOCK) {
            blame_lock(tree, trail, &phase);
        } else if (phase.doing == DOING_KERNEL) {
            blame_kernel(tree, trail, &phase);
        } else if (phase.doing == DOING_SLEEP && has_duty) {
            blame_needless_sleep(tree, trail, &phase);
        } else if (phase.doing == DOING_SLEEP) {
            blame_rest(tree, trail, &phase, &walk.whole, next_cpu_of(tree, &walk));
        } else {
            blame_unseen(tree, trail, &phase);
        }
    }
}

/* About how many stints blaming would go through. Samples would only repeat the chain of a thread
 * that waits for others in a few long phases, so there only its time ready counts. */
static uint64_t stints_to_visit(const struct cause_tree *tree, uint64_t begin_ns, uint64_t end_ns)
{
    struct phase_walk walk = walk_thread(tree->history, tree->victim, begin_ns, end_ns);
    uint64_t ready_ns = 0;
    unsigned count = 0;
    for (struct phase phase; count <= SAMPLES && walk_next(&walk, &phase); count++)
        ready_ns += phase.doing == DOING_READY ? phase_ns(&phase) : 0;
    return count > SAMPLES || ready_ns > (end_ns - begin_ns) / 4
               ? history_stints_in(tree->history, begin_ns, end_ns)
               : 0;
}

uint64_t tree_blame(struct cause_tree *tree, uint64_t begin_ns, uint64_t end_ns,
                    uint64_t steps_left)
{
    const struct trail start = {.thread = tree->victim, .fallback = NODE_EXCUSED};
    uint64_t stints = stints_to_visit(tree, begin_ns, end_ns);
    uint64_t slot_ns = (end_ns - begin_ns) / SAMPLES;
    tree->steps = 0;
    tree->weight = stints > steps_left ? MAX(MIN(stints / STINTS_SAMPLED, slot_ns), 1) : 1;
    if (tree->weight == 1) {
        blame_thread(tree, &start, begin_ns, end_ns);
        return tree->steps;
    }
    tree->is_estimated = true;
    uint64_t length_ns = slot_ns / tree->weight;
    for (uint64_t slot = 0; slot < SAMPLES; slot++) {
        /* Its place in the slot moves about, so as not to keep step with anything periodic. */
        uint64_t offset_ns = (slot_ns - length_ns) / SAMPLES * (slot * 13 % SAMPLES);
        uint64_t from_ns = begin_ns + slot * slot_ns + offset_ns;
        blame_thread(tree, &start, from_ns, from_ns + length_ns);
    }
    return tree->steps;
}

#include "analysis/stalls/blame.h"

#include "analysis/stalls/tree.h"
#include "base/clock.h"

#include <string.h>

/* The functions below call each other down a chain, as far as DEPTH_MOST. */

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

static enum place_kind kind_of(const struct cause_tree *tree, const struct phase *phase)
{
    return place_at(&tree->survey->places, phase->place)->kind;
}

/* The cause of the time that the trail's thread spends by its own choice, working or asleep. */
static enum stall_cause own_cause(const struct trail *trail, enum stall_cause if_victim)
{
    return trail->role == ROLE_HOLDER ? CAUSE_LOCK
           : trail->role == ROLE_PEER ? CAUSE_PEER
                                      : if_victim;
}

static bool waits_for_page(const struct cause_tree *tree, const struct trail *trail,
                           const struct phase *phase)
{
    const struct wait_place *place = place_at(&tree->survey->places, phase->place);
    if (place->kind == PLACE_FAULT)
        return true;
    /* A whole stack of the kernel's would have shown a fault; a wait channel need not. */
    if (place->kind == PLACE_KERNEL && place->stack && tree->survey->exact)
        return false;
    return phase->doing == DOING_KERNEL && phase->syscall == NO_SYSCALL &&
           survey_faults(tree->survey, trail->thread, phase->begin_ns, phase->end_ns).major_faults;
}

static void blame_kernel(struct cause_tree *tree, const struct trail *trail,
                         const struct phase *phase)
{
    const struct thread *waker = waker_of(tree, phase);
    enum stall_cause cause = waits_for_page(tree, trail, phase) ? CAUSE_PAGE_FAULT : CAUSE_IO;
    /* A program's thread ends such a wait by giving up one of the kernel's own locks, or as the
     * child of a vfork. I/O just completes on top of whoever is running. */
    if (is_user_thread(waker) && phase->flags & PHASE_IOWAIT)
        waker = NULL;
    enum trail_role role = !is_user_thread(waker) ? ROLE_HELPER
                           : waker->parent_tid == trail->thread->tid && waker->pid == waker->tid
                               ? ROLE_PEER
                               : ROLE_HOLDER;
    follow_waker(tree, trail, phase, waker, role, leaf_for(tree, trail, phase, LINK_KERNEL, cause));
}

/* What is known of the sleep that a walk has come to. */
struct sleep_in_walk {
    const struct phase_walk *walk;
    const struct phase *part; /* that is to be blamed */
    /* The end of a series of tries that it belongs to, and who ended that; kept for the rest. */
    uint64_t tries_end_ns;
    uint32_t tries_waker;
};

/* A timed wait that is simply tried again, as for Python's interpreter lock, is one wait for
 * whoever ends the last try. Returns that thread's index, or 0. */
static uint32_t waker_of_last_try(const struct cause_tree *tree, const struct trail *trail,
                                  struct sleep_in_walk *sleep)
{
    const struct phase *first = &sleep->walk->whole;
    if (first->end_ns < sleep->tries_end_ns)
        return sleep->tries_waker;
    struct phase_walk ahead = walk_on(sleep->walk, tree->history->state->now_ns);
    uint32_t call_key = place_at(&tree->survey->places, first->place)->call_key;
    sleep->tries_waker = 0;
    for (struct phase next; !sleep->tries_waker && walk_next(&ahead, &next);) {
        uint32_t next_key = place_at(&tree->survey->places, next.place)->call_key;
        bool is_try = next.doing == DOING_SLEEP &&
                      (next_key ? next_key == call_key
                                : !survey_idles_in(tree->survey, trail->thread, &ahead.whole));
        if (!is_try && next.doing != DOING_READY &&
            (next.doing == DOING_SLEEP || phase_ns(&next) > BRIEF_RUN_NS))
            break;
        sleep->tries_end_ns = next.end_ns;
        sleep->tries_waker = is_try ? phase_waker(&next) : 0;
    }
    return sleep->tries_waker;
}

/* Whether nothing ended a wait but the end of the trace, or of the thread. A thread that ends as it
 * wakes another has been waited for, though. */
static bool is_unanswered(const struct cause_tree *tree, const struct trail *trail,
                          const struct phase *whole)
{
    const struct thread *waker = waker_of(tree, whole);
    enum place_kind kind = kind_of(tree, whole);
    if (whole->flags & PHASE_UNFINISHED || whole->end_ns >= tree->history->activity->end_ns)
        return kind != PLACE_TIMER;
    return trail->role == ROLE_VICTIM && kind != PLACE_TIMER && kind != PLACE_CHILD &&
           wait_ends_in_exit(habits_of(tree->survey, trail->thread), whole) &&
           !(waker && waker->pid == trail->thread->pid &&
             wait_ends_in_exit(habits_of(tree->survey, waker), whole));
}

/* No thread is known to have ended the wait. */
static unsigned leaf_for_wait(struct cause_tree *tree, const struct trail *trail,
                              const struct phase *phase)
{
    enum place_kind kind = kind_of(tree, phase);
    bool by_irq = phase->flags & PHASE_WOKEN_BY_IRQ;
    bool can_time_out = kind == PLACE_POLL || kind == PLACE_FUTEX || kind == PLACE_CONDITION ||
                        kind == PLACE_SEMAPHORE;
    struct stall_link link = tree_link(tree, trail, phase, LINK_ASLEEP, CAUSE_UNKNOWN);
    if (kind == PLACE_TIMER || (by_irq && kind <= PLACE_OTHER)) {
        link.cause = CAUSE_SLEEP;
    } else if (by_irq || (can_time_out && !phase_waker(phase))) {
        link.kind = LINK_TIMEOUT;
        link.cause = CAUSE_TIMEOUT;
        /* Without interrupts in the trace, it may have been a device's and not a timer's. */
        link.inferred = !by_irq || !tree->survey->has_irqs;
    } else if (phase_waker(phase) || kind == PLACE_CHILD || kind == PLACE_OUTPUT) {
        link.cause = CAUSE_PEER;
        link.inferred = true;
    }
    if (trail->role == ROLE_HOLDER || trail->role == ROLE_PEER) {
        link.cause = own_cause(trail, link.cause);
        link.inferred = false;
    }
    return tree_child(tree, trail->node, &link);
}

/* Whether an interrupt ended a sleep for some reason other than a timer. */
static bool is_woken_by_device(const struct cause_tree *tree, const struct phase *phase)
{
    const char *name = tree_irq_name(tree, phase->other);
    g_autofree char *lower =
        phase->flags & PHASE_WOKEN_BY_IRQ && name ? g_ascii_strdown(name, -1) : NULL;
    return lower && phase->other < IRQ_VECTOR && !strstr(lower, "timer") && !strstr(lower, "tick");
}

/* Whatever is built on a bare futex and goes by no other name is most often a lock. */
static bool is_for_lock(struct cause_tree *tree, const struct trail *trail,
                        const struct phase *part, const struct phase *whole)
{
    const struct places *places = &tree->survey->places;
    const struct wait_place *place = place_at(places, part->place);
    const struct lock_wait *wait =
        history_wait(tree->history, trail->thread, part->begin_ns, part->end_ns);
    /* A stack that was taken late in a wait holds for all of it. */
    if (part->flags & PHASE_WOKEN_BY_IRQ ||
        (wait && !place->stack && places_kind_of_stack(places, wait->stack) == PLACE_CONDITION))
        return false;
    if (place->has_time_limit && !phase_waker(part) &&
        !(wait && (wait->holder || wait->releaser)) && !guess_waker(tree, trail, whole))
        return false;
    return place->kind == PLACE_SEMAPHORE || place->kind == PLACE_FUTEX ||
           (place->kind <= PLACE_OTHER && part->object && wait);
}

/* It slept with something still to do: within a job, holding a lock, or with a deadline running. */
static void blame_wait(struct cause_tree *tree, const struct trail *trail,
                       struct sleep_in_walk *sleep)
{
    const struct phase *whole = &sleep->walk->whole;
    struct phase part = *sleep->part;
    enum place_kind kind = kind_of(tree, &part);
    const struct thread *waker = waker_of(tree, &part);
    if (kind != PLACE_KERNEL && kind != PLACE_FAULT && is_unanswered(tree, trail, whole)) {
        put(tree, trail, &part, LINK_UNANSWERED, trail->wait ? CAUSE_LOCK : CAUSE_HANG);
        return;
    }
    if (kind == PLACE_KERNEL || kind == PLACE_FAULT ||
        (kind != PLACE_TIMER &&
         (is_woken_by_device(tree, &part) || (waker && waker->flags & THREAD_KERNEL)))) {
        blame_kernel(tree, trail, &part);
        return;
    }
    if (kind != PLACE_TIMER && part.flags & PHASE_WOKEN_BY_IRQ &&
        waker_of_last_try(tree, trail, sleep)) {
        part.flags &= (uint8_t)~PHASE_WOKEN_BY_IRQ;
        part.other = sleep->tries_waker;
        waker = waker_of(tree, &part);
    }
    if (is_for_lock(tree, trail, &part, whole)) {
        blame_lock(tree, trail, &part, whole);
        return;
    }
    if (!waker)
        waker = guess_waker(tree, trail, whole);
    follow_waker(tree, trail, &part, kind == PLACE_TIMER ? NULL : waker, ROLE_PEER,
                 leaf_for_wait(tree, trail, &part));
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

/* Idling is no fault, unless the work was held up on its way, or the wakeup was. */
static void blame_idling(struct cause_tree *tree, const struct trail *trail,
                         const struct sleep_in_walk *sleep)
{
    const struct phase *phase = sleep->part;
    const struct thread *waker = waker_of(tree, phase);
    if (waker) {
        follow_waker(tree, trail, phase, waker, ROLE_PRODUCER, trail->fallback);
        return;
    }
    /* A peer that comes for its work only now and then makes others wait, though it is at no fault.
     */
    if (trail->role == ROLE_PEER && kind_of(tree, phase) == PLACE_TIMER) {
        struct stall_link link = tree_link(tree, trail, phase, LINK_ASLEEP, CAUSE_PEER);
        link.inferred = true;
        tree_put(tree, trail->node, &link);
        return;
    }
    int next_cpu = next_cpu_of(tree, sleep->walk);
    struct phase idle = *phase;
    struct phase kept = *phase;
    kept.cpu = (int16_t)(next_cpu < 0 ? phase->cpu : next_cpu);
    if (trail->role == ROLE_VICTIM && phase->end_ns == sleep->walk->whole.end_ns)
        idle.end_ns = cpu_taken_since_ns(tree, trail, phase, kept.cpu);
    kept.begin_ns = idle.end_ns;
    give(tree, trail->fallback, &idle);
    blame_ready(tree, trail, &kept, next_cpu);
}

/* A child that is waited for has no work to wait for but the one job. */
static bool may_idle(const struct cause_tree *tree, const struct trail *trail)
{
    if (trail->role == ROLE_VICTIM)
        return tree->symptom != SYMPTOM_DEADLINE;
    return trail->role == ROLE_PRODUCER ||
           (trail->role == ROLE_PEER && habits_of(tree->survey, trail->thread)->has_routine);
}

static void blame_run(struct cause_tree *tree, const struct trail *trail, const struct phase *phase)
{
    if (trail->role == ROLE_PRODUCER && !habits_of(tree->survey, trail->thread)->routine.period_ns)
        give(tree, trail->fallback, phase);
    else
        put(tree, trail, phase, LINK_RUNNING, own_cause(trail, CAUSE_OVERRUN));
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
    } else if (trail->role == ROLE_PRODUCER || trail->role == ROLE_PEER) {
        give(tree, trail->fallback, phase);
        return;
    }
    tree_put(tree, trail->node, &link);
}

void blame_thread(struct cause_tree *tree, const struct trail *trail, uint64_t begin_ns,
                  uint64_t end_ns)
{
    struct phase_walk walk = walk_thread(tree->history, trail->thread, begin_ns, end_ns);
    struct phase phase;
    struct sleep_in_walk sleep = {&walk, &phase};
    while (walk_next(&walk, &phase)) {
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
            blame_lock(tree, trail, &phase, &walk.whole);
        } else if (phase.doing == DOING_KERNEL) {
            blame_kernel(tree, trail, &phase);
        } else if (phase.doing == DOING_SLEEP && may_idle(tree, trail) &&
                   survey_idles_in(tree->survey, trail->thread, &walk.whole)) {
            blame_idling(tree, trail, &sleep);
        } else if (phase.doing == DOING_SLEEP) {
            blame_wait(tree, trail, &sleep);
        } else {
            blame_unseen(tree, trail, &phase);
        }
    }
}

/* Samples would only repeat the chain of a thread that has a few long phases. There, each wait for
 * a CPU is sampled on its own. */
static bool has_many_phases(const struct cause_tree *tree, uint64_t begin_ns, uint64_t end_ns)
{
    const struct time_ring *phases = &history_of(tree->history, tree->victim)->phases;
    return ring_seek(phases, end_ns) - ring_seek(phases, begin_ns) > TIME_SAMPLES;
}

uint64_t tree_blame(struct cause_tree *tree, uint64_t begin_ns, uint64_t end_ns,
                    uint64_t steps_left)
{
    const struct trail start = {.thread = tree->victim, .fallback = NODE_EXCUSED};
    tree->steps = 0;
    tree->steps_left = steps_left;
    tree->weight = 1;
    struct time_samples samples = time_samples_of(
        tree, begin_ns, end_ns,
        has_many_phases(tree, begin_ns, end_ns) ? history_stints_in(tree->history, begin_ns, end_ns)
                                                : 0);
    while (time_samples_next(&samples, &begin_ns, &end_ns))
        blame_thread(tree, &start, begin_ns, end_ns);
    return tree->steps;
}

/* Follows what each thread holds and waits for. The faults are in locks/. */
#include "analysis/locks/futexes.h"
#include "analysis/locks/registry.h"

#include <errno.h>

enum {
    /* More holds than this in one thread means that their ends are not being recorded. */
    HOLDS_MOST = 1024,
    /* What a timed wait gives on MIPS, and on every other CPU. */
    ETIMEDOUT_MIPS = 145,
    ETIMEDOUT_USUAL = 110,
    /* What a futex gives, on every CPU, if there is no longer a reason to wait. */
    EAGAIN_USUAL = 11,
};

struct open_wait {
    struct lock_interval interval; /* `end_ns` is set once its thread has exited */
    struct lock_process *process;
    uint8_t flags;
    bool is_counted_at_condition;
};

struct thread_locks {
    GArray *holds;        /* struct hold, from LOCK_ACQUIRE */
    GArray *told;         /* struct hold, from LOCK_HELD, for the record that comes next */
    GArray *held_in_wait; /* what `told` was as the wait began */
    struct open_wait wait;
    uint64_t exit_ns; /* or 0 */
};

/* The first of the threads that are waiting on a condition. */
struct condition_use {
    struct finding_step first;
    unsigned waiters;
};

struct tracker {
    struct locks locks;
    struct pass *pass;
    const struct selection *selection;
    struct lock_registry registry;
    struct findings findings;
    GArray *threads; /* struct thread_locks */
};

/* An event with what it is about. */
struct occasion {
    const struct event *event;
    const struct thread *thread;
    struct thread_locks *own;
    struct lock_process *process;
    bool is_selected;
};

static struct lock_total *total_of(struct tracker *tracker, const struct occasion *now,
                                   uint64_t type)
{
    const struct event *event = now->event;
    return registry_find(&tracker->registry, now->process, event->as.field[0], (unsigned)type,
                         (const char *)event->data, event->size);
}

static GArray *holds_in(GArray **array)
{
    return *array ? *array : (*array = g_array_new(false, false, sizeof(struct hold)));
}

/* Cuts an interval to the range. False if it is not in the selection. */
static bool clip(const struct tracker *tracker, struct lock_interval *interval, uint64_t end_ns)
{
    const struct selection *selection = tracker->selection;
    interval->begin_ns = MAX(interval->begin_ns, selection->begin_ns);
    interval->end_ns = end_ns;
    return end_ns >= interval->begin_ns && selection_has_thread(selection, interval->thread) &&
           selection_has_stack(selection, interval->stack);
}

/* Holds. */

static struct take_site *take_site_of(struct lock_total *total, uint32_t site)
{
    struct take_site *sums = idmap_get(&total->take_sites, site);
    if (!sums) {
        sums = g_new0(struct take_site, 1);
        sums->site = site;
        idmap_put(&total->take_sites, site, sums);
    }
    return sums;
}

static struct take_site *count_taken(struct tracker *tracker, const struct occasion *now,
                                     struct lock_total *total, uint64_t site, uint64_t count)
{
    const struct lock_observer *observer = &tracker->locks.observer;
    uint64_t time_ns = now->event->time_ns;
    struct take_site *sums = take_site_of(total, (uint32_t)site);
    if (now->is_selected && selection_has_stack(tracker->selection, site)) {
        total->acquisitions += count;
        sums->acquisitions += count;
        if (observer->taken)
            observer->taken(observer->self,
                            &(struct lock_interval){now->thread, total, .begin_ns = time_ns,
                                                    .end_ns = time_ns, .stack = (uint32_t)site},
                            count);
    }
    return sums;
}

static void add_nesting(const struct occasion *now, struct lock_ref lock, unsigned type,
                        uint64_t stack, const GArray *holds)
{
    struct finding_step step = {now->thread, .lock = lock, .stack = (uint32_t)stack,
                                .time_ns = now->event->time_ns};
    if (!now->process->order)
        now->process->order = lock_order_new();
    lock_order_add(now->process->order, &step, type, (const struct hold *)holds->data, holds->len);
}

static void acquire(struct tracker *tracker, const struct occasion *now)
{
    const struct event *event = now->event;
    struct lock_total *total = total_of(tracker, now, event->as.lock_acquire.type);
    GArray *holds = holds_in(&now->own->holds);
    struct hold hold = {
        .lock = {total, event->as.lock_acquire.lock},
        .site = (uint32_t)event->as.lock_acquire.site,
        .type = (uint8_t)event->as.lock_acquire.type,
        .begin_ns = event->time_ns,
        .sums = count_taken(tracker, now, total, event->as.lock_acquire.site, 1),
    };
    total->flags |= event->as.lock_acquire.flags & (LOCK_INHERITS | LOCK_ROBUST);
    if (!LOCK_TYPE_IS_HELD(event->as.lock_acquire.type))
        return;
    if (holds->len && !now->process->tells_nesting &&
        !(event->as.lock_acquire.flags & (LOCK_TRIED | LOCK_TIMED)) &&
        event->time_ns >= tracker->selection->begin_ns)
        add_nesting(now, hold.lock, hold.type, hold.site, holds);
    if (holds->len == HOLDS_MOST)
        g_array_remove_range(holds, 0, HOLDS_MOST / 2);
    g_array_append_val(holds, hold);
}

static void end_hold(struct tracker *tracker, const struct thread *thread, GArray *holds,
                     guint index, uint64_t end_ns)
{
    const struct hold hold = g_array_index(holds, struct hold, index);
    const struct lock_observer *observer = &tracker->locks.observer;
    struct lock_interval interval = {thread,        hold.lock.total, hold.lock.address, hold.type,
                                     hold.begin_ns, end_ns,          hold.site};
    if (index + 1 == holds->len)
        holds->len--;
    else
        g_array_remove_index(holds, index);
    /* A recursive lock is held once, from its outermost taking. */
    for (guint i = 0; i < index; i++)
        if (g_array_index(holds, struct hold, i).lock.address == hold.lock.address)
            return;
    if (!clip(tracker, &interval, end_ns))
        return;
    time_total_add(&((struct lock_total *)hold.lock.total)->holds, &interval);
    time_total_add(&hold.sums->holds, &interval);
    if (observer->hold)
        observer->hold(observer->self, &interval);
}

static void release(struct tracker *tracker, const struct thread *thread, GArray *holds,
                    uint64_t address, uint64_t time_ns)
{
    for (guint i = holds ? holds->len : 0; i-- > 0;) {
        if (g_array_index(holds, struct hold, i).lock.address == address) {
            end_hold(tracker, thread, holds, i, time_ns);
            return;
        }
    }
}

static void end_holds(struct tracker *tracker, const struct thread *thread, GArray *holds,
                      uint64_t end_ns)
{
    while (holds && holds->len)
        end_hold(tracker, thread, holds, holds->len - 1, end_ns);
}

static void note_held(struct tracker *tracker, const struct occasion *now)
{
    const struct event *event = now->event;
    struct hold hold = {
        .lock = {total_of(tracker, now, event->as.lock_held.type), event->as.lock_held.lock},
        .site = (uint32_t)event->as.lock_held.site,
        .type = (uint8_t)event->as.lock_held.type,
    };
    if (holds_in(&now->own->told)->len < HOLDS_MOST)
        g_array_append_val(now->own->told, hold);
}

/* Waits. */

static void sum_wait(struct tracker *tracker, struct lock_interval wait, uint64_t end_ns,
                     uint64_t result)
{
    struct lock_total *total = (struct lock_total *)wait.lock;
    const struct lock_observer *observer = &tracker->locks.observer;
    if ((wait.type == LOCK_FUTEX && result == EAGAIN_USUAL) || !clip(tracker, &wait, end_ns))
        return;
    uint64_t key = (uint64_t)wait.stack << 32 | wait.other_site;
    struct wait_site *site = idmap_get(&total->wait_sites, key);
    if (!site) {
        site = g_new0(struct wait_site, 1);
        site->stack = wait.stack;
        site->other_site = wait.other_site;
        idmap_put(&total->wait_sites, key, site);
        total->is_for_work |=
            wait.type == LOCK_FUTEX &&
            futex_role_at(tracker->selection->catalog, wait.stack) == FUTEX_FOR_WORK;
    }
    if (!site->waits.count || wait.end_ns - wait.begin_ns > site->waits.worst_ns)
        site->other = wait.other;
    time_total_add(&site->waits, &wait);
    time_total_add(&total->waits, &wait);
    wait.timed_out = result == ETIMEDOUT_USUAL || result == ETIMEDOUT_MIPS;
    total->timeouts += wait.timed_out;
    if (observer->wait)
        observer->wait(observer->self, &wait);
}

static void leave_condition(struct open_wait *wait)
{
    struct idmap *conditions = &wait->process->conditions;
    struct condition_use *use =
        wait->is_counted_at_condition ? idmap_get(conditions, wait->interval.address) : NULL;
    if (use && !--use->waiters)
        g_free(idmap_remove(conditions, wait->interval.address));
    wait->is_counted_at_condition = false;
}

static void forget_wait(struct open_wait *wait)
{
    if (wait->process)
        leave_condition(wait);
    wait->process = NULL;
}

static struct finding_step step_of_wait(const struct lock_interval *wait)
{
    return (struct finding_step){wait->thread, .lock = {wait->lock, wait->address},
                                 .stack = wait->stack, .time_ns = wait->begin_ns};
}

static void enter_condition(struct tracker *tracker, const struct occasion *now)
{
    struct open_wait *wait = &now->own->wait;
    struct condition_use *use = idmap_get(&now->process->conditions, wait->interval.address);
    struct finding_step step = step_of_wait(&wait->interval);
    step.held.address = now->event->as.wait_begin.mutex;
    if (!use) {
        use = g_new0(struct condition_use, 1);
        use->first = step;
        idmap_put(&now->process->conditions, wait->interval.address, use);
    }
    use->waiters++;
    wait->is_counted_at_condition = true;
    if (use->first.held.address == step.held.address ||
        now->event->time_ns < tracker->selection->begin_ns)
        return;
    struct finding_step steps[] = {use->first, step};
    for (size_t i = 0; i < G_N_ELEMENTS(steps); i++)
        steps[i].held.total = registry_find(&tracker->registry, now->process, steps[i].held.address,
                                            LOCK_MUTEX, NULL, 0);
    findings_add(&tracker->findings, FINDING_TWO_MUTEXES, steps, G_N_ELEMENTS(steps));
}

static void begin_wait(struct tracker *tracker, const struct occasion *now)
{
    const struct event *event = now->event;
    struct thread_locks *own = now->own;
    struct lock_total *total = total_of(tracker, now, event->as.wait_begin.type);
    total->flags |= event->as.wait_begin.flags & (LOCK_INHERITS | LOCK_ROBUST);
    forget_wait(&own->wait);
    own->wait = (struct open_wait){
        .interval = {now->thread, total, event->as.wait_begin.lock,
                     (uint8_t)event->as.wait_begin.type,
                     time_before(event, event->as.wait_begin.age_ns), 0,
                     (uint32_t)event->as.wait_begin.stack,
                     state_thread_if_any(&tracker->pass->state, event->as.wait_begin.holder_tid),
                     (uint32_t)event->as.wait_begin.holder_site},
        .process = now->process,
        .flags = (uint8_t)event->as.wait_begin.flags,
    };
    GArray *spare = own->held_in_wait;
    own->held_in_wait = own->told;
    own->told = spare;
    if (spare)
        spare->len = 0;
    if (event->as.wait_begin.mutex)
        enter_condition(tracker, now);
}

static void end_wait(struct tracker *tracker, const struct occasion *now)
{
    const struct event *event = now->event;
    struct open_wait *wait = &now->own->wait;
    if (!wait->process || wait->interval.address != event->as.wait_end.lock)
        return;
    if (!wait->interval.other) {
        wait->interval.other =
            state_thread_if_any(&tracker->pass->state, event->as.wait_end.waker_tid);
        wait->interval.other_site =
            (uint32_t)(event->as.wait_end.waker_stack ? event->as.wait_end.waker_stack
                                                      : event->as.wait_end.waker_site);
    }
    sum_wait(tracker, wait->interval, event->time_ns, event->as.wait_end.result);
    forget_wait(wait);
}

/* Notes and lives. */

static struct thread_locks *locks_of(struct tracker *tracker, const struct thread *thread)
{
    return thread_item(tracker->threads, thread, sizeof(struct thread_locks));
}

static void take_note(struct tracker *tracker, const struct occasion *now)
{
    static const enum finding_kind kinds[] = {[NOTE_NOT_OWNER] = FINDING_NOT_OWNER,
                                              [NOTE_DESTROYED_HELD] = FINDING_DESTROYED_HELD,
                                              [NOTE_EXIT_HOLDING] = FINDING_EXIT_HOLDING};
    const struct event *event = now->event;
    uint64_t note = event->as.lock_note.note;
    GArray *told = holds_in(&now->own->told);
    struct finding_step step = {
        .thread = now->thread,
        .other = state_thread_if_any(&tracker->pass->state, event->as.lock_note.holder_tid),
        .lock = {total_of(tracker, now, event->as.lock_note.type), event->as.lock_note.lock},
        .stack = (uint32_t)event->as.lock_note.stack,
        .held_site = (uint32_t)event->as.lock_note.holder_site,
        .time_ns = event->time_ns,
    };
    now->process->tells_nesting = true;
    if (note == NOTE_NESTED)
        add_nesting(now, step.lock, (unsigned)event->as.lock_note.type, step.stack, told);
    else if (note < G_N_ELEMENTS(kinds) && event->time_ns >= tracker->selection->begin_ns)
        findings_add(&tracker->findings, kinds[note], &step, 1);
    told->len = 0;
    if (note == NOTE_NOT_OWNER && step.other) /* which moves `now->own` */
        release(tracker, step.other, locks_of(tracker, step.other)->holds, step.lock.address,
                event->time_ns);
}

static void search_order(struct tracker *tracker, struct lock_process *process)
{
    if (process->order && !lock_order_search(process->order, &tracker->findings))
        tracker->locks.order_search_was_cut = true;
    g_clear_pointer(&process->order, lock_order_free);
}

static void change_life(struct tracker *tracker, const struct occasion *now)
{
    const struct event *event = now->event;
    if (event->as.lock_life.change == LOCK_ALL_GONE) {
        search_order(tracker, now->process);
        lock_process_clear(now->process);
        end_holds(tracker, now->thread, now->own->holds, event->time_ns);
        registry_add_process(&tracker->registry, now->thread)->tells_nesting = true;
    } else if (event->as.lock_life.type == LOCK_JOIN) {
        idmap_put(&now->process->handles, event->as.lock_life.lock, (void *)now->thread);
    } else if (now->process->order) {
        lock_order_retire(now->process->order, event->as.lock_life.lock);
    }
}

/* A wait that its thread never came back from stays, in case it is part of a deadlock. */
static void end_thread(struct tracker *tracker, const struct thread *thread, uint64_t end_ns)
{
    struct thread_locks *own = locks_of(tracker, thread);
    if (own->wait.process && !own->wait.interval.end_ns) {
        sum_wait(tracker, own->wait.interval, end_ns, 0);
        leave_condition(&own->wait);
        own->wait.interval.end_ns = end_ns;
        if (!holds_in(&own->held_in_wait)->len && own->holds)
            g_array_append_vals(own->held_in_wait, own->holds->data, own->holds->len);
    }
    end_holds(tracker, thread, own->holds, end_ns);
}

/* After a gap, nothing is known of what is held, awaited or destroyed. */
static void take_loss(struct tracker *tracker, uint64_t classes)
{
    for (guint i = 0; classes & (EVENTS_WAITS | EVENTS_LOCKS) && i < tracker->threads->len; i++) {
        struct thread_locks *own = &g_array_index(tracker->threads, struct thread_locks, i);
        if (own->holds)
            own->holds->len = 0;
        if (own->told)
            own->told->len = 0;
        if (classes & EVENTS_WAITS)
            forget_wait(&own->wait);
    }
    struct lock_process *process;
    IDMAP_EACH (&tracker->registry.current, process)
        if (classes & EVENTS_WAITS)
            search_order(tracker, process);
}

static void take_event(void *self, const struct event *event, const struct thread *thread,
                       bool selected)
{
    struct tracker *tracker = self;
    if (event->kind == KIND_LOSS) {
        take_loss(tracker, event->as.loss.classes);
        return;
    }
    if (event->kind == KIND_THREAD_EXIT) {
        end_thread(tracker, thread, event->time_ns);
        locks_of(tracker, thread)->exit_ns = event->time_ns;
        return;
    }
    const struct occasion now = {event, thread, locks_of(tracker, thread),
                                 registry_process(&tracker->registry, thread), selected};
    switch (event->kind) {
    case KIND_LOCK_ACQUIRE:
        acquire(tracker, &now);
        break;
    case KIND_LOCK_RELEASE:
        release(tracker, thread, now.own->holds, event->as.lock_release.lock, event->time_ns);
        break;
    case KIND_LOCK_COUNT:
        count_taken(tracker, &now, total_of(tracker, &now, event->as.lock_count.type),
                    event->as.lock_count.site, event->as.lock_count.count);
        break;
    case KIND_LOCK_SIGNAL:
        total_of(tracker, &now, event->as.lock_signal.type)->signals += selected;
        break;
    case KIND_LOCK_HELD:
        note_held(tracker, &now);
        break;
    case KIND_WAIT_BEGIN:
        begin_wait(tracker, &now);
        break;
    case KIND_WAIT_END:
        end_wait(tracker, &now);
        break;
    case KIND_LOCK_NOTE:
        take_note(tracker, &now);
        break;
    case KIND_LOCK_LIFE:
        change_life(tracker, &now);
        break;
    default:
        registry_name(now.process, event);
    }
}

static void examine_open_waits(struct tracker *tracker)
{
    g_autofree uint64_t *exits_ns =
        g_new0(uint64_t, MAX(tracker->selection->catalog->threads->len, tracker->threads->len));
    g_autoptr(GArray) stuck = g_array_new(false, false, sizeof(struct stuck_thread));
    for (guint i = 0; i < tracker->threads->len; i++) {
        const struct thread_locks *own = &g_array_index(tracker->threads, struct thread_locks, i);
        const struct lock_interval *wait = &own->wait.interval;
        exits_ns[i] = own->exit_ns;
        if (!own->wait.process || own->wait.flags & LOCK_TIMED)
            continue;
        struct stuck_thread one = {step_of_wait(wait), wait->type, own->wait.process,
                                   own->held_in_wait, wait->end_ns};
        if (wait->type == LOCK_JOIN)
            one.wait.other =
                wait->other ? wait->other : idmap_get(&own->wait.process->handles, wait->address);
        else if (own->wait.flags & LOCK_GLIMPSED || wait->type == LOCK_FUTEX)
            one.wait.other = wait->other; /* nothing lists what that one holds */
        g_array_append_val(stuck, one);
        if (wait->type == LOCK_FUTEX && selection_has_thread(tracker->selection, wait->thread) &&
            selection_has_stack(tracker->selection, wait->stack))
            g_array_append_val(tracker->locks.open_futex_waits, one.wait);
    }
    findings_add_deadlocks(&tracker->findings, (const struct stuck_thread *)stuck->data,
                           stuck->len);
    findings_add_stuck(&tracker->findings, (const struct stuck_thread *)stuck->data, stuck->len,
                       exits_ns);
}

static void finish(void *self)
{
    struct tracker *tracker = self;
    for (guint i = 0; i < tracker->threads->len; i++)
        end_thread(tracker, catalog_thread(tracker->selection->catalog, i),
                   tracker->selection->end_ns);
    examine_open_waits(tracker);
    for (guint i = 0; i < tracker->registry.processes->len; i++)
        search_order(tracker, tracker->registry.processes->pdata[i]);
    findings_sort(&tracker->findings);
}

static void clear_thread(gpointer item)
{
    struct thread_locks *own = item;
    g_clear_pointer(&own->holds, g_array_unref);
    g_clear_pointer(&own->told, g_array_unref);
    g_clear_pointer(&own->held_in_wait, g_array_unref);
}

struct locks *locks_new(struct pass *pass)
{
    static const uint8_t kinds[] = {KIND_LOCK_ACQUIRE,
                                    KIND_LOCK_RELEASE,
                                    KIND_LOCK_COUNT,
                                    KIND_LOCK_SIGNAL,
                                    KIND_LOCK_HELD,
                                    KIND_WAIT_BEGIN,
                                    KIND_WAIT_END,
                                    KIND_LOCK_NOTE,
                                    KIND_LOCK_LIFE,
                                    KIND_LOCK_NAME,
                                    KIND_THREAD_EXIT,
                                    KIND_LOSS,
                                    0};
    struct tracker *tracker = g_new0(struct tracker, 1);
    tracker->pass = pass;
    tracker->selection = pass->selection;
    tracker->threads = g_array_new(false, true, sizeof(struct thread_locks));
    g_array_set_clear_func(tracker->threads, clear_thread);
    registry_init(&tracker->registry, pass->selection->catalog);
    findings_init(&tracker->findings, pass->selection);
    tracker->locks.totals = tracker->registry.totals;
    tracker->locks.findings = tracker->findings.list;
    tracker->locks.open_futex_waits = g_array_new(false, false, sizeof(struct finding_step));
    pass_add(pass, (struct visitor){tracker, kinds, take_event, .end = finish});
    return &tracker->locks;
}

void locks_free(struct locks *locks)
{
    struct tracker *tracker = (struct tracker *)locks;
    g_array_unref(tracker->threads);
    g_array_unref(locks->open_futex_waits);
    findings_free(&tracker->findings);
    registry_free(&tracker->registry);
    g_free(tracker);
}

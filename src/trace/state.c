#include "trace/state.h"

#include "trace/state_irqs.h"

#include <string.h>

void state_init(struct state *state, struct catalog *catalog, const struct state_observer *observer)
{
    *state = (struct state){.catalog = catalog};
    if (observer)
        state->observer = *observer;
}

void state_free(struct state *state)
{
    for (size_t i = 0; i < state->thread_capacity; i++) {
        if (state->threads[i])
            g_free(state->threads[i]->irqs);
        g_free(state->threads[i]);
    }
    g_free(state->threads);
    g_free(state->cpus);
    idmap_free(&state->irq_names, g_free);
    *state = (struct state){0};
}

struct thread_now *state_add_thread(struct state *state, const struct thread *thread)
{
    if (thread->index >= state->thread_capacity) {
        size_t added = thread->index + (size_t)64;
        state->threads =
            g_renew(struct thread_now *, state->threads, state->thread_capacity + added);
        memset(state->threads + state->thread_capacity, 0, added * sizeof(gpointer));
        state->thread_capacity += added;
    }
    struct thread_now *now = state->threads[thread->index] = g_new0(struct thread_now, 1);
    now->open = (struct interval){.thread = thread, .cpu = CPU_NONE, .prio = thread->prio};
    now->policy = thread->policy;
    now->base_prio = thread->prio;
    g_strlcpy(now->name, thread->name, sizeof now->name);
    return now;
}

struct thread *state_find_thread(struct state *state, int32_t tid)
{
    struct thread *thread = catalog_thread_at(state->catalog, tid, state->now_ns);
    if (!thread->earlier && !thread->later)
        state->recent[(uint32_t)tid % RECENT_THREADS] = thread;
    return thread;
}

static void add_cpus(struct state *state, int count)
{
    state->cpus = g_renew(struct cpu_now, state->cpus, count);
    for (; state->cpu_count < count; state->cpu_count++)
        state->cpus[state->cpu_count] = (struct cpu_now){
            .stint = {.thread = catalog_thread(state->catalog, THREAD_INDEX_UNKNOWN),
                      .begin_ns = state->begin_ns,
                      .state = STATE_RUNNING,
                      .cpu = state->cpu_count,
                      .prio = PRIO_UNKNOWN},
        };
}

static inline struct cpu_now *cpu_of(struct state *state, const struct event *event)
{
    int cpu = MAX(event->cpu, 0);
    if (cpu >= state->cpu_count)
        add_cpus(state, cpu + 1);
    return &state->cpus[cpu];
}

/* Idle and unknown stand for many, so they have stints but no state of their own. */
static inline bool is_real(const struct thread *thread)
{
    return thread->index > THREAD_INDEX_IDLE;
}

/* Reports an interval, and begins the next where it ended. */
static inline void turn(struct state *state, struct interval *interval, uint64_t end_ns,
                        uint64_t uncertainty_ns, enum thread_state next_state)
{
    end_ns = MAX(end_ns, interval->begin_ns);
    if (state->observer.interval) {
        interval->end_ns = end_ns;
        interval->end_uncertainty_ns = uncertainty_ns;
        interval->next_state = next_state;
        state->observer.interval(state->observer.self, interval);
    }
    interval->begin_ns = end_ns;
    interval->begin_uncertainty_ns = uncertainty_ns;
}

/* Time on a CPU is reported by the CPU, and there is nothing to say of the unknown or dead. */
static inline bool is_reported(enum thread_state state)
{
    return state != STATE_UNKNOWN && state != STATE_RUNNING && state != STATE_DEAD;
}

static inline void enter(struct state *state, struct thread_now *now, enum thread_state next,
                         uint64_t time_ns, uint64_t uncertainty_ns)
{
    if (is_reported(now->open.state)) {
        turn(state, &now->open, time_ns, uncertainty_ns, next);
    } else {
        now->open.begin_ns = time_ns;
        now->open.begin_uncertainty_ns = uncertainty_ns;
    }
    now->open.state = next;
    now->open.iowait = now->ready_unless_woken = false;
}

/* A thread can turn up on one CPU before it is seen to leave another: the CPUs' clocks differ a
 * little, or the other's events were lost. The other CPU's own next event shows which. */
static inline bool runs_elsewhere(const struct thread_now *now, int cpu)
{
    return now->open.state == STATE_RUNNING && now->open.cpu != cpu;
}

/* Nobody knows who has been on this CPU since `since_ns`. */
static void forget_cpu(struct state *state, struct cpu_now *cpu, uint64_t since_ns)
{
    struct interval *stint = &cpu->stint;
    cpu->seen = true;
    cpu->irq_depth = 0;
    if (stint->thread->index == THREAD_INDEX_UNKNOWN)
        return;
    if (is_real(stint->thread) && !runs_elsewhere(state_of(state, stint->thread), stint->cpu))
        state_of(state, stint->thread)->open.state = STATE_UNKNOWN;
    turn(state, stint, since_ns, 0, STATE_UNKNOWN);
    stint->thread = catalog_thread(state->catalog, THREAD_INDEX_UNKNOWN);
    stint->prio = PRIO_UNKNOWN;
}

/* Nobody woke it; but a CPU that went idle meanwhile shows that the wakeup is merely missing. */
static bool was_preempted(const struct state *state, const struct thread_now *now)
{
    return now->ready_unless_woken && now->open.state == STATE_SLEEPING &&
           state->cpus[now->open.cpu].idled_ns < now->open.begin_ns;
}

static inline void begin_stint(struct state *state, struct cpu_now *cpu,
                               const struct thread *thread, int prio)
{
    struct interval *stint = &cpu->stint;
    stint->thread = thread;
    stint->prio = prio;
    cpu->seen = true;
    if (thread->index == THREAD_INDEX_IDLE)
        cpu->idled_ns = stint->begin_ns;
    if (!is_real(thread))
        return;
    struct thread_now *now = state_of(state, thread);
    if (now->irqs)
        irqs_resume(cpu, now);
    if (was_preempted(state, now))
        now->open.state = STATE_READY;
    if (now->early_waker && is_reported(now->open.state)) {
        now->open.state = STATE_READY;
        now->open.waker = now->early_waker;
    }
    if (prio == PRIO_UNKNOWN)
        stint->prio = now->base_prio;
    enter(state, now, STATE_RUNNING, stint->begin_ns, stint->begin_uncertainty_ns);
    now->open.cpu = stint->cpu;
    now->open.prio = stint->prio;
    now->open.waker = now->early_waker = NULL;
    now->open.woken_from_irq = false;
}

/* A CPU's migration thread takes it offline, and the kernel traces nothing there from then on. So
 * if the idle task is the next that is heard of, the CPU has done nothing since. */
static bool explain_by_hotplug(struct state *state, struct cpu_now *cpu, const struct thread *next)
{
    const struct thread *running = cpu->stint.thread;
    if (next->index != THREAD_INDEX_IDLE || !is_real(running) ||
        !g_str_has_prefix(state_of(state, running)->name, "migration/"))
        return false;
    turn(state, &cpu->stint, cpu->stint.begin_ns, 0, STATE_SLEEPING);
    enter(state, state_of(state, running), STATE_SLEEPING, cpu->stint.begin_ns, 0);
    begin_stint(state, cpu, next, PRIO_NORMAL);
    return true;
}

/* The thread that leaves a CPU is not the one that was seen to take it. */
static void explain_stranger(struct state *state, struct cpu_now *cpu,
                             const struct thread *stranger, uint64_t time_ns)
{
    const struct thread *running = cpu->stint.thread;
    struct thread_now *now = state_of(state, stranger);
    /* A thread that calls exec ends the main thread, and takes over its tid. */
    if (is_real(running) && running->pid == stranger->tid && now->exited) {
        turn(state, &cpu->stint, time_ns, 0, STATE_DEAD);
        state_of(state, running)->open.state = STATE_DEAD;
        now->exited = false;
        begin_stint(state, cpu, stranger, cpu->stint.prio);
        return;
    }
    if (explain_by_hotplug(state, cpu, stranger))
        return;
    /* Else a switch was missed, at any time since. */
    state->missed_switches +=
        running->index != THREAD_INDEX_UNKNOWN && stranger->index != THREAD_INDEX_UNKNOWN;
    forget_cpu(state, cpu, cpu->stint.begin_ns);
}

static inline enum thread_state checked_state(uint64_t state)
{
    return state < STATE_COUNT ? (enum thread_state)state : STATE_UNKNOWN;
}

static inline void apply_switch(struct state *state, const struct event *event,
                                const struct thread *prev)
{
    struct cpu_now *cpu = cpu_of(state, event);
    uint64_t uncertainty_ns = event->as.sched_switch.uncertainty_ns;
    int prev_prio = (int16_t)event->as.sched_switch.prev_prio;
    enum thread_state left = checked_state(event->as.sched_switch.prev_state);
    if (left == STATE_RUNNING)
        left = STATE_READY;

    if (!cpu->seen) {
        /* The first switch shows who has been running since the recording began. */
        if (is_real(prev) && state_of(state, prev)->open.state != STATE_UNKNOWN)
            turn(state, &cpu->stint, event->time_ns, 0, STATE_UNKNOWN);
        begin_stint(state, cpu, prev, prev_prio);
    } else if (cpu->stint.thread != prev) {
        explain_stranger(state, cpu, prev, event->time_ns);
    }
    if (cpu->irq_depth)
        irqs_preempt(state, cpu, event->time_ns);
    turn(state, &cpu->stint, event->time_ns, uncertainty_ns, left);

    struct thread_now *now = state_of(state, prev);
    if (is_real(prev) && !runs_elsewhere(now, cpu->stint.cpu)) {
        enter(state, now, left, event->time_ns, uncertainty_ns);
        now->open.iowait = event->as.sched_switch.flags & SWITCH_IOWAIT;
        now->ready_unless_woken =
            event->as.sched_switch.flags & SWITCH_READY_UNLESS_WOKEN && now->open.cpu != CPU_NONE;
        if (prev_prio != PRIO_UNKNOWN)
            now->open.prio = prev_prio;
        if (left == STATE_READY)
            now->early_waker = NULL;
    }
    begin_stint(state, cpu, state_thread(state, event->as.sched_switch.next_tid),
                (int16_t)event->as.sched_switch.next_prio);
}

static inline void apply_wakeup(struct state *state, const struct event *event,
                                const struct thread *waker)
{
    const struct thread *woken = state_thread(state, event->as.wakeup.woken_tid);
    struct thread_now *now = state_of(state, woken);
    if (!is_real(woken) || now->open.state == STATE_READY)
        return;
    if (now->open.state == STATE_RUNNING) {
        now->early_waker = waker;
        return;
    }
    now->early_waker = NULL;
    now->open.waker = waker;
    now->open.woken_from_irq = (event->as.wakeup.flags & WAKEUP_FROM_IRQ) ||
                               (event->cpu != CPU_NONE && cpu_of(state, event)->irq_depth);
    enter(state, now, STATE_READY, event->time_ns, event->as.wakeup.uncertainty_ns);
    if (event->as.wakeup.prio != PRIO_UNKNOWN)
        now->open.prio = (int16_t)event->as.wakeup.prio;
}

/* A statement of a thread's state counts where the events have not told it already. */
static void apply_thread_state(struct state *state, const struct event *event,
                               const struct thread *thread)
{
    enum thread_state stated = checked_state(event->as.thread_state.state);
    uint64_t since_ns = time_before(event, event->as.thread_state.age_ns);
    uint64_t uncertainty_ns = event->as.thread_state.uncertainty_ns;
    int prio = (int16_t)event->as.thread_state.prio;
    struct thread_now *now = state_of(state, thread);
    if (stated == STATE_RUNNING) {
        struct cpu_now *cpu = cpu_of(state, event);
        if (explain_by_hotplug(state, cpu, thread) ||
            cpu->stint.thread->index != THREAD_INDEX_UNKNOWN)
            return;
        if (cpu->seen)
            turn(state, &cpu->stint, since_ns, uncertainty_ns, STATE_UNKNOWN);
        else
            cpu->stint.begin_ns = MIN(cpu->stint.begin_ns, since_ns);
        cpu->stint.begin_uncertainty_ns = uncertainty_ns;
        /* The stint may reach back past what was last stated of the thread, and overrules that. */
        if (is_reported(now->open.state) && now->open.begin_ns > cpu->stint.begin_ns)
            now->open.state = STATE_UNKNOWN;
        begin_stint(state, cpu, thread, prio);
        return;
    }
    if (!is_real(thread) || now->open.state == STATE_RUNNING || now->open.state == stated)
        return;
    enter(state, now, stated, MAX(since_ns, now->open.begin_ns), uncertainty_ns);
    if (event->cpu != CPU_NONE)
        now->open.cpu = cpu_of(state, event)->stint.cpu;
    if (prio != PRIO_UNKNOWN)
        now->open.prio = prio;
}

static void apply_loss(struct state *state, const struct event *event)
{
    uint64_t since_ns = time_before(event, event->as.loss.gap_ns);
    if (!(event->as.loss.classes & EVENTS_SWITCHES))
        return;
    cpu_of(state, event);
    for (int cpu = 0; cpu < state->cpu_count; cpu++)
        if (event->cpu == CPU_NONE || event->cpu == cpu)
            forget_cpu(state, &state->cpus[cpu], since_ns);
    /* Any thread that was off a CPU may have run in the gap. */
    for (size_t i = 0; i < state->thread_capacity; i++) {
        struct thread_now *now = state->threads[i];
        if (now && is_reported(now->open.state))
            enter(state, now, STATE_UNKNOWN, since_ns, 0);
        if (now)
            g_clear_pointer(&now->irqs, g_free);
    }
}

static struct thread *apply_start(struct state *state, const struct event *event,
                                  struct thread *thread)
{
    if (!is_real(thread) || state->catalog->has_all_threads || thread->start_ns == event->time_ns)
        return thread;
    const struct thread_now *now = state_of(state, thread);
    /* A thread that tells of its own start has run already, but nobody has described it yet. */
    if (thread->start_ns || now->exited || (now->open.cpu != CPU_NONE && now->described))
        thread = catalog_add_thread(state->catalog, event->tid, event->time_ns);
    state->recent[(uint32_t)event->tid % RECENT_THREADS] = NULL;
    thread->start_ns = event->time_ns;
    thread->pid = (int32_t)event->as.thread_start.pid;
    thread->parent_tid = (int32_t)event->as.thread_start.parent_tid;
    catalog_touch_thread(state->catalog, thread);
    return thread;
}

static void apply_description(struct state *state, const struct event *event, struct thread *thread)
{
    if (!is_real(thread))
        return;
    struct thread_now *now = state_of(state, thread);
    thread_name_from(now->name, event);
    now->policy = (uint8_t)event->as.thread.policy;
    now->base_prio = (int16_t)event->as.thread.prio;
    now->described = true;
    if (now->open.prio == PRIO_UNKNOWN)
        now->open.prio = now->base_prio;
    if (event->time_ns < thread->described_ns ||
        (strcmp(thread->name, now->name) == 0 && thread->policy == now->policy &&
         thread->prio == now->base_prio && thread->pid == event->as.thread.pid &&
         thread->flags == event->as.thread.flags))
        return;
    memcpy(thread->name, now->name, sizeof thread->name);
    thread->pid = (int32_t)event->as.thread.pid;
    thread->policy = now->policy;
    thread->prio = now->base_prio;
    thread->flags = (unsigned)event->as.thread.flags;
    thread->described_ns = event->time_ns;
    catalog_touch_thread(state->catalog, thread);
}

struct thread *state_apply(struct state *state, const struct event *event)
{
    if (!state->begun) {
        state->begun = true;
        state->begin_ns = event->time_ns;
        if (catalog_classes(state->catalog) & EVENTS_SWITCHES)
            add_cpus(state, (int)MIN(catalog_fact_number(state->catalog, "cpus"), CPU_LIMIT));
    }
    state->now_ns = event->time_ns;
    struct thread *thread = state_thread(state, event->tid);
    switch (event->kind) {
    case KIND_SWITCH:
        apply_switch(state, event, thread);
        break;
    case KIND_WAKEUP:
        apply_wakeup(state, event, thread);
        break;
    case KIND_IRQ_ENTER:
        irqs_enter(state, cpu_of(state, event), event);
        break;
    case KIND_IRQ_EXIT:
        irqs_exit(state, cpu_of(state, event), event);
        break;
    case KIND_IRQ_NAME:
        irqs_name(state, event);
        break;
    case KIND_THREAD:
        apply_description(state, event, thread);
        break;
    case KIND_THREAD_START:
        return apply_start(state, event, thread);
    case KIND_THREAD_EXIT:
        state_of(state, thread)->exited = true;
        break;
    case KIND_THREAD_STATE:
        apply_thread_state(state, event, thread);
        break;
    case KIND_LOSS:
        apply_loss(state, event);
        break;
    default:
        break;
    }
    return thread;
}

void state_cut(struct state *state, uint64_t end_ns)
{
    for (int cpu = 0; cpu < state->cpu_count; cpu++)
        turn(state, &state->cpus[cpu].stint, end_ns, 0, STATE_UNKNOWN);
    for (size_t i = 0; i < state->thread_capacity; i++) {
        struct thread_now *now = state->threads[i];
        if (now && is_reported(now->open.state) && (!now->exited || now->open.state == STATE_READY))
            turn(state, &now->open, end_ns, 0, STATE_UNKNOWN);
    }
}

static struct event state_event(const struct state *state, const struct interval *open)
{
    struct event event = event_make(KIND_THREAD_STATE, state->now_ns, open->cpu, open->thread->tid);
    event.as.thread_state.state = open->state;
    event.as.thread_state.age_ns = state->now_ns - MIN(open->begin_ns, state->now_ns);
    event.as.thread_state.prio = open->prio;
    event.as.thread_state.uncertainty_ns = open->begin_uncertainty_ns;
    return event;
}

void state_snapshot(const struct state *state, void (*put)(void *context, const struct event *),
                    void *context)
{
    for (size_t i = 0; i < state->thread_capacity; i++) {
        const struct thread_now *now = state->threads[i];
        if (!now || now->open.state == STATE_DEAD ||
            (now->exited && now->open.state == STATE_UNKNOWN))
            continue;
        const struct thread *thread = now->open.thread;
        struct event event = event_make(KIND_THREAD, state->now_ns, CPU_NONE, thread->tid);
        if (thread != catalog_thread_at(state->catalog, thread->tid, state->now_ns))
            continue;
        if (now->described) {
            event.as.thread.pid = thread->pid;
            event.as.thread.policy = now->policy;
            event.as.thread.prio = now->base_prio;
            event.as.thread.flags = thread->flags;
            event_set_text(&event, now->name);
            put(context, &event);
        }
        if (is_reported(now->open.state)) {
            event = state_event(state, &now->open);
            put(context, &event);
        }
    }
    for (int cpu = 0; cpu < state->cpu_count; cpu++) {
        struct event event = state_event(state, &state->cpus[cpu].stint);
        if (state->cpus[cpu].seen)
            put(context, &event);
    }
}

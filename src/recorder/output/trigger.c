#include "recorder/output/trigger.h"

#include "base/clock.h"
#include "base/names.h"
#include "base/stack_image.h"
#include "format/chunk.h"
#include "recorder/output/job_timer.h"

#include <stdlib.h>
#include <string.h>

#define DEADLINES_MOST 8
/* Beside the scheduler's own, these reach the function that waits. */
#define TELLING_KERNEL_FRAMES 3
/* A thread's silence counts once it has lately woken evenly this often. */
#define EVEN_WAKEUPS 8
/* A thread has a backlog once the one that woke it has had so many more cycles, as in `why`. */
#define BACKLOG_CYCLES 16
#define BACKLOG_LEAST_NS (200 * NS_PER_MS)

enum sign_kind {
    SIGN_STATE,  /* `value` is the state that it entered */
    SIGN_WOKEN,  /* it is ready, unless it was running; `detail` is the waker's tid, or 0 */
    SIGN_RAN,    /* a poll found that it had run */
    SIGN_NAPPED, /* it has slept and woken since the last poll: once, or more often if `value` */
    SIGN_SAMPLED,
    SIGN_PROCESS_RAN,
    SIGN_PLACE, /* `detail` stands for where it sleeps, by the clue `value` */
    SIGN_LOCK_BEGIN,
    SIGN_LOCK_END,
    SIGN_SPAN_BEGIN, /* `value` is its depth, and `detail` its deadline */
    SIGN_SPAN_END,
    SIGN_EXIT,
    SIGN_GAP,
};

/* What one record says of one thread. */
struct sign {
    uint64_t time_ns;
    uint64_t detail;
    uint32_t number; /* keeps the order of those with the same time */
    int32_t tid;
    uint8_t kind, value;
};

struct deadline {
    uint64_t begin_ns, due_ns;
    uint8_t depth;
};

struct watched {
    int32_t tid, pid;
    bool wanted; /* if not, only its waits for locks are followed */
    char name[16];
    bool was_sampled, was_stopped; /* since it last slept */
    uint8_t state;
    uint64_t since_ns;      /* in that state */
    uint64_t lock_since_ns; /* 0 unless it waits for a lock */
    struct event wait;      /* the record that began its last wait for one */
    uint64_t woken_ns, period_ns;
    unsigned even_wakeups;
    struct job_timer job;
    int32_t waker_tid;         /* for the present job, or 0 */
    struct thread_stack stack; /* its last, without bytes, since each is sent as a difference */
    struct deadline deadlines[DEADLINES_MOST];
    unsigned deadline_count;
};

static struct watched *find(const struct trigger *trigger, int64_t tid)
{
    return idmap_get(&trigger->threads, (uint32_t)tid);
}

static bool is_watching(const struct trigger *trigger, int64_t tid)
{
    const struct watched *watched = find(trigger, tid);
    return watched && watched->wanted;
}

static struct watched *add(struct trigger *trigger, int32_t tid)
{
    struct watched *watched = memory_new(1, sizeof *watched);
    watched->tid = tid;
    idmap_put(&trigger->threads, (uint32_t)tid, watched);
    return watched;
}

/* Observing. */

static uint64_t time_of(const struct trigger *trigger, const struct event *record)
{
    const struct trigger_sync *sync = &trigger->syncs[record->clock % RAW_CLOCK_LIMIT];
    int64_t ticks = (int64_t)(record->time_ns - sync->ticks);
    int64_t hz = (int64_t)sync->hz;
    if (hz && hz != (int64_t)NS_PER_S)
        ticks = ticks / hz * (int64_t)NS_PER_S + ticks % hz * (int64_t)NS_PER_S / hz;
    return sync->time_ns + (uint64_t)ticks;
}

static struct sign *add_sign(struct trigger *trigger, const struct event *record, int64_t tid,
                             enum sign_kind kind, uint64_t value)
{
    struct sign *sign = (struct sign *)buffer_room(&trigger->signs, sizeof *sign);
    sign->time_ns = time_of(trigger, record);
    sign->detail = 0;
    sign->number = (uint32_t)(trigger->signs.size / sizeof *sign);
    sign->tid = (int32_t)tid;
    sign->kind = (uint8_t)kind;
    sign->value = (uint8_t)value;
    trigger->signs.size += sizeof *sign;
    return sign;
}

static bool is_wanted(const struct trigger *trigger, const struct event *thread, const char *name)
{
    for (size_t i = 0; i < trigger->named->count; i++)
        if (thread_matches(trigger->named->items[i], thread->tid, name))
            return true;
    return !trigger->named->count &&
           (thread->as.thread.flags & (THREAD_KERNEL | THREAD_RECORDER | trigger->wanted_flags)) ==
               trigger->wanted_flags;
}

static void describe(struct trigger *trigger, const struct event *record)
{
    struct watched *watched = find(trigger, record->tid);
    char name[sizeof watched->name] = "";
    if (record->size)
        memcpy(name, record->data, record->size < sizeof name ? record->size : sizeof name - 1);
    bool wanted = is_wanted(trigger, record, name);
    if (!watched && !wanted)
        return;
    watched = watched ? watched : add(trigger, record->tid);
    if (wanted != watched->wanted)
        watched->state = STATE_UNKNOWN;
    watched->wanted = wanted;
    watched->pid = (int32_t)record->as.thread.pid;
    memcpy(watched->name, name, sizeof name);
    trigger->has_matched = trigger->has_matched || wanted;
}

static void observe_own(struct trigger *trigger, struct watched *watched,
                        const struct event *record)
{
    int32_t tid = record->tid;
    switch (record->kind) {
    case KIND_SWITCH:
        add_sign(trigger, record, tid, SIGN_STATE,
                 record->as.sched_switch.prev_state == STATE_RUNNING
                     ? STATE_READY
                     : record->as.sched_switch.prev_state);
        break;
    case KIND_STACK_DELTA:
        stack_delta_apply_head(&watched->stack, record);
        break;
    case KIND_BLOCKED_AT:
        add_sign(trigger, record, tid, SIGN_PLACE, PLACE_BY_STACK_POINTER)->detail =
            watched->stack.address;
        /* Only those that were taken at a switch are alike from one sleep to the next. */
        if (record->cpu != CPU_NONE && watched->stack.kernel_frames >= TELLING_KERNEL_FRAMES)
            add_sign(trigger, record, tid, SIGN_PLACE, PLACE_BY_KERNEL_STACK)->detail =
                format_crc32((const uint8_t *)watched->stack.kernel,
                             sizeof(uint64_t[TELLING_KERNEL_FRAMES]));
        break;
    case KIND_WAIT_CHANNEL:
        add_sign(trigger, record, tid, SIGN_PLACE, PLACE_BY_CHANNEL)->detail =
            format_crc32(record->data, record->size);
        break;
    case KIND_SAMPLE:
        add_sign(trigger, record, tid, SIGN_SAMPLED, 0);
        break;
    case KIND_POLL_THREAD:
        if (record->as.poll_thread.sleeps && record->as.poll_thread.state == STATE_READY)
            add_sign(trigger, record, tid, SIGN_NAPPED, record->as.poll_thread.sleeps > 1);
        if (record->as.poll_thread.flags & POLL_RAN)
            add_sign(trigger, record, tid, SIGN_RAN, 0);
        add_sign(trigger, record, tid, SIGN_STATE, record->as.poll_thread.state);
        break;
    case KIND_WAIT_BEGIN:
        if (LOCK_TYPE_IS_HELD(record->as.wait_begin.type)) {
            watched->wait = *record;
            add_sign(trigger, record, tid, SIGN_LOCK_BEGIN, 0);
        }
        break;
    case KIND_WAIT_END:
        add_sign(trigger, record, tid, SIGN_LOCK_END, 0);
        break;
    case KIND_SPAN_BEGIN:
        if (record->as.span_begin.deadline_ns)
            add_sign(trigger, record, tid, SIGN_SPAN_BEGIN, record->as.span_begin.depth)->detail =
                record->as.span_begin.deadline_ns;
        break;
    case KIND_SPAN_END:
        add_sign(trigger, record, tid, SIGN_SPAN_END, record->as.span_end.depth);
        break;
    case KIND_THREAD_EXIT:
        add_sign(trigger, record, tid, SIGN_EXIT, 0);
        break;
    default:
        break;
    }
}

void trigger_observe(struct trigger *trigger, const struct event *record)
{
    struct watched *watched = find(trigger, record->tid);
    /* A new thread can begin to wait before it has been described, or has its own name. */
    if (!watched && record->kind == KIND_WAIT_BEGIN)
        watched = add(trigger, record->tid);
    if (watched && (watched->wanted || record->kind == KIND_WAIT_BEGIN ||
                    record->kind == KIND_WAIT_END || record->kind == KIND_THREAD_EXIT))
        observe_own(trigger, watched, record);
    if (record->kind == KIND_SWITCH && is_watching(trigger, record->as.sched_switch.next_tid)) {
        add_sign(trigger, record, record->as.sched_switch.next_tid, SIGN_STATE, STATE_RUNNING);
    } else if (record->kind == KIND_WAKEUP && is_watching(trigger, record->as.wakeup.woken_tid)) {
        add_sign(trigger, record, record->as.wakeup.woken_tid, SIGN_WOKEN, 0)->detail =
            record->as.wakeup.flags & WAKEUP_FROM_IRQ ? 0 : (uint32_t)record->tid;
    } else if (record->kind == KIND_POLL_PROCESS) {
        add_sign(trigger, record, record->tid, SIGN_PROCESS_RAN, 0);
    } else if (record->kind == KIND_THREAD) {
        describe(trigger, record);
    } else if (record->kind == KIND_LOSS &&
               record->as.loss.classes & (EVENTS_SWITCHES | EVENTS_WAITS)) {
        add_sign(trigger, record, TID_UNKNOWN, SIGN_GAP, 0)->time_ns -= record->as.loss.gap_ns;
    } else if (record->kind == KIND_CLOCK_SYNC) {
        struct trigger_sync *sync = &trigger->syncs[record->as.clock_sync.clock % RAW_CLOCK_LIMIT];
        sync->ticks = record->as.clock_sync.ticks;
        sync->time_ns = record->time_ns;
        sync->hz = record->as.clock_sync.hz;
    }
}

/* Judging. */

static void fire(struct trigger *trigger, const struct watched *watched, const char *reason,
                 uint64_t since_ns, uint64_t now_ns)
{
    if (trigger->reason)
        return;
    trigger->reason = reason;
    trigger->tid = watched->tid;
    memcpy(trigger->name, watched->name, sizeof trigger->name);
    trigger->stall_begin_ns = since_ns;
    trigger->fired_ns = now_ns;
    trigger->period_ns = watched->even_wakeups ? watched->period_ns : 0;
}

static bool is_held_up(const struct watched *watched)
{
    return watched->state == STATE_READY || watched->state == STATE_BLOCKED;
}

static bool is_in_late_job(const struct trigger *trigger, const struct watched *watched,
                           uint64_t now_ns)
{
    return watched->state != STATE_UNKNOWN && watched->state != STATE_STOPPED &&
           job_timer_is_late(&watched->job, watched->state == STATE_SLEEPING, trigger->threshold_ns,
                             now_ns);
}

static bool has_backlog(const struct trigger *trigger, const struct watched *watched,
                        uint64_t now_ns)
{
    if (watched->state == STATE_SLEEPING || !watched->job.begin_ns ||
        now_ns < watched->job.begin_ns + BACKLOG_LEAST_NS + trigger->threshold_ns)
        return false;
    const struct watched *waker = watched->waker_tid ? find(trigger, watched->waker_tid) : NULL;
    return waker && waker->even_wakeups >= EVEN_WAKEUPS &&
           waker->woken_ns >= watched->job.begin_ns + BACKLOG_CYCLES * waker->period_ns;
}

static void check(struct trigger *trigger, const struct watched *watched, uint64_t now_ns)
{
    uint64_t threshold_ns = trigger->threshold_ns;
    if (!watched->wanted)
        return;
    for (unsigned i = 0; i < watched->deadline_count; i++)
        if (now_ns > watched->deadlines[i].due_ns)
            fire(trigger, watched, "missed a deadline", watched->deadlines[i].begin_ns, now_ns);
    if (!threshold_ns)
        return;
    if (watched->lock_since_ns && now_ns >= watched->lock_since_ns + threshold_ns)
        fire(trigger, watched, "waited for a lock", watched->lock_since_ns, now_ns);
    if (is_held_up(watched) && now_ns >= watched->since_ns + threshold_ns)
        fire(trigger, watched,
             watched->state == STATE_READY ? "was ready but not running"
                                           : "was blocked in the kernel",
             watched->since_ns, now_ns);
    if (is_in_late_job(trigger, watched, now_ns))
        fire(trigger, watched,
             watched->state == STATE_SLEEPING ? "waited somewhere new"
                                              : "worked for longer than usual",
             watched->job.begin_ns, now_ns);
    if (has_backlog(trigger, watched, now_ns))
        fire(trigger, watched, "fell behind with its input", watched->job.begin_ns, now_ns);
    /* Any thread may fall silent for want of work, so this is only for those that were named. */
    if (trigger->named->count && watched->even_wakeups >= EVEN_WAKEUPS &&
        now_ns >= watched->woken_ns + watched->period_ns + threshold_ns)
        fire(trigger, watched, "began no new cycle", watched->woken_ns + watched->period_ns,
             now_ns);
}

static void note_wakeup(struct watched *watched, uint64_t now_ns)
{
    uint64_t gap_ns = now_ns - watched->woken_ns;
    uint64_t period_ns = watched->period_ns;
    bool even = gap_ns > period_ns - period_ns / 3 && gap_ns < period_ns + period_ns / 3;
    if (even) {
        watched->even_wakeups += watched->even_wakeups < 2 * EVEN_WAKEUPS;
        watched->period_ns = period_ns - period_ns / 8 + gap_ns / 8;
    } else if (watched->even_wakeups >= 2) {
        watched->even_wakeups -= 2; /* a signal may have woken it early */
    } else {
        watched->even_wakeups = 0;
        watched->period_ns = gap_ns;
    }
    watched->woken_ns = now_ns;
}

static void enter(struct watched *watched, uint8_t state, uint64_t now_ns)
{
    if (state == watched->state)
        return;
    if (watched->state == STATE_SLEEPING)
        watched->was_stopped = false;
    watched->was_stopped |= state == STATE_STOPPED;
    if (watched->state == STATE_SLEEPING && !watched->lock_since_ns &&
        job_timer_wake(&watched->job, watched->since_ns, now_ns))
        note_wakeup(watched, now_ns);
    /* A stack is also taken when a thread is preempted. */
    if (state == STATE_RUNNING)
        job_timer_forget_stack(&watched->job);
    if (state == STATE_SLEEPING)
        watched->was_sampled = false;
    watched->state = state;
    watched->since_ns = now_ns;
}

/* The kernel counts the sampler's stop as a sleep, which would cut a long job into short ones. */
static void take_nap(struct watched *watched, const struct sign *sign)
{
    if (sign->value || !watched->was_sampled)
        enter(watched, STATE_SLEEPING, sign->time_ns);
    watched->was_sampled = false;
}

static void take_wakeup(struct watched *watched, const struct sign *sign)
{
    watched->waker_tid = (int32_t)sign->detail;
    enter(watched, STATE_READY, sign->time_ns);
}

/* A wait that a stop has cut short is taken up again by other functions of the kernel. */
static void take_place(struct watched *watched, const struct sign *sign)
{
    if (sign->value != PLACE_BY_KERNEL_STACK || !watched->was_stopped)
        watched->job.place[sign->value] = (uint32_t)sign->detail;
}

static void take_span(struct watched *watched, const struct sign *sign)
{
    while (watched->deadline_count &&
           watched->deadlines[watched->deadline_count - 1].depth >= sign->value)
        watched->deadline_count--;
    if (sign->kind == SIGN_SPAN_BEGIN && watched->deadline_count < DEADLINES_MOST) {
        struct deadline *deadline = &watched->deadlines[watched->deadline_count++];
        deadline->begin_ns = sign->time_ns;
        deadline->due_ns =
            sign->detail < NEVER_NS - sign->time_ns ? sign->time_ns + sign->detail : NEVER_NS;
        deadline->depth = sign->value;
    }
}

/* After a gap nothing is known. A process that ran may have run any of its ready threads. */
static void take_for_all(struct trigger *trigger, const struct sign *sign)
{
    struct watched *watched;
    IDMAP_EACH (&trigger->threads, watched) {
        if (sign->kind == SIGN_GAP) {
            watched->state = STATE_UNKNOWN;
            watched->lock_since_ns = 0;
            watched->even_wakeups = watched->deadline_count = 0;
            memset(&watched->job, 0, sizeof watched->job);
            watched->waker_tid = 0;
        } else if (watched->pid == sign->tid && watched->state == STATE_READY) {
            check(trigger, watched, sign->time_ns);
            watched->since_ns = sign->time_ns;
        }
    }
}

static void take(struct trigger *trigger, const struct sign *sign)
{
    struct watched *watched = find(trigger, sign->tid);
    if (sign->kind == SIGN_GAP || sign->kind == SIGN_PROCESS_RAN) {
        take_for_all(trigger, sign);
        return;
    }
    if (!watched)
        return;
    check(trigger, watched, sign->time_ns);
    if (sign->kind == SIGN_STATE)
        enter(watched, sign->value, sign->time_ns);
    else if (sign->kind == SIGN_RAN)
        enter(watched, STATE_RUNNING, sign->time_ns);
    else if (sign->kind == SIGN_NAPPED)
        take_nap(watched, sign);
    else if (sign->kind == SIGN_SAMPLED)
        watched->was_sampled = true;
    else if (sign->kind == SIGN_WOKEN && watched->state != STATE_RUNNING)
        take_wakeup(watched, sign);
    else if (sign->kind == SIGN_PLACE)
        take_place(watched, sign);
    else if (sign->kind == SIGN_LOCK_BEGIN || sign->kind == SIGN_LOCK_END)
        watched->lock_since_ns = sign->kind == SIGN_LOCK_BEGIN ? sign->time_ns : 0;
    else if (sign->kind == SIGN_SPAN_BEGIN || sign->kind == SIGN_SPAN_END)
        take_span(watched, sign);
    else if (sign->kind == SIGN_EXIT)
        free(idmap_remove(&trigger->threads, (uint32_t)sign->tid));
}

static int earlier_first(const void *one, const void *other)
{
    const struct sign *first = one;
    const struct sign *second = other;
    if (first->time_ns != second->time_ns)
        return first->time_ns < second->time_ns ? -1 : 1;
    return first->number < second->number ? -1 : 1;
}

void trigger_judge(struct trigger *trigger, uint64_t horizon_ns)
{
    struct sign *signs = (struct sign *)trigger->signs.bytes;
    size_t count = trigger->signs.size / sizeof *signs;
    size_t sorted = 1;
    size_t taken = 0;
    while (sorted < count && signs[sorted - 1].time_ns <= signs[sorted].time_ns)
        sorted++;
    if (sorted < count)
        qsort(signs, count, sizeof *signs, earlier_first);
    for (; taken < count && signs[taken].time_ns <= horizon_ns; taken++)
        take(trigger, &signs[taken]);
    for (size_t i = taken; i < count; i++)
        signs[i].number = (uint32_t)(i - taken);
    if (taken)
        buffer_consume(&trigger->signs, taken * sizeof *signs);

    struct watched *watched;
    IDMAP_EACH (&trigger->threads, watched)
        check(trigger, watched, horizon_ns);
}

bool trigger_stall_goes_on(const struct trigger *trigger)
{
    const struct watched *watched = trigger->reason ? find(trigger, trigger->tid) : NULL;
    if (!watched)
        return false;
    return (watched->lock_since_ns && watched->lock_since_ns <= trigger->fired_ns) ||
           (watched->deadline_count && watched->deadlines[0].begin_ns <= trigger->fired_ns) ||
           (is_held_up(watched) && watched->since_ns <= trigger->fired_ns) ||
           (watched->job.begin_ns && watched->job.begin_ns == trigger->stall_begin_ns) ||
           (trigger->period_ns && watched->woken_ns < trigger->fired_ns);
}

void trigger_restate(const struct trigger *trigger, uint64_t time_ns,
                     void (*put)(void *context, const struct event *record), void *context)
{
    const struct watched *watched;
    IDMAP_EACH (&trigger->threads, watched) {
        struct event record = event_make(KIND_THREAD_STATE, time_ns, CPU_NONE, watched->tid);
        record.as.thread_state.state = watched->state;
        record.as.thread_state.prio = PRIO_UNKNOWN;
        if (watched->state > STATE_RUNNING && watched->since_ns < time_ns)
            put(context, &record);
        record.kind = KIND_WAIT_BEGIN;
        record.as = watched->wait.as;
        record.as.wait_begin.stack = 0; /* its definition is gone too */
        if (watched->lock_since_ns && watched->lock_since_ns < time_ns)
            put(context, &record);
    }
}

void trigger_free(struct trigger *trigger)
{
    idmap_free(&trigger->threads, free);
    buffer_free(&trigger->signs);
}

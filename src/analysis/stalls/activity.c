#include "analysis/stalls/activity.h"

#include "analysis/stalls.h"
#include "base/clock.h"

#include <string.h>

#define BLUR_FIRST_MOST_NS 3000000
/* A switch that is this many times more uncertain than most has not been placed at all. */
#define BLURS_UNPLACED 3
#define POLL_PERIOD_NS 1000000 /* even where most switches are exact, others are only this sure */
#define DISTURBED_RUN_NS 150000
/* How long a stop for a sample takes on a board of 250 MIPS, with room to spare. */
#define STOP_NS 1500000
#define IRQ_NET_RX (IRQ_SOFT + 3)
/* Soft interrupts run as a hard one ends; this allows for a timer's going first. */
#define SOFT_AFTER_HARD_NS 20000

enum waiting {
    WAITING_NOT,
    WAITING_IN_FUTEX, /* which may be for work or for a lock */
    WAITING_FOR_WORD, /* on a condition, a semaphore or the like, which may also be for work */
    WAITING_IN_OWNED_FUTEX, /* found from outside, so its times are only those of the switches */
    WAITING_FOR_LOCK,
    WAITING_SPINNING,
};

struct thread_activity {
    uint64_t told_ns;       /* where its last phase ended */
    uint64_t irq_end_ns;    /* of the last that interrupted it */
    uint64_t sampled_ns;    /* when a stack was last taken of it running */
    uint64_t sighted_ns;    /* and waiting */
    uint32_t blocked_at;    /* a stack, for the present or the coming sleep */
    uint32_t wait_stack;    /* or the one that came with its WAIT_BEGIN */
    uint32_t channel;       /* which holds for each sleep until another is reported */
    uint32_t place;         /* what those three come to */
    uint32_t address;       /* the low bits of what it last waited on */
    uint16_t syscall_after; /* its number plus 1, or 0 */
    uint8_t abi;
    bool syscall_glimpsed; /* so no exit will be seen */
    uint8_t waiting;
    bool wait_is_glimpsed;
    bool channel_is_old; /* it is that of a wait which the program has since ended */
    bool was_due;        /* at told_ns, before its timer woke it */
    bool bridging;       /* it has slept since told_ns, but for runs that do not count */
    bool disturbed;      /* by the sampler, during that */
    uint8_t unplaced_runs;
};

struct cpu_activity {
    uint64_t timer_due_ns; /* of the timer that is being handled, or 0 */
    uint64_t hard_irq_end_ns;
};

bool wait_is_for_lock(const struct event *begin)
{
    return LOCK_TYPE_IS_HELD(begin->as.wait_begin.type) ||
           begin->as.wait_begin.flags & LOCK_INHERITS ||
           (begin->as.wait_begin.holder_tid && (begin->as.wait_begin.type == LOCK_SEMAPHORE ||
                                                begin->as.wait_begin.type == LOCK_FUTEX));
}

static inline struct thread_activity *activity_of(const struct activity *activity,
                                                  const struct thread *thread)
{
    bool real = thread->index > THREAD_INDEX_IDLE && thread->index < activity->thread_count;
    return real ? &activity->threads[thread->index] : NULL;
}

static void update_place(const struct activity *activity, struct thread_activity *own)
{
    uint32_t channel = own->channel_is_old ? 0 : own->channel;
    own->place = places_find(activity->places, own->blocked_at, channel);
    /* A stack that was taken from outside has the kernel's frames, but may be cut. */
    if (own->wait_stack && !place_at(activity->places, own->place)->call_key)
        own->place = places_find(activity->places, own->wait_stack, channel);
}

/* A condition variable has two futexes side by side, which count as one. */
static inline uint32_t object_of(const struct activity *activity, const struct thread_activity *own)
{
    bool is_known =
        own->waiting || (own->syscall_glimpsed && own->syscall_after &&
                         place_at(activity->places, own->place)->kernel_key == PLACE_FUTEX);
    return is_known ? own->address / 8 : 0;
}

static inline enum doing doing_in(const struct activity *activity,
                                  const struct thread_activity *own, enum thread_state state)
{
    bool for_lock = own->waiting >= WAITING_FOR_LOCK;
    switch (state) {
    case STATE_RUNNING:
        /* The program's own word outweighs a guess from polls. */
        return own->waiting == WAITING_SPINNING || (for_lock && !activity->exact) ? DOING_LOCK
                                                                                  : DOING_RUN;
    case STATE_READY:
        return DOING_READY;
    case STATE_SLEEPING:
        return own->waiting >= WAITING_IN_OWNED_FUTEX ||
                       (own->place && place_at(activity->places, own->place)->kind == PLACE_LOCK)
                   ? DOING_LOCK
                   : DOING_SLEEP;
    case STATE_BLOCKED:
        return for_lock ? DOING_LOCK : DOING_KERNEL;
    case STATE_STOPPED: /* as by the sampler, which makes the wait no shorter */
        return for_lock ? DOING_LOCK : DOING_STOPPED;
    case STATE_DEAD:
        return DOING_DEAD;
    default:
        return for_lock ? DOING_LOCK : own->waiting ? DOING_SLEEP : DOING_UNKNOWN;
    }
}

/* The part of an interval that has not been told yet, up to `end_ns`. */
G_ALWAYS_INLINE static inline struct phase phase_of(const struct activity *activity,
                                                    const struct thread_activity *own,
                                                    const struct interval *interval,
                                                    uint64_t end_ns)
{

    bool bridged = (own->bridging && interval->state == STATE_SLEEPING) ||
                   (own->was_due && interval->state == STATE_READY);
    return (struct phase){
        .begin_ns = MIN(MAX(own->told_ns, bridged ? 0 : interval->begin_ns), end_ns),
        .end_ns = end_ns,
        .place = own->place,
        .object = interval->state == STATE_SLEEPING ? object_of(activity, own) : 0,
        .prio = (int16_t)interval->prio,
        .cpu = (int16_t)interval->cpu,
        .syscall = (int16_t)(own->syscall_after - 1),
        .abi = own->abi,
        .unplaced_runs = interval->state == STATE_SLEEPING ? own->unplaced_runs : 0,
        .doing = doing_in(activity, own, interval->state),
        .flags = (interval->iowait ? PHASE_IOWAIT : 0) | (interval->waker ? PHASE_WOKEN : 0) |
                 (own->disturbed ? PHASE_NEVER_READY : 0),
    };
}

G_ALWAYS_INLINE static inline void tell(struct activity *activity, const struct thread *thread,
                                        struct thread_activity *own, const struct phase *phase)
{
    if (phase->end_ns < own->told_ns)
        return;
    if (phase->begin_ns > own->told_ns) {
        const struct interval gap = {.state = own->bridging ? STATE_SLEEPING : STATE_UNKNOWN,
                                     .prio = phase->prio,
                                     .cpu = CPU_NONE};
        struct phase unknown = phase_of(activity, own, &gap, phase->begin_ns);
        own->told_ns = unknown.end_ns;
        activity->phase(activity->self, thread, &unknown);
    }
    own->told_ns = phase->end_ns;
    own->bridging = own->disturbed = false;
    own->unplaced_runs = 0;
    activity->phase(activity->self, thread, phase);
}

struct phase activity_open_phase(const struct activity *activity, const struct thread *thread,
                                 uint64_t end_ns)
{
    const struct thread_activity *own = activity_of(activity, thread);
    if (!own)
        return (struct phase){.begin_ns = end_ns, .end_ns = end_ns};
    return phase_of(activity, own, &state_of(activity->state, thread)->open, end_ns);
}

void activity_cut(struct activity *activity, const struct thread *thread, uint64_t now_ns)
{
    struct thread_activity *own = activity_of(activity, thread);
    if (!own || now_ns <= own->told_ns)
        return;
    struct phase phase = activity_open_phase(activity, thread, now_ns);
    tell(activity, thread, own, &phase);
}

/* A packet to the same machine is delivered by a soft interrupt on top of its sender. One from a
 * device follows that device's hard interrupt, on top of anyone. */
static bool is_local_delivery(const struct activity *activity, int at)
{
    const struct cpu_now *cpu = &activity->state->cpus[at];
    return cpu->irq_depth == 1 && cpu->irqs[0].irq == IRQ_NET_RX &&
           cpu->stint.thread->index > THREAD_INDEX_IDLE &&
           !(cpu->stint.thread->flags & THREAD_KERNEL) &&
           cpu->irqs[0].begin_ns > activity->cpus[at].hard_irq_end_ns + SOFT_AFTER_HARD_NS;
}

/* Notes the handler that is running on top of the waker right now. A real-time thread, whose
 * timers have no slack, has wanted a CPU since its timer was due. */
static void note_waking_irq(const struct activity *activity, struct thread_activity *own,
                            const struct interval *sleep, struct phase *phase)
{
    const struct state *state = activity->state;
    phase->flags |= PHASE_WOKEN_BY_IRQ;
    phase->other = IRQ_UNKNOWN;
    for (int at = 0; at < state->cpu_count; at++) {
        const struct cpu_now *cpu = &state->cpus[at];
        if (!cpu->irq_depth || cpu->stint.thread != sleep->waker)
            continue;
        if (is_local_delivery(activity, at)) {
            phase->flags &= (uint8_t)~PHASE_WOKEN_BY_IRQ;
            phase->other = sleep->waker->index;
            return;
        }
        phase->other = cpu->irqs[cpu->irq_depth - 1].irq;
        uint64_t due_ns = phase->other == IRQ_TIMERS ? activity->cpus[at].timer_due_ns : 0;
        own->was_due =
            sleep->prio < PRIO_FIRST_NICE && due_ns > phase->begin_ns && due_ns < phase->end_ns;
        phase->end_ns = own->was_due ? due_ns : phase->end_ns;
        return;
    }
}

/* Follows the median, a step at a time. */
static inline void note_blur(struct activity *activity, uint64_t uncertainty_ns)
{
    uint64_t step_ns = activity->blur_ns / 64 + 1;
    if (activity->blur_ns) {
        activity->blur_ns += uncertainty_ns > activity->blur_ns ? step_ns : 0 - step_ns;
        return;
    }
    activity->blur_ns = MIN(uncertainty_ns, BLUR_FIRST_MOST_NS);
    activity->exact = catalog_fact_number(activity->state->catalog, "exact"); /* a coarse clock */
}

static inline bool is_sampler(const struct thread *thread)
{
    return thread && thread->flags & THREAD_RECORDER && strcmp(thread->name, "stack-sampler") == 0;
}

static inline uint64_t longest_stop_ns(const struct activity *activity)
{
    return STOP_NS + 2 * activity->blur_ns;
}

/* Polls see no wakers, only that a sleep ended while the sampler was at work. */
static inline bool ends_beside_sampler(const struct activity *activity,
                                       const struct interval *sleep)
{
    return !activity->exact &&
           sleep->end_ns - MIN(sleep->end_uncertainty_ns + DISTURBED_RUN_NS, sleep->end_ns) <=
               activity->sampler_ran_ns;
}

/* Whether a thread that the sampler seems to have woken is still only doing its bidding. */
static inline bool is_part_of_stop(const struct activity *activity,
                                   const struct thread_activity *own,
                                   const struct interval *interval)
{
    bool is_brief = interval->end_ns - interval->begin_ns < DISTURBED_RUN_NS;
    if (interval->state == STATE_BLOCKED || (interval->state == STATE_RUNNING && !is_brief))
        return false;
    return activity->exact ||
           interval->begin_ns <=
               own->sighted_ns + longest_stop_ns(activity) + interval->begin_uncertainty_ns ||
           (is_brief && ends_beside_sampler(activity, interval));
}

/* Two kinds of brief run do not end a sleep: one that polls counted without seeing when it was, and
 * one that a sampler made the thread do to get at its stack. True if the interval is taken in. */
static inline bool bridge(const struct activity *activity, struct thread_activity *own,
                          const struct interval *interval)
{
    uint64_t length_ns = interval->end_ns - interval->begin_ns;
    if (interval->next_state == STATE_UNKNOWN)
        return false;
    if (interval->state != STATE_SLEEPING)
        return own->bridging && (own->disturbed ? is_part_of_stop(activity, own, interval)
                                                : length_ns < activity->blur_ns / 8);
    if (!own->bridging && (own->told_ns < interval->begin_ns ||
                           (!activity->exact && length_ns <= longest_stop_ns(activity))))
        return false;
    bool disturbed = own->waiting < WAITING_FOR_LOCK &&
                     ((is_sampler(interval->waker) && !interval->woken_from_irq) ||
                      ends_beside_sampler(activity, interval));
    /* A sleep's stack holds through the stop that got it and the run that ends it, but no more. */
    bool unplaced =
        !activity->exact &&
        interval->end_uncertainty_ns > BLURS_UNPLACED * MAX(activity->blur_ns, POLL_PERIOD_NS) &&
        !(own->blocked_at && own->unplaced_runs >= 2);
    own->disturbed |= disturbed;
    own->unplaced_runs += unplaced && own->unplaced_runs < UINT8_MAX;
    own->bridging |= disturbed || unplaced;
    return disturbed || unplaced;
}

static inline void forget_sleep(const struct activity *activity, struct thread_activity *own)
{
    if (own->blocked_at) {
        own->blocked_at = 0;
        update_place(activity, own);
    }
    if (own->syscall_glimpsed)
        own->syscall_after = 0;
}

static void note_uncertainty(const struct activity *activity, const struct thread_activity *own,
                             const struct interval *interval, struct phase *phase)
{
    uint64_t usual_ns = MIN(interval->begin_uncertainty_ns, activity->blur_ns) +
                        MIN(interval->end_uncertainty_ns, activity->blur_ns);
    phase->uncertainty_ns = (uint32_t)MIN(MIN(interval->begin_uncertainty_ns, UINT32_MAX) +
                                              MIN(interval->end_uncertainty_ns, UINT32_MAX),
                                          UINT32_MAX);
    /* Polls take the moment for which the sampler stops a running thread for a sleep. */
    uint64_t stop_ns = longest_stop_ns(activity);
    bool is_stop = phase_ns(phase) <= stop_ns && (phase->end_ns <= own->sampled_ns + stop_ns ||
                                                  ends_beside_sampler(activity, interval));
    phase->flags |= phase_ns(phase) < usual_ns / 4 || is_stop ? PHASE_DOUBTFUL : 0;
}

static void take_interval(void *self, const struct interval *interval)
{
    struct activity *activity = self;
    struct thread_activity *own = activity_of(activity, interval->thread);
    if (!own)
        return;
    if (interval->state == STATE_RUNNING && interval->end_uncertainty_ns)
        note_blur(activity, interval->end_uncertainty_ns);
    if (!activity->exact && is_sampler(interval->thread))
        activity->sampler_ran_ns = interval->next_state == STATE_RUNNING ? NEVER_NS
                                   : interval->state == STATE_RUNNING    ? interval->end_ns
                                                                         : activity->sampler_ran_ns;
    if ((own->bridging || interval->state == STATE_SLEEPING) && bridge(activity, own, interval))
        return;
    bool ends_sleep = interval->state != STATE_RUNNING || (own->disturbed && !activity->exact);
    struct phase phase = phase_of(activity, own, interval, interval->end_ns);
    if (activity->blur_ns && own->waiting < WAITING_FOR_LOCK)
        note_uncertainty(activity, own, interval, &phase);
    if (interval->state == STATE_RUNNING) {
        phase.flags |= interval->next_state == STATE_READY ? PHASE_LEFT_READY : 0;
    } else if (interval->state == STATE_READY) {
        phase.flags |= interval->next_state == STATE_RUNNING ? PHASE_THEN_RAN : 0;
        own->was_due = false;
    } else {
        if (interval->woken_from_irq ||
            interval->waker == catalog_thread(activity->state->catalog, THREAD_INDEX_IDLE)) {
            note_waking_irq(activity, own, interval, &phase);
        } else if (interval->waker) {
            phase.other = interval->waker->index;
        }
        phase.flags |=
            interval->next_state == STATE_RUNNING || !activity->exact ? PHASE_NEVER_READY : 0;
        phase.flags |= interval->next_state == STATE_UNKNOWN ? PHASE_UNFINISHED : 0;
    }
    tell(activity, interval->thread, own, &phase);
    if (ends_sleep)
        forget_sleep(activity, own);
}

static void take_irq(void *self, const struct irq_span *span)
{
    struct activity *activity = self;
    const struct interval *stint = &activity->state->cpus[span->cpu].stint;
    struct thread_activity *own = activity_of(activity, stint->thread);
    if (span->irq < IRQ_SOFT || span->irq >= IRQ_VECTOR)
        activity->cpus[span->cpu].hard_irq_end_ns = span->end_ns;
    if (!own || span->depth || span->begin_ns < stint->begin_ns)
        return;
    if (span->begin_ns > own->irq_end_ns + IRQS_JOINED_NS)
        activity_cut(activity, stint->thread, span->begin_ns);
    own->irq_end_ns = span->end_ns;
    struct phase phase = phase_of(activity, own, stint, span->end_ns);
    phase.doing = DOING_IRQ;
    phase.other = span->irq;
    tell(activity, stint->thread, own, &phase);
}

/* The end of a wait may be among lost events. Without a thread, it could be anyone's. */
static void forget_waits(struct activity *activity, struct thread_activity *own)
{
    if (own) {
        own->waiting = WAITING_NOT;
        return;
    }
    for (size_t i = 0; activity->threads && i < activity->thread_count; i++)
        activity->threads[i].waiting = WAITING_NOT;
}

/* It is asleep somewhere else now, so what is known of that holds only since the last of the runs
 * that polls counted, and the rest of them were in the sleep before. */
static void end_earlier_sleep(struct activity *activity, const struct thread *thread,
                              struct thread_activity *own)
{
    if (!own->unplaced_runs)
        return;
    struct phase ended = activity_open_phase(
        activity, thread, MAX(state_of(activity->state, thread)->open.begin_ns, own->told_ns));
    ended.unplaced_runs = own->unplaced_runs - 1;
    ended.flags |= PHASE_NEVER_READY;
    ended.uncertainty_ns = (uint32_t)MIN(2 * activity->blur_ns, UINT32_MAX);
    tell(activity, thread, own, &ended);
    own->blocked_at = 0;
}

static uint32_t kernel_key_of(const struct activity *activity, uint32_t channel)
{
    const uint32_t place = places_find(activity->places, 0, channel);
    return place_at(activity->places, place)->kernel_key;
}

static void take_channel(struct activity *activity, const struct thread *thread,
                         struct thread_activity *own, const struct event *event)
{
    char name[THREAD_NAME_SIZE];
    thread_name_from(name, event);
    uint32_t channel = places_channel(activity->places, name);
    if (!channel)
        return;
    /* A run that passed for the sampler's doing was the thread's own, if it sleeps elsewhere now.
     */
    if (own->disturbed && own->channel && !own->unplaced_runs &&
        kernel_key_of(activity, channel) != kernel_key_of(activity, own->channel))
        own->unplaced_runs = 1;
    if (channel != own->channel)
        end_earlier_sleep(activity, thread, own);
    own->channel = channel;
    own->channel_is_old = own->waiting && !own->wait_is_glimpsed;
}

static enum waiting waiting_in(const struct event *begin)
{
    if (begin->as.wait_begin.type == LOCK_SPIN)
        return WAITING_SPINNING;
    if (wait_is_for_lock(begin))
        return begin->as.wait_begin.flags & LOCK_GLIMPSED ? WAITING_IN_OWNED_FUTEX
                                                          : WAITING_FOR_LOCK;
    return begin->as.wait_begin.type == LOCK_FUTEX ? WAITING_IN_FUTEX : WAITING_FOR_WORD;
}

static void take_event(void *self, const struct event *event, const struct thread *thread,
                       bool selected)
{
    struct activity *activity = self;
    struct thread_activity *own = activity_of(activity, thread);
    (void)selected;
    if (event->kind == KIND_IRQ_ENTER)
        activity->cpus[MAX(event->cpu, 0)].timer_due_ns =
            event->as.irq_enter.late_ns ? event->time_ns - event->as.irq_enter.late_ns : 0;
    if (event->kind == KIND_LOSS && event->as.loss.classes & EVENTS_WAITS)
        forget_waits(activity, own);
    if (!own)
        return;
    switch (event->kind) {
    case KIND_WAIT_BEGIN:
        own->wait_is_glimpsed = event->as.wait_begin.flags & LOCK_GLIMPSED;
        if (!own->wait_is_glimpsed)
            activity_cut(activity, thread, event->time_ns);
        own->wait_stack = (uint32_t)event->as.wait_begin.stack;
        own->address = (uint32_t)event->as.wait_begin.lock;
        own->waiting = waiting_in(event);
        break;
    case KIND_WAIT_END:
    case KIND_THREAD_EXIT:
        if (!own->wait_is_glimpsed || event->kind == KIND_THREAD_EXIT)
            activity_cut(activity, thread, event->time_ns);
        own->wait_stack = 0;
        own->channel_is_old = !own->wait_is_glimpsed;
        own->waiting = WAITING_NOT;
        break;
    case KIND_BLOCKED_AT:
        if (event->as.blocked_at.stack != own->blocked_at)
            end_earlier_sleep(activity, thread, own);
        own->blocked_at = (uint32_t)event->as.blocked_at.stack;
        own->sighted_ns = event->time_ns;
        break;
    case KIND_WAIT_CHANNEL:
        take_channel(activity, thread, own, event);
        break;
    case KIND_SAMPLE:
        own->sampled_ns = event->time_ns;
        return;
    case KIND_SYSCALL_ENTER:
    case KIND_SYSCALL_SEEN: /* both start with the same fields */
        if (event->kind == KIND_SYSCALL_SEEN && object_of(activity, own) &&
            object_of(activity, own) != (uint32_t)event->as.syscall_seen.first_argument / 8)
            end_earlier_sleep(activity, thread, own);
        own->syscall_after = (uint16_t)(MIN(event->as.syscall_enter.number, INT16_MAX - 1) + 1);
        own->abi = (uint8_t)event->as.syscall_enter.abi;
        own->syscall_glimpsed = event->kind == KIND_SYSCALL_SEEN;
        own->channel_is_old &= !own->syscall_glimpsed || own->waiting; /* it was read again */
        if (own->syscall_glimpsed && !own->waiting)
            own->address = (uint32_t)event->as.syscall_seen.first_argument;
        break;
    case KIND_SYSCALL_EXIT:
        own->syscall_after = 0;
        return;
    default:
        return;
    }
    update_place(activity, own);
}

/* The state ends the intervals that it knows of, but a wait can be open without one. */
static void take_end(void *self)
{
    struct activity *activity = self;
    for (uint32_t i = 0; i < activity->thread_count; i++)
        if (activity->threads[i].waiting)
            activity_cut(activity, catalog_thread(activity->state->catalog, i), activity->end_ns);
}

static void expect(void *self, const struct thread *thread)
{
    prefetch_bytes(&((struct activity *)self)->threads[thread->index],
                   sizeof(struct thread_activity));
}

void activity_init(struct activity *activity, struct pass *pass, struct places *places,
                   void (*phase)(void *self, const struct thread *thread,
                                 const struct phase *phase),
                   void *self)
{
    static const uint8_t kinds[] = {KIND_WAIT_BEGIN,   KIND_WAIT_END,      KIND_THREAD_EXIT,
                                    KIND_BLOCKED_AT,   KIND_SYSCALL_ENTER, KIND_SYSCALL_EXIT,
                                    KIND_SYSCALL_SEEN, KIND_WAIT_CHANNEL,  KIND_SAMPLE,
                                    KIND_IRQ_ENTER,    KIND_LOSS,          0};
    size_t count = pass->selection->catalog->threads->len;
    *activity = (struct activity){.state = &pass->state,
                                  .places = places,
                                  .self = self,
                                  .phase = phase,
                                  .threads = g_new0(struct thread_activity, count),
                                  .thread_count = count,
                                  .cpus = g_new0(struct cpu_activity, CPU_LIMIT),
                                  .end_ns = pass->selection->end_ns,
                                  .exact = true};
    for (size_t i = 0; i < count; i++)
        activity->threads[i].told_ns = pass->selection->begin_ns;
    pass_add(pass, (struct visitor){activity, kinds, take_event, take_interval, take_irq, take_end,
                                    expect});
}

void activity_free(struct activity *activity)
{
    g_free(activity->threads);
    g_free(activity->cpus);
}

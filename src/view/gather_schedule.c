/* The tracks of CPUs, threads' states, interrupts and gaps. */
#include "base/clock.h"
#include "format/classes.h"
#include "text/labels.h"
#include "view/content.h"

/* A CPU's row takes the style of a thread that runs, sleeps or is not known. */
static enum thread_state cpu_style(const struct thread *thread)
{
    if (thread->index > THREAD_INDEX_IDLE)
        return STATE_RUNNING;
    return thread->index == THREAD_INDEX_IDLE ? STATE_SLEEPING : STATE_UNKNOWN;
}

/* Only a priority that is not the thread's usual one is named. */
static uint32_t unusual_priority(struct content *content, const struct interval *interval)
{
    const struct thread *thread = interval->thread;
    if (interval->prio == thread->prio)
        return 0;
    return content_string(content, priority_label(thread->policy, interval->prio).text);
}

static void take_interval(void *self, const struct interval *interval)
{
    struct content *content = self;
    const struct thread *thread = interval->thread;
    bool running = interval->state == STATE_RUNNING;
    if (running && (interval->end_ns > interval->begin_ns || thread->index > THREAD_INDEX_IDLE))
        CONTENT_ADD(content, track_of(&content->tracks, TRACK_CPU, (uint32_t)interval->cpu, 0),
                    interval->begin_ns, interval->end_ns, cpu_style(thread),
                    content_thread(content, thread), interval->begin_uncertainty_ns);
    if (thread->index <= THREAD_INDEX_IDLE)
        return;
    if (running)
        content_thread_of(content, thread)->run_ns += interval->end_ns - interval->begin_ns;
    bool from_irq = interval->waker && interval->woken_from_irq;
    unsigned style =
        interval->state | (interval->iowait ? ROW_IOWAIT : 0) | (from_irq ? ROW_WOKEN_FROM_IRQ : 0);
    CONTENT_ADD(content, content_track(content, TRACK_THREAD, thread, 0), interval->begin_ns,
                interval->end_ns, style, running ? (uint64_t)interval->cpu : 0,
                from_irq ? 0 : content_thread(content, interval->waker),
                unusual_priority(content, interval), interval->begin_uncertainty_ns);
}

/* Flags the stint that a switch has just ended. If that was not seen, one of no length stands in,
 * so that every switch counts. */
static void take_switch(struct content *content, const struct event *event,
                        const struct thread *thread)
{
    struct track *track = content_track(content, TRACK_THREAD, thread, 0);
    struct buffer *styles = &track->columns[TIME_COLUMNS].varints;
    if (!styles->size || styles->bytes[styles->size - 1] != STATE_RUNNING ||
        track->end_ns != content_time(content, event->time_ns))
        CONTENT_ADD(content, track, event->time_ns, event->time_ns, STATE_RUNNING,
                    (uint64_t)MAX(event->cpu, 0));
    styles->bytes[styles->size - 1] |= ROW_SWITCHED;
}

static uint32_t irq_name(struct content *content, uint64_t irq)
{
    return content_string(content, state_irq_name(&content->pass->state, (uint32_t)irq));
}

static void take_irq(void *self, const struct irq_span *span)
{
    struct content *content = self;
    CONTENT_ADD(content, track_of(&content->tracks, TRACK_IRQ, (uint32_t)span->cpu, span->depth),
                span->begin_ns, span->end_ns, irq_name(content, span->irq));
}

static void take_irq_count(struct content *content, const struct event *event)
{
    uint64_t interval_ns = MAX(event->as.irq_count.interval_ns, 1);
    double rate = (double)event->as.irq_count.count * NS_PER_S / (double)interval_ns;
    struct track *track =
        track_of(&content->tracks, TRACK_IRQ_RATE, irq_name(content, event->as.irq_count.irq), 0);
    track_add_value(track, content_time(content, time_before(event, interval_ns)),
                    (int64_t)MIN(rate + 0.5, INT32_MAX));
    track_add_value(track, content_time(content, event->time_ns), 0);
}

static void take_event(void *self, const struct event *event, const struct thread *thread,
                       bool selected)
{
    struct content *content = self;
    if (event->kind == KIND_SWITCH) {
        if (selected && thread->index > THREAD_INDEX_IDLE)
            take_switch(content, event, thread);
    } else if (event->time_ns < content->selection->begin_ns) {
        return;
    } else if (event->kind == KIND_IRQ_COUNT) {
        take_irq_count(content, event);
    } else {
        uint32_t cpu = event->cpu == CPU_NONE ? CPU_LIMIT : (uint32_t)event->cpu;
        unsigned classes = (unsigned)event->as.loss.classes & EVENTS_ALL;
        CONTENT_ADD(content, track_of(&content->tracks, TRACK_LOSS, cpu, classes),
                    time_before(event, event->as.loss.gap_ns), event->time_ns,
                    content_string(content, classes_text(classes).text), event->as.loss.count);
    }
}

void gather_schedule(struct content *content)
{
    static const uint8_t kinds[] = {KIND_SWITCH, KIND_IRQ_COUNT, KIND_LOSS, 0};
    pass_add(content->pass, (struct visitor){content, kinds, take_event, take_interval, take_irq});
}

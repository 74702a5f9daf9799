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

/* What a CPU did for the threads that the page leaves out. Brief stints are summed, and drawn in a
 * block for each style, so that they take a bounded number of rows however many there are. */
struct other_use {
    uint64_t begin_ns, end_ns;
    uint64_t style_ns[STATE_COUNT];
};

#define OTHER_USES_MOST 100000

static void flush_other_use(struct content *content, uint32_t cpu)
{
    if (cpu >= content->other_uses->len)
        return;
    struct other_use *use = &g_array_index(content->other_uses, struct other_use, cpu);
    for (unsigned style = 0; use->begin_ns < use->end_ns && style < STATE_COUNT; style++) {
        uint64_t begin_ns = use->begin_ns;
        use->begin_ns += use->style_ns[style];
        if (use->style_ns[style])
            CONTENT_ADD(content, track_of(&content->tracks, TRACK_CPU, cpu, 0), begin_ns,
                        use->begin_ns, style, style == STATE_SLEEPING ? THREAD_INDEX_IDLE : 0);
    }
    *use = (struct other_use){0};
}

/* A thread that is left out has the style of one that is ready, which a CPU has no other use for.
 */
static void take_other_stint(void *self, const struct interval *stint)
{
    struct content *content = self;
    const struct selection *selection = content->selection;
    uint64_t brief_ns = (selection->end_ns - selection->begin_ns) / OTHER_USES_MOST;
    uint64_t begin_ns = MAX(stint->begin_ns, selection->begin_ns);
    uint32_t cpu = (uint32_t)stint->cpu;
    enum thread_state style = cpu_style(stint->thread);
    if (stint->end_ns <= begin_ns)
        return;
    if (cpu >= content->other_uses->len)
        g_array_set_size(content->other_uses, cpu + 1);
    struct other_use *use = &g_array_index(content->other_uses, struct other_use, cpu);
    if (use->end_ns != begin_ns || stint->end_ns - use->begin_ns > brief_ns) {
        flush_other_use(content, cpu);
        use->begin_ns = begin_ns;
    }
    use->end_ns = stint->end_ns;
    use->style_ns[style == STATE_RUNNING ? STATE_READY : style] += stint->end_ns - begin_ns;
}

static void flush_other_uses(void *self)
{
    struct content *content = self;
    for (uint32_t cpu = 0; cpu < content->other_uses->len; cpu++)
        flush_other_use(content, cpu);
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
    if (running)
        flush_other_use(content, (uint32_t)interval->cpu);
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
                span->begin_ns, span->end_ns, irq_name(content, span->irq), span->is_resumed,
                span->earlier_ns);
}

static void take_irq_count(struct content *content, const struct event *event)
{
    uint64_t interval_ns = MAX(event->as.irq_count.interval_ns, 1);
    double rate = (double)event->as.irq_count.count * NS_PER_S / (double)interval_ns;
    struct track *track =
        track_of(&content->tracks, TRACK_IRQ_RATE, irq_name(content, event->as.irq_count.irq), 0);
    track_add_value(track, content_time(content, time_before(event, interval_ns)),
                    (int64_t)MIN(rate + 0.5, INT32_MAX), 0);
    track_add_value(track, content_time(content, event->time_ns), 0, event->as.irq_count.count);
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
    content->other_uses = g_array_new(false, true, sizeof(struct other_use));
    pass_add(content->pass, (struct visitor){content, kinds, take_event, take_interval, take_irq,
                                             flush_other_uses, .other_stint = take_other_stint});
}

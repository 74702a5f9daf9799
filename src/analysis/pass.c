#include "analysis/pass.h"

#include "trace/read_ahead.h"

#include <string.h>

static void pass_interval(void *self, const struct interval *interval)
{
    const struct pass *pass = self;
    const struct selection *selection = pass->selection;
    struct interval clipped;
    if (!selection_has_thread(selection, interval->thread)) {
        for (unsigned i = 0; interval->state == STATE_RUNNING && i < pass->visitor_count; i++)
            if (pass->visitors[i].other_stint)
                pass->visitors[i].other_stint(pass->visitors[i].self, interval);
        return;
    }
    if (interval->begin_ns < selection->begin_ns) {
        if (interval->end_ns <= selection->begin_ns)
            return;
        clipped = *interval;
        clipped.begin_ns = selection->begin_ns;
        clipped.begin_uncertainty_ns = 0;
        interval = &clipped;
    }
    for (unsigned left = pass->interval_takers; left; left &= left - 1) {
        const struct visitor *visitor = &pass->visitors[__builtin_ctz(left)];
        visitor->interval(visitor->self, interval);
    }
}

static void pass_irq(void *self, const struct irq_span *span)
{
    const struct pass *pass = self;
    struct irq_span clipped = *span;
    clipped.begin_ns = MAX(span->begin_ns, pass->selection->begin_ns);
    for (unsigned i = 0; i < pass->visitor_count && clipped.begin_ns <= clipped.end_ns; i++)
        if (pass->visitors[i].irq)
            pass->visitors[i].irq(pass->visitors[i].self, &clipped);
}

void pass_init(struct pass *pass, const struct selection *selection)
{
    *pass = (struct pass){.selection = selection, .purpose = "reading"};
    state_init(&pass->state, selection->catalog,
               &(struct state_observer){pass, pass_interval, pass_irq});
}

void pass_add(struct pass *pass, struct visitor visitor)
{
    g_assert(pass->visitor_count < PASS_MOST_VISITORS);
    uint16_t bit = (uint16_t)(1U << pass->visitor_count);
    pass->visitors[pass->visitor_count++] = visitor;
    if (visitor.interval)
        pass->interval_takers |= bit;
    for (int kind = 1; visitor.event && kind < KIND_LIMIT; kind++)
        if (!visitor.kinds || strchr((const char *)visitor.kinds, kind))
            pass->takers[kind] |= bit;
}

static inline void take(struct pass *pass, const struct event *event, bool in_range)
{
    const struct thread *thread = state_apply(&pass->state, event);
    if (event->kind == KIND_LOSS && in_range) {
        pass->lost += MAX(event->as.loss.count, 1);
        pass->lost_classes |= (unsigned)event->as.loss.classes;
    }
    for (unsigned left = pass->takers[event->kind]; left; left &= left - 1) {
        const struct visitor *visitor = &pass->visitors[__builtin_ctz(left)];
        visitor->event(visitor->self, event, thread,
                       in_range && selection_has_thread(pass->selection, thread));
    }
}

void pass_put(struct pass *pass, const struct event *event)
{
    take(pass, event, true);
}

/* A thread's index is itself not in the cache, so visitors are told of the one before. */
static void expect_thread(struct pass *pass, uint32_t tid)
{
    const struct thread *thread = pass->state.recent[tid % RECENT_THREADS];
    const struct thread **lately = &pass->met_lately[tid % PASS_THREADS_IN_CACHE];
    if (!thread || *lately == thread)
        return;
    __builtin_prefetch(thread);
    const struct thread *before = pass->expected;
    pass->expected = *lately = thread;
    if (!before)
        return;
    prefetch_bytes(state_of(&pass->state, before), sizeof(struct thread_now));
    for (unsigned i = 0; i < pass->visitor_count; i++)
        if (pass->visitors[i].expect)
            pass->visitors[i].expect(pass->visitors[i].self, before);
}

static void take_run(struct pass *pass, const struct event_run *run)
{
    enum {
        EVENTS_AHEAD = 16
    };
    uint64_t begin_ns = pass->selection->begin_ns;
    bool is_crowded = pass->selection->catalog->threads->len > PASS_THREADS_IN_CACHE;
    for (const struct event *event = run->events, *end = event + run->count; event < end; event++) {
        /* The first field of both kinds is the thread that comes. */
        if (is_crowded && end - event > EVENTS_AHEAD &&
            (event[EVENTS_AHEAD].kind == KIND_SWITCH || event[EVENTS_AHEAD].kind == KIND_WAKEUP))
            expect_thread(pass, (uint32_t)event[EVENTS_AHEAD].as.field[0]);
        bool in_range = event->time_ns >= begin_ns;
        take(pass, event, in_range);
        if (!in_range)
            pass->missed_before = pass->state.missed_switches;
    }
}

void pass_run(struct pass *pass)
{
    const struct selection *selection = pass->selection;
    struct read_ahead *reader = read_ahead_new(
        selection->trace, pass->from_start ? 0 : selection->begin_ns, selection->end_ns);
    double share_told = 0;
    for (const struct event_run *run; !pass->stopped && (run = read_ahead_next(reader));) {
        take_run(pass, run);
        if (selection->progress && run->share_read > share_told && run->share_read < 1)
            selection->progress(pass->purpose, share_told = run->share_read);
    }
    read_ahead_free(reader);
    if (selection->progress)
        selection->progress(pass->purpose, 1);

    /* At the end of the trace, one that is still open may only have lost its exit. */
    if (selection->end_ns < selection->trace->end_ns && !pass->stopped)
        state_cut_irqs(&pass->state, selection->end_ns);
    state_cut(&pass->state, selection->end_ns);
    for (unsigned i = 0; i < pass->visitor_count; i++)
        if (pass->visitors[i].end)
            pass->visitors[i].end(pass->visitors[i].self);
}

void pass_free(struct pass *pass)
{
    state_free(&pass->state);
}

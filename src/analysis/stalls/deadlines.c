/* The spans of stint.h that miss their deadlines. */
#include "analysis/stalls/watch.h"

#define SPAN_DEPTH_MOST 64

static void judge_span(struct finder *finder, const struct thread *thread,
                       const struct deadline_span *span, uint64_t end_ns)
{
    struct stall stall = {.thread = thread,
                          .prio = finder->watches[thread->index].prio,
                          .symptom = SYMPTOM_DEADLINE,
                          .begin_ns = span->begin_ns,
                          .end_ns = end_ns,
                          .expected_ns = span->deadline_ns};
    if (end_ns <= span->begin_ns || stall_duration_ns(&stall) <= span->deadline_ns ||
        end_ns < finder->stalls->selection->begin_ns)
        return;
    if (stall_duration_ns(&stall) < finder->kept_from_ns) {
        finder->stalls->omitted++;
    } else if (finder_explain(finder, &stall, span->deadline_ns, 1)) {
        stall.span = g_string_chunk_insert_const(finder->stalls->names, span->name);
        finder_keep(finder, &stall);
    }
}

void end_spans(struct finder *finder, const struct thread *thread, uint64_t depth, uint64_t end_ns,
               bool seen)
{
    struct thread_watch *watch = &finder->watches[thread->index];
    while (watch->spans && watch->spans->len) {
        const struct deadline_span *span =
            &g_array_index(watch->spans, struct deadline_span, watch->spans->len - 1);
        if (span->depth < depth)
            break;
        if (seen) {
            activity_cut(&finder->activity, thread, end_ns);
            close_stretch(finder, thread, watch);
            judge_span(finder, thread, span, end_ns);
        }
        g_array_set_size(watch->spans, watch->spans->len - 1);
    }
}

void begin_span(struct finder *finder, const struct thread *thread, const struct event *event)
{
    struct thread_watch *watch = &finder->watches[thread->index];
    struct deadline_span span = {event->as.span_begin.depth, event->time_ns,
                                 event->as.span_begin.deadline_ns};
    end_spans(finder, thread, span.depth, event->time_ns, false);
    if (!span.deadline_ns || (watch->spans && watch->spans->len == SPAN_DEPTH_MOST))
        return;
    activity_cut(&finder->activity, thread, event->time_ns);
    close_stretch(finder, thread, watch);
    thread_name_from(span.name, event);
    if (!watch->spans)
        watch->spans = g_array_new(false, false, sizeof span);
    g_array_append_val(watch->spans, span);
}

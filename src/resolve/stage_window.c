/* Cuts a flight recorder's trace to the window that is whole.
 *
 * Its oldest segment also holds what a few rings had left over from the segment before. What those
 * records say of that time is partial, so they go; what they say of later times is moved up. */
#include "resolve/stage.h"

struct window {
    struct stage stage;
    bool asked;
    uint64_t from_ns;
};

static bool is_momentary(enum kind kind)
{
    return kind == KIND_SWITCH || kind == KIND_WAKEUP || kind == KIND_IRQ_ENTER ||
           kind == KIND_IRQ_EXIT || kind == KIND_IRQ_COUNT || kind == KIND_SWITCH_COUNT ||
           kind == KIND_SAMPLE || kind == KIND_LOSS || kind == KIND_MARK ||
           kind == KIND_SPAN_BEGIN || kind == KIND_THREAD_STATE;
}

static uint64_t start_ns(struct stage *stage)
{
    struct window *window = (struct window *)stage;
    if (!window->asked)
        window->from_ns = catalog_fact_number(resolver_catalog(stage->resolver), "window_from_ns");
    window->asked = true;
    return window->from_ns;
}

static void push(struct stage *stage, struct event *event)
{
    const uint64_t from_ns = start_ns(stage);
    if (event->time_ns < from_ns && is_momentary(event->kind))
        return;
    event->time_ns = MAX(event->time_ns, from_ns);
    stage_pass(stage, event);
}

static void push_calls(struct stage *stage, struct plain_call *calls, size_t count)
{
    const uint64_t from_ns = start_ns(stage);
    for (size_t i = 0; i < count && calls[i].time_ns < from_ns; i++)
        calls[i].time_ns = from_ns;
    stage_pass_calls(stage, calls, count);
}

const struct stage_type stage_window = {
    .size = sizeof(struct window),
    .push = push,
    .push_calls = push_calls,
};

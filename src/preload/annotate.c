/* The other side of stint.h. */
#include "preload/checks.h"
#include "preload/internal.h"

#include "stint.h"

#include <string.h>

static void annotate(int what, const char *name, int64_t value)
{
    struct preload_thread *thread = preload_enter(EVENTS_PRELOADED);
    if (!thread)
        return;
    struct event event = preload_event(thread, KIND_MARK);
    if (name)
        event_set_data(&event, name, strnlen(name, STINT_NAME_MOST));
    if (what == STINT_COUNTER) {
        event.kind = KIND_COUNTER;
        event.as.counter.value = value;
    } else if (what == STINT_BEGIN) {
        event.kind = KIND_SPAN_BEGIN;
        event.as.span_begin.depth = thread->span_depth++;
        event.as.span_begin.deadline_ns = value > 0 ? (uint64_t)value : 0;
    } else if (what == STINT_END && thread->span_depth) {
        event.kind = KIND_SPAN_END;
        event.as.span_end.depth = --thread->span_depth;
    }
    if (event.kind != KIND_MARK || what == STINT_MARK)
        preload_put_watched(thread, &event);
    preload_leave(thread);
}

PRELOAD_EXPORT long fpathconf(int fd, int name)
{
    if (fd == -1 && name == STINT_HANDSHAKE)
        return (long)annotate;
    const long answer = fd == -1 ? checks_answer(name) : 0;
    return answer ? answer : PRELOAD_REAL(fpathconf)(fd, name);
}

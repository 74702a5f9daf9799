/* The records that a snapshot repeats because the table of kinds marks them OPEN or LATEST: held
 * locks, waits and spans in progress, names of locks and interrupts. */
#ifndef STINT_TRACE_KEPT_H
#define STINT_TRACE_KEPT_H

#include "format/plain_call.h"
#include "trace/catalog.h"

/* Zeroed, it is empty. */
struct kept {
    GPtrArray *open;    /* by thread index: NULL, or a GArray of struct event, oldest first */
    GHashTable *latest; /* a set of struct kept_latest */
    size_t count;
};

void kept_take(struct kept *kept, const struct event *event, const struct thread *thread);

/* Takes in the next event, which is of `thread`. */
static inline void kept_apply(struct kept *kept, const struct event *event,
                              const struct thread *thread)
{
    if (kind_shapes[event->kind].keep != KEEP_NONE ||
        kind_shapes[event->kind - 1].keep == KEEP_OPEN || event->kind == KIND_THREAD_EXIT)
        kept_take(kept, event, thread);
}

/* The same for calls, which are all of `thread`. */
void kept_take_calls(struct kept *kept, const struct plain_call *calls, size_t count,
                     const struct thread *thread);

/* Passes each kept record, with its own time, to `put`. */
void kept_snapshot(const struct kept *kept, void (*put)(void *context, const struct event *),
                   void *context);
void kept_free(struct kept *kept);

#endif

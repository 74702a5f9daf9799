/* Pairs the events that begin and end something in a thread, and names it. */
#ifndef STINT_ANALYSIS_SLICES_H
#define STINT_ANALYSIS_SLICES_H

#include "analysis/locks.h"

/* A thread's slices of one type nest. */
enum slice_type {
    SLICE_SPAN, /* of stint.h */
    SLICE_CALL,
    SLICE_WAIT,
    SLICE_SYSCALL,
    SLICE_TYPES,
};

struct slice {
    enum slice_type type;
    const struct thread *thread;
    uint64_t begin_ns, end_ns; /* cut to the range */
    const char *name; /* of the span, function, lock or call; it lasts as long as the slices */
    uint32_t name_id; /* small, and equal for equal names */
    uint32_t stack;   /* of a wait */
    uint8_t lock_type;
    bool is_of_kernel;                   /* a call of one of its functions */
    const struct thread *holder, *waker; /* of a wait; or NULL */
    uint64_t deadline_ns;                /* of a span; or 0 */
    uint64_t key;
};

struct slice_observer {
    void *self;
    /* Either may be NULL. They are called as the events come, for the selected threads. */
    void (*begin)(void *self, const struct slice *slice);
    void (*end)(void *self, const struct slice *slice);
};

struct slices *slices_new(struct pass *pass, struct slice_observer observer);
void slices_free(struct slices *slices);

/* "span", "call", "wait" or "syscall". */
const char *slice_type_name(enum slice_type type);

/* Whether it is a wait for a lock that another thread held, at a selected stack. */
static inline bool slice_is_contention(const struct slice *slice, const struct selection *selection)
{
    return slice->type == SLICE_WAIT && lock_type_is_contended(slice->lock_type) &&
           selection_has_stack(selection, slice->stack);
}

#endif

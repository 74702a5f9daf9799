/* Reads a STACK_COPY record, unwinds it and names its frames. */
#ifndef STINT_RESOLVE_STACK_COPY_H
#define STINT_RESOLVE_STACK_COPY_H

#include "resolve/namer.h"

#define STACK_FRAMES_MOST 1024

struct named_copy {
    uint32_t user_stack;
    bool unfinished; /* a better copy of some file might give more of it */
    size_t kernel_frames;
    uint64_t kernel[KERNEL_FRAMES_MOST]; /* innermost first */
};

/* False if the record is malformed. */
bool stack_copy_name(struct namer *namer, struct spaces *spaces, const struct event *copy,
                     struct named_copy *named);

/* Whether `event` is the record whose stack a copy of that thread and time is. */
static inline bool follows_copy(const struct event *event, int32_t tid, uint64_t time_ns)
{
    return (event->kind == KIND_SAMPLE || event->kind == KIND_BLOCKED_AT) && event->tid == tid &&
           event->time_ns == time_ns;
}

#endif

/* One step on the way from raw records to events.
 *
 * resolver.c lists the stages in the order in which records pass through them. Before stage_order
 * they come as they were recorded, and a stage that holds some back must hold back the HORIZON
 * records with them; after it they are in time order. Whatever has a RAW kind at the end is
 * dropped. */
#ifndef STINT_RESOLVE_STAGE_H
#define STINT_RESOLVE_STAGE_H

#include "resolve/resolver.h"

/* The first member of each stage's own structure. */
struct stage {
    const struct stage_type *type;
    struct resolver *resolver;
    /* For each kind, the next stage that takes it. */
    struct stage *next[KIND_LIMIT];
};

struct stage_type {
    size_t size; /* of the stage's structure, which starts zeroed */
    /* The kinds that it takes, ended by 0; others go past it. NULL takes all. */
    const uint8_t *kinds;
    /* It may change the event, and passes on what it likes. The data lasts only for the call. */
    void (*push)(struct stage *stage, struct event *event);
    /* Each of these may be NULL. `finish` passes on what is still held. */
    void (*init)(struct stage *stage);
    void (*finish)(struct stage *stage);
    void (*free)(struct stage *stage);
    /* Does the work of `push` for one or more calls. Without it, `push` gets each. */
    void (*push_calls)(struct stage *stage, struct plain_call *calls, size_t count);
};

static inline void stage_pass(struct stage *stage, struct event *event)
{
    struct stage *next = stage->next[event->kind];
    next->type->push(next, event);
}

/* They go the way of CALL_ENTER, so a stage that takes CALL_EXIT must take that too. */
void stage_pass_calls(struct stage *stage, struct plain_call *calls, size_t count);

struct catalog *resolver_catalog(const struct resolver *resolver);
const struct resolve_options *resolver_options(const struct resolver *resolver);
/* Whether the recording was made on this machine, so that its /proc and /tmp say something. */
bool resolver_is_on_target(const struct resolver *resolver);
/* The instance of another stage. */
struct stage *resolver_stage(const struct resolver *resolver, const struct stage_type *type);
/* Tells the user, once, and keeps the line in the trace. */
void resolver_notice(struct resolver *resolver, const char *format, ...) PRINTF_LIKE(2);

#endif

/* One step on the way from raw records to events.
 *
 * A file stage_NAME.c defines `const struct stage_type stage_NAME`, and the build lists it. Records
 * pass through the stages by rank. Before RANK_ORDER they come as they were recorded, and a stage
 * that holds some back must hold back the HORIZON records with them; after it they are in time
 * order. Whatever has a RAW kind at the end is dropped. */
#ifndef STINT_RESOLVE_STAGE_H
#define STINT_RESOLVE_STAGE_H

#include "resolve/resolver.h"

enum stage_rank {
    RANK_EXPAND = 10, /* packed or target-specific records to ordinary ones */
    RANK_CLOCKS = 20,
    RANK_SOLVE = 30, /* observations to switches */
    RANK_ORDER = 40,
    RANK_NAMES = 50,  /* needs the mappings, and raw addresses */
    RANK_STACKS = 60, /* fields of type S and P become catalog stacks */
};

/* The first member of each stage's own structure. */
struct stage {
    const struct stage_type *type;
    struct resolver *resolver;
    /* For each kind, the next stage that takes it. */
    struct stage *next[KIND_LIMIT];
};

struct stage_type {
    int rank;    /* an enum stage_rank, or between two */
    size_t size; /* of the stage's structure, which starts zeroed */
    /* The kinds that it takes, ended by 0; others go past it. NULL takes all. */
    const uint8_t *kinds;
    /* It may change the event, and passes on what it likes. The data lasts only for the call. */
    void (*push)(struct stage *stage, struct event *event);
    /* Each of these may be NULL. `finish` passes on what is still held. */
    void (*init)(struct stage *stage);
    void (*finish)(struct stage *stage);
    void (*free)(struct stage *stage);
};

static inline void stage_pass(struct stage *stage, struct event *event)
{
    struct stage *next = stage->next[event->kind];
    next->type->push(next, event);
}

struct catalog *resolver_catalog(const struct resolver *resolver);
const struct resolve_options *resolver_options(const struct resolver *resolver);
/* The instance of another stage. */
struct stage *resolver_stage(const struct resolver *resolver, const struct stage_type *type);
/* Tells the user, once, and keeps the line in the trace. */
void resolver_notice(struct resolver *resolver, const char *format, ...) PRINTF_LIKE(2);

#endif

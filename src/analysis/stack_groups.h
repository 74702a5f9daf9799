/* Threads grouped by where they are, from a live stream of their stacks. */
#ifndef STINT_ANALYSIS_STACK_GROUPS_H
#define STINT_ANALYSIS_STACK_GROUPS_H

#include "trace/state.h"

/* The stacks that read the same, though their addresses may differ. */
struct stack_group {
    uint32_t stack;
    bool running;
    unsigned count;
    GPtrArray *threads;
};

struct stack_groups {
    struct catalog *catalog; /* owned */
    GPtrArray *all;          /* struct stack_group */
    unsigned count;          /* of stacks */

    bool with_kernel;
    struct state state; /* keeps the threads' names */
    GHashTable *by_text;
};

void stack_groups_init(struct stack_groups *groups, bool with_kernel);
/* The `put` of an event sink. */
void stack_groups_take(void *self, const struct event *event);
/* The commonest first, and the threads of each by id. */
void stack_groups_sort(const struct stack_groups *groups);
/* Whether a waiting thread that was not stopped has too few registers to be unwound. */
bool stack_groups_need_stops(const struct stack_groups *groups);
void stack_groups_free(struct stack_groups *groups);

#endif

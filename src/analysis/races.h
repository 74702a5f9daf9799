/* The data races that the checker in a program has found. Those between the same two lines, on the
 * same variable, are one finding, which describes the first. */
#ifndef STINT_ANALYSIS_RACES_H
#define STINT_ANALYSIS_RACES_H

#include "analysis/pass.h"

#define RACE_KIND_NAME "race"

struct race_lock {
    char *variable; /* or "" */
    uint64_t address;
    enum lock_type type;
    uint32_t site; /* where it was taken */
};

struct race_access {
    const struct thread *thread; /* NULL if it is forgotten */
    uint32_t stack;              /* of the earlier access, only the place itself */
    unsigned flags;              /* enum access_flag */
    GArray *locks;               /* struct race_lock: those that were held */
};

struct race {
    uint64_t time_ns, count;
    uint64_t address;
    /* What is there: a variable, as "name" or "name+0x10"; a heap block; or a thread's stack. */
    char *variable; /* or "" */
    uint64_t block, block_size;
    uint32_t allocated_at;
    const struct thread *stack_thread;
    struct race_access accesses[2]; /* the one at time_ns, and the earlier one */
};

/* How far into its variable or block a race is. */
uint64_t race_offset(const struct race *race);
/* The length of its variable's name, without the offset. */
int race_variable_length(const struct race *race);

struct races {
    GPtrArray *findings; /* struct race *, in order of time */
};

struct races *races_new(struct pass *pass);
void races_free(struct races *races);

#endif

/* Which total each address of each process counts towards. */
#ifndef STINT_ANALYSIS_LOCKS_REGISTRY_H
#define STINT_ANALYSIS_LOCKS_REGISTRY_H

#include "analysis/locks/order.h"

/* One program image: an exec begins another. */
struct lock_process {
    const struct thread *main;
    struct idmap names;      /* by address: one that LOCK_NAME gave, until it is next used */
    struct idmap totals;     /* by address */
    struct idmap handles;    /* pthread_t to thread */
    struct idmap conditions; /* by address, while they are waited on; the values are for g_free() */
    struct lock_order *order;
    bool tells_nesting; /* it has LOCK_NOTE records, which are better than working it out */
};

struct lock_registry {
    const struct catalog *catalog;
    GPtrArray *totals;
    GHashTable *by_name;
    struct idmap current; /* by pid */
    GPtrArray *processes;
    GString *key;
};

void registry_init(struct lock_registry *registry, const struct catalog *catalog);
void registry_free(struct lock_registry *registry);

struct lock_process *registry_add_process(struct lock_registry *registry,
                                          const struct thread *thread);
/* Frees what a process holds, but not the structure, whose address stays its identity. */
void lock_process_clear(struct lock_process *process);

static inline struct lock_process *registry_process(struct lock_registry *registry,
                                                    const struct thread *thread)
{
    struct lock_process *process = idmap_get(&registry->current, (uint32_t)thread->pid);
    return process ? process : registry_add_process(registry, thread);
}

/* Takes in a LOCK_NAME. */
void registry_name(struct lock_process *process, const struct event *naming);

/* The lock at `address`. A LOCK_COUNT brings its own `name`; else that is NULL. */
struct lock_total *registry_find(struct lock_registry *registry, struct lock_process *process,
                                 uint64_t address, unsigned type, const char *name, size_t size);

static inline void time_total_add(struct time_total *total, const struct lock_interval *interval)
{
    uint64_t duration_ns = interval->end_ns - interval->begin_ns;
    total->sum_ns += duration_ns;
    if (!total->count++ || duration_ns > total->worst_ns) {
        total->worst_ns = duration_ns;
        total->worst_begin_ns = interval->begin_ns;
        total->worst_thread = interval->thread;
    }
}

#endif

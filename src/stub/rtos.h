/* An RTOS's tasks, read from the target's memory through the types in the ELF's debug data. */
#ifndef STINT_STUB_RTOS_H
#define STINT_STUB_RTOS_H

#include "format/kinds.h"
#include "stub/target.h"

struct rtos {
    const struct rtos_type *type; /* NULL if the ELF has no kernel that is known */
    struct module *elf;
    /* Each of so many cores has a pointer to its running task, the first at `current`. */
    uint64_t cores, current, core_size;
    struct member_layout name, priority; /* of size 0 without debug data */
    enum policy policy;
};

struct rtos_task {
    uint64_t address;
    char name[32]; /* empty if it cannot be read */
    int priority;
    bool is_idle;
};

void rtos_find(struct rtos *rtos, struct module *elf);

bool rtos_is_idle(const struct rtos *rtos, const char *name);

/* For both, the target is stopped. */
struct rtos_task rtos_read_task(const struct rtos *rtos, struct target *target, uint64_t address);

/* False if the kernel does not run on that core, or not yet. */
bool rtos_running_task(const struct rtos *rtos, struct target *target, unsigned core,
                       struct rtos_task *task);

#endif

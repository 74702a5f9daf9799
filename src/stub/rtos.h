/* An RTOS's tasks, read from the target's memory through the types in the ELF's debug data. */
#ifndef STINT_STUB_RTOS_H
#define STINT_STUB_RTOS_H

#include "format/kinds.h"
#include "stub/target.h"

struct rtos {
    const struct rtos_type *type;        /* NULL if the ELF has no kernel that is known */
    uint64_t current;                    /* the address of the pointer to the running task, or 0 */
    struct member_layout name, priority; /* of size 0 without debug data */
    enum policy policy;
};

struct rtos_task {
    uint64_t address;
    char name[32]; /* empty if it cannot be read */
    unsigned priority;
    bool is_idle;
};

void rtos_find(struct rtos *rtos, struct module *elf);

bool rtos_is_idle(const struct rtos *rtos, const char *name);

/* The target is stopped. */
struct rtos_task rtos_read_task(const struct rtos *rtos, struct target *target, uint64_t address);

#endif

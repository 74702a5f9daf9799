#include "stub/rtos.h"

#include <string.h>

/* Another kernel is one more row. */
static const struct rtos_type {
    const char *symbol; /* that shows the kernel, as linked */
    bool points_to_current;
    const char *task, *name, *priority;
    enum policy policy;
    const char *idle_name;
} types[] = {
    {"pxCurrentTCB", true, "tskTaskControlBlock", "pcTaskName", "uxPriority", POLICY_RTOS_INVERTED,
     "IDLE"},
    {"_ZN18Cyg_Scheduler_Base14current_threadE", true, "Cyg_Thread", "name", "priority",
     POLICY_RTOS, "Idle Thread"},
    {"stint_probe_run", false, "stint_job", "name", "", POLICY_RTOS, NULL},
};

void rtos_find(struct rtos *rtos, struct module *elf)
{
    *rtos = (struct rtos){0};
    for (const struct rtos_type *type = types; type < types + COUNT_OF(types); type++) {
        uint64_t address;
        if (!module_find_symbol(elf, type->symbol, &address, NULL))
            continue;
        *rtos = (struct rtos){type, type->points_to_current ? address : 0, .policy = type->policy};
        if (!module_find_member(elf, type->task, type->name, &rtos->name))
            rtos->name.size = 0;
        if (!module_find_member(elf, type->task, type->priority, &rtos->priority))
            rtos->priority.size = 0;
        return;
    }
}

bool rtos_is_idle(const struct rtos *rtos, const char *name)
{
    return rtos->type && g_strcmp0(name, rtos->type->idle_name) == 0;
}

struct rtos_task rtos_read_task(const struct rtos *rtos, struct target *target, uint64_t address)
{
    struct rtos_task task = {address};
    uint64_t name_address = address + rtos->name.offset;
    size_t name_size = MIN(rtos->name.size, sizeof task.name - 1);
    uint64_t priority;
    if (rtos->name.is_pointer) {
        bool is_read = target_read_number(target, name_address, name_size, &name_address);
        name_size = is_read && name_address ? sizeof task.name - 1 : 0;
    }
    if (!target_read(target, name_address, task.name, name_size))
        task.name[0] = '\0';
    if (rtos->priority.size &&
        target_read_number(target, address + rtos->priority.offset, rtos->priority.size, &priority))
        task.priority = (uint8_t)priority;
    task.is_idle = rtos_is_idle(rtos, task.name);
    return task;
}

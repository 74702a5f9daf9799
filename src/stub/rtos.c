#include "stub/rtos.h"

#include <string.h>

/* A member of a struct, which may lie in another struct's member. */
struct member_path {
    const char *type, *member, *inner_type, *inner_member;
};

#define FREERTOS_TASKS                                                                 \
    .name = {"tskTaskControlBlock", "pcTaskName"},                                     \
    .priority = {"tskTaskControlBlock", "uxPriority"}, .policy = POLICY_RTOS_INVERTED, \
    .idle_name = "IDLE"

/* Another kernel is one more row. */
static const struct rtos_type {
    const char *symbol; /* that shows the kernel, as linked */
    /* It points to each core's running task, unless it has no such pointer or `cores` leads there.
     */
    bool lacks_current;
    struct member_path cores, name, priority;
    bool has_signed_priority;
    enum policy policy;
    const char *idle_name;     /* with several cores, a number follows */
    const char *idle_variable; /* for idle tasks without a name */
    /* Where there is no idle task: a variable that is 0 once the scheduler runs. */
    const char *starting;
} types[] = {
    {"pxCurrentTCB", FREERTOS_TASKS},
    {"pxCurrentTCBs", FREERTOS_TASKS},
    {"_ZN18Cyg_Scheduler_Base14current_threadE", .name = {"Cyg_Thread", "name"},
     .priority = {"Cyg_Thread", "priority"}, .policy = POLICY_RTOS, .idle_name = "Idle Thread"},
    {"_tx_thread_current_ptr", .name = {"TX_THREAD_STRUCT", "tx_thread_name"},
     .priority = {"TX_THREAD_STRUCT", "tx_thread_priority"}, .policy = POLICY_RTOS,
     .starting = "_tx_thread_system_state"},
    {"_kernel", .cores = {"z_kernel", "cpus", "_cpu", "current"}, .name = {"k_thread", "name"},
     .priority = {"k_thread", "base", "_thread_base", "prio"}, .has_signed_priority = true,
     .policy = POLICY_RTOS, .idle_name = "idle", .idle_variable = "z_idle_threads"},
    {"stint_probe_run", .lacks_current = true, .name = {"stint_job", "name"},
     .policy = POLICY_RTOS},
};

static struct member_layout find_member(struct module *elf, const struct member_path *path)
{
    struct member_layout outer, inner;
    if (!path->type || !module_find_member(elf, path->type, path->member, &outer))
        return (struct member_layout){0};
    if (!path->inner_type)
        return outer;
    if (!module_find_member(elf, path->inner_type, path->inner_member, &inner))
        return (struct member_layout){0};
    inner.offset += outer.offset;
    return inner;
}

static bool find_current(struct rtos *rtos, const struct rtos_type *type)
{
    const struct member_path *cores = &type->cores;
    uint64_t size;
    if (!module_find_symbol(rtos->elf, type->symbol, &rtos->current, &size))
        return false;
    rtos->core_size = module_abi(rtos->elf).word_bytes;
    if (cores->type) {
        struct member_layout first = find_member(rtos->elf, cores);
        if (!first.size)
            return false;
        rtos->current += first.offset;
        size = find_member(rtos->elf, &(struct member_path){cores->type, cores->member}).size;
        rtos->core_size = find_member(rtos->elf, &(struct member_path){cores->inner_type}).size;
    }
    rtos->cores = type->lacks_current || !rtos->core_size ? 0 : MAX(size / rtos->core_size, 1);
    return true;
}

void rtos_find(struct rtos *rtos, struct module *elf)
{
    for (const struct rtos_type *type = types; type < types + COUNT_OF(types); type++) {
        *rtos = (struct rtos){type, elf, .policy = type->policy};
        if (!find_current(rtos, type))
            continue;
        rtos->name = find_member(elf, &type->name);
        rtos->priority = find_member(elf, &type->priority);
        return;
    }
    *rtos = (struct rtos){.elf = elf};
}

bool rtos_is_idle(const struct rtos *rtos, const char *name)
{
    const char *idle = rtos->type ? rtos->type->idle_name : NULL;
    if (!idle || !g_str_has_prefix(name, idle))
        return false;
    name += strlen(idle);
    return !name[rtos->cores > 1 ? strspn(name, " 0123456789") : 0];
}

/* Zephyr keeps no names unless it is told to, but its threads are mostly variables. */
static void name_after_variable(const struct rtos *rtos, struct rtos_task *task)
{
    static const char made_by_zephyr[] = "_k_thread_obj_";
    uint64_t offset;
    const char *name = module_variable(rtos->elf, task->address, &offset);
    if (!name)
        return;
    task->is_idle = rtos->type && g_strcmp0(name, rtos->type->idle_variable) == 0;
    if (g_str_has_prefix(name, made_by_zephyr))
        name += strlen(made_by_zephyr);
    if (!offset)
        g_strlcpy(task->name, name, sizeof task->name);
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
        task.priority = (int)(priority & 0xff) -
                        (rtos->type->has_signed_priority && priority & 0x80 ? 0x100 : 0);
    task.is_idle = rtos_is_idle(rtos, task.name);
    if (!*task.name)
        name_after_variable(rtos, &task);
    return task;
}

bool rtos_running_task(const struct rtos *rtos, struct target *target, unsigned core,
                       struct rtos_task *task)
{
    uint64_t address, is_starting;
    if (core >= rtos->cores || !target_read_number(target, rtos->current + core * rtos->core_size,
                                                   target->abi.word_bytes, &address))
        return false;
    if (address) {
        *task = rtos_read_task(rtos, target, address);
        return true;
    }
    *task = (struct rtos_task){.is_idle = true};
    return rtos->type->starting &&
           module_find_symbol(rtos->elf, rtos->type->starting, &address, NULL) &&
           target_read_number(target, address, sizeof(uint32_t), &is_starting) && !is_starting;
}

#include "symbols/paths.h"

/* Enough for the largest functions, such as an interpreter's loop. */
enum {
    MAX_INSTRUCTIONS = 40000
};

void paths_start(struct paths *paths, const struct code *code, uint64_t address)
{
    machine_start(&paths->machine, code, address);
    paths->step = flow(FLOW_NEXT);
    paths->visited = (struct idmap){0};
    g_queue_init(&paths->waiting);
}

static struct machine *fork_machine(const struct machine *machine)
{
    return g_memdup2(machine, sizeof(*machine));
}

/* Queues the other outcomes of the last step. False if the current path does not go on now. */
static bool follow(struct paths *paths)
{
    struct machine *machine = &paths->machine, *other;
    switch (paths->step.flow) {
    case FLOW_JUMP:
        machine->address = paths->step.target;
        return true;
    case FLOW_BRANCH:
        other = fork_machine(machine);
        other->address = paths->step.target;
        g_queue_push_head(&paths->waiting, other);
        return true;
    case FLOW_UNDECIDED:
        other = fork_machine(machine);
        other->flags &= (uint16_t)paths->step.target;
        machine->flags &= (uint16_t)~paths->step.target;
        g_queue_push_head(&paths->waiting, other);
        return true;
    case FLOW_CALL:
        g_queue_push_tail(&paths->waiting, fork_machine(machine));
        return false;
    case FLOW_RETURN:
    case FLOW_INDIRECT:
    case FLOW_STOP:
        return false;
    default:
        return true;
    }
}

static bool visit(struct paths *paths)
{
    uint64_t key = paths->machine.address ^ (uint64_t)paths->machine.flags << 48;
    if (idmap_get(&paths->visited, key))
        return false;
    idmap_put(&paths->visited, key, paths);
    return true;
}

bool paths_next(struct paths *paths)
{
    bool goes_on = follow(paths);
    paths->step = flow(FLOW_STOP);
    while (!goes_on || !visit(paths)) {
        g_autofree struct machine *next = g_queue_pop_head(&paths->waiting);
        if (!next)
            return false;
        paths->machine = *next;
        goes_on = true;
    }
    return paths->visited.count <= MAX_INSTRUCTIONS;
}

enum flow paths_step(struct paths *paths)
{
    paths->step = machine_step(&paths->machine);
    return paths->step.flow;
}

void paths_end(struct paths *paths)
{
    g_queue_clear_full(&paths->waiting, g_free);
    idmap_free(&paths->visited, NULL);
}

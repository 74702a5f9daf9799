/* Gives the records of polling to the solver, and passes on the switches that it works out. */
#include "format/packed_polls.h"
#include "resolve/solver/solver.h"
#include "resolve/stage.h"

struct solve {
    struct stage stage;
    struct solver *solver;
};

static void pass(void *stage, struct event *event)
{
    stage_pass(stage, event);
}

static void push_unpacked(void *solver, const struct event *record)
{
    solver_push(solver, record);
}

static void push(struct stage *stage, struct event *event)
{
    struct solver *solver = ((struct solve *)stage)->solver;
    if (event->kind == KIND_HORIZON) {
        event->time_ns = MIN(event->time_ns, solver_settled_ns(solver));
        stage_pass(stage, event);
    } else if (event->kind == KIND_LOSS) {
        if (event->as.loss.classes & EVENTS_SWITCHES)
            solver_flush(solver);
        stage_pass(stage, event);
    } else if (event->kind == KIND_PACKED_POLLS) {
        polls_unpack(event, push_unpacked, solver);
    } else {
        solver_push(solver, event);
    }
}

static void init(struct stage *stage)
{
    ((struct solve *)stage)->solver = solver_new(pass, stage);
}

static void finish(struct stage *stage)
{
    solver_flush(((struct solve *)stage)->solver);
}

static void free_solve(struct stage *stage)
{
    solver_free(((struct solve *)stage)->solver);
}

const struct stage_type stage_solve = {
    .size = sizeof(struct solve),
    .kinds = (const uint8_t[]){KIND_POLL, KIND_POLL_THREAD, KIND_POLL_PROCESS, KIND_POLL_LAST_STINT,
                               KIND_PACKED_POLLS, KIND_HORIZON, KIND_LOSS, 0},
    .push = push,
    .init = init,
    .finish = finish,
    .free = free_solve,
};

/* Drops the sampler's stack of a waiting thread, if perf events took one as that wait began.
 *
 * The recorder cannot tell which waits those are. The sampler's has fewer registers, and would pass
 * for a second wait that stands for unseen ones. A stack taken at a switch is the one that has a
 * CPU.
 */
#include "resolve/stage.h"

struct repeated_waits {
    struct stage stage;
    struct idmap taken; /* the threads that have not run since such a stack */
    bool sees_every_switch;
};

static bool says_more(struct repeated_waits *self, const struct event *wait)
{
    if (wait->cpu == CPU_NONE)
        return !idmap_get(&self->taken, (uint32_t)wait->tid);
    if (!self->sees_every_switch)
        self->sees_every_switch =
            catalog_fact_number(resolver_catalog(self->stage.resolver), "exact");
    if (self->sees_every_switch)
        idmap_put(&self->taken, (uint32_t)wait->tid, self);
    return true;
}

static void push(struct stage *stage, struct event *event)
{
    struct repeated_waits *self = (struct repeated_waits *)stage;
    if (event->kind == KIND_SWITCH) {
        if (self->taken.count)
            idmap_remove(&self->taken, (uint32_t)event->as.sched_switch.next_tid);
    } else if (event->kind == KIND_BLOCKED_AT) {
        if (!says_more(self, event))
            return;
    } else if (event->kind == KIND_THREAD_EXIT) {
        idmap_remove(&self->taken, (uint32_t)event->tid);
    } else if (event->as.loss.classes & EVENTS_SWITCHES) {
        idmap_free(&self->taken, NULL);
    }
    stage_pass(stage, event);
}

static void free_stage(struct stage *stage)
{
    idmap_free(&((struct repeated_waits *)stage)->taken, NULL);
}

const struct stage_type stage_repeated_waits = {
    .size = sizeof(struct repeated_waits),
    .kinds = (const uint8_t[]){KIND_SWITCH, KIND_BLOCKED_AT, KIND_THREAD_EXIT, KIND_LOSS, 0},
    .push = push,
    .free = free_stage,
};

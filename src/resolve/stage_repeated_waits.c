/* Drops a look from outside at a wait whose stack was already taken as it began.
 *
 * The recorder cannot tell which waits those are. The look has fewer registers, and would pass for
 * a second wait that stands for unseen ones. A stack taken at a switch is the one that has a CPU.
 */
#include "resolve/stage.h"

struct looks {
    struct stage stage;
    struct idmap taken; /* the threads that have not run since such a stack */
    bool sees_every_switch;
};

static bool says_more(struct looks *looks, const struct event *wait)
{
    if (wait->cpu == CPU_NONE)
        return !idmap_get(&looks->taken, (uint32_t)wait->tid);
    if (!looks->sees_every_switch)
        looks->sees_every_switch =
            catalog_fact_number(resolver_catalog(looks->stage.resolver), "exact");
    if (looks->sees_every_switch)
        idmap_put(&looks->taken, (uint32_t)wait->tid, looks);
    return true;
}

static void push(struct stage *stage, struct event *event)
{
    struct looks *looks = (struct looks *)stage;
    if (event->kind == KIND_SWITCH) {
        if (looks->taken.count)
            idmap_remove(&looks->taken, (uint32_t)event->as.sched_switch.next_tid);
    } else if (event->kind == KIND_BLOCKED_AT) {
        if (!says_more(looks, event))
            return;
    } else if (event->kind == KIND_THREAD_EXIT) {
        idmap_remove(&looks->taken, (uint32_t)event->tid);
    } else if (event->as.loss.classes & EVENTS_SWITCHES) {
        idmap_free(&looks->taken, NULL);
    }
    stage_pass(stage, event);
}

static void free_looks(struct stage *stage)
{
    idmap_free(&((struct looks *)stage)->taken, NULL);
}

const struct stage_type stage_repeated_waits = {
    .size = sizeof(struct looks),
    .kinds = (const uint8_t[]){KIND_SWITCH, KIND_BLOCKED_AT, KIND_THREAD_EXIT, KIND_LOSS, 0},
    .push = push,
    .free = free_looks,
};

/* Whether a stretch in which a thread was held up is a stall. */
#include "analysis/stalls/watch.h"

/* Taking turns is an ordinary thread's lot, until that costs it a cycle. */
bool is_fair_sharing(const struct habits *habits, const struct stall *stall)
{
    enum {
        NICE_STEPS_THAT_MATTER = 5
    };
    const struct stall_link *link = stall->chain;
    return !habits->threshold_is_given && !prio_is_real_time(stall->thread, stall->prio) &&
           (link->kind == LINK_CPU_UNSEEN ||
            (link->kind == LINK_PREEMPTED &&
             link->other_prio > link->prio - NICE_STEPS_THAT_MATTER)) &&
           stall_duration_ns(stall) <
               (habits->period_ns ? 2 * habits->period_ns : ORDINARY_READY_MOST_NS);
}

/* A thread may be used to waiting its turn, but not to a limit's taking the CPU away. */
static bool may_be_throttled(const struct finder *finder, const struct stall *stall)
{
    return prio_is_real_time(stall->thread, stall->prio) ||
           finder->history.forced_idle_ns >= stall->begin_ns ||
           survey_was_over_quota(finder->survey, stall->thread, stall->begin_ns, stall->end_ns);
}

static struct stall stall_of_stretch(const struct thread *thread, const struct stretch *stretch)
{
    return (struct stall){.thread = thread,
                          .prio = stretch->prio == PRIO_UNKNOWN ? thread->prio : stretch->prio,
                          .symptom = stretch->starts_late ? SYMPTOM_LATE_START : SYMPTOM_HELD_UP,
                          .begin_ns = stretch->begin_ns,
                          .end_ns = stretch->end_ns,
                          .uncertainty_ns = stretch->uncertainty_ns};
}

void explain_stretch(struct finder *finder, const struct thread *thread, struct watch *watch,
                     uint64_t until_ns)
{
    const struct stall stall = stall_of_stretch(thread, &watch->stretch);
    until_ns = MIN(until_ns, stall.end_ns);
    if (!watch->so_far) {
        watch->so_far = tree_new(finder->survey, &finder->history, &stall);
        watch->explained_ns = stall.begin_ns;
    }
    if (until_ns > watch->explained_ns)
        finder_blame(finder, watch->so_far, watch->explained_ns, until_ns);
    watch->explained_ns = MAX(watch->explained_ns, until_ns);
}

void judge_stretch(struct finder *finder, const struct thread *thread, struct watch *watch)
{
    const struct habits *habits = habits_of(finder->survey, thread);
    const struct stretch *stretch = &watch->stretch;
    struct stall stall = stall_of_stretch(thread, stretch);
    uint64_t held_ns = MIN(stretch->held_ns, stall_duration_ns(&stall));
    uint64_t sure_ns = held_ns - MIN(held_ns, stretch->uncertainty_ns / 2);
    /* A real-time thread starts out as an ordinary one. */
    if (!habits->threshold_is_given && !prio_is_real_time(thread, stall.prio) &&
        sure_ns < ORDINARY_NS)
        return;
    /* Where the program has set a deadline, that is the judge. */
    bool in_span = watch->spans && watch->spans->len && !habits->threshold_is_given;
    bool routine = sure_ns < habits->ready_threshold_ns &&
                   stretch->held_ns - stretch->ready_ns < habits->threshold_ns;
    bool certain = sure_ns >= habits->threshold_ns && !routine && !in_span;
    bool if_throttled =
        sure_ns >= habits->threshold_ns && routine && !in_span && may_be_throttled(finder, &stall);
    bool if_deadlocked = stall.end_ns >= finder->end_ns && sure_ns >= DEADLOCK_LEAST_NS;

    if (stall_duration_ns(&stall) < finder->kept_from_ns) {
        finder->stalls->omitted += certain;
        watch->cycle_reported_ns += certain ? held_ns : 0;
        return;
    }
    if (!certain && !if_throttled && !if_deadlocked)
        return;
    explain_stretch(finder, thread, watch, stall.end_ns);
    if (!finder_conclude(finder, watch->so_far, &stall, held_ns, watch->least_held_ns / 4 * 3))
        return;
    if ((certain && !is_fair_sharing(habits, &stall)) ||
        (if_throttled && stall.cause == CAUSE_THROTTLED) || stall.cause == CAUSE_DEADLOCK) {
        watch->cycle_reported_ns += held_ns;
        finder_keep(finder, &stall);
    } else {
        g_free(stall.chain);
    }
}

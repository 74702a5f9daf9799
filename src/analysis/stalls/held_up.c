/* Whether a stretch in which a thread was held up is a stall. */
#include "analysis/stalls/watch.h"

/* Taking turns is an ordinary thread's lot, until that costs it a cycle. One with no routine, or
 * that is still starting up, is in no hurry, and reading files is what it is there for. */
bool is_background_noise(const struct habits *habits, const struct thread_watch *watch,
                         const struct stall *stall)
{
    const struct stall_link *last = &stall->chain[stall->links - 1];
    bool is_reading = stall->cause == CAUSE_IO || stall->cause == CAUSE_PAGE_FAULT;
    bool is_in_hurry = habits->has_routine && watch->is_settled;
    uint64_t period_ns = is_in_hurry ? habits->routine.period_ns : 0;
    if (habits->threshold_is_given || prio_is_real_time(stall->thread, stall->prio))
        return false;
    if (is_reading && !watch->is_settled && !watch->has_idled)
        return !stall->unfinished;
    return (last->kind == LINK_CPU_UNSEEN || link_is_taking_turns(last) ||
            (!is_in_hurry && (is_reading || stall->cause == CAUSE_PEER))) &&
           stall_duration_ns(stall) < (period_ns ? 2 * period_ns : ORDINARY_READY_MOST_NS);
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

void explain_stretch(struct finder *finder, const struct thread *thread, struct thread_watch *watch,
                     uint64_t until_ns)
{
    const struct stall stall = stall_of_stretch(thread, &watch->stretch);
    until_ns = MIN(until_ns, stall.end_ns);
    if (!watch->so_far) {
        watch->so_far =
            tree_new(finder->survey, &finder->history, &stall, finder->stalls->with_pieces);
        watch->explained_ns = stall.begin_ns;
    }
    if (until_ns > watch->explained_ns)
        finder_blame(finder, watch->so_far, watch->explained_ns, until_ns);
    watch->explained_ns = MAX(watch->explained_ns, until_ns);
}

/* How much of a stretch counts. Its sleeps do only if they have made the job late, or cost a
 * real-time thread half its period; and then only beyond the waits that its jobs usually have. */
static uint64_t held_ns_of(const struct routine *routine, const struct thread_watch *watch,
                           bool is_real_time)
{
    const struct stretch *stretch = &watch->stretch;
    uint64_t usual_ns = routine->job_ns - MIN(routine->run_ns, routine->job_ns);
    bool is_late = stretch->end_ns - watch->job.begin_ns + routine->run_ns >= watch->late_job_ns ||
                   (is_real_time && routine->period_ns &&
                    stretch->asleep_ns >= usual_ns + routine->period_ns / 2);
    return MIN(stretch->held_ns -
                   (is_late ? MIN(usual_ns, stretch->asleep_ns) : stretch->asleep_ns),
               stretch->end_ns - stretch->begin_ns);
}

void judge_stretch(struct finder *finder, const struct thread *thread, struct thread_watch *watch)
{
    const struct habits *habits = habits_of(finder->survey, thread);
    const struct stretch *stretch = &watch->stretch;
    struct stall stall = stall_of_stretch(thread, stretch);
    uint64_t held_ns = held_ns_of(&habits->routine, watch, prio_is_real_time(thread, stall.prio));
    /* A real-time thread starts out as an ordinary one. */
    if (!habits->threshold_is_given && !prio_is_real_time(thread, stall.prio) &&
        held_ns < ORDINARY_NS)
        return;
    /* Where the program has set a deadline, that is the judge. */
    bool in_span = watch->spans && watch->spans->len && !habits->threshold_is_given;
    bool is_long = !in_span && finder_is_sure_of(finder, &stall, held_ns, habits->threshold_ns);
    bool is_used_to_it = held_ns < habits->ready_threshold_ns + stretch->uncertainty_ns / 2 &&
                         held_ns < habits->threshold_ns + stretch->ready_ns &&
                         habits->ready_threshold_ns > habits->threshold_ns;
    bool certain = is_long && !is_used_to_it;
    bool if_throttled = is_long && is_used_to_it && may_be_throttled(finder, &stall);
    bool if_deadlocked = stall.end_ns >= finder->end_ns && held_ns >= DEADLOCK_LEAST_NS;

    if (stall_duration_ns(&stall) < finder->kept_from_ns) {
        finder->stalls->omitted += certain;
        watch->job.told_ns += certain ? held_ns : 0;
        return;
    }
    if (!certain && !if_throttled && !if_deadlocked)
        return;
    explain_stretch(finder, thread, watch, stall.end_ns);
    if (!finder_conclude(finder, watch->so_far, &stall, stall_duration_ns(&stall),
                         watch->least_held_ns / 4 * 3))
        return;
    if ((certain && !is_background_noise(habits, watch, &stall)) ||
        (if_throttled && stall.cause == CAUSE_THROTTLED) || stall.cause == CAUSE_DEADLOCK)
        keep_in_job(finder, watch, &stall,
                    stretch->asleep_ns > stretch->held_ns / 2 && stall.cause != CAUSE_DEADLOCK);
    else
        g_free(stall.chain);
}

/* What is particular to a periodic thread: it is known when each of its jobs is due. */
#include "analysis/stalls/watch.h"

/* Its timer woke it far later than it usually asks to be, and nothing kept it. So it asked for
 * longer, from the same place: in an interpreter, every sleep has the same stack. */
static void keep_oversleeping(struct finder *finder, const struct thread *thread,
                              const struct phase *late)
{
    const struct wait_place *place = place_at(&finder->survey->places, late->place);
    const struct stall_link link = {.kind = LINK_ASLEEP,
                                    .cause = CAUSE_SLEEP,
                                    .thread = thread,
                                    .prio = late->prio,
                                    .other_prio = PRIO_UNKNOWN,
                                    .begin_ns = late->begin_ns,
                                    .end_ns = late->end_ns,
                                    .total_ns = phase_ns(late),
                                    .cpu = late->cpu,
                                    .stack = place->stack,
                                    .place_kind = PLACE_TIMER,
                                    .syscall = NO_SYSCALL,
                                    .inferred = true};
    const struct stall stall = {.thread = thread,
                                .prio = late->prio,
                                .symptom = SYMPTOM_LATE_START,
                                .begin_ns = late->begin_ns,
                                .end_ns = late->end_ns,
                                .uncertainty_ns = late->uncertainty_ns,
                                .cause = CAUSE_SLEEP,
                                .culprit = thread,
                                .cause_ns = {[CAUSE_SLEEP] = phase_ns(late)},
                                .chain = g_memdup2(&link, sizeof link),
                                .links = 1};
    finder_keep(finder, &stall);
}

/* Nothing is to blame for a late start. Most likely there was no work, but a gate cannot know. */
static void judge_silence(struct finder *finder, const struct thread *thread,
                          const struct phase *late)
{
    const struct habits *habits = habits_of(finder->survey, thread);
    const struct wait_place *place = place_at(&finder->survey->places, late->place);
    bool has_timer = habits->routine.idle_kind == PLACE_TIMER;
    bool has_ended = !(late->flags & PHASE_UNFINISHED) && !wait_ends_in_exit(habits, late);
    if (!habits->routine.is_strict || place->kind == PLACE_PARKED)
        return;
    if (has_timer && has_ended && (finder->survey->exact || place->stack) &&
        phase_ns(late) >= 2 * habits->routine.period_ns)
        keep_oversleeping(finder, thread, late);
    else if (habits->threshold_is_given &&
             (has_ended || thread->tid == finder->survey->trigger_tid ||
              (late->flags & PHASE_UNFINISHED && (has_timer || !habits->routine.idle_kind))))
        finder_doubt(finder, DOUBT_SILENCE, thread, late->begin_ns, late->end_ns);
}

void judge_late_start(struct finder *finder, const struct thread *thread,
                      struct thread_watch *watch, const struct phase *idling)
{
    const struct habits *habits = habits_of(finder->survey, thread);
    uint64_t period_ns = habits->routine.period_ns;
    uint64_t usual_sleep_ns = period_ns - MIN(habits->routine.job_ns, period_ns);
    bool caught_up = idling->begin_ns - watch->job.begin_ns > period_ns;
    struct phase late = *idling;
    late.prio = (int16_t)watch->prio;
    late.begin_ns = MAX(watch->job.begin_ns + period_ns,
                        idling->begin_ns + (caught_up ? period_ns : usual_sleep_ns));
    uint64_t least_ns = habits->threshold_is_given ? habits->threshold_ns
                                                   : MAX(habits->threshold_ns, period_ns / 2);
    if (late.begin_ns + least_ns >= late.end_ns || idling->unplaced_runs)
        return;
    watch->overslept_ns = phase_ns(&late);
    struct stall trial = {.thread = thread,
                          .prio = late.prio,
                          .symptom = SYMPTOM_LATE_START,
                          .begin_ns = late.begin_ns,
                          .end_ns = late.end_ns,
                          .uncertainty_ns = late.uncertainty_ns};
    if (!finder_is_sure_of(finder, &trial, phase_ns(&late), habits->threshold_ns))
        return;
    if (idling->flags & PHASE_UNFINISHED || wait_ends_in_exit(habits, idling) ||
        !finder_explain(finder, &trial, 0, phase_ns(&late) / 2)) {
        judge_silence(finder, thread, &late);
        return;
    }
    g_free(trial.chain);
    stretch_extend(&watch->stretch, &late);
    watch->stretch.asleep_ns = 0;
    watch->stretch.starts_late = true;
}

void note_cycle_start(struct finder *finder, const struct thread *thread,
                      struct thread_watch *watch, uint64_t start_ns)
{
    uint64_t period_ns = habits_of(finder->survey, thread)->routine.period_ns;
    uint64_t gap_ns = start_ns - watch->started_ns;
    bool is_regular = is_near(gap_ns, period_ns, finder->survey->blur_ns);
    struct cycle_starts *starts = &watch->starts;
    /* Those before its first regular gap are its starting up, and after its last its ending. */
    if (watch->started_ns && (is_regular || starts->regular_gaps)) {
        double off_ns = (double)gap_ns - (double)period_ns;
        starts->gaps++;
        starts->total_ns += gap_ns;
        starts->squares += off_ns * off_ns;
        starts->longest_ns = MAX(starts->longest_ns, gap_ns);
        starts->regular_gaps += is_regular;
        starts->regular_ns += is_regular ? gap_ns : 0;
        if (is_regular)
            finder->timekeeping[thread->index].starts = *starts;
    }
    watch->started_ns = start_ns;
}

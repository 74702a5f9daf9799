/* A periodic thread's cycles: those that begin late or take too long, and how even they are. */
#include "analysis/stalls/watch.h"

static bool is_in_rhythm(const struct habits *habits, uint64_t begin_ns, uint64_t end_ns)
{
    return habits->period_ns && begin_ns >= habits->regular_from_ns &&
           end_ns <= habits->regular_until_ns;
}

/* After a stall, a thread that keeps time does the cycles that it missed without sleeping between
 * them, so each period of a long cycle is allowed the usual work. */
static void judge_cycle(struct finder *finder, const struct thread *thread, struct watch *watch,
                        uint64_t end_ns)
{
    const struct habits *habits = habits_of(finder->survey, thread);
    uint64_t length_ns = end_ns - watch->cycle.begin_ns;
    uint64_t periods = length_ns / habits->period_ns + 1;
    uint64_t least_ns = habits->threshold_ns + watch->cycle_uncertainty_ns / 2;
    if (length_ns < periods * habits->usual_cycle_ns + watch->cycle_reported_ns + least_ns ||
        (periods == 1 && !habits->threshold_is_given))
        return;
    if (length_ns < finder->kept_from_ns) {
        finder->stalls->omitted += !watch->cycle_reported_ns;
        return;
    }
    struct stall stall = {.thread = thread,
                          .prio = watch->prio,
                          .symptom = SYMPTOM_LONG_CYCLE,
                          .begin_ns = watch->cycle.begin_ns,
                          .end_ns = end_ns,
                          .uncertainty_ns = watch->cycle_uncertainty_ns,
                          .expected_ns = habits->usual_cycle_ns};
    if (!finder_explain(finder, &stall, periods * habits->usual_run_ns, least_ns))
        return;
    /* If it was also held up, that has been told, and only too much work of its own is news. */
    bool is_own = stall.chain->kind == LINK_RUNNING || stall.chain->kind == LINK_FAULTING;
    if ((watch->cycle_reported_ns && !is_own) || is_fair_sharing(habits, &stall))
        g_free(stall.chain);
    else
        finder_keep(finder, &stall);
}

/* The part of a sleep after the next cycle was due opens a stretch, if anything is to blame. */
static void judge_sleep(struct finder *finder, const struct thread *thread, struct watch *watch,
                        const struct phase *phase)
{
    const struct habits *habits = habits_of(finder->survey, thread);
    uint64_t usual_sleep_ns = habits->period_ns - MIN(habits->usual_cycle_ns, habits->period_ns);
    bool caught_up = phase->begin_ns - watch->cycle.begin_ns > habits->period_ns;
    bool odd =
        sleep_is_elsewhere(habits, phase) || is_odd(&habits->waker_key, phase_waker_key(phase));
    struct phase late = *phase;
    late.begin_ns = MAX(watch->cycle.begin_ns + habits->period_ns,
                        phase->begin_ns + (caught_up ? habits->period_ns : usual_sleep_ns));
    uint64_t least_ns = habits->threshold_is_given
                            ? habits->threshold_ns
                            : MAX(habits->threshold_ns, habits->period_ns / 2);
    if (late.begin_ns + (odd ? 0 : least_ns) >= late.end_ns || phase_ns(phase) < least_ns)
        return;
    struct stall trial = {.thread = thread,
                          .prio = phase->prio,
                          .symptom = SYMPTOM_LATE_START,
                          .begin_ns = late.begin_ns,
                          .end_ns = late.end_ns};
    if (!finder_explain(finder, &trial, 0, phase_ns(&late) / 2))
        return;
    /* It was not between cycles at all, if it waited for something that it does not usually. */
    if (odd && trial.chain->kind != LINK_PREEMPTED && trial.chain->kind != LINK_IRQ)
        late.begin_ns = phase->begin_ns;
    g_free(trial.chain);
    stretch_extend(&watch->stretch, &late);
    watch->stretch.starts_late = late.begin_ns != phase->begin_ns;
}

static void note_start(struct finder *finder, const struct thread *thread, struct watch *watch,
                       uint64_t start_ns)
{
    const struct habits *habits = habits_of(finder->survey, thread);
    struct cycle_starts *rhythm = &finder->rhythms[thread->index];
    uint64_t gap_ns = start_ns - watch->started_ns;
    if (watch->started_ns && watch->cycle.previous_begin_ns &&
        is_in_rhythm(habits, watch->started_ns, watch->cycle.begin_ns)) {
        double off_ns = (double)gap_ns - (double)habits->period_ns;
        rhythm->gaps++;
        rhythm->total_ns += gap_ns;
        rhythm->squares += off_ns * off_ns;
        rhythm->longest_ns = MAX(rhythm->longest_ns, gap_ns);
        if (is_near(gap_ns, habits->period_ns, finder->survey->blur_ns)) {
            rhythm->regular_gaps++;
            rhythm->regular_ns += gap_ns;
        }
    }
    watch->started_ns = start_ns;
    watch->starting = false;
}

static void follow_cycle(struct finder *finder, const struct thread *thread, struct watch *watch,
                         const struct phase *phase)
{
    const struct habits *habits = habits_of(finder->survey, thread);
    enum cycle_turn turn = cycle_take(&watch->cycle, phase);
    if (turn == CYCLE_BEGINS) {
        watch->starting = true;
        watch->cycle_reported_ns = watch->cycle_uncertainty_ns = 0;
    }
    if (watch->starting && phase->doing == DOING_RUN)
        note_start(finder, thread, watch, phase->begin_ns);
    if (turn != CYCLE_ENDED) {
        watch->cycle_uncertainty_ns = MAX(watch->cycle_uncertainty_ns, phase->uncertainty_ns);
    } else if (is_in_rhythm(habits, watch->cycle.begin_ns, phase->begin_ns)) {
        judge_cycle(finder, thread, watch, phase->begin_ns);
        if (phase->end_ns <= habits->regular_until_ns && !phase->unplaced_runs && !habits->is_loose)
            judge_sleep(finder, thread, watch, phase);
    }
}

void watch_periodic_phase(struct finder *finder, const struct thread *thread, struct watch *watch,
                          struct phase phase)
{
    const struct habits *habits = habits_of(finder->survey, thread);
    if (phase.doing == DOING_SLEEP &&
        (sleep_is_astray(habits, &phase, PLACE_KERNEL) ||
         sleep_is_astray(habits, &phase, PLACE_FUTEX)) &&
        is_in_rhythm(habits, phase.begin_ns, phase.end_ns))
        phase.doing = DOING_KERNEL; /* held up, whatever the blame turns out to be */
    watch_phase(finder, thread, watch, &phase);
    phase.prio = (int16_t)watch->prio;
    follow_cycle(finder, thread, watch, &phase);
}

/* A cycle that never ends is a stall; a thread that is on its way out has left its loop. */
void judge_last_cycle(struct finder *finder, const struct thread *thread, struct watch *watch)
{
    if (watch->cycle.awake && watch->cycle.begin_ns &&
        watch->cycle.begin_ns <= habits_of(finder->survey, thread)->regular_until_ns &&
        watch->last_end_ns >= finder->end_ns)
        judge_cycle(finder, thread, watch, finder->end_ns);
}

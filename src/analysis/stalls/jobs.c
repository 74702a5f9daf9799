/* A thread's jobs, from leaving its idle wait to returning to it: those that take too long, and the
 * stalls found within each, which are judged when it is known how the job ended. */
#include "analysis/stalls/watch.h"

/* A thread that begins in the trace has started up once so many jobs in a row were as usual. */
#define USUAL_JOBS_TO_SETTLE 8
#define EVEN_CYCLES_TO_SETTLE 2
/* The rarer a late job is, the surer it is a fault: with no period, it must be one in so many. */
#define JOBS_FOR_CERTAINTY 32
/* A wait that only the thread's death ends may be its way of shutting down, unless it is this long.
 */
#define LAST_WAIT_LEAST_NS (500 * NS_PER_MS)
#define HELD_BACK_MOST 64

/* Nearly all of a CPU: the most that a thread's usual work is taken to need. */
#define LOAD_MOST 0.95
/* Work that is caught up on runs with cold caches, and polls measure the usual work roughly. */
#define CATCH_UP_MARGIN 1.25

static bool is_sure_of_routine(const struct habits *habits, const struct thread *thread)
{
    return habits->threshold_is_given || habits->routine.period_ns ||
           prio_is_real_time(thread, habits->prio) || habits->routine.jobs >= JOBS_FOR_CERTAINTY;
}

static void withdraw_confidence(struct stall *stall)
{
    stall->confident = stall->cause_is_sure = false;
}

/* Stalls within a job. */

void keep_in_job(struct finder *finder, struct thread_watch *watch, const struct stall *stall,
                 bool needs_routine)
{
    const struct stall_in_job held = {*stall, needs_routine};
    if (!link_is_taking_turns(stall->chain))
        watch->job.told_ns += stall_duration_ns(stall);
    if (!watch->job.is_judged || (watch->held_back && watch->held_back->len == HELD_BACK_MOST)) {
        finder_keep(finder, stall);
        return;
    }
    if (!watch->held_back)
        watch->held_back = g_array_new(false, false, sizeof held);
    g_array_append_val(watch->held_back, held);
}

/* A thread that leaves its loop waits in new places too: for its workers to end, or for good. False
 * if the stall may well be that. */
static bool outlasts_loop(const struct finder *finder, struct stall *stall, enum job_end end)
{
    const struct habits *habits = habits_of(finder->survey, stall->thread);
    const struct stall_link *first = stall->chain;
    bool may_be_chosen = first->place_kind == PLACE_CHILD || first->place_kind == PLACE_TIMER ||
                         first->place_kind == PLACE_POLL;
    if (end == JOB_ENDS_IN_EXIT &&
        (may_be_chosen || stall->cause != CAUSE_HANG || !habits->routine.period_ns ||
         stall_duration_ns(stall) < LAST_WAIT_LEAST_NS))
        return false;
    if (may_be_chosen || end == JOB_ENDS_IN_EXIT ||
        (stall->cause == CAUSE_HANG && habits->routine.jobs < JOBS_FOR_CERTAINTY))
        withdraw_confidence(stall);
    return true;
}

/* Whether to tell of a stall that is one only by comparison with the thread's routine. */
static bool departs_from_routine(const struct finder *finder, struct stall *stall, enum job_end end)
{
    const struct habits *habits = habits_of(finder->survey, stall->thread);
    if (end != JOB_ENDS_IN_IDLING && !outlasts_loop(finder, stall, end))
        return false;
    if (!is_sure_of_routine(habits, stall->thread))
        withdraw_confidence(stall);
    /* Any thread may have a second place to idle in, which nothing then shows to be at fault. */
    const struct stall_link *last = &stall->chain[stall->links - 1];
    bool is_unexplained = stall->cause == CAUSE_UNKNOWN ||
                          (last->kind == LINK_ASLEEP && last->inferred) ||
                          (stall->cause == CAUSE_HANG && !stall->confident);
    return !is_unexplained || habits->threshold_is_given || habits->routine.period_ns;
}

static void release_stalls(struct finder *finder, struct thread_watch *watch, uint64_t end_ns,
                           enum job_end end, bool is_own_work)
{
    for (guint i = 0; i < watch->held_back->len; i++) {
        struct stall_in_job *held = &g_array_index(watch->held_back, struct stall_in_job, i);
        struct stall *stall = &held->stall;
        const struct habits *habits = habits_of(finder->survey, stall->thread);
        uint64_t after_ns = end_ns - MIN(stall->end_ns + habits->routine.job_ns, end_ns);
        if (end == JOB_ENDS_IN_IDLING && i + 1 == watch->held_back->len && !is_own_work &&
            after_ns >= habits->threshold_ns)
            stall->catch_up_ns = after_ns;
        if ((is_own_work && link_is_taking_turns(stall->chain)) ||
            (held->needs_routine && !departs_from_routine(finder, stall, end)))
            g_free(stall->chain);
        else
            finder_keep(finder, stall);
    }
    g_clear_pointer(&watch->held_back, g_array_unref);
}

/* The job as a whole. */

/* While a thread is held up its work piles up, and while it catches up more comes. */
static uint64_t allowed_run_ns(const struct routine *routine, const struct job *job,
                               uint64_t length_ns)
{
    double load = MIN((double)routine->run_ns / (double)MAX(routine->gap_ns, 1), LOAD_MOST);
    uint64_t held_ns = length_ns - MIN(job->run_ns, length_ns) + job->late_start_ns;
    return routine->run_ns + (uint64_t)(CATCH_UP_MARGIN * (double)held_ns * load / (1 - load));
}

static struct stall stall_of_job(const struct thread *thread, const struct thread_watch *watch,
                                 enum stall_symptom symptom, uint64_t end_ns)
{
    return (struct stall){.thread = thread,
                          .prio = watch->prio,
                          .symptom = symptom,
                          .begin_ns = watch->job.begin_ns,
                          .end_ns = end_ns,
                          .uncertainty_ns = watch->job.uncertainty_ns};
}

/* Returns whether it was late for its own work. */
static bool judge_job(struct finder *finder, const struct thread *thread,
                      struct thread_watch *watch, uint64_t end_ns, enum job_end end)
{
    const struct habits *habits = habits_of(finder->survey, thread);
    const struct routine *routine = &habits->routine;
    const struct job *job = &watch->job;
    struct stall stall = stall_of_job(
        thread, watch, routine->period_ns ? SYMPTOM_LONG_CYCLE : SYMPTOM_LONG_JOB, end_ns);
    uint64_t length_ns = stall_duration_ns(&stall);
    uint64_t allowed_ns = allowed_run_ns(routine, job, length_ns);
    uint64_t extra_run_ns = job->run_ns - MIN(allowed_ns, job->run_ns);
    watch->worst_late_ns = MAX(watch->worst_late_ns, length_ns - MIN(routine->job_ns, length_ns));
    /* If it was held up, that has been told, and only more work of its own than that is news. */
    if (!finder_is_sure_of(finder, &stall, length_ns, habits->late_job_ns) ||
        (job->told_ns && extra_run_ns < MAX(job->told_ns, habits->threshold_ns)))
        return false;
    if (length_ns < finder->kept_from_ns) {
        finder->stalls->omitted += !job->told_ns && !watch->held_back;
        return false;
    }
    stall.expected_ns = routine->job_ns;
    uint64_t usual_waits_ns = routine->job_ns - MIN(routine->run_ns, routine->job_ns);
    if (!finder_explain(finder, &stall, allowed_ns, usual_waits_ns + habits->threshold_ns))
        return false;
    bool is_own = stall.chain->kind == LINK_RUNNING || stall.chain->kind == LINK_FAULTING;
    if ((!is_own && (job->told_ns || watch->held_back)) ||
        is_background_noise(habits, watch, &stall) || !departs_from_routine(finder, &stall, end)) {
        g_free(stall.chain);
        return false;
    }
    finder_keep(finder, &stall);
    return is_own;
}

/* A stage that is too slow for its input never gets back to its idle wait, so it has no routine to
 * depart from. What shows is that the thread which woke it goes on at its own pace. */
static bool judge_backlog(struct finder *finder, const struct thread *thread,
                          struct thread_watch *watch, uint64_t end_ns)
{
    const struct habits *feeder = habits_of(finder->survey, watch->job.feeder);
    struct stall stall = stall_of_job(thread, watch, SYMPTOM_BACKLOG, end_ns);
    uint64_t fed_until_ns = CLAMP(feeder->woke_ns, stall.begin_ns, end_ns);
    stall.feeder = watch->job.feeder;
    stall.feeder_cycles = (fed_until_ns - stall.begin_ns) / feeder->routine.period_ns;
    if (stall.feeder_cycles < BACKLOG_CYCLES_LEAST ||
        stall_duration_ns(&stall) < BACKLOG_LEAST_NS ||
        watch->job.run_ns < stall_duration_ns(&stall) / 3 || !finder_explain(finder, &stall, 0, 1))
        return false;
    /* It may have been given one long piece of work, and nothing since. */
    withdraw_confidence(&stall);
    finder_keep(finder, &stall);
    return true;
}

void end_job(struct finder *finder, const struct thread *thread, struct thread_watch *watch,
             uint64_t end_ns, enum job_end end)
{
    struct job *job = &watch->job;
    bool is_own_work = false;
    close_stretch(finder, thread, watch);
    if (!job->is_open)
        return;
    end_ns = MAX(end_ns, job->begin_ns);
    bool is_late = end_ns - job->begin_ns >= watch->late_job_ns;
    if (job->feeder && (!job->is_judged || end != JOB_ENDS_IN_IDLING) && end != JOB_ENDS_IN_GAP)
        is_own_work = judge_backlog(finder, thread, watch, end_ns);
    if (job->is_judged && !is_own_work && end != JOB_ENDS_IN_EXIT &&
        (is_late || end_ns - job->begin_ns > watch->worst_late_ns))
        is_own_work = judge_job(finder, thread, watch, end_ns, end);
    if (watch->held_back)
        release_stalls(finder, watch, end_ns, end, is_own_work);
    if (!watch->is_settled && !watch->is_periodic)
        watch->usual_in_a_row = is_late ? 0 : watch->usual_in_a_row + 1;
    job->is_open = job->is_judged = false;
}

static void begin_job(struct finder *finder, const struct thread *thread,
                      struct thread_watch *watch, uint64_t begin_ns)
{
    struct job *job = &watch->job;
    uint64_t gap_ns = begin_ns - job->begin_ns;
    job->late_start_ns = 0;
    if (watch->is_periodic) {
        uint64_t period_ns = habits_of(finder->survey, thread)->routine.period_ns;
        job->late_start_ns = watch->overslept_ns;
        watch->usual_in_a_row =
            is_near(gap_ns, period_ns, finder->survey->blur_ns) ? watch->usual_in_a_row + 1 : 0;
        finder->last_to_keep_time = thread;
    }
    watch->is_settled |=
        watch->usual_in_a_row >= (watch->is_periodic || prio_is_real_time(thread, watch->prio)
                                      ? EVEN_CYCLES_TO_SETTLE
                                      : USUAL_JOBS_TO_SETTLE);
    job->is_open = true;
    job->is_judged = watch->has_idled && watch->is_settled && watch->late_job_ns != NEVER_NS;
    job->has_run = false;
    job->begin_ns = begin_ns;
    job->run_ns = job->told_ns = job->uncertainty_ns = 0;
}

/* The periodic thread that ended an idle wait for input, or NULL. */
static const struct thread *feeder_of(const struct finder *finder, const struct thread *thread,
                                      const struct phase *idling)
{
    const struct habit_survey *survey = finder->survey;
    enum place_kind kind = place_at(&survey->places, idling->place)->kind;
    const struct thread *feeder = phase_waker(idling)
                                      ? catalog_thread(survey->catalog, phase_waker(idling))
                                  : idling->other ? NULL
                                                  : finder->last_to_keep_time;
    if (!feeder || feeder == thread || !finder->watches[feeder->index].is_periodic ||
        kind == PLACE_TIMER || kind == PLACE_CHILD || kind == PLACE_PARKED)
        return NULL;
    uint64_t since_ns = idling->end_ns - finder->watches[feeder->index].job.begin_ns;
    return phase_waker(idling) || (kind >= PLACE_FUTEX && since_ns <= 3 * survey->blur_ns) ? feeder
                                                                                           : NULL;
}

static void take_idling(struct finder *finder, const struct thread *thread,
                        struct thread_watch *watch, const struct phase *idling)
{
    const struct habit_survey *survey = finder->survey;
    bool follows_job = watch->job.is_open && watch->job.is_judged;
    end_job(finder, thread, watch, idling->begin_ns, JOB_ENDS_IN_IDLING);
    watch->has_idled = true;
    watch->overslept_ns = 0;
    watch->job.feeder = finder->last_to_keep_time ? feeder_of(finder, thread, idling) : NULL;
    if (watch->is_periodic && follows_job)
        judge_late_start(finder, thread, watch, idling);
    else if (!survey->sees_others && !watch->is_periodic && idling->flags & PHASE_NEVER_READY &&
             phase_ns(idling) >= habits_of(survey, thread)->threshold_ns)
        finder_doubt(finder, DOUBT_UNSEEN_CPU, thread, idling->begin_ns, idling->end_ns);
}

void watch_phase(struct finder *finder, const struct thread *thread, struct thread_watch *watch,
                 const struct phase *phase)
{
    struct job *job = &watch->job;
    bool is_sleep = phase_is_sleep(phase);
    watch->prio = phase->prio == PRIO_UNKNOWN ? thread->prio : phase->prio;
    watch->last_end_ns = phase->end_ns;
    if (is_sleep && watch_idles_in(finder, thread, watch, phase)) {
        take_idling(finder, thread, watch, phase);
        return;
    }
    if (phase->doing == DOING_UNKNOWN) {
        end_job(finder, thread, watch, phase->begin_ns, JOB_ENDS_IN_GAP);
        *job = (struct job){0};
        watch->has_idled = false;
        watch->started_ns = 0;
        return;
    }
    if (!job->is_open && (is_sleep || phase->doing != DOING_SLEEP))
        begin_job(finder, thread, watch, phase->begin_ns);
    job->uncertainty_ns = MAX(job->uncertainty_ns, phase_error_ns(phase));
    if (phase->doing == DOING_RUN) {
        if (!job->has_run && watch->is_periodic && watch->has_idled)
            note_cycle_start(finder, thread, watch, phase->begin_ns);
        job->has_run = true;
        job->run_ns += phase_ns(phase);
    }
    if (phase_is_held_up(phase) || (is_sleep && job->is_judged))
        stretch_extend(&watch->stretch, phase);
    else if (watch->stretch.open && !stretch_goes_through(&watch->stretch, phase))
        close_stretch(finder, thread, watch);
}

#include "analysis/stalls/survey.h"

#include "base/clock.h"

/* Without a threshold from the user; docs/why.md lists these. */
#define REAL_TIME_LEAST_NS (1 * NS_PER_MS)
#define REAL_TIME_NS (4 * NS_PER_MS)
#define REAL_TIME_READY_MOST_NS (20 * NS_PER_MS)
#define BUSY_RUN_NS (50 * NS_PER_MS)
/* With no period to hold it to, a job is late from so many times the length of the thread's longer
 * ones; an ordinary thread's also needs to be long enough for a person to notice. */
#define LATE_JOB_TIMES 8
#define REAL_TIME_LATE_JOB_TIMES 2
#define LATE_JOB_LEAST_NS (30 * NS_PER_MS)

#define TALLIES_MOST 500000
#define PAIRS_MOST 500000

static inline void vote(struct majority *majority, uint32_t value)
{
    majority->votes++;
    if (!majority->lead)
        majority->value = value;
    majority->lead += majority->value == value ? 1 : UINT64_MAX;
}

/* With thousands of threads, their histograms do not fit in the cache. So the more waits a thread
 * has had, the fewer are measured. Returns how many this one stands for, or 0. */
static inline uint32_t take_turn(struct thinning *thinning)
{
    enum {
        ALL_MEASURED = 32
    };
    if (thinning->skip) {
        thinning->skip--;
        return 0;
    }
    uint32_t weight = (uint32_t)MIN(thinning->seen / ALL_MEASURED, UINT16_MAX) + 1;
    thinning->seen += weight;
    thinning->skip = weight - 1;
    return weight;
}

static inline void take_sleep(const struct habit_survey *survey, struct habits *habits,
                              const struct phase *sleep)
{
    sleep_log_add(&habits->sleeps.all, survey->log_size, sleep, habits->awake, habits->follows);
    if (sleep->place && place_at(&survey->places, sleep->place)->call_key)
        sleep_log_add(&habits->sleeps.with_stack, survey->log_size, sleep, habits->awake, false);
    if (sleep->place)
        habits->longest_placed_ns = MAX(habits->longest_placed_ns, phase_ns(sleep));
    if (sleep->flags & PHASE_NEVER_READY)
        habits->longest_unwoken_ns = MAX(habits->longest_unwoken_ns, phase_ns(sleep));
    if (habits->is_awake && habits->follows)
        habits->longest_awake_ns = MAX(habits->longest_awake_ns, sleep->begin_ns - habits->woke_ns);
    habits->woke_ns = sleep->end_ns;
    habits->awake = (struct time_awake){0};
    habits->is_awake = false;
    habits->follows = true;
}

static inline void follow_sleeps(const struct habit_survey *survey, struct habits *habits,
                                 const struct phase *phase)
{
    if (phase_is_sleep(phase)) {
        take_sleep(survey, habits, phase);
    } else if (phase->doing == DOING_UNKNOWN) {
        habits->follows = false;
        habits->is_awake = true;
    } else if (phase->doing != DOING_SLEEP) {
        habits->wakeups += !habits->is_awake;
        habits->is_awake = true;
        habits->awake.run_ns += phase->doing == DOING_RUN ? phase_ns(phase) : 0;
        habits->awake.ready_ns += phase->doing == DOING_READY ? phase_ns(phase) : 0;
    }
}

static inline void take_watched_phase(const struct habit_survey *survey, struct habits *habits,
                                      const struct phase *phase)
{
    if (!phase_is_held_up(phase)) {
        habits->stretch.open =
            habits->stretch.open && stretch_goes_through(&habits->stretch, phase);
        return;
    }
    stretch_extend(&habits->stretch, phase);
    habits->most_held_ns = MAX(habits->most_held_ns, habits->stretch.held_ns);
    if (phase->end_ns >= survey->activity->end_ns && habits->stretch.held_ns >= DEADLOCK_LEAST_NS)
        habits->may_end_deadlocked = true;
    if (survey->has_latencies)
        note_latency(&habits->latency, phase);
    uint32_t weight = phase->doing == DOING_READY ? take_turn(&habits->ready_thinning) : 0;
    if (weight)
        histogram_add_many(&habits->ready, phase_ns(phase), weight);
}

static void take_phase(void *self, const struct thread *thread, const struct phase *phase)
{
    const struct habit_survey *survey = self;
    struct habits *habits = habits_of(survey, thread);
    follow_sleeps(survey, habits, phase);
    if (habits->watched)
        take_watched_phase(survey, habits, phase);
}

static inline uint64_t pair_key(const struct thread *of, const struct thread *by)
{
    return (uint64_t)of->index << 32 | by->index;
}

uint64_t survey_preemptions(const struct habit_survey *survey, const struct thread *of,
                            const struct thread *by)
{
    return GPOINTER_TO_SIZE(idmap_get(&survey->preemptions, pair_key(of, by)));
}

static void take_interval(void *self, const struct interval *interval)
{
    struct habit_survey *survey = self;
    struct habits *habits = habits_of(survey, interval->thread);
    uint64_t length_ns = interval->end_ns - interval->begin_ns;
    if (interval->state != STATE_RUNNING)
        return;
    vote(&habits->prios, (uint32_t)interval->prio);
    habits->run_ns += length_ns;
    habits->longest_stint_ns = MAX(habits->longest_stint_ns, length_ns);
    survey->sees_others |= interval->thread->index == THREAD_INDEX_IDLE;
    habits->cpus |= UINT64_C(1) << (interval->cpu & 63);

    const struct thread **preempted = &survey->preempted[interval->cpu];
    if (*preempted && survey->preemptions.count < PAIRS_MOST)
        idmap_put(&survey->preemptions, pair_key(*preempted, interval->thread),
                  GSIZE_TO_POINTER(survey_preemptions(survey, *preempted, interval->thread) + 1));
    *preempted = habits->watched && interval->next_state == STATE_READY ? interval->thread : NULL;
}

static void take_irq(void *self, const struct irq_span *span)
{
    struct habit_survey *survey = self;
    struct irq_habits *habits = idmap_get(&survey->irqs, span->irq);
    if (!habits) {
        habits = g_new0(struct irq_habits, 1);
        habits->irq = span->irq;
        idmap_put(&survey->irqs, span->irq, habits);
    }
    habits->cpus |= UINT64_C(1) << (span->cpu & 63);
    habits->run_ns += span->end_ns - span->begin_ns;
    habits->longest_ns = MAX(habits->longest_ns, span->end_ns - span->begin_ns);
}

static void expect(void *self, const struct thread *thread)
{
    prefetch_bytes(habits_of(self, thread), offsetof(struct habits, ready));
}

static GArray *with_tally(struct habit_survey *survey, GArray *tallies, const struct event *event,
                          uint64_t interval_ns, struct counter_reading tally)
{
    if (!tallies)
        tallies = g_array_new(false, false, sizeof tally);
    tally.begin_ns = time_before(event, interval_ns);
    tally.end_ns = event->time_ns;
    if (survey->tallies++ < TALLIES_MOST)
        g_array_append_val(tallies, tally);
    return tallies;
}

static void take_event(void *self, const struct event *event, const struct thread *thread,
                       bool selected)
{
    struct habit_survey *survey = self;
    struct habits *habits = habits_of(survey, thread);
    uint32_t pid = (uint32_t)thread->pid;
    (void)selected;
    if (event->kind == KIND_FAULTS)
        habits->faults =
            with_tally(survey, habits->faults, event, event->as.faults.interval_ns,
                       (struct counter_reading){.minor_faults = event->as.faults.minor,
                                                .major_faults = event->as.faults.major,
                                                .system_ns = event->as.faults.system_ns});
    else if (event->kind == KIND_THROTTLED)
        idmap_put(&survey->quotas, pid,
                  with_tally(survey, idmap_get(&survey->quotas, pid), event,
                             event->as.throttled.interval_ns, (struct counter_reading){0}));
    else if (event->kind == KIND_THREAD_EXIT)
        habits->exit_ns = event->time_ns;
    else
        habits->has_deadlines |= event->as.span_begin.deadline_ns != 0;
}

/* The sum of those that overlap a time; its `end_ns` is 0 if none does. */
static struct counter_reading sum_tallies(const GArray *array, uint64_t begin_ns, uint64_t end_ns)
{
    struct counter_reading sum = {0};
    if (!array)
        return sum;
    const struct counter_reading *tallies = (const struct counter_reading *)array->data;
    size_t first = 0;
    for (size_t past = array->len; first < past;) {
        size_t middle = (first + past) / 2;
        if (tallies[middle].end_ns > begin_ns)
            past = middle;
        else
            first = middle + 1;
    }
    for (size_t i = first; i < array->len && tallies[i].begin_ns < end_ns; i++) {
        sum.end_ns = tallies[i].end_ns;
        sum.minor_faults += tallies[i].minor_faults;
        sum.major_faults += tallies[i].major_faults;
        sum.system_ns += tallies[i].system_ns;
    }
    return sum;
}

struct counter_reading survey_faults(const struct habit_survey *survey, const struct thread *thread,
                                     uint64_t begin_ns, uint64_t end_ns)
{
    return sum_tallies(habits_of(survey, thread)->faults, begin_ns, end_ns);
}

bool survey_was_over_quota(const struct habit_survey *survey, const struct thread *thread,
                           uint64_t begin_ns, uint64_t end_ns)
{
    return sum_tallies(idmap_get(&survey->quotas, (uint32_t)thread->pid), begin_ns, end_ns).end_ns;
}

/* Sharing the CPU is what a scheduler is for, so a wait for it must also stand out from the
 * thread's other waits; and a thread that only computes is in no hurry at all. */
static void learn_thresholds(struct habits *habits, const struct thread *thread)
{
    bool real_time = prio_is_real_time(thread, habits->prio);
    bool busy = habits->run_ns / (habits->wakeups + 1) >= BUSY_RUN_NS;
    uint64_t most_ns = real_time ? REAL_TIME_READY_MOST_NS : ORDINARY_READY_MOST_NS;
    uint64_t accustomed_ns = habits->ready.count < JOBS_LEAST
                                 ? 0
                                 : 3 * histogram_percentile(&habits->ready, busy ? 0.9 : 0.7);
    habits->threshold_ns = real_time ? REAL_TIME_NS : ORDINARY_NS;
    if (real_time && habits->routine.period_ns)
        habits->threshold_ns =
            CLAMP(habits->routine.period_ns / 3, REAL_TIME_LEAST_NS, REAL_TIME_NS);
    if (thread->policy == POLICY_IDLE)
        habits->ready_threshold_ns = NEVER_NS;
    else if (busy && !real_time)
        habits->ready_threshold_ns = MAX(accustomed_ns, most_ns);
    else
        habits->ready_threshold_ns = CLAMP(accustomed_ns, habits->threshold_ns, most_ns);
}

/* What set off a flight recorder is a stall by the user's own measure. */
static void heed_trigger(const struct habit_survey *survey, struct habits *habits)
{
    uint64_t threshold_ns = catalog_fact_number(survey->catalog, "trigger_threshold_ns");
    if (!threshold_ns)
        return;
    habits->threshold_ns = MIN(habits->threshold_ns, threshold_ns);
    habits->ready_threshold_ns = MIN(habits->ready_threshold_ns, threshold_ns);
    habits->threshold_is_given = true;
}

/* A thread that mostly waits for its children, or for room to write, is getting through a batch:
 * nobody is waiting for any one of its jobs. */
static bool has_routine(const struct habits *habits)
{
    const struct routine *routine = &habits->routine;
    bool is_batch = routine->idle_kind == PLACE_CHILD || routine->idle_kind == PLACE_OUTPUT;
    return habits->threshold_is_given
               ? routine->jobs >= JOBS_LEAST / 2
               : routine->jobs >= JOBS_LEAST && (routine->period_ns || !is_batch);
}

static void learn_late_job(struct habits *habits, const struct thread *thread)
{
    struct routine *routine = &habits->routine;
    uint64_t least_ns = prio_is_real_time(thread, habits->prio)
                            ? REAL_TIME_LATE_JOB_TIMES * routine->long_job_ns
                            : MAX(LATE_JOB_TIMES * routine->long_job_ns, LATE_JOB_LEAST_NS);
    habits->has_routine = has_routine(habits);
    /* Any of a pool's threads may get the one long job, and then a deadline is for all of that. */
    if (!habits->has_routine && habits->threshold_is_given && routine->idle_kind == PLACE_PARKED) {
        habits->has_routine = true;
        routine->job_ns = routine->run_ns = 0;
    }
    /* An event loop has others to serve between the ticks of its timer. */
    if (routine->period_ns)
        least_ns = routine->idle_kind == PLACE_POLL
                       ? MIN(routine->period_ns, MAX(least_ns, LATE_JOB_LEAST_NS))
                       : routine->period_ns;
    habits->late_job_ns =
        MAX(habits->threshold_is_given ? 0 : least_ns, routine->job_ns + habits->threshold_ns);
}

bool is_suspect(const struct habit_survey *survey, const struct habits *habits)
{
    bool ends_awake =
        habits->is_awake && habits->woke_ns && habits->awake.run_ns >= habits->threshold_ns;
    bool may_be_late = habits->has_routine && (habits->routine.waits_in_jobs ||
                                               habits->longest_awake_ns >= habits->late_job_ns ||
                                               habits->longest_placed_ns >= habits->threshold_ns);
    return habits->watched &&
           (may_be_late || ends_awake || habits->longest_awake_ns >= BACKLOG_LEAST_NS ||
            habits->routine.period_ns || habits->has_deadlines || habits->may_end_deadlocked ||
            habits->most_held_ns >= habits->threshold_ns ||
            (!survey->sees_others && habits->longest_unwoken_ns >= habits->threshold_ns));
}

static void conclude(struct habit_survey *survey, const struct thread *thread,
                     uint64_t threshold_ns)
{
    struct habits *habits = habits_of(survey, thread);
    habits->prio = habits->prios.lead && habits->prios.value != PRIO_UNKNOWN
                       ? (int)habits->prios.value
                       : thread->prio;
    habits->handles_irqs = thread_handles_irqs(thread);
    routine_learn(&habits->routine, &habits->sleeps, &survey->places, survey->blur_ns);
    habits->threshold_is_given = threshold_ns;
    habits->threshold_ns = habits->ready_threshold_ns = threshold_ns;
    if (!threshold_ns)
        learn_thresholds(habits, thread);
    if (!threshold_ns && thread->tid == survey->trigger_tid)
        heed_trigger(survey, habits);
    learn_late_job(habits, thread);
    histogram_free(&habits->ready);
}

static void choose_watched(struct habit_survey *survey, const struct selection *selection)
{
    unsigned all_flags = 0;
    survey->watched = g_ptr_array_new();
    for (uint32_t i = 0; i < survey->thread_count; i++)
        all_flags |= catalog_thread(survey->catalog, i)->flags;
    for (uint32_t i = THREAD_INDEX_IDLE + 1; i < survey->thread_count; i++) {
        const struct thread *thread = catalog_thread(survey->catalog, i);
        survey->threads[i].watched = selection->threads ? selection_has_thread(selection, thread)
                                     : thread->tid == survey->trigger_tid ? true
                                     : all_flags & THREAD_TRACED
                                         ? thread->flags & THREAD_TRACED
                                         : !(thread->flags & (THREAD_KERNEL | THREAD_RECORDER));
        if (survey->threads[i].watched)
            g_ptr_array_add(survey->watched, catalog_thread(survey->catalog, i));
    }
    survey->has_latencies = survey->watched->len <= TIMINGS_MOST;
    survey->log_size = sleep_log_size(survey->thread_count);
}

struct habit_survey *survey_run(const struct selection *selection, const struct selection *everyone,
                                uint64_t threshold_ns, GStringChunk *names)
{
    static const uint8_t kinds[] = {KIND_FAULTS, KIND_THROTTLED, KIND_SPAN_BEGIN, KIND_THREAD_EXIT,
                                    0};
    struct habit_survey *survey = g_new0(struct habit_survey, 1);
    struct activity activity;
    struct pass pass;
    survey->catalog = selection->catalog;
    survey->activity = &activity;
    survey->has_irqs = catalog_classes(survey->catalog) & EVENTS_IRQS;
    survey->trigger_tid = (int32_t)catalog_fact_number(survey->catalog, "trigger_tid");
    survey->thread_count = survey->catalog->threads->len;
    survey->threads = g_new0(struct habits, survey->thread_count);
    places_init(&survey->places, survey->catalog);
    choose_watched(survey, selection);

    pass_init(&pass, everyone);
    pass.purpose = "learning each thread's habits";
    activity_init(&activity, &pass, &survey->places, take_phase, survey);
    pass_add(&pass,
             (struct visitor){survey, kinds, take_event, take_interval, take_irq, NULL, expect});
    pass_run(&pass);

    survey->activity = NULL;
    survey->exact = activity.exact;
    survey->blur_ns = activity.blur_ns;
    struct irq_habits *irq;
    IDMAP_EACH (&survey->irqs, irq)
        irq->name = g_string_chunk_insert_const(names, state_irq_name(&pass.state, irq->irq));
    for (uint32_t i = 0; i < survey->thread_count; i++)
        conclude(survey, catalog_thread(survey->catalog, i), threshold_ns);
    survey->saw_every_switch = pass_is_exact(&pass);
    survey->lost = pass.lost;
    survey->lost_classes = pass.lost_classes;
    activity_free(&activity);
    pass_free(&pass);
    return survey;
}

static void free_tallies(void *tallies)
{
    if (tallies)
        g_array_unref(tallies);
}

void survey_free(struct habit_survey *survey)
{
    for (size_t i = 0; i < survey->thread_count; i++) {
        histogram_free(&survey->threads[i].latency);
        free_tallies(survey->threads[i].faults);
    }
    idmap_free(&survey->irqs, g_free);
    idmap_free(&survey->preemptions, NULL);
    idmap_free(&survey->quotas, free_tallies);
    places_free(&survey->places);
    g_ptr_array_unref(survey->watched);
    g_free(survey->threads);
    g_free(survey);
}

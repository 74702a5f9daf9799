#include "analysis/stalls/survey.h"

#include "base/clock.h"

#define PERIOD_LEAST_NS (100 * NS_PER_US)
#define CYCLES_LEAST 8
/* A thread is periodic if this share of its cycles is near the median. */
#define REGULAR_SHARE 0.6

/* Without a threshold from the user; docs/why.md lists these. */
#define REAL_TIME_LEAST_NS (1 * NS_PER_MS)
#define REAL_TIME_NS (4 * NS_PER_MS)
#define REAL_TIME_READY_MOST_NS (20 * NS_PER_MS)
#define BUSY_RUN_NS (50 * NS_PER_MS)

#define TALLIES_MOST 500000
#define PAIRS_MOST 500000

static inline void vote(struct majority *majority, uint32_t value)
{
    majority->votes++;
    if (!majority->lead)
        majority->value = value;
    majority->lead += majority->value == value ? 1 : UINT64_MAX;
}

/* With thousands of threads, their histograms do not fit in the cache. So the more cycles a thread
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

static void note_gap(struct habits *habits, uint64_t blur_ns)
{
    const struct cycle *cycle = &habits->cycle;
    uint64_t gap_ns = cycle->begin_ns - cycle->previous_begin_ns;
    if (habits->weight)
        histogram_add_many(&habits->gaps, gap_ns, habits->weight);
    if (is_near(gap_ns, habits->last_gap_ns, blur_ns)) {
        habits->regular_until_ns = cycle->begin_ns;
        if (!habits->regular_from_ns)
            habits->regular_from_ns = cycle->previous_begin_ns - habits->last_gap_ns;
    }
    habits->last_gap_ns = gap_ns;
}

/* Histograms take a few kilobytes each, which short-lived threads are not worth. */
static void take_cycle(const struct habit_survey *survey, struct habits *habits,
                       const struct phase *phase)
{
    enum {
        CYCLES_UNMEASURED = 2
    };
    enum cycle_turn turn = cycle_take(&habits->cycle, phase);
    if (turn == CYCLE_BEGINS)
        habits->weight =
            ++habits->cycles > CYCLES_UNMEASURED ? take_turn(&habits->cycle_thinning) : 0;
    if (turn == CYCLE_BEGINS && habits->cycle.previous_begin_ns)
        note_gap(habits, survey->activity->blur_ns);
    if (turn != CYCLE_ENDED)
        return;
    habits->unplaced_runs += phase->unplaced_runs;
    habits->first_rest_ns = habits->first_rest_ns ? habits->first_rest_ns : phase->begin_ns;
    habits->last_rest_ns = phase->end_ns;
    if (phase->place_key)
        vote(&habits->place_key, phase->place_key);
    vote(&habits->waker_key, phase_waker_key(phase));
    if (habits->cycle.begin_ns && habits->weight) {
        histogram_add_many(&habits->lengths, phase->begin_ns - habits->cycle.begin_ns,
                           habits->weight);
        histogram_add_many(&habits->runs, habits->cycle.run_ns, habits->weight);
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
    take_cycle(survey, habits, phase);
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
    prefetch_bytes(habits_of(self, thread), offsetof(struct habits, gaps));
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

struct nearness {
    uint64_t usual_ns, blur_ns, count;
};

static void count_near(void *context, uint64_t low, uint64_t high, uint64_t count)
{
    struct nearness *nearness = context;
    if (is_near(low + (high - low) / 2, nearness->usual_ns, nearness->blur_ns))
        nearness->count += count;
}

static void learn_period(struct habits *habits, uint64_t blur_ns)
{
    struct nearness near = {histogram_percentile(&habits->gaps, 0.5), blur_ns, 0};
    histogram_each(&habits->gaps, count_near, &near);
    if (habits->cycles >= CYCLES_LEAST && near.usual_ns >= PERIOD_LEAST_NS &&
        (double)near.count >= REGULAR_SHARE * (double)habits->gaps.count)
        habits->period_ns = near.usual_ns;
    habits->usual_cycle_ns = histogram_percentile(&habits->lengths, 0.5);
    habits->usual_run_ns = histogram_percentile(&habits->runs, 0.5);
}

/* A real-time thread whose cycles are blurred by coarse timers, or are too brief for polls to time,
 * may still be caught running long or sleeping in an odd place. */
static void learn_loose_period(struct habits *habits, const struct thread *thread)
{
    uint64_t wakeups = habits->cycles + habits->unplaced_runs;
    bool unplaced = 4 * habits->unplaced_runs >= wakeups;
    bool steady = !habits->period_ns && habits->gaps.count &&
                  histogram_percentile(&habits->gaps, 0.85) <=
                      histogram_percentile(&habits->gaps, 0.5) / 2 * 5;
    if (wakeups < CYCLES_LEAST || !(unplaced || steady) || !prio_is_real_time(thread, habits->prio))
        return;
    habits->is_loose = true;
    habits->period_ns = (habits->last_rest_ns - habits->first_rest_ns) / wakeups;
    habits->regular_from_ns = habits->first_rest_ns;
    habits->regular_until_ns = habits->last_rest_ns;
    if (habits->unplaced_runs > habits->cycles)
        habits->usual_cycle_ns = habits->usual_run_ns = 0;
}

/* Sharing the CPU is what a scheduler is for, so a wait for it must also stand out from the
 * thread's other waits; and a thread that only computes is in no hurry at all. */
static void learn_thresholds(struct habits *habits, const struct thread *thread)
{
    bool real_time = prio_is_real_time(thread, habits->prio);
    bool busy = habits->run_ns / (habits->cycles + 1) >= BUSY_RUN_NS;
    uint64_t most_ns = real_time ? REAL_TIME_READY_MOST_NS : ORDINARY_READY_MOST_NS;
    uint64_t routine_ns = habits->ready.count < CYCLES_LEAST
                              ? 0
                              : 3 * histogram_percentile(&habits->ready, busy ? 0.9 : 0.7);
    habits->threshold_ns = real_time ? REAL_TIME_NS : ORDINARY_NS;
    if (real_time && habits->period_ns && !habits->is_loose)
        habits->threshold_ns = CLAMP(habits->period_ns / 3, REAL_TIME_LEAST_NS, REAL_TIME_NS);
    if (thread->policy == POLICY_IDLE)
        habits->ready_threshold_ns = NEVER_NS;
    else if (busy && !real_time)
        habits->ready_threshold_ns = MAX(routine_ns, most_ns);
    else
        habits->ready_threshold_ns = CLAMP(routine_ns, habits->threshold_ns, most_ns);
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

static void conclude(struct habit_survey *survey, const struct thread *thread,
                     uint64_t threshold_ns)
{
    struct habits *habits = habits_of(survey, thread);
    habits->prio = habits->prios.lead && habits->prios.value != PRIO_UNKNOWN
                       ? (int)habits->prios.value
                       : thread->prio;
    habits->handles_irqs = thread_handles_irqs(thread);
    learn_period(habits, survey->blur_ns);
    learn_loose_period(habits, thread);
    habits->threshold_is_given = threshold_ns;
    habits->threshold_ns = habits->ready_threshold_ns = threshold_ns;
    if (!threshold_ns)
        learn_thresholds(habits, thread);
    if (!threshold_ns && thread->tid == survey->trigger_tid)
        heed_trigger(survey, habits);
    histogram_free(&habits->gaps);
    histogram_free(&habits->lengths);
    histogram_free(&habits->runs);
    histogram_free(&habits->ready);
}

static void choose_watched(struct habit_survey *survey, const struct selection *selection)
{
    unsigned all_flags = 0;
    unsigned count = 0;
    for (uint32_t i = 0; i < survey->thread_count; i++)
        all_flags |= catalog_thread(survey->catalog, i)->flags;
    for (uint32_t i = THREAD_INDEX_IDLE + 1; i < survey->thread_count; i++) {
        const struct thread *thread = catalog_thread(survey->catalog, i);
        survey->threads[i].watched = selection->threads ? selection_has_thread(selection, thread)
                                     : thread->tid == survey->trigger_tid ? true
                                     : all_flags & THREAD_TRACED
                                         ? thread->flags & THREAD_TRACED
                                         : !(thread->flags & (THREAD_KERNEL | THREAD_RECORDER));
        count += survey->threads[i].watched;
    }
    survey->has_latencies = count <= TIMINGS_MOST;
}

struct habit_survey *survey_run(const struct selection *selection, const struct selection *everyone,
                                uint64_t threshold_ns, GStringChunk *names)
{
    static const uint8_t kinds[] = {KIND_FAULTS, KIND_THROTTLED, KIND_SPAN_BEGIN, 0};
    struct habit_survey *survey = g_new0(struct habit_survey, 1);
    struct activity activity;
    struct pass pass;
    survey->catalog = selection->catalog;
    survey->activity = &activity;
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
    g_free(survey->threads);
    g_free(survey);
}

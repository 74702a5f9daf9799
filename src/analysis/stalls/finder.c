#include "analysis/stalls/finder.h"

#include "analysis/stalls/watch.h"

#define PHASES_BETWEEN_REVIEWS 2000
/* A stall that outlasts an epoch is explained as it goes on, so that its start can be forgotten. */
#define PHASES_IN_EPOCH 65536
#define PHASES_FOR_EACH_STALLED 128
/* Polls can tell of a change of state this long after it. */
#define HINDSIGHT_NS (20 * NS_PER_MS)

/* A look from outside has found where a thread sleeps by then, if one ever does. */
#define PLACE_KNOWN_AFTER_NS (250 * NS_PER_MS)

/* Whether the thread is asleep, and nothing that is yet to be learnt could make a stall of that. */
static bool is_at_rest(const struct finder *finder, const struct thread *thread,
                       const struct thread_watch *watch, const struct phase *open)
{
    uint64_t patience_ns = finder->survey->places.all->len > 1 && watch->job.is_judged
                               ? PLACE_KNOWN_AFTER_NS
                               : HINDSIGHT_NS + BRIEF_RUN_NS;
    return open->doing == DOING_SLEEP && !watch->is_periodic &&
           open->begin_ns + patience_ns < finder->history.state->now_ns &&
           watch_idles_in(finder, thread, watch, open);
}

/* A phase is told only when it ends, so a stretch or a job that a long sleep follows would stay
 * open, and keep all that happens meanwhile. */
static void review_stretch(struct finder *finder, const struct thread *thread,
                           struct thread_watch *watch, const struct phase *open)
{
    if (is_at_rest(finder, thread, watch, open))
        end_job(finder, thread, watch, open->begin_ns, JOB_ENDS_IN_IDLING);
    else if (!phase_is_held_up(open) && open->doing != DOING_SLEEP &&
             open->begin_ns + HINDSIGHT_NS + BRIEF_RUN_NS < finder->history.state->now_ns)
        close_stretch(finder, thread, watch);
    if (watch->stretch.open && finder->phases_until_epoch <= 0 &&
        watch->stretch.begin_ns < finder->epoch_ns) {
        uint64_t now_ns = finder->history.state->now_ns;
        explain_stretch(finder, thread, watch, now_ns - MIN(now_ns, HINDSIGHT_NS));
        tree_prune(watch->so_far);
    }
}

/* The earliest time that explaining a stall of this thread could yet look at. */
static uint64_t earliest_concern_ns(const struct thread_watch *watch, const struct phase *open)
{
    uint64_t earliest_ns = phase_is_held_up(open) ? open->begin_ns : NEVER_NS;
    if (watch->stretch.open)
        earliest_ns =
            MIN(earliest_ns, watch->so_far ? watch->explained_ns : watch->stretch.begin_ns);
    if (watch->spans && watch->spans->len)
        earliest_ns =
            MIN(earliest_ns, g_array_index(watch->spans, struct deadline_span, 0).begin_ns);
    if (watch->job.is_open && (watch->job.is_judged || watch->job.feeder))
        earliest_ns = MIN(earliest_ns, watch->job.begin_ns);
    return earliest_ns;
}

/* Tells the history what it may forget, which keeps it small enough to stay in the cache. */
static void review_needs(struct finder *finder)
{
    const struct habit_survey *survey = finder->survey;
    uint64_t needed_ns = finder->history.state->now_ns;
    int64_t stalled = 0;
    for (uint32_t i = 0; i < survey->thread_count; i++) {
        struct thread_watch *watch = &finder->watches[i];
        if (!watch->is_active)
            continue;
        const struct thread *thread = catalog_thread(survey->catalog, i);
        const struct phase open = activity_open_phase(&finder->activity, thread, NEVER_NS);
        review_stretch(finder, thread, watch, &open);
        needed_ns = MIN(needed_ns, earliest_concern_ns(watch, &open));
        stalled += watch->so_far != NULL;
    }
    finder->history.needed_from_ns = needed_ns - MIN(needed_ns, HINDSIGHT_NS);
    if (finder->phases_until_epoch <= 0) {
        finder->phases_until_epoch = PHASES_IN_EPOCH + PHASES_FOR_EACH_STALLED * stalled;
        finder->epoch_ns = finder->history.state->now_ns;
    }
    finder->phases_until_review = PHASES_BETWEEN_REVIEWS + 8 * survey->thread_count;
    finder->phases_until_epoch -= (int64_t)finder->phases_until_review;
    finder->steps_granted += finder->phases_until_review / 16;
}

static void take_phase(void *self, const struct thread *thread, const struct phase *phase)
{
    struct finder *finder = self;
    struct thread_watch *watch = &finder->watches[thread->index];
    history_add(&finder->history, thread, phase);
    if (watch->latency)
        note_latency(watch->latency, phase);
    if (watch->is_active)
        watch_phase(finder, thread, watch, phase);
    if (!finder->phases_until_review--)
        review_needs(finder);
}

static void end_watch(struct finder *finder, const struct thread *thread, uint64_t end_ns,
                      enum job_end end)
{
    struct thread_watch *watch = &finder->watches[thread->index];
    end_spans(finder, thread, 0, end_ns, true);
    end_job(finder, thread, watch, end_ns, end);
    finder->timekeeping[thread->index].worst_late_ns = watch->worst_late_ns;
    watch->is_active = false;
}

static void take_event(void *self, const struct event *event, const struct thread *thread,
                       bool selected)
{
    struct finder *finder = self;
    (void)selected;
    if (event->kind == KIND_LOSS && event->as.loss.classes & EVENTS_WAITS)
        for (uint32_t i = 0; i < finder->survey->thread_count; i++)
            end_spans(finder, catalog_thread(finder->survey->catalog, i), 0, event->time_ns, false);
    if (thread->index >= finder->survey->thread_count || !finder->watches[thread->index].is_active)
        return;
    if (event->kind == KIND_SPAN_BEGIN)
        begin_span(finder, thread, event);
    else if (event->kind == KIND_SPAN_END)
        end_spans(finder, thread, event->as.span_end.depth, event->time_ns, true);
    else if (event->kind == KIND_THREAD_EXIT)
        end_watch(finder, thread, event->time_ns, JOB_ENDS_IN_EXIT);
}

static void expect(void *self, const struct thread *thread)
{
    prefetch_bytes(&((struct finder *)self)->watches[thread->index],
                   offsetof(struct thread_watch, starts));
}

static void take_end(void *self)
{
    struct finder *finder = self;
    for (uint32_t i = 0; i < finder->survey->thread_count; i++) {
        const struct thread *thread = catalog_thread(finder->survey->catalog, i);
        struct thread_watch *watch = &finder->watches[i];
        end_watch(finder, thread, finder->end_ns,
                  watch->last_end_ns >= finder->end_ns ? JOB_ENDS_WITH_TRACE : JOB_ENDS_IN_EXIT);
        if (watch->spans)
            g_array_unref(watch->spans);
    }
}

/* False if there is no thread to watch. */
static bool begin_watches(struct finder *finder)
{
    const struct catalog *catalog = finder->survey->catalog;
    bool was_launched =
        *catalog_fact(catalog, "command") && !*catalog_fact(catalog, "window_from_ns");
    bool any = false;
    for (uint32_t i = 0; i < finder->survey->thread_count; i++) {
        const struct thread *thread = catalog_thread(finder->survey->catalog, i);
        const struct habits *habits = &finder->survey->threads[i];
        struct thread_watch *watch = &finder->watches[i];
        any |= watch->is_active = is_suspect(finder->survey, habits);
        watch->least_held_ns = MIN(habits->threshold_ns, DEADLOCK_LEAST_NS);
        watch->is_periodic = watch->is_active && habits->routine.period_ns;
        watch->late_job_ns = habits->has_routine ? habits->late_job_ns : NEVER_NS;
        watch->is_settled = habits->threshold_is_given ||
                            !(thread->start_ns || (was_launched && thread->flags & THREAD_TRACED));
    }
    const GArray *timings = finder->stalls->timings;
    for (guint i = 0; i < timings->len && !finder->survey->has_latencies; i++) {
        const struct thread *thread = g_array_index(timings, struct thread_timing, i).thread;
        finder->watches[thread->index].latency = &habits_of(finder->survey, thread)->latency;
    }
    return any || !finder->survey->has_latencies;
}

void finder_run(struct stalls *stalls, const struct selection *everyone,
                struct timekeeping *timekeeping)
{
    static const uint8_t kinds[] = {KIND_SPAN_BEGIN, KIND_SPAN_END, KIND_THREAD_EXIT, KIND_LOSS, 0};
    g_autofree struct thread_watch *watches =
        g_new0(struct thread_watch, stalls->survey->thread_count);
    struct finder finder = {.stalls = stalls,
                            .survey = stalls->survey,
                            .watches = watches,
                            .timekeeping = timekeeping,
                            .steps_granted = STEPS_AT_FIRST,
                            .kept_most = STALLS_KEPT_MOST,
                            .end_ns = everyone->end_ns};
    struct pass pass;
    if (!begin_watches(&finder))
        return;
    pass_init(&pass, everyone);
    pass.purpose = "explaining stalls";
    /* The history of CPUs must have a stint before the thread's phase for it is judged. */
    history_init(&finder.history, &pass, &finder.activity, stalls->names);
    activity_init(&finder.activity, &pass, &stalls->survey->places, take_phase, &finder);
    pass_add(&pass, (struct visitor){&finder, kinds, take_event, NULL, NULL, take_end, expect});
    pass_run(&pass);
    finder_trim(&finder);
    history_free(&finder.history);
    activity_free(&finder.activity);
    pass_free(&pass);
}

#include "analysis/stalls/finder.h"

#include "analysis/stalls/blame.h"
#include "base/clock.h"

#include <string.h>

#define SPAN_DEPTH_MOST 64
/* Where thousands of threads wait for each other, explaining them all would take far longer than
 * reading the trace. So steps are granted at first and for each piece that is read, and whenever
 * they run out, fewer of the worst stalls are kept, and long ones are only sampled. */
#define STEPS_AT_FIRST 300000
#define STEPS_AFTER_CUT 100000
#define STALLS_KEPT_LEAST 100
#define PIECES_BETWEEN_REVIEWS 2000
/* A stall that outlasts an epoch is explained as it goes on, so that its start can be forgotten. */
#define PIECES_IN_EPOCH 65536
#define PIECES_FOR_EACH_STALLED 128
/* Polls can tell of a change of state this long after it. */
#define HINDSIGHT_NS (20 * NS_PER_MS)

struct span {
    uint64_t depth, begin_ns, deadline_ns;
    char name[THREAD_NAME_SIZE];
};

struct watch {
    struct histogram *latency; /* to be added to, or NULL */
    struct stretch stretch;
    uint64_t least_held_ns; /* for a stretch to be worth judging */
    struct tree *so_far;    /* the causes of a long stretch until `explained_ns`, or NULL */
    uint64_t explained_ns;
    struct cycle cycle;
    uint64_t cycle_reported_ns; /* of the present cycle, in stalls */
    uint64_t cycle_uncertainty_ns;
    uint64_t last_end_ns;
    uint64_t started_ns; /* when its last cycle first ran */
    bool is_active;      /* the thread is a suspect, and has not ended */
    bool is_periodic, starting;
    int prio;
    GArray *spans; /* struct span: those that are open and have a deadline; or NULL */
};

struct finder {
    struct stalls *stalls;
    struct survey *survey;
    struct activity activity;
    struct history history;
    struct watch *watches; /* by thread index */
    struct rhythm *rhythms;
    size_t pieces_until_review;
    int64_t pieces_until_epoch;
    uint64_t epoch_ns; /* when the present one began */
    guint kept_most;
    uint64_t steps, steps_granted; /* of explaining */
    uint64_t kept_from_ns;         /* a shorter stall is only counted */
    uint64_t end_ns;
};

static gint longest_first(gconstpointer one, gconstpointer other)
{
    uint64_t first_ns = stall_duration_ns(*(const struct stall *const *)one);
    uint64_t second_ns = stall_duration_ns(*(const struct stall *const *)other);
    return (first_ns < second_ns) - (first_ns > second_ns);
}

void stalls_sort(GPtrArray *list)
{
    g_ptr_array_sort(list, longest_first);
}

static void trim(struct finder *finder)
{
    GPtrArray *list = finder->stalls->list;
    if (list->len <= finder->kept_most)
        return;
    stalls_sort(list);
    finder->stalls->omitted += list->len - finder->kept_most;
    g_ptr_array_set_size(list, finder->kept_most);
    finder->kept_from_ns = stall_duration_ns(list->pdata[finder->kept_most - 1]) + 1;
}

static void keep(struct finder *finder, const struct stall *stall)
{
    g_ptr_array_add(finder->stalls->list, g_memdup2(stall, sizeof *stall));
    if (finder->steps > finder->steps_granted) {
        finder->kept_most =
            MAX(MIN(finder->kept_most, finder->stalls->list->len) / 2, STALLS_KEPT_LEAST);
        finder->steps_granted = finder->steps + STEPS_AFTER_CUT;
        trim(finder);
    } else if (finder->stalls->list->len >= 2 * finder->kept_most)
        trim(finder);
}

static void blame(struct finder *finder, struct tree *tree, uint64_t begin_ns, uint64_t end_ns)
{
    uint64_t steps_left = finder->steps_granted - MIN(finder->steps, finder->steps_granted);
    finder->steps += tree_blame(tree, begin_ns, end_ns, steps_left);
}

/* Gives a stall its cause, and returns whether at least `least_ns` of it were lost. */
static bool conclude(struct finder *finder, struct tree *tree, struct stall *stall,
                     uint64_t allowance_ns, uint64_t least_ns)
{
    stall->unfinished = stall->end_ns >= finder->end_ns;
    if (tree_conclude(tree, stall, allowance_ns) >= MAX(least_ns, 1))
        return true;
    g_clear_pointer(&stall->chain, g_free);
    return false;
}

/* Both, for the whole of a stall. */
static bool explain(struct finder *finder, struct stall *stall, uint64_t allowance_ns,
                    uint64_t least_ns)
{
    struct tree *tree = tree_new(finder->survey, &finder->history, stall);
    blame(finder, tree, stall->begin_ns, stall->end_ns);
    bool was_lost = conclude(finder, tree, stall, allowance_ns, least_ns);
    tree_free(tree);
    return was_lost;
}

/* Being held up. */

/* A thread may be used to waiting its turn, but not to a limit's taking the CPU away. */
static bool may_be_throttled(const struct finder *finder, const struct stall *stall)
{
    return prio_is_real_time(stall->thread, stall->prio) ||
           finder->history.forced_idle_ns >= stall->begin_ns ||
           survey_was_over_quota(finder->survey, stall->thread, stall->begin_ns, stall->end_ns);
}

/* Taking turns with its equals is an ordinary thread's lot, until that costs it a cycle. */
static bool is_fair_sharing(const struct habits *habits, const struct stall *stall)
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

static struct stall stall_of_stretch(const struct thread *thread, const struct stretch *stretch)
{
    return (struct stall){.thread = thread,
                          .prio = stretch->prio == PRIO_UNKNOWN ? thread->prio : stretch->prio,
                          .symptom = stretch->starts_late ? SYMPTOM_LATE_START : SYMPTOM_HELD_UP,
                          .begin_ns = stretch->begin_ns,
                          .end_ns = stretch->end_ns,
                          .uncertainty_ns = stretch->uncertainty_ns};
}

/* Explains the open stretch up to a time. */
static void explain_until(struct finder *finder, const struct stall *stall, struct watch *watch,
                          uint64_t until_ns)
{
    if (!watch->so_far) {
        watch->so_far = tree_new(finder->survey, &finder->history, stall);
        watch->explained_ns = stall->begin_ns;
    }
    if (until_ns > watch->explained_ns)
        blame(finder, watch->so_far, watch->explained_ns, until_ns);
    watch->explained_ns = MAX(watch->explained_ns, until_ns);
}

static void judge_stretch(struct finder *finder, const struct thread *thread, struct watch *watch)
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
    explain_until(finder, &stall, watch, stall.end_ns);
    if (!conclude(finder, watch->so_far, &stall, held_ns, watch->least_held_ns / 4 * 3))
        return;
    if ((certain && !is_fair_sharing(habits, &stall)) ||
        (if_throttled && stall.cause == CAUSE_THROTTLED) || stall.cause == CAUSE_DEADLOCK) {
        watch->cycle_reported_ns += held_ns;
        keep(finder, &stall);
    } else {
        g_free(stall.chain);
    }
}

static inline void close_stretch(struct finder *finder, const struct thread *thread,
                                 struct watch *watch)
{
    if (watch->stretch.open && watch->stretch.held_ns >= watch->least_held_ns)
        judge_stretch(finder, thread, watch);
    watch->stretch.open = false;
    g_clear_pointer(&watch->so_far, tree_free);
}

/* Cycles. */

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
    if (!explain(finder, &stall, periods * habits->usual_run_ns, least_ns))
        return;
    /* If it was also held up, that has been told, and only too much work of its own is news. */
    bool is_own = stall.chain->kind == LINK_RUNNING || stall.chain->kind == LINK_FAULTING;
    if ((watch->cycle_reported_ns && !is_own) || is_fair_sharing(habits, &stall))
        g_free(stall.chain);
    else
        keep(finder, &stall);
}

/* The part of a sleep after the next cycle was due opens a stretch, if anything is to blame. */
static void judge_sleep(struct finder *finder, const struct thread *thread, struct watch *watch,
                        const struct piece *piece)
{
    const struct habits *habits = habits_of(finder->survey, thread);
    uint64_t usual_sleep_ns = habits->period_ns - MIN(habits->usual_cycle_ns, habits->period_ns);
    bool caught_up = piece->begin_ns - watch->cycle.begin_ns > habits->period_ns;
    bool odd = sleep_is_elsewhere(habits, piece) || is_odd(&habits->ender, piece_ender(piece));
    struct piece late = *piece;
    late.begin_ns = MAX(watch->cycle.begin_ns + habits->period_ns,
                        piece->begin_ns + (caught_up ? habits->period_ns : usual_sleep_ns));
    uint64_t least_ns = habits->threshold_is_given
                            ? habits->threshold_ns
                            : MAX(habits->threshold_ns, habits->period_ns / 2);
    if (late.begin_ns + (odd ? 0 : least_ns) >= late.end_ns || piece_ns(piece) < least_ns)
        return;
    struct stall trial = {.thread = thread,
                          .prio = piece->prio,
                          .symptom = SYMPTOM_LATE_START,
                          .begin_ns = late.begin_ns,
                          .end_ns = late.end_ns};
    if (!explain(finder, &trial, 0, piece_ns(&late) / 2))
        return;
    /* It was not between cycles at all, if it waited for something that it does not usually. */
    if (odd && trial.chain->kind != LINK_PREEMPTED && trial.chain->kind != LINK_IRQ)
        late.begin_ns = piece->begin_ns;
    g_free(trial.chain);
    stretch_extend(&watch->stretch, &late);
    watch->stretch.starts_late = late.begin_ns != piece->begin_ns;
}

static void note_start(struct finder *finder, const struct thread *thread, struct watch *watch,
                       uint64_t start_ns)
{
    const struct habits *habits = habits_of(finder->survey, thread);
    struct rhythm *rhythm = &finder->rhythms[thread->index];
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
                         const struct piece *piece)
{
    const struct habits *habits = habits_of(finder->survey, thread);
    enum cycle_turn turn = cycle_take(&watch->cycle, piece);
    if (turn == CYCLE_BEGINS) {
        watch->starting = true;
        watch->cycle_reported_ns = watch->cycle_uncertainty_ns = 0;
    }
    if (watch->starting && piece->doing == DOING_RUN)
        note_start(finder, thread, watch, piece->begin_ns);
    if (turn != CYCLE_ENDED) {
        watch->cycle_uncertainty_ns = MAX(watch->cycle_uncertainty_ns, piece->uncertainty_ns);
    } else if (is_in_rhythm(habits, watch->cycle.begin_ns, piece->begin_ns)) {
        judge_cycle(finder, thread, watch, piece->begin_ns);
        if (piece->end_ns <= habits->regular_until_ns && !piece->unplaced_runs && !habits->is_loose)
            judge_sleep(finder, thread, watch, piece);
    }
}

/* Looking back. */

/* A piece is told only when it ends, so a stretch that a long sleep follows would stay open, and
 * keep all that happens meanwhile. A periodic thread's sleep may yet turn out to be a stall. */
static void review_stretch(struct finder *finder, const struct thread *thread, struct watch *watch,
                           const struct piece *open)
{
    if (!piece_is_held_up(open) && !watch->is_periodic &&
        open->begin_ns + HINDSIGHT_NS + BRIEF_RUN_NS < finder->history.state->now_ns)
        close_stretch(finder, thread, watch);
    if (watch->stretch.open && finder->pieces_until_epoch <= 0 &&
        watch->stretch.begin_ns < finder->epoch_ns) {
        const struct stall stall = stall_of_stretch(thread, &watch->stretch);
        uint64_t now_ns = finder->history.state->now_ns;
        explain_until(finder, &stall, watch, MIN(stall.end_ns, now_ns - MIN(now_ns, HINDSIGHT_NS)));
        tree_prune(watch->so_far);
    }
}

/* The earliest time that explaining a stall of this thread could yet look at. */
static uint64_t earliest_concern_ns(const struct habits *habits, const struct watch *watch,
                                    const struct piece *open)
{
    uint64_t earliest_ns = piece_is_held_up(open) ? open->begin_ns : NEVER_NS;
    if (watch->stretch.open)
        earliest_ns =
            MIN(earliest_ns, watch->so_far ? watch->explained_ns : watch->stretch.begin_ns);
    if (watch->spans && watch->spans->len)
        earliest_ns = MIN(earliest_ns, g_array_index(watch->spans, struct span, 0).begin_ns);
    if (habits->period_ns && watch->cycle.begin_ns >= habits->regular_from_ns &&
        watch->cycle.begin_ns <= habits->regular_until_ns && open->doing != DOING_DEAD &&
        (watch->cycle.awake || watch->cycle.begin_ns < habits->regular_until_ns))
        earliest_ns = MIN(earliest_ns, watch->cycle.begin_ns);
    return earliest_ns;
}

/* Tells the history what it may forget, which keeps it small enough to stay in the cache. */
static void review_needs(struct finder *finder)
{
    const struct survey *survey = finder->survey;
    uint64_t needed_ns = finder->history.state->now_ns;
    int64_t stalled = 0;
    for (uint32_t i = 0; i < survey->thread_count; i++) {
        struct watch *watch = &finder->watches[i];
        if (!watch->is_active)
            continue;
        const struct thread *thread = catalog_thread(survey->catalog, i);
        const struct piece open = activity_open_piece(&finder->activity, thread, NEVER_NS);
        review_stretch(finder, thread, watch, &open);
        needed_ns = MIN(needed_ns, earliest_concern_ns(&survey->threads[i], watch, &open));
        stalled += watch->so_far != NULL;
    }
    finder->history.needed_from_ns = needed_ns - MIN(needed_ns, HINDSIGHT_NS);
    if (finder->pieces_until_epoch <= 0) {
        finder->pieces_until_epoch = PIECES_IN_EPOCH + PIECES_FOR_EACH_STALLED * stalled;
        finder->epoch_ns = finder->history.state->now_ns;
    }
    finder->pieces_until_review = PIECES_BETWEEN_REVIEWS + 8 * survey->thread_count;
    finder->pieces_until_epoch -= (int64_t)finder->pieces_until_review;
    finder->steps_granted += finder->pieces_until_review / 16;
}

static inline void watch_piece(struct finder *finder, const struct thread *thread,
                               struct watch *watch, const struct piece *piece)
{
    watch->prio = piece->prio == PRIO_UNKNOWN ? thread->prio : piece->prio;
    watch->last_end_ns = piece->end_ns;
    if (piece_is_held_up(piece))
        stretch_extend(&watch->stretch, piece);
    else if (watch->stretch.open && !stretch_goes_through(&watch->stretch, piece))
        close_stretch(finder, thread, watch);
}

static void watch_periodic_piece(struct finder *finder, const struct thread *thread,
                                 struct watch *watch, struct piece piece)
{
    const struct habits *habits = habits_of(finder->survey, thread);
    if (piece.doing == DOING_SLEEP &&
        (sleep_is_astray(habits, &piece, PLACE_KERNEL) ||
         sleep_is_astray(habits, &piece, PLACE_FUTEX)) &&
        is_in_rhythm(habits, piece.begin_ns, piece.end_ns))
        piece.doing = DOING_KERNEL; /* held up, whatever the blame turns out to be */
    watch_piece(finder, thread, watch, &piece);
    piece.prio = (int16_t)watch->prio;
    follow_cycle(finder, thread, watch, &piece);
}

static void take_piece(void *self, const struct thread *thread, const struct piece *piece)
{
    struct finder *finder = self;
    struct watch *watch = &finder->watches[thread->index];
    history_add(&finder->history, thread, piece);
    if (watch->latency)
        note_latency(watch->latency, piece);
    if (watch->is_active && watch->is_periodic)
        watch_periodic_piece(finder, thread, watch, *piece);
    else if (watch->is_active)
        watch_piece(finder, thread, watch, piece);
    if (!finder->pieces_until_review--)
        review_needs(finder);
}

/* Deadlines. */

static void judge_span(struct finder *finder, const struct thread *thread, const struct span *span,
                       uint64_t end_ns)
{
    struct stall stall = {.thread = thread,
                          .prio = finder->watches[thread->index].prio,
                          .symptom = SYMPTOM_DEADLINE,
                          .begin_ns = span->begin_ns,
                          .end_ns = end_ns,
                          .expected_ns = span->deadline_ns};
    if (end_ns <= span->begin_ns || stall_duration_ns(&stall) <= span->deadline_ns ||
        end_ns < finder->stalls->selection->begin_ns)
        return;
    if (stall_duration_ns(&stall) < finder->kept_from_ns) {
        finder->stalls->omitted++;
    } else if (explain(finder, &stall, span->deadline_ns, 1)) {
        stall.span = g_string_chunk_insert_const(finder->stalls->names, span->name);
        keep(finder, &stall);
    }
}

/* Ends the spans at `depth` and deeper. Those that are not `seen` to end here ended in a gap. */
static void end_spans(struct finder *finder, const struct thread *thread, uint64_t depth,
                      uint64_t end_ns, bool seen)
{
    struct watch *watch = &finder->watches[thread->index];
    while (watch->spans && watch->spans->len) {
        const struct span *span = &g_array_index(watch->spans, struct span, watch->spans->len - 1);
        if (span->depth < depth)
            break;
        if (seen) {
            activity_cut(&finder->activity, thread, end_ns);
            close_stretch(finder, thread, watch);
            judge_span(finder, thread, span, end_ns);
        }
        g_array_set_size(watch->spans, watch->spans->len - 1);
    }
}

static void begin_span(struct finder *finder, const struct thread *thread,
                       const struct event *event)
{
    struct watch *watch = &finder->watches[thread->index];
    struct span span = {event->as.span_begin.depth, event->time_ns,
                        event->as.span_begin.deadline_ns};
    end_spans(finder, thread, span.depth, event->time_ns, false);
    if (!span.deadline_ns || (watch->spans && watch->spans->len == SPAN_DEPTH_MOST))
        return;
    activity_cut(&finder->activity, thread, event->time_ns);
    close_stretch(finder, thread, watch);
    thread_name_from(span.name, event);
    if (!watch->spans)
        watch->spans = g_array_new(false, false, sizeof span);
    g_array_append_val(watch->spans, span);
}

static void end_watch(struct finder *finder, const struct thread *thread, uint64_t end_ns)
{
    struct watch *watch = &finder->watches[thread->index];
    end_spans(finder, thread, 0, end_ns, true);
    close_stretch(finder, thread, watch);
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
    if (!is_suspect(habits_of(finder->survey, thread)))
        return;
    if (event->kind == KIND_SPAN_BEGIN)
        begin_span(finder, thread, event);
    else if (event->kind == KIND_SPAN_END)
        end_spans(finder, thread, event->as.span_end.depth, event->time_ns, true);
    else if (event->kind == KIND_THREAD_EXIT)
        end_watch(finder, thread, event->time_ns);
}

static void expect(void *self, const struct thread *thread)
{
    prefetch_bytes(&((struct finder *)self)->watches[thread->index], sizeof(struct watch));
}

static void take_end(void *self)
{
    struct finder *finder = self;
    for (uint32_t i = 0; i < finder->survey->thread_count; i++) {
        const struct thread *thread = catalog_thread(finder->survey->catalog, i);
        const struct habits *habits = habits_of(finder->survey, thread);
        struct watch *watch = &finder->watches[i];
        bool exited = !watch->is_active;
        end_watch(finder, thread, finder->end_ns);
        /* A cycle that never ends is a stall; a thread that is on its way out has left its loop. */
        if (habits->period_ns && watch->cycle.awake && watch->cycle.begin_ns &&
            watch->cycle.begin_ns <= habits->regular_until_ns &&
            watch->last_end_ns >= finder->end_ns && !exited)
            judge_cycle(finder, thread, watch, finder->end_ns);
        if (watch->spans)
            g_array_unref(watch->spans);
    }
}

/* False if there is no thread to watch. */
static bool begin_watches(struct finder *finder)
{
    bool any = false;
    for (uint32_t i = 0; i < finder->survey->thread_count; i++) {
        any |= finder->watches[i].is_active = is_suspect(&finder->survey->threads[i]);
        finder->watches[i].least_held_ns =
            MIN(finder->survey->threads[i].threshold_ns, DEADLOCK_LEAST_NS);
        finder->watches[i].is_periodic = finder->survey->threads[i].period_ns;
    }
    const GArray *timings = finder->stalls->timings;
    for (guint i = 0; i < timings->len && !finder->survey->has_latencies; i++) {
        const struct thread *thread = g_array_index(timings, struct thread_timing, i).thread;
        finder->watches[thread->index].latency = &habits_of(finder->survey, thread)->latency;
    }
    return any || !finder->survey->has_latencies;
}

void finder_run(struct stalls *stalls, const struct selection *everyone, struct rhythm *rhythms)
{
    static const uint8_t kinds[] = {KIND_SPAN_BEGIN, KIND_SPAN_END, KIND_THREAD_EXIT, KIND_LOSS, 0};
    g_autofree struct watch *watches = g_new0(struct watch, stalls->survey->thread_count);
    struct finder finder = {.stalls = stalls,
                            .survey = stalls->survey,
                            .watches = watches,
                            .rhythms = rhythms,
                            .steps_granted = STEPS_AT_FIRST,
                            .kept_most = STALLS_KEPT_MOST,
                            .end_ns = everyone->end_ns};
    struct pass pass;
    if (!begin_watches(&finder))
        return;
    pass_init(&pass, everyone);
    pass.purpose = "explaining stalls";
    /* The history of CPUs must have a stint before the thread's piece for it is judged. */
    history_init(&finder.history, &pass, &finder.activity, stalls->names);
    activity_init(&finder.activity, &pass, &stalls->survey->places, take_piece, &finder);
    pass_add(&pass, (struct visitor){&finder, kinds, take_event, NULL, NULL, take_end, expect});
    pass_run(&pass);
    trim(&finder);
    history_free(&finder.history);
    activity_free(&finder.activity);
    pass_free(&pass);
}

#include "analysis/stalls/finder.h"

#include "analysis/stalls/blame.h"
#include "base/clock.h"

#include <string.h>

/* A stall goes on through runs as short as this, while they are under a quarter of its time. */
#define BRIEF_RUN_NS (500 * NS_PER_US)
#define RUN_WEIGHT 3
/* A wait that the trace ends in is tried for a deadlock from this length, whatever the threshold.
 */
#define DEADLOCK_LEAST_NS (10 * NS_PER_MS)
#define SPAN_DEPTH_MOST 64
/* Where thousands of threads wait for each other, explaining them all would take far longer than
 * reading the trace. So steps are granted at first and for each piece that is read, and whenever
 * they run out, fewer of the worst stalls are kept. */
#define STEPS_AT_FIRST 500000
#define STEPS_AFTER_CUT 100000
#define STALLS_KEPT_LEAST 100
#define PIECES_BETWEEN_REVIEWS 2000
/* Polls can tell of a change of state this long after it. */
#define HINDSIGHT_NS (20 * NS_PER_MS)

/* A time in which a thread is held up, with at most brief runs between. */
struct stretch {
    bool open;
    bool starts_late;
    int prio;
    uint64_t begin_ns, end_ns;
    uint64_t uncertainty_ns;
    uint64_t held_ns, ready_ns;
    uint64_t credit_ns, best_credit_ns; /* time held up, less RUN_WEIGHT times that running */
};

struct span {
    uint64_t depth, begin_ns, deadline_ns;
    char name[THREAD_NAME_SIZE];
};

struct watch {
    struct stretch stretch;
    struct cycle cycle;
    uint64_t cycle_reported_ns; /* of the present cycle, in stalls */
    uint64_t cycle_uncertainty_ns;
    uint64_t last_end_ns;
    uint64_t started_ns; /* when its last cycle first ran */
    bool starting, ended;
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

/* Explains a stall, and returns whether at least `least_ns` of it were lost. */
static bool explain(struct finder *finder, struct stall *stall, uint64_t allowance_ns,
                    uint64_t least_ns)
{
    stall->unfinished = stall->end_ns >= finder->end_ns;
    if (blame_stall(finder->survey, &finder->history, stall, allowance_ns, &finder->steps) >=
        MAX(least_ns, 1))
        return true;
    g_clear_pointer(&stall->chain, g_free);
    return false;
}

/* Being held up. */

/* A thread may be used to waiting its turn, but not to a limit's taking the CPU away. */
static bool may_be_throttled(const struct finder *finder, const struct thread *thread,
                             const struct stretch *stretch)
{
    return prio_is_real_time(thread, stretch->prio) ||
           finder->history.forced_idle_ns >= stretch->begin_ns ||
           survey_was_over_quota(finder->survey, thread, stretch->begin_ns, stretch->end_ns);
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

static void judge_stretch(struct finder *finder, const struct thread *thread, struct watch *watch)
{
    const struct habits *habits = habits_of(finder->survey, thread);
    const struct stretch *stretch = &watch->stretch;
    struct stall stall = {.thread = thread,
                          .prio = stretch->prio,
                          .symptom = stretch->starts_late ? SYMPTOM_LATE_START : SYMPTOM_HELD_UP,
                          .begin_ns = stretch->begin_ns,
                          .end_ns = stretch->end_ns,
                          .uncertainty_ns = stretch->uncertainty_ns};
    uint64_t held_ns = MIN(stretch->held_ns, stall_duration_ns(&stall));
    uint64_t sure_ns = held_ns - MIN(held_ns, stretch->uncertainty_ns / 2);
    /* A real-time thread starts out as an ordinary one. */
    if (!habits->threshold_is_given && !prio_is_real_time(thread, stretch->prio) &&
        sure_ns < ORDINARY_NS)
        return;
    /* Where the program has set a deadline, that is the judge. */
    bool in_span = watch->spans && watch->spans->len && !habits->threshold_is_given;
    bool routine = sure_ns < habits->ready_threshold_ns &&
                   stretch->held_ns - stretch->ready_ns < habits->threshold_ns;
    bool certain = sure_ns >= habits->threshold_ns && !routine && !in_span;
    bool if_throttled = sure_ns >= habits->threshold_ns && routine && !in_span &&
                        may_be_throttled(finder, thread, stretch);
    bool if_deadlocked = stall.end_ns >= finder->end_ns && sure_ns >= DEADLOCK_LEAST_NS;

    if (stall_duration_ns(&stall) < finder->kept_from_ns) {
        finder->stalls->omitted += certain;
        watch->cycle_reported_ns += certain ? held_ns : 0;
    } else if ((certain || if_throttled || if_deadlocked) &&
               explain(finder, &stall, held_ns,
                       MIN(habits->threshold_ns, DEADLOCK_LEAST_NS) / 4 * 3)) {
        if ((certain && !is_fair_sharing(habits, &stall)) ||
            (if_throttled && stall.cause == CAUSE_THROTTLED) || stall.cause == CAUSE_DEADLOCK) {
            watch->cycle_reported_ns += held_ns;
            keep(finder, &stall);
        } else {
            g_free(stall.chain);
        }
    }
}

static inline void close_stretch(struct finder *finder, const struct thread *thread,
                                 struct watch *watch)
{
    if (watch->stretch.open &&
        watch->stretch.held_ns >=
            MIN(habits_of(finder->survey, thread)->threshold_ns, DEADLOCK_LEAST_NS))
        judge_stretch(finder, thread, watch);
    watch->stretch.open = false;
}

static inline void extend_stretch(struct stretch *stretch, const struct piece *piece)
{
    if (!stretch->open)
        *stretch = (struct stretch){.open = true, .prio = piece->prio, .begin_ns = piece->begin_ns};
    stretch->held_ns += piece_ns(piece);
    stretch->ready_ns += piece->doing == DOING_READY ? piece_ns(piece) : 0;
    stretch->credit_ns += piece_ns(piece);
    stretch->uncertainty_ns = MAX(stretch->uncertainty_ns, piece->uncertainty_ns);
    if (stretch->credit_ns >= stretch->best_credit_ns) {
        stretch->best_credit_ns = stretch->credit_ns;
        stretch->end_ns = piece->end_ns;
    }
}

/* False if the run ends the stretch. */
static inline bool run_through(struct stretch *stretch, const struct piece *piece)
{
    uint64_t cost_ns = RUN_WEIGHT * piece_ns(piece);
    if (cost_ns > stretch->credit_ns)
        return false;
    stretch->credit_ns -= cost_ns;
    return stretch->best_credit_ns - MIN(stretch->credit_ns, stretch->best_credit_ns) <=
           RUN_WEIGHT * BRIEF_RUN_NS;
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
    extend_stretch(&watch->stretch, &late);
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

/* The earliest time at which a stall of this thread that is yet to be judged could have begun. */
static uint64_t earliest_concern_ns(const struct finder *finder, const struct thread *thread)
{
    const struct habits *habits = habits_of(finder->survey, thread);
    const struct watch *watch = &finder->watches[thread->index];
    const struct piece open = activity_open_piece(&finder->activity, thread, NEVER_NS);
    uint64_t earliest_ns = piece_is_held_up(&open) ? open.begin_ns : NEVER_NS;
    if (watch->stretch.open)
        earliest_ns = MIN(earliest_ns, watch->stretch.begin_ns);
    if (watch->spans && watch->spans->len)
        earliest_ns = MIN(earliest_ns, g_array_index(watch->spans, struct span, 0).begin_ns);
    if (habits->period_ns && watch->cycle.begin_ns >= habits->regular_from_ns &&
        watch->cycle.begin_ns <= habits->regular_until_ns && open.doing != DOING_DEAD &&
        (watch->cycle.awake || watch->cycle.begin_ns < habits->regular_until_ns))
        earliest_ns = MIN(earliest_ns, watch->cycle.begin_ns);
    return earliest_ns;
}

/* Tells the history what it may forget, which keeps it small enough to stay in the cache. */
static void review_needs(struct finder *finder)
{
    const struct survey *survey = finder->survey;
    uint64_t needed_ns = finder->history.state->now_ns;
    for (uint32_t i = 0; i < survey->thread_count; i++)
        if (survey->threads[i].watched && !finder->watches[i].ended)
            needed_ns =
                MIN(needed_ns, earliest_concern_ns(finder, catalog_thread(survey->catalog, i)));
    finder->history.needed_from_ns = needed_ns - MIN(needed_ns, HINDSIGHT_NS);
    finder->pieces_until_review = PIECES_BETWEEN_REVIEWS + 8 * survey->thread_count;
    finder->steps_granted += finder->pieces_until_review / 16;
}

static inline void watch_piece(struct finder *finder, const struct thread *thread,
                               struct piece piece)
{
    const struct habits *habits = habits_of(finder->survey, thread);
    struct watch *watch = &finder->watches[thread->index];
    if (piece.doing == DOING_SLEEP &&
        (sleep_is_astray(habits, &piece, PLACE_KERNEL) ||
         sleep_is_astray(habits, &piece, PLACE_FUTEX)) &&
        is_in_rhythm(habits, piece.begin_ns, piece.end_ns))
        piece.doing = DOING_KERNEL; /* held up, whatever the blame turns out to be */
    if (piece.prio == PRIO_UNKNOWN)
        piece.prio = (int16_t)thread->prio;
    struct histogram *latency = finder->rhythms[thread->index].latency;
    if (piece.flags & PIECE_WOKEN && piece.flags & PIECE_THEN_RAN && latency)
        histogram_add(latency, piece_ns(&piece));
    watch->prio = piece.prio;
    watch->last_end_ns = piece.end_ns;

    bool passes = piece.doing == DOING_RUN || piece.doing == DOING_STOPPED ||
                  (piece.doing == DOING_SLEEP && !piece_is_rest(&piece));
    if (piece_is_held_up(&piece))
        extend_stretch(&watch->stretch, &piece);
    else if (watch->stretch.open && !(passes && run_through(&watch->stretch, &piece)))
        close_stretch(finder, thread, watch);
    if (habits->period_ns)
        follow_cycle(finder, thread, watch, &piece);
}

static void take_piece(void *self, const struct thread *thread, const struct piece *piece)
{
    struct finder *finder = self;
    history_add(&finder->history, thread, piece);
    if (habits_of(finder->survey, thread)->watched && !finder->watches[thread->index].ended)
        watch_piece(finder, thread, *piece);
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
    watch->ended = true;
}

static void take_event(void *self, const struct event *event, const struct thread *thread,
                       bool selected)
{
    struct finder *finder = self;
    (void)selected;
    if (event->kind == KIND_LOSS && event->as.loss.classes & EVENTS_WAITS)
        for (uint32_t i = 0; i < finder->survey->thread_count; i++)
            end_spans(finder, catalog_thread(finder->survey->catalog, i), 0, event->time_ns, false);
    if (!habits_of(finder->survey, thread)->watched)
        return;
    if (event->kind == KIND_SPAN_BEGIN)
        begin_span(finder, thread, event);
    else if (event->kind == KIND_SPAN_END)
        end_spans(finder, thread, event->as.span_end.depth, event->time_ns, true);
    else if (event->kind == KIND_THREAD_EXIT)
        end_watch(finder, thread, event->time_ns);
}

static void take_end(void *self)
{
    struct finder *finder = self;
    for (uint32_t i = 0; i < finder->survey->thread_count; i++) {
        const struct thread *thread = catalog_thread(finder->survey->catalog, i);
        const struct habits *habits = habits_of(finder->survey, thread);
        struct watch *watch = &finder->watches[i];
        bool exited = watch->ended;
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

void finder_run(struct stalls *stalls, const struct selection *everyone, struct rhythm *rhythms)
{
    static const uint8_t kinds[] = {KIND_SPAN_BEGIN, KIND_SPAN_END, KIND_THREAD_EXIT, KIND_LOSS, 0};
    struct finder finder = {.stalls = stalls,
                            .survey = stalls->survey,
                            .watches = g_new0(struct watch, stalls->survey->thread_count),
                            .rhythms = rhythms,
                            .steps_granted = STEPS_AT_FIRST,
                            .kept_most = STALLS_KEPT_MOST,
                            .end_ns = everyone->end_ns};
    struct pass pass;
    pass_init(&pass, everyone);
    /* The history of CPUs must have a stint before the thread's piece for it is judged. */
    history_init(&finder.history, &pass, &finder.activity, stalls->survey->thread_count);
    activity_init(&finder.activity, &pass, &stalls->survey->places, take_piece, &finder);
    pass_add(&pass, (struct visitor){&finder, kinds, take_event, NULL, NULL, take_end});
    pass_run(&pass);
    trim(&finder);
    history_free(&finder.history);
    activity_free(&finder.activity);
    pass_free(&pass);
    g_free(finder.watches);
}

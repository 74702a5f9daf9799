#include "analysis/stalls/routine.h"

#include "base/clock.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A run holds a few jobs even of a thread that waits several times in each. */
#define SLEEPS_IN_RUN 16
#define LOG_SIZE_LEAST (2 * SLEEPS_IN_RUN)
#define LOG_SIZE_MOST 1024
#define SLEEPS_IN_ALL_LOGS 65536

/* Half the time between the glances of recorder/stacks/sampler/new_waits.h, whose stop splits a
 * wait. */
#define SOUGHT_OUT_NS (15 * NS_PER_MS)

#define PERIOD_LEAST_NS (100 * NS_PER_US)
#define GAPS_LEAST 6
/* The shares of its jobs that begin near the median gap, in a periodic and in a strict thread. */
#define REGULAR_SHARE 0.6
#define STRICT_SHARE 0.9

/* Logging. */

unsigned sleep_log_size(size_t threads)
{
    unsigned size = LOG_SIZE_MOST;
    while (size > LOG_SIZE_LEAST && size * threads > SLEEPS_IN_ALL_LOGS)
        size /= 2;
    return size;
}

static struct logged_sleep logged(const struct phase *sleep)
{
    return (struct logged_sleep){sleep->begin_ns,     sleep->end_ns, {0},
                                 sleep->place,        sleep->object, phase_waker_key(sleep),
                                 sleep->unplaced_runs};
}

void sleep_log_keep(struct sleep_log *log, unsigned size, const struct phase *sleep,
                    struct time_awake before, bool follows)
{
    if (log->count == size) {
        for (size_t run = 1; run < size / SLEEPS_IN_RUN / 2; run++) {
            memcpy(&log->sleeps[run * SLEEPS_IN_RUN], &log->sleeps[2 * run * SLEEPS_IN_RUN],
                   SLEEPS_IN_RUN * sizeof *log->sleeps);
            log->sleeps[run * SLEEPS_IN_RUN].follows = false;
        }
        log->count /= 2;
        log->halvings++;
    } else if (!log->halvings && !(log->count & (log->count - 1))) {
        log->sleeps = g_renew(struct logged_sleep, log->sleeps, MAX(2 * log->count, 1));
    }
    struct logged_sleep *kept = &log->sleeps[log->count];
    *kept = logged(sleep);
    kept->before = before;
    kept->follows = follows && log->count && (log->count % SLEEPS_IN_RUN || !log->halvings);
    if (++log->count % SLEEPS_IN_RUN == 0)
        log->skip = ((UINT32_C(1) << MIN(log->halvings, 27)) - 1) * SLEEPS_IN_RUN;
}

/* Judging a sleep. */

static uint64_t length_ns(const struct logged_sleep *sleep)
{
    return sleep->end_ns - sleep->begin_ns;
}

static uint32_t value_of(const struct places *places, const struct logged_sleep *sleep,
                         enum sleep_clue clue)
{
    const struct wait_place *place = place_at(places, sleep->place);
    const uint32_t values[CLUE_COUNT] = {place->call_key, place->callers_key, place->kernel_key,
                                         sleep->object, sleep->waker_key};
    return values[clue];
}

static bool has_value(const struct idle_values *idle, uint32_t value)
{
    for (unsigned at = 0; at < idle->count; at++)
        if (idle->values[at] == value)
            return true;
    return false;
}

enum sleep_use {
    USE_UNKNOWN,
    USE_IDLING,
    USE_IN_JOB,
};

/* What the clues before `clues` say. Any can object, but a stack leaves the others no say. */
static enum sleep_use use_of(const struct routine *routine, const struct places *places,
                             const struct logged_sleep *sleep, enum sleep_clue clues)
{
    const struct wait_place *place = place_at(places, sleep->place);
    if (place->kind == PLACE_PARKED)
        return USE_IDLING;
    bool by_stack = place->call_key && routine->idle[CLUE_CALL].tells;
    for (enum sleep_clue clue = 0; clue < (by_stack ? MIN(clues, CLUE_KERNEL) : clues); clue++) {
        uint32_t value = value_of(places, sleep, clue);
        /* An interpreter gets to the same call in other ways as it warms up. */
        if (clue == CLUE_CALLERS && length_ns(sleep) >= routine->idle_ns / 2 &&
            length_ns(sleep) <= 2 * routine->idle_ns)
            continue;
        if (value && routine->idle[clue].tells && !has_value(&routine->idle[clue], value))
            return USE_IN_JOB;
    }
    return by_stack ? USE_IDLING : USE_UNKNOWN;
}

bool routine_idles_in(const struct routine *routine, const struct places *places,
                      const struct phase *sleep)
{
    /* An event loop is also woken early by others than its timer, and it idled until then. */
    bool is_cut_short = phase_ns(sleep) > routine->period_ns / 4 &&
                        phase_ns(sleep) < routine->period_ns + routine->period_ns / 4;
    /* If the kernel's function is seldom known, having one sets no sleep apart that is as usual. */
    bool is_as_usual =
        !routine->idle[CLUE_KERNEL].count && place_at(places, sleep->place)->kind != PLACE_KERNEL &&
        phase_ns(sleep) <= (routine->is_strict ? routine->period_ns + routine->period_ns / 4
                                               : 2 * routine->gap_ns);
    const struct logged_sleep judged = logged(sleep);
    enum sleep_clue clues = is_as_usual ? CLUE_KERNEL : is_cut_short ? CLUE_WAKER : CLUE_COUNT;
    return use_of(routine, places, &judged, clues) != USE_IN_JOB;
}

/* Learning where it idles. */

/* The sleeps that share a value of one clue. */
struct candidate {
    uint32_t value;
    unsigned count;
    double total_ns, score, top_score;
    enum place_kind kind;
};

#define CANDIDATES_MOST 32
/* So many sleeps in one place are a habit. */
#define RECURRING 8

struct learner {
    struct routine *routine;
    const struct sleep_logs *logs;
    const struct places *places;
    bool is_lenient;
    double total_ns;
    struct candidate candidates[CANDIDATES_MOST];
    unsigned count;
};

/* By number alone, the brief waits within each job would pass for idling, and by time alone one
 * long stall would. The sum of the square roots of the lengths is taken in by neither. */
static double score_of(const struct logged_sleep *sleep)
{
    return sqrt((double)length_ns(sleep));
}

static void vote(struct learner *learner, uint32_t value, const struct logged_sleep *sleep,
                 double weight)
{
    struct candidate *candidate = learner->candidates;
    while (candidate < learner->candidates + learner->count && candidate->value != value)
        candidate++;
    if (candidate == learner->candidates + CANDIDATES_MOST)
        return;
    if (candidate == learner->candidates + learner->count)
        learner->candidates[learner->count++] = (struct candidate){
            .value = value, .kind = place_at(learner->places, sleep->place)->kind};
    candidate->count++;
    candidate->total_ns += weight * (double)length_ns(sleep);
    candidate->score += weight * score_of(sleep);
    candidate->top_score = MAX(candidate->top_score, score_of(sleep));
}

/* A clue with more values than this says nothing. */
static void add_idle_value(struct idle_values *idle, uint32_t value)
{
    if (!value || has_value(idle, value))
        return;
    if (idle->count == IDLE_VALUES_MOST)
        idle->tells = false;
    else
        idle->values[idle->count++] = value;
}

/* Without its longest sleep, since what happened only once is no habit. */
static double habit_score(const struct candidate *candidate)
{
    return candidate->score - candidate->top_score;
}

/* The value 0 stands for sleeps without the clue. They compete only if they take much of the time,
 * since otherwise they may be just the brief ones, which no look happened to find. */
static void elect(struct learner *learner, struct idle_values *idle)
{
    const struct candidate *end = learner->candidates + learner->count;
    struct candidate best = {0};
    for (const struct candidate *candidate = learner->candidates; candidate < end; candidate++)
        if (habit_score(candidate) > habit_score(&best) &&
            (candidate->value || candidate->total_ns >= learner->total_ns / 3))
            best = *candidate;
    if (best.value && !learner->routine->idle_kind)
        learner->routine->idle_kind = best.kind;
    for (const struct candidate *candidate = learner->candidates; candidate < end; candidate++)
        if (habit_score(candidate) >= habit_score(&best) / 2 ||
            (learner->is_lenient && candidate->count >= RECURRING &&
             candidate->total_ns >= learner->total_ns / 4))
            add_idle_value(idle, candidate->value);
}

static unsigned length_class(const struct logged_sleep *sleep)
{
    return g_bit_storage(length_ns(sleep));
}

static bool is_usual_for_length(const struct learner *learner, const struct logged_sleep *sleep,
                                enum sleep_clue clue)
{
    const struct sleep_log *stacks = &learner->logs->with_stack;
    uint32_t value = value_of(learner->places, sleep, clue);
    unsigned same = 0;
    unsigned others = 0;
    for (unsigned at = 0; at < stacks->count && same + others < 2 * RECURRING; at++)
        if (length_class(&stacks->sleeps[at]) == length_class(sleep))
            ++*(value_of(learner->places, &stacks->sleeps[at], clue) == value ? &same : &others);
    return same >= RECURRING && same > others;
}

/* Looks from outside find long sleeps far more often than short ones. So each sleep that has a
 * stack stands for its share of all those of about its length. */
static void vote_on_stacks(struct learner *learner, enum sleep_clue clue)
{
    const struct sleep_log *all = &learner->logs->all;
    const struct sleep_log *stacks = &learner->logs->with_stack;
    unsigned of_all[65] = {0};
    unsigned of_stacks[65] = {0};
    uint32_t commonest = 0;
    int lead = 0;
    for (unsigned at = 0; at < all->count; at++)
        of_all[length_class(&all->sleeps[at])]++;
    for (unsigned at = 0; at < stacks->count; at++) {
        of_stacks[length_class(&stacks->sleeps[at])]++;
        commonest = lead ? commonest : value_of(learner->places, &stacks->sleeps[at], clue);
        lead += value_of(learner->places, &stacks->sleeps[at], clue) == commonest ? 1 : -1;
    }
    for (unsigned at = 0; at < all->count && clue == CLUE_CALL; at++)
        if (!of_stacks[length_class(&all->sleeps[at])])
            vote(learner, 0, &all->sleeps[at], 1);
    for (const struct logged_sleep *sleep = stacks->sleeps; sleep < stacks->sleeps + stacks->count;
         sleep++) {
        uint32_t value = value_of(learner->places, sleep, clue);
        double weight = (double)of_all[length_class(sleep)] / of_stacks[length_class(sleep)];
        /* The sampler goes out of its way for a long wait in a rare place, so there are no others.
         * It is no rare place if most of the stacks of that length have it. */
        if (value != commonest && length_ns(sleep) >= SOUGHT_OUT_NS &&
            !is_usual_for_length(learner, sleep, clue))
            weight = MIN(weight, 1);
        if (value && use_of(learner->routine, learner->places, sleep, clue) != USE_IN_JOB)
            vote(learner, value, sleep, weight);
    }
}

/* The score of the sleeps that the clues before `clues` take for idling. */
static double idle_score(const struct learner *learner, enum sleep_clue clues)
{
    const struct sleep_log *all = &learner->logs->all;
    double score = 0;
    for (unsigned at = 0; at < all->count; at++)
        if (use_of(learner->routine, learner->places, &all->sleeps[at], clues) != USE_IN_JOB)
            score += score_of(&all->sleeps[at]);
    return score;
}

static void learn_clue(struct learner *learner, enum sleep_clue clue)
{
    const struct sleep_log *all = &learner->logs->all;
    const struct sleep_log *stacks = &learner->logs->with_stack;
    struct idle_values *idle = &learner->routine->idle[clue];
    idle->tells = true;
    learner->count = 0;
    if (clue < CLUE_KERNEL) {
        vote_on_stacks(learner, clue);
        elect(learner, idle);
        return;
    }
    for (unsigned at = 0; at < stacks->count; at++)
        if (use_of(learner->routine, learner->places, &stacks->sleeps[at], clue) == USE_IDLING)
            add_idle_value(idle, value_of(learner->places, &stacks->sleeps[at], clue));
    for (unsigned at = 0; at < all->count; at++)
        if (use_of(learner->routine, learner->places, &all->sleeps[at], clue) != USE_IN_JOB)
            vote(learner, value_of(learner->places, &all->sleeps[at], clue), &all->sleeps[at], 1);
    elect(learner, idle);
    /* It varies from one idle wait to the next, as the address of a futex on the heap may. */
    if (idle_score(learner, clue + 1) < idle_score(learner, clue) / 2)
        idle->tells = false;
}

/* Learning its jobs. */

static int smaller_first(const void *one, const void *other)
{
    uint64_t first = *(const uint64_t *)one;
    uint64_t second = *(const uint64_t *)other;
    return (first > second) - (first < second);
}

struct durations {
    uint64_t *ns, sum_ns;
    unsigned count;
};

static struct durations durations_for(const struct sleep_log *log)
{
    return (struct durations){g_new(uint64_t, log->count)};
}

static void add_duration(struct durations *durations, uint64_t ns)
{
    durations->ns[durations->count++] = ns;
    durations->sum_ns += ns;
}

static uint64_t percentile_ns(struct durations *durations, unsigned percent)
{
    if (!durations->count)
        return 0;
    qsort(durations->ns, durations->count, sizeof *durations->ns, smaller_first);
    return durations->ns[(durations->count - 1) * percent / 100];
}

static void learn_period(struct routine *routine, struct durations *gaps, uint64_t blur_ns)
{
    uint64_t usual_ns = percentile_ns(gaps, 50);
    unsigned regular = 0;
    for (unsigned at = 0; at < gaps->count; at++)
        regular += is_near(gaps->ns[at], usual_ns, blur_ns);
    if (gaps->count < GAPS_LEAST || usual_ns < PERIOD_LEAST_NS ||
        regular < REGULAR_SHARE * gaps->count)
        return;
    routine->gap_ns = routine->period_ns = usual_ns;
    routine->is_strict = regular >= STRICT_SHARE * gaps->count;
}

static void learn_idle_length(const struct learner *learner)
{
    const struct sleep_log *stacks = &learner->logs->with_stack;
    struct durations lengths = durations_for(stacks);
    for (unsigned at = 0; at < stacks->count; at++)
        if (use_of(learner->routine, learner->places, &stacks->sleeps[at], CLUE_COUNT) ==
            USE_IDLING)
            add_duration(&lengths, length_ns(&stacks->sleeps[at]));
    learner->routine->idle_ns = percentile_ns(&lengths, 50);
    g_free(lengths.ns);
}

static void learn_jobs(const struct learner *learner, uint64_t blur_ns)
{
    const struct sleep_log *all = &learner->logs->all;
    struct routine *routine = learner->routine;
    struct durations gaps = durations_for(all);
    struct durations jobs = durations_for(all);
    struct durations runs = durations_for(all);
    struct durations unhindered = durations_for(all);
    const struct logged_sleep *idled = NULL;
    struct time_awake awake = {0};
    uint64_t unplaced = 0;
    for (unsigned at = 0; at < all->count; at++) {
        const struct logged_sleep *sleep = &all->sleeps[at];
        idled = sleep->follows ? idled : NULL;
        awake.run_ns += sleep->before.run_ns;
        awake.ready_ns += sleep->before.ready_ns;
        if (use_of(routine, learner->places, sleep, CLUE_COUNT) == USE_IN_JOB) {
            routine->waits_in_jobs = true;
            continue;
        }
        routine->jobs++;
        unplaced += sleep->unplaced_runs;
        if (idled) {
            add_duration(&gaps, sleep->end_ns - idled->end_ns);
            add_duration(&jobs, sleep->begin_ns - idled->end_ns);
            add_duration(&runs, awake.run_ns);
            add_duration(&unhindered,
                         sleep->begin_ns - MIN(idled->end_ns + awake.ready_ns, sleep->begin_ns));
        }
        idled = sleep;
        awake = (struct time_awake){0};
    }
    routine->gap_ns = gaps.sum_ns / MAX(gaps.count + unplaced, 1);
    /* Polls count the jobs that are too brief for them to time, and the rest are not typical. */
    if (4 * unplaced < routine->jobs + unplaced)
        learn_period(routine, &gaps, blur_ns);
    if (unplaced <= routine->jobs && jobs.count) {
        routine->job_ns = percentile_ns(&jobs, 50);
        routine->run_ns = percentile_ns(&runs, 50);
        routine->long_job_ns = percentile_ns(&unhindered, 95);
    }
    routine->jobs = (routine->jobs + unplaced) << all->halvings;
    g_free(gaps.ns);
    g_free(jobs.ns);
    g_free(runs.ns);
    g_free(unhindered.ns);
}

/* A thread's even pace shows that its one idle place has been found. Without that, any wait that
 * takes a good share of its time is idling too, and who ends a wait says nothing. */
void routine_learn(struct routine *routine, struct sleep_logs *logs, const struct places *places,
                   uint64_t blur_ns)
{
    double total_ns = 0;
    for (unsigned at = 0; at < logs->all.count; at++)
        total_ns += (double)length_ns(&logs->all.sleeps[at]);
    for (int is_lenient = 0; is_lenient <= 1 && logs->all.count && !routine->period_ns;
         is_lenient++) {
        struct learner learner = {routine, logs, places, is_lenient, total_ns};
        *routine = (struct routine){0};
        for (enum sleep_clue clue = 0; clue < (is_lenient ? CLUE_WAKER : CLUE_COUNT); clue++)
            learn_clue(&learner, clue);
        learn_idle_length(&learner);
        learn_jobs(&learner, blur_ns);
    }
    g_free(logs->all.sleeps);
    g_free(logs->with_stack.sleeps);
    *logs = (struct sleep_logs){0};
}

/* The first pass: what is usual for each thread, so that the second can tell what is not. It also
 * gathers the counters that arrive only after the time that they describe. */
#ifndef STINT_ANALYSIS_STALLS_SURVEY_H
#define STINT_ANALYSIS_STALLS_SURVEY_H

#include "analysis/stalls.h"
#include "analysis/stalls/stretch.h"

/* What counts as a stall of a thread that is not real-time, unless the user says. */
#define ORDINARY_NS (10 * NS_PER_MS)
#define ORDINARY_READY_MOST_NS (100 * NS_PER_MS)
/* A wait that the trace ends in is tried for a deadlock from this length, whatever the threshold.
 */
#define DEADLOCK_LEAST_NS (10 * NS_PER_MS)

/* A thread's present cycle, which runs from the end of one sleep to the start of the next. */
struct cycle {
    bool awake;
    uint64_t begin_ns; /* 0 if its start was not seen */
    uint64_t previous_begin_ns;
    uint64_t run_ns;
};

enum cycle_turn {
    CYCLE_GOES_ON,
    CYCLE_BEGINS, /* with this phase */
    CYCLE_ENDED,  /* just before this phase */
};

static inline enum cycle_turn cycle_take(struct cycle *cycle, const struct phase *phase)
{
    if (phase->doing == DOING_UNKNOWN) {
        *cycle = (struct cycle){.awake = true};
        return CYCLE_GOES_ON;
    }
    bool was_awake = cycle->awake;
    cycle->awake = !phase_is_rest(phase) && (was_awake || phase->doing != DOING_SLEEP);
    if (cycle->awake && !was_awake)
        *cycle = (struct cycle){true, phase->begin_ns, cycle->begin_ns, 0};
    if (phase->doing == DOING_RUN)
        cycle->run_ns += phase_ns(phase);
    return cycle->awake == was_awake ? CYCLE_GOES_ON : was_awake ? CYCLE_ENDED : CYCLE_BEGINS;
}

/* Within a sixth, or within what can be told by times that have this blur, up to a half. */
static inline bool is_near(uint64_t value_ns, uint64_t usual_ns, uint64_t blur_ns)
{
    return MAX(value_ns, usual_ns) - MIN(value_ns, usual_ns) <=
           CLAMP(blur_ns, usual_ns / 6, usual_ns / 2);
}

/* The value that most votes went to, if there is one (Boyer and Moore's method). */
struct majority {
    uint32_t value;
    uint64_t lead, votes;
};

/* Whether a value departs from a clear majority. */
static inline bool is_odd(const struct majority *majority, uint32_t value)
{
    return value != majority->value && 4 * majority->lead >= majority->votes;
}

/* A count that describes the time from begin_ns to end_ns. */
struct counter_reading {
    uint64_t begin_ns, end_ns;
    uint64_t minor_faults, major_faults, system_ns;
};

struct thinning {
    uint64_t seen;
    uint32_t skip;
};

/* With thousands of threads these do not stay in the cache, so what the survey touches for every
 * phase comes first. */
struct habits {
    bool watched;
    uint32_t weight;    /* while surveying: of the present cycle */
    struct cycle cycle; /* likewise, and the samplers and the stretch */
    struct thinning cycle_thinning, ready_thinning;
    struct stretch stretch;
    uint64_t most_held_ns; /* of a watched thread, in one stretch */
    struct majority prios;
    uint64_t run_ns, longest_stint_ns;
    uint64_t cpus; /* a bit for each that it ran on, modulo 64 */
    uint64_t cycles, last_gap_ns;
    uint64_t regular_from_ns, regular_until_ns; /* leaves out starting up and shutting down */
    uint64_t unplaced_runs, first_rest_ns, last_rest_ns;
    struct majority place_key, waker_key;        /* of its sleeps */
    struct histogram gaps, lengths, runs, ready; /* while surveying */
    struct histogram latency;                    /* as in struct thread_timing */

    GArray *faults; /* struct counter_reading in order, or NULL */
    bool has_deadlines, may_end_deadlocked, handles_irqs;
    int prio;           /* that it usually ran at */
    uint64_t period_ns; /* roughly; 0 unless it is periodic */
    bool is_loose;      /* its cycles are uneven, or could not be timed: the period is their mean */
    uint64_t usual_cycle_ns, usual_run_ns;

    bool threshold_is_given; /* by the user */
    uint64_t threshold_ns;
    uint64_t ready_threshold_ns; /* higher, for a thread that is used to waiting for a CPU */
};

struct irq_habits {
    uint32_t irq;
    const char *name;
    uint64_t cpus, run_ns, longest_ns;
};

struct habit_survey {
    struct catalog *catalog;
    struct places places;
    bool exact; /* as in struct activity */
    uint64_t blur_ns;
    const struct activity *activity; /* while surveying */
    int32_t trigger_tid;             /* the thread that set off a flight recorder, or 0 */
    struct habits *threads;          /* by index */
    size_t thread_count;
    /* Of every watched thread. With more than TIMINGS_MOST, the second pass times those listed. */
    bool has_latencies;
    struct idmap irqs;        /* to struct irq_habits */
    struct idmap preemptions; /* a pair of thread indexes to a count */
    struct idmap quotas; /* a pid to a GArray of struct counter_reading: when it was throttled */
    size_t tallies;
    bool saw_every_switch;
    uint64_t lost;
    unsigned lost_classes;
    const struct thread *preempted[CPU_LIMIT]; /* while surveying: who last lost each CPU */
};

/* `everyone` is the selection without its choice of threads. Names are kept in `names`. */
struct habit_survey *survey_run(const struct selection *selection, const struct selection *everyone,
                                uint64_t threshold_ns, GStringChunk *names);
void survey_free(struct habit_survey *survey);

static inline struct habits *habits_of(const struct habit_survey *survey,
                                       const struct thread *thread)
{
    return &survey->threads[thread->index < survey->thread_count ? thread->index : 0];
}

/* Whether the second pass could find anything in a thread. */
static inline bool is_suspect(const struct habits *habits)
{
    return habits->watched &&
           (habits->period_ns || habits->has_deadlines || habits->may_end_deadlocked ||
            habits->most_held_ns >= habits->threshold_ns);
}

static inline void note_latency(struct histogram *latency, const struct phase *phase)
{
    if (phase->flags & PHASE_WOKEN && phase->flags & PHASE_THEN_RAN)
        histogram_add(latency, phase_ns(phase));
}

static inline bool prio_is_real_time(const struct thread *thread, int prio)
{
    return prio < PRIO_FIRST_NICE || thread_is_of_rtos(thread);
}

/* Whether a sleep was somewhere other than the thread's usual ones. */
static inline bool sleep_is_elsewhere(const struct habits *habits, const struct phase *phase)
{
    return phase->place_key && !(phase->flags & PHASE_OLD_CHANNEL) &&
           is_odd(&habits->place_key, phase->place_key);
}

/* The sum of a thread's fault counts that overlap a time. */
struct counter_reading survey_faults(const struct habit_survey *survey, const struct thread *thread,
                                     uint64_t begin_ns, uint64_t end_ns);
/* Whether its cgroup was throttled at about that time. */
bool survey_was_over_quota(const struct habit_survey *survey, const struct thread *thread,
                           uint64_t begin_ns, uint64_t end_ns);
uint64_t survey_preemptions(const struct habit_survey *survey, const struct thread *of,
                            const struct thread *by);

#endif

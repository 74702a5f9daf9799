/* The first pass: what is usual for each thread, so that the second can tell what is not. It also
 * gathers the counters that arrive only after the time that they describe. */
#ifndef STINT_ANALYSIS_STALLS_SURVEY_H
#define STINT_ANALYSIS_STALLS_SURVEY_H

#include "analysis/stalls.h"
#include "analysis/stalls/routine.h"
#include "analysis/stalls/stretch.h"

/* What counts as a stall of a thread that is not real-time, unless the user says. */
#define ORDINARY_NS (10 * NS_PER_MS)
#define ORDINARY_READY_MOST_NS (100 * NS_PER_MS)
/* A wait that the trace ends in is tried for a deadlock from this length, whatever the threshold.
 */
#define DEADLOCK_LEAST_NS (10 * NS_PER_MS)

/* With fewer jobs than this, none can be called unusual; half as many do if there is a deadline. */
#define JOBS_LEAST 8

/* A stage has a backlog once it has been busy for so many cycles of the thread that feeds it. */
#define BACKLOG_CYCLES_LEAST 16
#define BACKLOG_LEAST_NS (200 * NS_PER_MS)

/* The value that most votes went to, if there is one (Boyer and Moore's method). */
struct majority {
    uint32_t value;
    uint64_t lead, votes;
};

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
    /* While surveying. */
    bool is_awake, follows; /* the second is false after a gap, until it has slept again */
    uint64_t woke_ns;
    struct time_awake awake;
    struct sleep_logs sleeps;
    struct thinning ready_thinning;
    struct stretch stretch;
    struct majority prios;

    uint64_t most_held_ns;     /* of a watched thread, in one stretch */
    uint64_t longest_awake_ns; /* between two sleeps */
    uint64_t run_ns, longest_stint_ns;
    uint64_t cpus; /* a bit for each that it ran on, modulo 64 */
    uint64_t wakeups;
    uint64_t longest_placed_ns;  /* of the sleeps whose place is known */
    uint64_t longest_unwoken_ns; /* and of those whose wakeup was not seen */
    struct histogram ready;      /* while surveying */
    struct histogram latency;    /* as in struct thread_timing */

    uint64_t exit_ns; /* or 0 */
    GArray *faults;   /* struct counter_reading in order, or NULL */
    bool has_deadlines, may_end_deadlocked, handles_irqs;
    int prio; /* that it usually ran at */
    struct routine routine;
    bool has_routine;     /* it has had enough jobs for one of them to stand out */
    uint64_t late_job_ns; /* the length from which one does */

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
    GPtrArray *watched; /* struct thread * */
    unsigned log_size;
    bool has_irqs;
    bool sees_others; /* the trace shows a CPU's idling, so not only the recorded program */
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
bool is_suspect(const struct habit_survey *survey, const struct habits *habits);

static inline bool survey_idles_in(const struct habit_survey *survey, const struct thread *thread,
                                   const struct phase *sleep)
{
    return routine_idles_in(&habits_of(survey, thread)->routine, &survey->places, sleep);
}

/* Whether all that the thread did after this wait was to die, as when a signal ends it. */
static inline bool wait_ends_in_exit(const struct habits *habits, const struct phase *wait)
{
    return habits->exit_ns && habits->exit_ns <= wait->end_ns + ORDINARY_NS;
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

/* The sum of a thread's fault counts that overlap a time. */
struct counter_reading survey_faults(const struct habit_survey *survey, const struct thread *thread,
                                     uint64_t begin_ns, uint64_t end_ns);
/* Whether its cgroup was throttled at about that time. */
bool survey_was_over_quota(const struct habit_survey *survey, const struct thread *thread,
                           uint64_t begin_ns, uint64_t end_ns);
uint64_t survey_preemptions(const struct habit_survey *survey, const struct thread *of,
                            const struct thread *by);

#endif

/* A thread's routine: where it idles, and what its usual job is like.
 *
 * A thread *idles* in its usual wait for work. From leaving that wait until returning to it is one
 * *job*, and every other wait holds the job up. The first pass keeps a sample of each thread's
 * sleeps, and the routine is learnt from that. */
#ifndef STINT_ANALYSIS_STALLS_ROUTINE_H
#define STINT_ANALYSIS_STALLS_ROUTINE_H

#include "analysis/stalls/activity.h"

/* What can be known of a sleep, most telling first. Any of them may be missing. */
enum sleep_clue {
    CLUE_CALL,    /* the line of the program that waits */
    CLUE_CALLERS, /* and the way that it got there */
    CLUE_KERNEL,  /* the kernel's function; from here on, different waits may share a value */
    CLUE_OBJECT,  /* the futex */
    CLUE_WAKER,
    CLUE_COUNT,
};

#define IDLE_VALUES_MOST 8

/* The values that a clue has when the thread idles. */
struct idle_values {
    bool tells; /* any other value is a wait within a job */
    uint8_t count;
    uint32_t values[IDLE_VALUES_MOST];
};

struct routine {
    uint64_t jobs;             /* an estimate, if there were many */
    uint64_t period_ns;        /* roughly; 0 unless its jobs begin evenly */
    bool is_strict;            /* and nearly all of them do */
    uint64_t gap_ns;           /* from the start of one job to the next, on average */
    uint64_t job_ns, run_ns;   /* the medians of a job's length and of the running in it */
    uint64_t long_job_ns;      /* which 19 of 20 do not exceed, leaving out waits for a CPU */
    uint64_t idle_ns;          /* the median length of the idle waits that have a stack */
    bool waits_in_jobs;        /* some of the sample's sleeps were not idling */
    enum place_kind idle_kind; /* of the place where it idles most */
    struct idle_values idle[CLUE_COUNT];
};

/* Of the time between two sleeps. */
struct time_awake {
    uint64_t run_ns, ready_ns;
};

struct logged_sleep {
    uint64_t begin_ns, end_ns;
    struct time_awake before;
    uint32_t place, object, waker_key;
    uint8_t unplaced_runs;
    bool follows; /* the one before it in the log, with none left out */
};

/* An even sample of any number of sleeps, in runs of consecutive ones. Zeroed, it is empty. */
struct sleep_log {
    uint32_t skip;    /* so many are left out before the next run */
    uint16_t count;   /* of `sleeps` */
    uint8_t halvings; /* one run in 2 to this power is kept */
    struct logged_sleep *sleeps;
};

/* Stacks can be so rare that an even sample of all sleeps has none, so they get a log too. */
struct sleep_logs {
    struct sleep_log all, with_stack;
};

/* How many sleeps to keep of each thread, so that the time to learn stays in step with the trace.
 */
unsigned sleep_log_size(size_t threads);

void sleep_log_keep(struct sleep_log *log, unsigned size, const struct phase *sleep,
                    struct time_awake before, bool follows);

/* `follows` is false if the trace has a gap since the last sleep. */
static inline void sleep_log_add(struct sleep_log *log, unsigned size, const struct phase *sleep,
                                 struct time_awake before, bool follows)
{
    if (log->skip)
        log->skip--;
    else
        sleep_log_keep(log, size, sleep, before, follows);
}

/* Frees the logs. `blur_ns` is how uncertain the time of a switch usually is. */
void routine_learn(struct routine *routine, struct sleep_logs *logs, const struct places *places,
                   uint64_t blur_ns);

/* Whether the thread idled in this sleep, which must be whole. It did unless something says not. */
bool routine_idles_in(const struct routine *routine, const struct places *places,
                      const struct phase *sleep);

/* Within a sixth, or within what can be told by times that have this blur, up to a half. */
static inline bool is_near(uint64_t value_ns, uint64_t usual_ns, uint64_t blur_ns)
{
    return MAX(value_ns, usual_ns) - MIN(value_ns, usual_ns) <=
           CLAMP(blur_ns, usual_ns / 6, usual_ns / 2);
}

#endif

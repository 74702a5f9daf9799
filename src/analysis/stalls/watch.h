/* What the parts of the second pass share. finder.c runs it; a file for each symptom judges what it
 * sees; keeping.c has stalls explained, within a budget, and keeps the worst. */
#ifndef STINT_ANALYSIS_STALLS_WATCH_H
#define STINT_ANALYSIS_STALLS_WATCH_H

#include "analysis/stalls/blame.h"
#include "analysis/stalls/finder.h"

/* Where thousands of threads wait for each other, explaining them all would take far longer than
 * reading the trace. So steps are granted at first and for each phase that is read, and whenever
 * they run out, fewer of the worst stalls are kept, and long ones are only sampled. */
#define STEPS_AT_FIRST 300000
#define STEPS_AFTER_CUT 100000
#define STALLS_KEPT_LEAST 100

struct deadline_span {
    uint64_t depth, begin_ns, deadline_ns;
    char name[THREAD_NAME_SIZE];
};

/* The job that a thread is doing, or did last. */
struct job {
    bool is_open, has_run;
    bool is_judged; /* it began where the thread idles, and can be compared with the routine */
    uint64_t begin_ns, run_ns, uncertainty_ns;
    uint64_t late_start_ns;
    uint64_t told_ns;            /* of its time, in the stalls found so far */
    const struct thread *feeder; /* the periodic thread that woke it for this, or NULL */
};

enum job_end {
    JOB_ENDS_IN_IDLING,
    JOB_ENDS_IN_EXIT,
    JOB_ENDS_IN_GAP,
    JOB_ENDS_WITH_TRACE,
};

struct stall_in_job {
    struct stall stall;
    bool
        needs_routine; /* it is a sleep, which is a stall only because the thread idles elsewhere */
};

struct thread_watch {
    bool is_active; /* the thread is a suspect, and has not ended */
    bool is_periodic, has_idled;
    bool is_settled; /* it is past its starting up */
    unsigned usual_in_a_row;
    int prio;
    struct histogram *latency; /* to be added to, or NULL */
    uint64_t last_end_ns;
    struct job job;
    uint64_t late_job_ns; /* as in its habits, or NEVER_NS if it has no routine */
    uint64_t worst_late_ns;
    GArray *held_back; /* struct stall_in_job, until the job ends; or NULL */
    struct stretch stretch;
    uint64_t least_held_ns;    /* for a stretch to be worth judging */
    struct cause_tree *so_far; /* the causes of a long stretch until `explained_ns`, or NULL */
    uint64_t explained_ns;
    uint64_t overslept_ns; /* in its last idle wait */
    uint64_t started_ns;   /* when its last cycle first ran */
    struct cycle_starts starts;
    GArray *spans; /* struct deadline_span: those that are open and have a deadline; or NULL */
};

struct finder {
    struct stalls *stalls;
    struct habit_survey *survey;
    struct activity activity;
    struct history history;
    struct thread_watch *watches;           /* by thread index */
    struct timekeeping *timekeeping;        /* likewise */
    const struct thread *last_to_keep_time; /* the periodic thread that last began a job */
    size_t phases_until_review;
    int64_t phases_until_epoch;
    uint64_t epoch_ns; /* when the present one began */
    guint kept_most;
    uint64_t steps, steps_granted; /* of explaining */
    uint64_t kept_from_ns;         /* a shorter stall is only counted */
    uint64_t end_ns;
};

/* keeping.c */

/* Adds a part of a stall to its tree. */
void finder_blame(struct finder *finder, struct cause_tree *tree, uint64_t begin_ns,
                  uint64_t end_ns);
/* Gives a stall its cause, and returns whether at least `least_ns` of it were lost. If so, the
 * caller keeps the stall or frees its chain. */
bool finder_conclude(struct finder *finder, struct cause_tree *tree, struct stall *stall,
                     uint64_t allowance_ns, uint64_t least_ns);
/* Both, for the whole of a stall. */
bool finder_explain(struct finder *finder, struct stall *stall, uint64_t allowance_ns,
                    uint64_t least_ns);
/* Copies the stall and takes over its chain. */
void finder_keep(struct finder *finder, const struct stall *stall);
/* Whether a time that was measured in a stall is surely at least `least_ns`. If only the blur of
 * its switches leaves that open, the doubt is noted. */
bool finder_is_sure_of(struct finder *finder, const struct stall *stall, uint64_t measured_ns,
                       uint64_t least_ns);
void finder_doubt(struct finder *finder, enum doubt_kind kind, const struct thread *thread,
                  uint64_t begin_ns, uint64_t end_ns);
/* Leaves only as many as are to be kept. */
void finder_trim(struct finder *finder);

/* held_up.c */

/* Explains the open stretch up to a time, or to its end so far. */
void explain_stretch(struct finder *finder, const struct thread *thread, struct thread_watch *watch,
                     uint64_t until_ns);
void judge_stretch(struct finder *finder, const struct thread *thread, struct thread_watch *watch);
/* Whether an explained stall is only what any ordinary thread has to put up with. */
bool is_background_noise(const struct habits *habits, const struct thread_watch *watch,
                         const struct stall *stall);

static inline void close_stretch(struct finder *finder, const struct thread *thread,
                                 struct thread_watch *watch)
{
    if (watch->stretch.open && watch->stretch.held_ns >= watch->least_held_ns)
        judge_stretch(finder, thread, watch);
    watch->stretch.open = false;
    g_clear_pointer(&watch->so_far, tree_free);
}

/* jobs.c */

/* Takes in the next phase of a thread that is being watched. */
void watch_phase(struct finder *finder, const struct thread *thread, struct thread_watch *watch,
                 const struct phase *phase);
void end_job(struct finder *finder, const struct thread *thread, struct thread_watch *watch,
             uint64_t end_ns, enum job_end end);
/* Like finder_keep(), but the end of the job may yet show that it was none. */
void keep_in_job(struct finder *finder, struct thread_watch *watch, const struct stall *stall,
                 bool needs_routine);

static inline bool watch_idles_in(const struct finder *finder, const struct thread *thread,
                                  const struct thread_watch *watch, const struct phase *sleep)
{
    bool has_no_clue = !sleep->place && !sleep->object && !watch->is_periodic;
    return has_no_clue || survey_idles_in(finder->survey, thread, sleep);
}

/* cycles.c */

/* The part of an idle wait after the next cycle was due opens a stretch, if anything is to blame.
 */
void judge_late_start(struct finder *finder, const struct thread *thread,
                      struct thread_watch *watch, const struct phase *idling);
void note_cycle_start(struct finder *finder, const struct thread *thread,
                      struct thread_watch *watch, uint64_t start_ns);

/* deadlines.c */

void begin_span(struct finder *finder, const struct thread *thread, const struct event *event);
/* Ends the spans at `depth` and deeper. Those that are not `seen` to end here ended in a gap. */
void end_spans(struct finder *finder, const struct thread *thread, uint64_t depth, uint64_t end_ns,
               bool seen);

#endif

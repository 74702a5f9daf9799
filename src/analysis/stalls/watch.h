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

struct watch {
    struct histogram *latency; /* to be added to, or NULL */
    struct stretch stretch;
    uint64_t least_held_ns;    /* for a stretch to be worth judging */
    struct cause_tree *so_far; /* the causes of a long stretch until `explained_ns`, or NULL */
    uint64_t explained_ns;
    struct cycle cycle;
    uint64_t cycle_reported_ns; /* of the present cycle, in stalls */
    uint64_t cycle_uncertainty_ns;
    uint64_t last_end_ns;
    uint64_t started_ns; /* when its last cycle first ran */
    bool is_active;      /* the thread is a suspect, and has not ended */
    bool is_periodic, starting;
    int prio;
    GArray *spans; /* struct deadline_span: those that are open and have a deadline; or NULL */
};

struct finder {
    struct stalls *stalls;
    struct habit_survey *survey;
    struct activity activity;
    struct history history;
    struct watch *watches; /* by thread index */
    struct cycle_starts *rhythms;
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
/* Leaves only as many as are to be kept. */
void finder_trim(struct finder *finder);

/* held_up.c */

/* Explains the open stretch up to a time, or to its end so far. */
void explain_stretch(struct finder *finder, const struct thread *thread, struct watch *watch,
                     uint64_t until_ns);
void judge_stretch(struct finder *finder, const struct thread *thread, struct watch *watch);
/* Whether an explained stall is only an ordinary thread's taking turns with its equals. */
bool is_fair_sharing(const struct habits *habits, const struct stall *stall);

static inline void close_stretch(struct finder *finder, const struct thread *thread,
                                 struct watch *watch)
{
    if (watch->stretch.open && watch->stretch.held_ns >= watch->least_held_ns)
        judge_stretch(finder, thread, watch);
    watch->stretch.open = false;
    g_clear_pointer(&watch->so_far, tree_free);
}

static inline void watch_phase(struct finder *finder, const struct thread *thread,
                               struct watch *watch, const struct phase *phase)
{
    watch->prio = phase->prio == PRIO_UNKNOWN ? thread->prio : phase->prio;
    watch->last_end_ns = phase->end_ns;
    if (phase_is_held_up(phase))
        stretch_extend(&watch->stretch, phase);
    else if (watch->stretch.open && !stretch_goes_through(&watch->stretch, phase))
        close_stretch(finder, thread, watch);
}

/* cycles.c */

void watch_periodic_phase(struct finder *finder, const struct thread *thread, struct watch *watch,
                          struct phase phase);
void judge_last_cycle(struct finder *finder, const struct thread *thread, struct watch *watch);

/* deadlines.c */

void begin_span(struct finder *finder, const struct thread *thread, const struct event *event);
/* Ends the spans at `depth` and deeper. Those that are not `seen` to end here ended in a gap. */
void end_spans(struct finder *finder, const struct thread *thread, uint64_t depth, uint64_t end_ns,
               bool seen);

#endif

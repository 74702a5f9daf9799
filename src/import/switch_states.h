/* The state in which a thread leaves a CPU, from the letter or number that was printed for it.
 *
 * Linux 4.14 to 4.19 print every state as the next one (format/linux_states.h), and nothing in the
 * text names the kernel. So the lines are surveyed before they are imported. */
#ifndef STINT_IMPORT_SWITCH_STATES_H
#define STINT_IMPORT_SWITCH_STATES_H

#include "base/idmap.h"
#include "format/event.h"
#include "import/span.h"

struct state_survey {
    bool is_settled, is_shifted;
    struct idmap away;                    /* tid to the letter, S or D, that it left a CPU with */
    uint64_t woken_s, woken_d, unwoken_s; /* how those absences ended */
};

struct printed_state {
    struct span text;
    bool by_plugin; /* trace-cmd and perf have their own letters, in the order of before 4.14 */
    bool exited;    /* the thread's exit has been seen */
    struct span thread_name;
};

void state_survey_switch(struct state_survey *survey, int64_t tid, struct span state,
                         int64_t next_tid);
void state_survey_wakeup(struct state_survey *survey, int64_t woken_tid);
/* Judges by the lines so far, before they are imported. */
void state_survey_judge(struct state_survey *survey);

/* Sets the state in a switch that has its priorities. */
void switch_set_printed_state(struct event *event, const struct printed_state *printed,
                              const struct state_survey *survey, bool has_wakeups);

#endif

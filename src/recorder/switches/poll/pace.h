/* When to poll, and at what priority.
 *
 * A poller sees most when nothing can delay it, so it takes the highest real-time priority. Three
 * things keep it from starving the board there: the period follows the cost of a poll, so that
 * polling keeps to a share of the CPU; the thread gives its priority up while all its work takes
 * over half of the CPU; and the kernel signals it, with the same effect, if it ever stops sleeping.
 */
#ifndef STINT_RECORDER_SWITCHES_POLL_PACE_H
#define STINT_RECORDER_SWITCHES_POLL_PACE_H

#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/resource.h>

struct pace {
    unsigned share_permille; /* of one CPU; the caller sets these two */
    uint32_t shortest_period_ns;
    uint32_t period_ns;
    uint32_t mean_cost_ns;
    int32_t debt_ns; /* spent beyond the share, and to be saved by the next polls */
    unsigned polls;

    bool urgent;
    uint64_t judged_ns, judged_run_ns;
    int former_policy, former_priority;
    struct rlimit former_limit;
    struct sigaction former_action;
};

/* Makes the calling thread urgent if it may be, and returns whether it is. */
bool pace_begin(struct pace *pace);
void pace_end(struct pace *pace);

/* Takes in what the last poll cost, and how long ago it began. */
void pace_charge(struct pace *pace, uint64_t cost_ns, uint64_t interval_ns);
/* When to poll next. However long a poll took, others get twice as long before the next. */
uint64_t pace_next_ns(const struct pace *pace, uint64_t began_ns, uint64_t ended_ns);
/* Lowers or restores the priority by the thread's recent use of the CPU. Call it at each poll. */
void pace_judge(struct pace *pace, uint64_t now_ns);

#endif

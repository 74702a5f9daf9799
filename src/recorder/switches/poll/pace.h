/* How long to rest between two polls.
 *
 * The period follows the cost of a poll, so that polling keeps to a share of the CPU. But what a
 * burst of forks or wakeups costs is not repaid: those are the moments that matter, and they cost
 * the same however seldom they are looked at. A board on which nothing is in doubt is polled less
 * often, which saves its CPU and its link. */
#ifndef STINT_RECORDER_SWITCHES_POLL_PACE_H
#define STINT_RECORDER_SWITCHES_POLL_PACE_H

#include <stdbool.h>
#include <stdint.h>

/* Times are of 32 bits, which spares old CPUs a slow division. */
struct pace {
    /* The caller sets these. */
    unsigned share_permille; /* of one CPU */
    bool share_is_strict;    /* the user named it, so it holds through bursts too */
    uint32_t shortest_period_ns;

    uint32_t period_ns;
    uint32_t mean_cost_ns;
    uint32_t plain_cost_ns; /* of a poll that finds little: the lower quartile */
    uint32_t calm_ns;       /* since the last poll that called for more polls */
    uint32_t overdrawn_ns;  /* by hurried polls */
};

/* Takes in what the last poll cost, and returns how long to sleep. `is_busy`: this poll saw
 * something that more frequent polls would place better. */
uint32_t pace_rest_ns(struct pace *pace, uint64_t cost_ns, bool is_busy);
/* In place of that sleep, the shortest that leaves the board two thirds of the time; but only for
 * a burst. */
uint32_t pace_hurry(struct pace *pace, uint64_t cost_ns, uint32_t rest_ns);

#endif

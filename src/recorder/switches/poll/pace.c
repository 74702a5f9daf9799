#include "recorder/switches/poll/pace.h"

#define LONGEST_PERIOD_NS 100000000
/* A thread's last two runs can be placed at any period, and few threads have more than two in this
 * time; so little is lost when work begins on a calm board. */
#define CALM_PERIOD_NS 4000000
/* The period grows by its own length in this much calm. That is long beside a video frame, so the
 * gaps within periodic work do not count as calm. */
#define CALM_STEP_NS 128000000
/* Enough polls that a burst of some milliseconds' work moves the mean only a little. */
#define COSTS_AVERAGED 256
/* The first polls are no guide, since they bring pages in. This is a plain one at 250 MIPS. */
#define FIRST_COST_NS 30000
/* The period is at most this many times what plain polls alone would call for. */
#define MOST_STRETCH 4
/* Enough for hurried polls through 300 forks at 250 MIPS. It comes back at 1 part in so many. */
#define MOST_OVERDRAWN_NS 20000000
#define OVERDRAFT_PARTS 128

static uint32_t at_most(uint64_t value, uint32_t most)
{
    return value < most ? (uint32_t)value : most;
}

static void note_cost(struct pace *pace, uint32_t cost_ns)
{
    if (!pace->mean_cost_ns)
        pace->mean_cost_ns = pace->plain_cost_ns = FIRST_COST_NS;
    pace->mean_cost_ns += (uint32_t)((int32_t)(cost_ns - pace->mean_cost_ns) / COSTS_AVERAGED);
    /* Steps down that are three times the steps up come to rest at the lower quartile. */
    uint32_t step_ns = pace->plain_cost_ns / 128 + 1;
    pace->plain_cost_ns += cost_ns < pace->plain_cost_ns ? 0 - 3 * step_ns : step_ns;
}

uint32_t pace_rest_ns(struct pace *pace, uint64_t cost_ns, bool is_busy)
{
    uint32_t last_cost_ns = at_most(cost_ns, LONGEST_PERIOD_NS / 4);
    note_cost(pace, last_cost_ns);
    uint32_t planned_ns = pace->share_is_strict
                              ? pace->mean_cost_ns
                              : at_most(pace->mean_cost_ns, MOST_STRETCH * pace->plain_cost_ns);
    uint32_t period_ns =
        at_most(planned_ns / pace->share_permille, LONGEST_PERIOD_NS / 1000) * 1000;
    if (period_ns < pace->shortest_period_ns)
        period_ns = pace->shortest_period_ns;

    pace->calm_ns = is_busy ? 0 : at_most(pace->calm_ns + pace->period_ns, 16U * CALM_STEP_NS);
    if (period_ns < CALM_PERIOD_NS)
        period_ns = at_most(period_ns * (1 + pace->calm_ns / CALM_STEP_NS), CALM_PERIOD_NS);
    pace->period_ns = period_ns;
    pace->overdrawn_ns -= at_most(period_ns / OVERDRAFT_PARTS, pace->overdrawn_ns);
    /* However long polls become, the board has two thirds of the time. */
    return period_ns > 3 * last_cost_ns ? period_ns - at_most(planned_ns, last_cost_ns)
                                        : 2 * last_cost_ns;
}

uint32_t pace_hurry(struct pace *pace, uint64_t cost_ns, uint32_t rest_ns)
{
    uint32_t last_cost_ns = at_most(cost_ns, LONGEST_PERIOD_NS / 4);
    if (pace->share_is_strict || pace->overdrawn_ns > MOST_OVERDRAWN_NS)
        return rest_ns;
    pace->overdrawn_ns += last_cost_ns;
    return 2 * last_cost_ns > pace->shortest_period_ns ? 2 * last_cost_ns
                                                       : pace->shortest_period_ns;
}

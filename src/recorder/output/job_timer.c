#include "recorder/output/job_timer.h"

#include "base/clock.h"

/* As many as `why --deadline` needs to call one of them unusual. */
#define JOBS_LEAST 4
/* So many sleeps in a place, and so few elsewhere, make it the thread's idle place. */
#define IDLE_SLEEPS_LEAST 3
#define LEAD_MOST 100000

static bool has_clue(const struct job_timer *timer, enum place_clue clue)
{
    return timer->place[clue] && timer->idle[clue].sleeps >= IDLE_SLEEPS_LEAST;
}

static bool is_elsewhere_by(const struct job_timer *timer, enum place_clue clue)
{
    return has_clue(timer, clue) && timer->place[clue] != timer->idle[clue].place;
}

/* A channel may be that of an earlier sleep, so it counts only for want of a stack. */
static bool sleeps_elsewhere(const struct job_timer *timer)
{
    return is_elsewhere_by(timer, PLACE_BY_KERNEL_STACK) ||
           is_elsewhere_by(timer, has_clue(timer, PLACE_BY_STACK_POINTER) ? PLACE_BY_STACK_POINTER
                                                                          : PLACE_BY_CHANNEL);
}

/* Boyer and Moore's majority vote. As on the host, a sleep weighs about the root of its length. */
static void vote(struct job_timer *timer, int clue, uint64_t length_ns)
{
    uint32_t weight = 1;
    for (length_ns /= NS_PER_US; length_ns >= 4; length_ns /= 4)
        weight *= 2;
    if (timer->place[clue] == timer->idle[clue].place) {
        timer->idle[clue].lead += timer->idle[clue].lead < LEAD_MOST ? weight : 0;
        timer->idle[clue].sleeps += timer->idle[clue].sleeps < IDLE_SLEEPS_LEAST;
    } else if (weight < timer->idle[clue].lead) {
        timer->idle[clue].lead -= weight;
    } else {
        timer->idle[clue].place = timer->place[clue];
        timer->idle[clue].lead = weight - timer->idle[clue].lead;
        timer->idle[clue].sleeps = 1;
    }
}

/* The first jobs are long ones of starting up, so the shortest of them is where to begin. */
static void note_job(struct job_timer *timer, uint64_t length_ns)
{
    uint64_t step_ns = timer->usual_ns / 8 + 1;
    if (timer->jobs >= JOBS_LEAST)
        timer->usual_ns =
            length_ns >= timer->usual_ns ? timer->usual_ns + step_ns : timer->usual_ns - step_ns;
    else if (!timer->jobs++ || length_ns < timer->usual_ns)
        timer->usual_ns = length_ns;
}

bool job_timer_wake(struct job_timer *timer, uint64_t slept_ns, uint64_t now_ns)
{
    bool idled = !sleeps_elsewhere(timer);
    for (int clue = 0; clue < PLACE_CLUES; clue++)
        if (timer->place[clue])
            vote(timer, clue, now_ns - slept_ns);
    job_timer_forget_stack(timer);
    if (idled && timer->begin_ns)
        note_job(timer, slept_ns - timer->begin_ns);
    if (idled)
        timer->begin_ns = now_ns;
    return idled;
}

bool job_timer_is_late(const struct job_timer *timer, bool is_asleep, uint64_t threshold_ns,
                       uint64_t now_ns)
{
    return timer->jobs >= JOBS_LEAST &&
           now_ns >= timer->begin_ns + timer->usual_ns + threshold_ns &&
           (!is_asleep || sleeps_elsewhere(timer));
}

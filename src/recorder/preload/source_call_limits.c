/* Records nothing itself: it passes the limits on `-e calls` to the preload library. */
#include "recorder/recorder.h"

#include <inttypes.h>
#include <stdio.h>

static unsigned most_depth;
static uint64_t least_ns;

static const struct option_spec options[] = {
    {"call-depth", 0, OPTION_NUMBER, &most_depth, "N", "with -e calls, only the outer N levels"},
    {"call-least", 0, OPTION_DURATION, &least_ns, "TIME",
     "with -e calls, only those that last this long"},
    {0},
};

static bool wanted(const struct recorder *recorder)
{
    (void)recorder;
    return most_depth || least_ns;
}

static void *open_limits(struct recorder *recorder, struct error *error)
{
    static char limits[48];
    if (!(recorder->settings->classes & EVENTS_CALLS)) {
        error_set(error, "--call-depth and --call-least need -e +calls");
        return NULL;
    }
    snprintf(limits, sizeof limits, "%u:%" PRIu64, most_depth, least_ns);
    program_setenv(&recorder->program, CALL_LIMITS_VARIABLE, limits);
    return recorder;
}

static void start(void *recorder)
{
    recorder_fact(recorder, "call_depth=%u", most_depth);
    recorder_fact(recorder, "call_least_ns=%" PRIu64, least_ns);
}

static void close_limits(void *self)
{
    (void)self;
}

const struct source source_call_limits = {
    .name = "call limits",
    .rank = SOURCE_RANK_OTHER,
    .before_command = true,
    .options = options,
    .wanted = wanted,
    .open = open_limits,
    .start = start,
    .close = close_limits,
};

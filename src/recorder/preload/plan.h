/* The plan of functions to trace (base/trace_plan.h), as the recorder makes it and reads it back.
 */
#ifndef STINT_RECORDER_PRELOAD_PLAN_H
#define STINT_RECORDER_PRELOAD_PLAN_H

#include "base/memory.h"
#include "base/trace_plan.h"
#include "recorder/settings.h"

/* Appends an item for each pattern in the lists. False if one is malformed. */
bool plan_add_patterns(const struct option_list *patterns, struct buffer *plan,
                       struct error *error);

/* Appends the whole plan: the patterns of --trace, and what the host has found. It is empty if
 * there is nothing to patch. False if a pattern is malformed. */
bool plan_make(const struct record_settings *settings, struct buffer *plan, struct error *error);

#endif

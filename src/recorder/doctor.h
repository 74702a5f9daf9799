/* What this system lets stint record, how exactly, and what would improve that.
 *
 * The answers come from opening the sources as `record` would, for a command that is never
 * let go. */
#ifndef STINT_RECORDER_DOCTOR_H
#define STINT_RECORDER_DOCTOR_H

#include "base/memory.h"

#include <stdbool.h>

/* Appends the findings to `text`, as lines for a terminal. False if no switches can be recorded. */
bool doctor_examine(struct buffer *text);

#endif

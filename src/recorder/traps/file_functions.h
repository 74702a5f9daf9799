/* The functions that a plan (base/trace_plan.h) names in a file which the preload library cannot
 * read for itself: those that the host has listed, or else those that its symbols show. */
#ifndef STINT_RECORDER_TRAPS_FILE_FUNCTIONS_H
#define STINT_RECORDER_TRAPS_FILE_FUNCTIONS_H

#include "recorder/traps/traps.h"

/* Adds a trap for each, and marks the patterns that match. Only files of our own word size are
 * read. True if the file's code would die of a changed return address. */
bool file_functions_add(struct traps *traps, char *plan, const char *path);

#endif

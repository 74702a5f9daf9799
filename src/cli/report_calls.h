/* The part of `stint report` that comes from `-e calls`. */
#ifndef STINT_CLI_REPORT_CALLS_H
#define STINT_CLI_REPORT_CALLS_H

#include "analysis/calls.h"
#include "text/table.h"

/* If the trace has calls, adds `calls` to the report: rows with `name`, `module`, `calls`,
 * `self_ns` and `total_ns`. */
void report_calls_add(const struct calls *calls, json_t *report);

/* Prints at most `limit` of those rows, or all if that is 0; nothing if there are no `calls`. */
void report_calls_print(const struct calls *calls, const json_t *report, size_t limit);
void report_calls_print_csv(const json_t *report);

#endif

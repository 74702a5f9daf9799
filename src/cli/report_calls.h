/* The part of `stint report` that comes from `-e calls` and `--trace`. */
#ifndef STINT_CLI_REPORT_CALLS_H
#define STINT_CLI_REPORT_CALLS_H

#include "analysis/calls.h"
#include "text/table.h"

/* If the trace has calls, adds `calls`, `traced_functions` and `untraced_functions` to the report;
 * docs/calls.md has their keys. */
void report_calls_add(const struct calls *calls, json_t *report);

/* Prints at most `limit` of those rows, or all if that is 0; nothing if there are no `calls`.
 * Moments are shown from `begin_ns`. */
void report_calls_print(const struct calls *calls, const json_t *report, uint64_t begin_ns,
                        size_t limit);
void report_calls_print_csv(const json_t *report);

#endif

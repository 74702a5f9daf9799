/* The part of `stint report` that comes from stacks: functions, lines, trees and missing symbols.
 */
#ifndef STINT_CLI_REPORT_FUNCTIONS_H
#define STINT_CLI_REPORT_FUNCTIONS_H

#include "analysis/call_tree.h"
#include "text/table.h"

/* Rows with `name`, `module`, `self` and `total`, which count samples, and with their weights and
 * percentages. Unless `most` is 0, the rows after so many are null. */
json_t *report_function_rows(const struct profile *profile, struct profile_part part,
                             enum grouping grouping, size_t most);

/* The modules that have addresses without names, each with its share and the reason. */
json_t *report_unnamed_rows(const struct profile *profile);

/* Adds the profile's totals to the report: `samples`, `sampled_on`, `cut_percent` and so on. */
void report_profile_facts(const struct profile *profile, json_t *report);

/* Nodes with `name`, `module`, `self`, `total` and `children`, less those below `least_percent`. */
json_t *report_tree_rows(const struct profile *profile, enum tree_direction direction,
                         double least_percent);

/* Each prints at most `limit` rows, or all if that is 0. */
void report_functions_print(const struct profile *profile, const json_t *rows,
                            enum grouping grouping, size_t limit, int indent);
void report_unnamed_print(const json_t *rows, size_t limit);
void report_tree_print(const json_t *rows, enum tree_direction direction);

void report_functions_print_csv(const struct profile *profile, const json_t *rows,
                                enum grouping grouping);

#endif

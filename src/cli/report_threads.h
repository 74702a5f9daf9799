/* The part of `stint report` that comes from switches: threads, processes and interrupts. */
#ifndef STINT_CLI_REPORT_THREADS_H
#define STINT_CLI_REPORT_THREADS_H

#include "analysis/usage.h"
#include "cli/reading.h"

/* The report's JSON, after the pass: facts, `threads`, `processes`, `programs` and `irqs`. `extend`
 * adds to a thread's row, and returns true to have it listed even if the thread never ran. A row
 * takes kilobytes, so for text those that `limit` rules out are null. */
json_t *report_threads_json(struct reading *reading, const struct usage *usage, size_t limit,
                            bool (*extend)(void *context, const struct thread *thread, json_t *row),
                            void *context);

/* The heading and those tables, with at most `limit` rows each, or all if it is 0. */
void report_threads_print(const struct reading *reading, const json_t *report, size_t limit);

/* The tables that --by can pick, ended by a zeroed one. */
extern const struct usage_table {
    const char *name, *key;
    const struct column *columns;
} usage_tables[];

#endif

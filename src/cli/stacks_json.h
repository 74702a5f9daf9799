/* Threads, sites and stacks as the findings of `locks`, `heap` and `races` show them. */
#ifndef STINT_CLI_STACKS_JSON_H
#define STINT_CLI_STACKS_JSON_H

#include "trace/sites.h"
#include "wording/finding_text.h"

#include <jansson.h>

/* Each gives null, or an empty array, for none. */
json_t *thread_json(const struct thread *thread);
json_t *address_json(uint64_t address);
json_t *site_json(const struct catalog *catalog, uint32_t stack);
/* From the site outwards. */
json_t *stack_json(const struct catalog *catalog, uint32_t stack);

/* Prints each part's line, then its stack a frame a line: at most `most_frames`, or all if 0. */
void finding_parts_print(const struct catalog *catalog, const struct finding_text *text, int indent,
                         size_t most_frames);

/* Prints a whole finding that has a detail, after an empty line, and clears it. */
void finding_print(const struct trace *trace, struct finding_text text, bool has_all_frames);

#endif

/* Threads, sites and stacks as the findings of `locks` and `heap` show them. */
#ifndef STINT_CLI_STACKS_JSON_H
#define STINT_CLI_STACKS_JSON_H

#include "trace/sites.h"

#include <jansson.h>

/* Each gives null, or an empty array, for none. */
json_t *thread_json(const struct thread *thread);
json_t *site_json(const struct catalog *catalog, uint32_t stack);
/* From the site outwards. */
json_t *stack_json(const struct catalog *catalog, uint32_t stack);

/* Prints a stack_json(), a frame a line: at most `most` of them, or all if that is 0. */
void stack_json_print(const json_t *stack, size_t most);

#endif

/* The result of `stint heap` as JSON, from which its text and CSV come too. */
#ifndef STINT_CLI_HEAP_JSON_H
#define STINT_CLI_HEAP_JSON_H

#include "analysis/heap.h"
#include "cli/reading.h"

/* `sites` has a row for each stack, from the program's own code outwards. Unless `depth` is 0,
 * stacks end after so many lines, and those that are then alike are one. Only the `most` first by
 * each measure are given, or all if that is 0. */
json_t *heap_json(const struct reading *reading, const struct heap *heap, unsigned depth,
                  size_t most);

#endif

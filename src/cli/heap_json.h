/* The result of `stint heap` as JSON, apart from its sites, which heap_sites.h prints. */
#ifndef STINT_CLI_HEAP_JSON_H
#define STINT_CLI_HEAP_JSON_H

#include "analysis/heap.h"
#include "cli/reading.h"

json_t *heap_json(const struct reading *reading, const struct heap *heap);

#endif

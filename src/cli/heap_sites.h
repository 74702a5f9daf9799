/* The sites of `stint heap`. One short run of a compiler has ten thousand, each with its whole
 * stack, so they are printed as they come and not gathered as JSON. */
#ifndef STINT_CLI_HEAP_SITES_H
#define STINT_CLI_HEAP_SITES_H

#include "analysis/heap.h"
#include "text/table.h"

/* A site for each stack, from the program's own code outwards. Unless `depth` is 0, stacks end
 * after so many lines, and those that are then alike are one. */
struct heap_sites *heap_sites_new(struct catalog *catalog, const struct heap *heap, unsigned depth);
void heap_sites_free(struct heap_sites *sites);

/* Rows for the `most` sites (or all, if 0) that have most of the figure `key`, and have any. Each
 * has the figures and `chain`: "grow (list.c:8) < load (main.c:30) < main (main.c:52)". */
json_t *heap_sites_leading(struct heap_sites *sites, const char *key, size_t most);

/* Prints `rest`, an object that is not empty, with `sites` added. */
void heap_sites_print_json(struct heap_sites *sites, const json_t *rest);
void heap_sites_print_csv(struct heap_sites *sites);

#endif

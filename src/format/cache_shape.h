/* What `--cache` says, for the host that checks it and the library that simulates it. */
#ifndef STINT_FORMAT_CACHE_SHAPE_H
#define STINT_FORMAT_CACHE_SHAPE_H

#include "format/kinds.h"

#include <stdbool.h>
#include <stdint.h>

/* With its NUL. */
#define CACHE_TEXT_SIZE 64

/* A level that is not there has no bytes. */
struct cache_shape {
    uint32_t bytes, ways, line_bytes;
};

struct cache_cpu {
    const char *name, *shapes;
    const char *sign; /* by which /proc/cpuinfo tells of it */
};

/* Ended by a zeroed one. */
extern const struct cache_cpu cache_cpus[];

/* Reads a CPU's name, or up to three shapes such as "32k,8,64" with a / between them: the data
 * cache, the last level (0 for none) and the instruction cache (else like the data cache). */
bool cache_shapes_parse(const char *text, struct cache_shape shapes[CACHE_LEVELS]);

/* Reads a number, perhaps with k or m after it, and moves past that. */
uint32_t cache_number_take(const char **text);

/* The most sets, as a power of two, that fit in its bytes; at least 1. */
uint32_t cache_shape_sets(struct cache_shape shape);

/* Whether it has a power of two of sets and of bytes in a line, and is not absurdly large. */
bool cache_shape_is_sound(struct cache_shape shape);

#endif

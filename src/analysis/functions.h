/* A profile summed by function, by source line or by module. */
#ifndef STINT_ANALYSIS_FUNCTIONS_H
#define STINT_ANALYSIS_FUNCTIONS_H

#include "analysis/profile.h"

enum grouping {
    BY_FUNCTION,
    BY_LINE,
    BY_MODULE,
    BY_UNNAMED_MODULE, /* only the frames without a name */
};

struct function_cost {
    const struct frame *frame; /* one of those summed; the catalog's empty one for stack 0 */
    struct cost self;          /* with it innermost */
    struct cost total;         /* with it anywhere, counted once however often it recurs */
};

/* An array of struct function_cost, most self weight first. */
GArray *functions_of(struct profile_part part, enum grouping grouping);

/* What tells one function from another. */
static inline uint64_t function_key(const struct frame *frame)
{
    return (uint64_t)frame->module << 32 | frame->function;
}

/* A frame's function; "[not seen]" for the empty frame. */
const char *function_name(const struct catalog *catalog, const struct frame *frame);

/* The last part of the path of a frame's module. */
const char *function_module(const struct catalog *catalog, const struct frame *frame);

#endif

/* The place in a stack that a programmer thinks of: the call in their own code, not the frames of
 * libc or of an inlined std::lock_guard that lie inside it. */
#ifndef STINT_TRACE_SITES_H
#define STINT_TRACE_SITES_H

#include "trace/catalog.h"

/* Whether a frame is of the C, C++ or Rust library, of GLib or Qt's core, or of stint's own. */
bool frame_is_of_system(const struct catalog *catalog, const struct frame *frame);

/* The stack without the system's frames at its inner end, unless it has no others. */
uint32_t site_of_stack(const struct catalog *catalog, uint64_t stack);

/* The function without what C++ puts after its name. The result is for g_free(). */
char *frame_function(const struct catalog *catalog, const struct frame *frame);

/* "flush_log (log.c:41)", or the function alone; "" for no stack. A C++ function's
 * parameters are left out. The result is for g_free(). */
char *frame_text(const struct catalog *catalog, const struct frame *frame);

static inline char *site_text(const struct catalog *catalog, uint64_t stack)
{
    return frame_text(catalog, catalog_leaf(catalog, site_of_stack(catalog, stack)));
}

#endif

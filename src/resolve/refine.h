/* Resolves a resolved trace further, with files that were not to be had when it was made.
 *
 * Frames without names are looked up again, and stacks whose bytes were kept are unwound again.
 * What the trace knew is never lost, even if this machine has fewer of the files. */
#ifndef STINT_RESOLVE_REFINE_H
#define STINT_RESOLVE_REFINE_H

#include "resolve/resolver.h"
#include "trace/trace.h"

/* Returns `trace` if there is nothing to improve. Otherwise closes it, and returns the better one
 * or NULL. */
struct trace *trace_refine(struct trace *trace, const struct resolve_options *options,
                           struct error *error);

#endif

/* Static functions of one name in different source files. Each gets its file after its name, as in
 * "process (parser.c)", so that every table, tree and export keeps them apart. */
#ifndef STINT_TRACE_NAMESAKES_H
#define STINT_TRACE_NAMESAKES_H

#include "trace/catalog.h"

/* Renames the namesakes in a whole catalog. With `other`, whose functions are to be matched with
 * these by name, it also renames the functions that have a namesake only there. */
void namesakes_tell_apart(struct catalog *catalog, const struct catalog *other);

#endif

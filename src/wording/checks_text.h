/* What the checkers could not see, and the caches, in words for the terminal and the page. The
 * texts hold names from the target as they are, and each is for g_free(). */
#ifndef STINT_WORDING_CHECKS_TEXT_H
#define STINT_WORDING_CHECKS_TEXT_H

#include "analysis/cache.h"
#include "analysis/checked.h"

#include <jansson.h>

/* Appends sentences to the array `notices`. `class` is one of EVENTS_CHECKS. */
void checked_add_notices(const struct checked *checked, enum event_class class, json_t *notices);

/* Why a finding of that class may have been missed in a program that was rebuilt; or NULL. */
const char *checked_doubt(const struct checked *checked, enum event_class class);

/* "data 16 KB, 4 ways, 32-byte lines; instructions ...", and how they were chosen. */
char *cache_shapes_text(const struct cache *cache);

/* "table", "blocks from load (app.c:12)", "stacks"... */
char *cache_data_text(const struct catalog *catalog, const struct cache_data *data);

#endif

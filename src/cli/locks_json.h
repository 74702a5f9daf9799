/* The result of `stint locks` as JSON, from which its text and CSV come too. */
#ifndef STINT_CLI_LOCKS_JSON_H
#define STINT_CLI_LOCKS_JSON_H

#include "analysis/locks.h"
#include "cli/reading.h"

/* Locks that threads hold come first, then what they wait on for work; of each, the `most`
 * that were waited for longest, or all if that is 0. */
json_t *locks_json(const struct reading *reading, const struct locks *locks, size_t most);

#endif

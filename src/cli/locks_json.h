/* The result of `stint locks` as JSON, from which its text and CSV come too. */
#ifndef STINT_CLI_LOCKS_JSON_H
#define STINT_CLI_LOCKS_JSON_H

#include "analysis/locks.h"
#include "cli/reading.h"

/* All but the list of locks. */
json_t *locks_json(const struct reading *reading, const struct locks *locks);

/* Adds that list. Locks that threads hold come first, then what they wait on for work; of each, the
 * `most` that were waited for longest, or all if that is 0. */
void locks_json_add_rows(const struct reading *reading, const struct locks *locks, size_t most,
                         json_t *result);

/* Prints the result with every lock, one at a time: a build's processes have tens of thousands. */
void locks_json_print(const struct reading *reading, const struct locks *locks,
                      const json_t *result);

#endif

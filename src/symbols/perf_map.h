/* The names that a JIT gives its code in perf-PID.map: lines of "START SIZE NAME", with both
 * numbers in hexadecimal. The text is not trusted. A line takes the place of all that it overlaps,
 * since a JIT uses the memory of dead code again. */
#ifndef STINT_SYMBOLS_PERF_MAP_H
#define STINT_SYMBOLS_PERF_MAP_H

#include <stddef.h>
#include <stdint.h>

/* The rest of a longer line is ignored. */
#define PERF_MAP_LINE_MOST 1024

struct perf_map *perf_map_new(void);
void perf_map_free(struct perf_map *map);

/* Takes the next bytes of the text. A line counts once its end has come, and a bad one is skipped.
 */
void perf_map_feed(struct perf_map *map, const char *bytes, size_t size);

/* The name of the code at `address`, or NULL. It lasts until more is fed. */
const char *perf_map_name(const struct perf_map *map, uint64_t address);

#endif

/* Matching the threads and functions that a user names. */
#ifndef STINT_BASE_NAMES_H
#define STINT_BASE_NAMES_H

#include <stdbool.h>
#include <stdint.h>

/* `wanted` is the name itself, or a pattern with * and ?. */
bool name_matches(const char *wanted, const char *name);

/* The same for a thread or process, which may also be named by its id. */
bool thread_matches(const char *wanted, int32_t id, const char *name);

/* The same for a program or library, whose file's name may lack its ending: "libz" and "libz.so"
 * match "/lib/libz.so.1". An empty pattern matches all. */
bool module_matches(const char *wanted, const char *path);

#endif

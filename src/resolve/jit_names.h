/* Finds each process's perf-PID.map, and follows it as it grows.
 *
 * The map is looked for in the sysroot's /tmp and the debug folders, and for a trace of this
 * machine in the process's own /tmp. Anyone can write there, so a map there must be a regular file
 * of the process's user, of ours or of root, and no older than the process. */
#ifndef STINT_RESOLVE_JIT_NAMES_H
#define STINT_RESOLVE_JIT_NAMES_H

#include "resolve/stage.h"

#define JIT_MAP_MOST_MB 256

struct jit_names *jit_names_new(struct resolver *resolver);
void jit_names_free(struct jit_names *names);

/* What process `pid` calls its code at `address`, or NULL. It lasts until the next call. */
const char *jit_name(struct jit_names *names, int32_t pid, uint64_t address);

/* Has each map read again at its next use, however lately that was done. */
void jit_names_expire(struct jit_names *names);

#endif

/* The variables that bring the library into a program, and passing them on to the next.
 *
 * A program may run another with an environment of its own making, as `env -i` does. The library
 * then adds what it needs, and takes that out again once it is in the new program. */
#ifndef STINT_PRELOAD_ENVIRONMENT_H
#define STINT_PRELOAD_ENVIRONMENT_H

#include "preload/internal.h"

#pragma GCC visibility push(hidden)

enum environment_change {
    ENVIRONMENT_KEEP,
    ENVIRONMENT_ADD_LIBRARY,
    ENVIRONMENT_DROP_LIBRARY, /* which the loader would complain of */
};

/* Whether it belongs to a recording within this one. */
bool environment_is_anothers(char *const *environment);
/* Whether it has lost LD_PRELOAD and kept the rest: the way to leave a program out on purpose. */
bool environment_opts_out(char *const *environment);

/* The folders that execvp() goes through. */
const char *environment_search_path(void);

/* A changed copy is made in `room`, which must be aligned and have so many bytes. */
size_t environment_room(char *const *environment);
char *const *environment_change(char *const *environment, enum environment_change change,
                                void *room);

#pragma GCC visibility pop

#endif

/* Whether a program can take the preload library, and which build of it. */
#ifndef STINT_RECORDER_PRELOAD_LIBRARY_H
#define STINT_RECORDER_PRELOAD_LIBRARY_H

#include "recorder/program.h"

#include <limits.h>

struct preload_library {
    char path[PATH_MAX];
    bool is_32_bit;
};

/* Looks beside this executable, and where it is installed, for the build that suits the program or
 * a script's interpreter. The error says why there is none that its loader would take. */
bool preload_library_find(struct preload_library *library, const struct program *program,
                          struct error *error);

/* Sets the command's environment so that it loads the library, before any that the user preloads.
 */
void preload_library_use(const struct preload_library *library, struct program *program);

#endif

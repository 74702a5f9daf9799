/* Whether a program can take the preload library, and which build of it. */
#ifndef STINT_RECORDER_PRELOAD_LIBRARY_H
#define STINT_RECORDER_PRELOAD_LIBRARY_H

#include "format/kinds.h"
#include "recorder/program.h"

#include <limits.h>

#define PRELOAD_LIBRARY_STEM "stint-preload"
#define PRELOAD_LIBRARY_NAME PRELOAD_LIBRARY_STEM ".so"

/* The build of the library that records these classes. The others have all that the plain one has.
 */
static inline const char *preload_library_name(unsigned classes)
{
    if (classes & EVENTS_CHECKS)
        return PRELOAD_LIBRARY_STEM "-checks.so";
    return classes & EVENTS_CALLS ? PRELOAD_LIBRARY_STEM "-calls.so" : PRELOAD_LIBRARY_NAME;
}

struct preload_library {
    const char *name;
    char path[PATH_MAX];
    char program[PATH_MAX]; /* the command's file, or its script's interpreter */
    char loader[PATH_MAX];  /* that program's */
    bool is_32_bit;
};

/* Looks beside this executable, and where it is installed, for the build that suits the program or
 * a script's interpreter. The error says why there is none for it. */
bool preload_library_find(struct preload_library *library, const struct program *program,
                          unsigned classes, struct error *error);

/* Whether `path` is a program with the same loader as the command. */
bool preload_library_shares_loader(const struct preload_library *library, const char *path);

/* Sets the command's environment so that it loads the library, before any that the user preloads.
 */
void preload_library_use(const struct preload_library *library, struct program *program);

#endif

/* Where a stack is in the user's own program, which is seldom its innermost frame: that is in the C
 * library, or in a toolkit such as GLib or Qt. */
#ifndef STINT_TRACE_OWN_CODE_H
#define STINT_TRACE_OWN_CODE_H

#include "trace/catalog.h"

enum code_owner {
    CODE_OF_SYSTEM,  /* the kernel, the C library or a language's run time, even if linked in */
    CODE_OF_LIBRARY, /* a shared library that is installed under /lib or /usr/lib */
    CODE_OF_PROGRAM, /* the executable, or a library that lies elsewhere */
};

/* Whether its name alone shows a function to be CODE_OF_SYSTEM. */
bool function_is_linked_in(const char *function);

enum code_owner frame_owner(const struct catalog *catalog, const struct frame *frame);

/* The stack without the frames inside the one that tells its user the most: the program's before a
 * library's, and a named one before an address. 0 if it has no frame outside the kernel. */
uint32_t own_part_of_stack(const struct catalog *catalog, uint32_t stack);

/* If a stack ends in a shared library, the stack from the first caller outside it that is not the
 * system's. Otherwise, or if there is none, the stack as it is. */
uint32_t caller_outside_library(const struct catalog *catalog, uint32_t stack);

/* "burn (load.c:9) < compress (log.c:41)": that frame and up to two of the program's callers, for
 * g_free(). NULL if there is none. */
char *own_frames_text(const struct catalog *catalog, uint32_t stack);

#endif

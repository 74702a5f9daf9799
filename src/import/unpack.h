/* The text in a file that is not text: compressed, or the binary form of perf or trace-cmd.
 *
 * Those two formats belong to their tools, which are run to print them. */
#ifndef STINT_IMPORT_UNPACK_H
#define STINT_IMPORT_UNPACK_H

#include "base/error.h"

#include <stdio.h>

struct unpacking;

/* Looks at the start of `input`, which stays the caller's and need not be seekable. NULL if that
 * shows a format which cannot be imported, or a tool is missing. */
struct unpacking *unpacking_begin(FILE *input, struct error *error);

FILE *unpacking_text(const struct unpacking *unpacking);

/* Frees it. False if the text ended early because the file is damaged, or a tool failed. Where no
 * event `was_found`, it is also false for a format that only then shows. */
bool unpacking_end(struct unpacking *unpacking, bool was_found, struct error *error);

#endif

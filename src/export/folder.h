/* A folder of results whose files appear only once every one is complete. */
#ifndef STINT_EXPORT_FOLDER_H
#define STINT_EXPORT_FOLDER_H

#include "base/error.h"
#include "text/printer.h"

/* A folder already at `path` is replaced only if all that it holds matches `patterns`, which are
 * ended by NULL: that is, if it is empty or an earlier result. */
struct folder *folder_open(const char *path, const char *const *patterns, struct error *error);

/* A new file, which the folder owns. A failure shows when the folder is closed. */
struct printer *folder_add(struct folder *folder, const char *name);

/* Puts the files in place, or removes them after any failure; and frees. */
bool folder_close(struct folder *folder, struct error *error);

#endif

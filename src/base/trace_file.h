/* Making room for a new trace without losing an old one. A process writes one at a time.
 *
 * The new trace has its name from the start, so that it can be read at once and survives a kill.
 * Until it is finished, nothing is deleted: FILE waits as FILE.old, and that as FILE.old.old. */
#ifndef STINT_BASE_TRACE_FILE_H
#define STINT_BASE_TRACE_FILE_H

#include "base/file.h"

/* Creates a trace with mode 0600 and returns its descriptor, or -1. A link to a file is never
 * followed, and a device or pipe is written in place. A trace that another stint is still writing
 * is refused. */
int trace_file_create(const char *path, struct error *error);

/* One of these three follows, whether or not a file was created. */

/* The trace stands, and the oldest one goes. */
void trace_file_keep(void);
/* The recording never got under way: all is put back as it was. */
void trace_file_undo(void);
/* Writing failed part of the way. The earlier traces get their names back, and what there is of
 * this one becomes FILE.failed, which is added to `error`. */
void trace_file_set_aside(struct error *error);

/* staged_file_commit() for a trace, which keeps the one before it as FILE.old. */
bool trace_file_commit(struct staged_file *file, struct error *error);

#endif

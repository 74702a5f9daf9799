/* Reading and writing files so that nothing is half done or silently destroyed. */
#ifndef STINT_BASE_FILE_H
#define STINT_BASE_FILE_H

#include "base/error.h"
#include "base/memory.h"

#include <stdio.h>
#include <sys/stat.h>
#include <sys/types.h>

/* Writes everything, or returns false with errno set. */
bool file_write_all(int fd, const void *bytes, size_t size);

/* Reads up to `size - 1` bytes of a small file, such as one in /proc, and ends them with a NUL.
 * Returns their number, or -1 with errno set. */
ssize_t file_read_text(const char *path, char *text, size_t size);

/* Replaces the buffer's content with the whole file, followed by a NUL that `size` leaves out. */
bool file_read_all(const char *path, struct buffer *content);

/* Whether another user may have put `path` there for us to find: it is theirs, and is a link or
 * lies in a folder that all can write to. `status` is from lstat(). */
bool file_may_be_planted(const char *path, const struct stat *status);

/* Renames the file at `path`, if there is one, to PATH.old. */
bool file_keep_previous(const char *path, struct error *error);

/* Creates a trace with mode 0600 and returns its descriptor, or -1. A file already there is kept
 * as PATH.old, a link to a file is never followed, and a device or pipe is written in place. */
int file_create_trace(const char *path, struct error *error);

/* Takes back the last file_create_trace(), for a recording that never got under way. */
void file_undo_trace(const char *path);

/* Has a file or an emptied folder removed if SIGINT, SIGTERM or SIGHUP ends the program, the last
 * named first. The name must last until a call with NULL, which forgets them all. */
void file_remove_on_signal(const char *path);

/* Returns a descriptor for standard output, and sends to standard error whatever else is written
 * there, such as a recorded command's output. */
int file_take_stdout(void);

/* A result that appears under its name only once it is complete. "-" is standard output. */
struct staged_file {
    FILE *stream;
    const char *path;
    char *temporary; /* NULL when written in place */
};

/* `mode` is narrowed by the umask. */
bool staged_file_open(struct staged_file *file, const char *path, mode_t mode, struct error *error);
/* Closes the file and gives it its name; after any failed write, removes it instead. */
bool staged_file_commit(struct staged_file *file, struct error *error);
void staged_file_discard(struct staged_file *file);

#endif

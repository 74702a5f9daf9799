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

/* A new string, for free(). */
char *file_name_with(const char *path, const char *suffix);

/* Whether `path` is "-", /dev/stdout or the like. */
bool file_is_stdout(const char *path);

/* Devices, pipes and names for our own descriptors cannot be replaced, and are written in place,
 * unless they were planted. True for those, with `*fd` open for writing, or -1 and errno set. */
bool file_open_in_place(const char *path, int *fd);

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

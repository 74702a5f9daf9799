/* Bytes to and from a target, over TCP, a socket, a serial line, a command's pipes or a file. */
#ifndef STINT_LINK_LINK_H
#define STINT_LINK_LINK_H

#include "base/error.h"

#include <stddef.h>
#include <sys/types.h>

struct link;

/* Opens an ADDRESS, or returns NULL:
 *   |COMMAND            a shell command's input and output; Ctrl-C does not reach it, and its
 *                       standard error reaches a terminal with controls made visible
 *   HOST:PORT, :PORT    TCP without delay; [::1]:PORT for IPv6
 *   DEVICE[:BAUD]       a serial line, made raw until it is closed; its speed stays unless given
 *   PATH                a Unix socket; or a captured file or a FIFO, which is only read */
struct link *link_open(const char *address, struct error *error);

/* Runs a command that may ask at the terminal for a password, such as ssh. It ignores Ctrl-C,
 * and its standard error reaches ours with controls escaped. */
struct link *link_spawn(const char *const *argv, struct error *error);

/* The link's name, for messages. */
const char *link_name(const struct link *link);

/* Whether it is a captured file or a FIFO, so that nothing can be asked of the far end. */
bool link_is_recording(const struct link *link);

/* The descriptor that becomes readable, for callers that wait on more than the link. */
int link_fd(const struct link *link);

enum {
    LINK_QUIET = 0,  /* nothing came in time, or a signal came first */
    LINK_ENDED = -1, /* the far end closed it, or the file is over; `error` says so */
    LINK_FAILED = -2,
};

/* Waits up to `timeout_ms` (-1: without limit) and returns the number of bytes, or one of the
 * above. */
ssize_t link_read(struct link *link, void *bytes, size_t size, int timeout_ms, struct error *error);

/* Writes everything. It fails if the far end takes nothing for 30 s, and never raises SIGPIPE. */
bool link_write(struct link *link, const void *bytes, size_t size, struct error *error);

/* Frees the link, which may be NULL. A command sees the end of its input and has a moment to exit
 * before it is terminated. */
void link_close(struct link *link);

#endif

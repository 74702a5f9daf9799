/* The host's end of a link to `stint-agent serve`.
 *
 * A thread of its own keeps the link alive, so the caller may pause for as long as it likes. */
#ifndef STINT_LINK_SESSION_H
#define STINT_LINK_SESSION_H

#include "link/channel.h"
#include "link/install.h"

#include <glib.h>

struct session;

/* Takes the link over, even if it fails, and waits for the agent's greeting. */
struct session *session_open(struct link *link, const struct installation *installation,
                             struct error *error);
/* Has the agent remove itself, and closes the link. */
void session_close(struct session *session);

/* These only queue; a failure comes back from session_next(). */
void session_put(struct session *session, const char *name, const void *bytes, size_t size);
void session_run(struct session *session, const char *const *arguments);
/* Sends the job MESSAGE_INTERRUPT, MESSAGE_STOP or MESSAGE_SAVE. */
void session_signal(struct session *session, enum message_type type);

/* A piece of a job's OUTPUT, ERRORS or TRACE, or its EXIT; for g_free(). */
struct job_message {
    uint8_t type;
    size_t size;
    uint8_t data[];
};

/* Waits up to `timeout_ms`, and leaves `*message` NULL if none came. False once the link has
 * failed and all that arrived before has been taken. */
bool session_next(struct session *session, int timeout_ms, struct job_message **message,
                  struct error *error);

struct file_request {
    const char *path; /* on the board */
    int fd;           /* for the copy */
    uint64_t most_bytes;
    /* Called a few times a second with the file's size, at first 0; false gives up. */
    bool (*tick)(const char *path, uint64_t size);
    uint64_t size; /* set to what the board says, even if that is too much */
};

/* Copies a file from the board. False if that failed, or not all of it came. One call at a time,
 * from any thread. */
bool session_get(struct session *session, struct file_request *request);

#endif

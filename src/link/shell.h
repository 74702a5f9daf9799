/* Talks to the shell at the far end of a link, using only what every BusyBox shell has.
 *
 * The shell may be behind a pipe or on a console, where it echoes, and where kernel messages can
 * land in the middle of an answer. */
#ifndef STINT_LINK_SHELL_H
#define STINT_LINK_SHELL_H

#include "link/link.h"

#include <glib.h>
#include <stdint.h>

struct shell {
    struct link *link;
    bool console; /* the link is a terminal, at one end or the other */
    /* Called while waiting, with the share of an upload that is done; false gives up. */
    bool (*tick)(double share);

    double share;
    unsigned questions;
    GString *heard;
    size_t unasked_bytes; /* since the last question */
};

/* Starts a plain command loop under whatever shell is there. Set `link`, `console` and `tick`. */
bool shell_start(struct shell *shell, struct error *error);
/* Ends the loop if it is still ours, and frees. */
void shell_end(struct shell *shell, bool still_ours);

/* Runs one line, and returns the short text that it left in $r, for g_free(); or NULL. */
char *shell_ask(struct shell *shell, struct error *error, const char *format, ...) PRINTF_LIKE(3);

/* Writes the bytes to a new executable file. `path` is as the shell should see it, quoted. */
bool shell_upload(struct shell *shell, const uint8_t *bytes, size_t size, const char *path,
                  struct error *error);

/* Sends a last line, after which the link is the caller's. */
bool shell_hand_over(struct shell *shell, const char *line, struct error *error);

#endif

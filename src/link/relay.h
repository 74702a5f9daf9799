/* The board's end of a link: runs the agent's commands for the host, and moves files.
 *
 * It is a process apart from the recorder, so a slow line or a large file never delays that. */
#ifndef STINT_LINK_RELAY_H
#define STINT_LINK_RELAY_H

#include <stdbool.h>

/* What the host puts in the agent's folder. */
#define RELAY_AGENT_NAME "stint-agent"
#define RELAY_FILE_NAMES RELAY_AGENT_NAME, "stint-preload.so", "stint-preload-32.so"
enum {
    RELAY_AGENT,
    RELAY_LIBRARY,
    RELAY_NARROW_LIBRARY, /* for the 32-bit programs of a 64-bit kernel */
    RELAY_FILE_COUNT,
};

/* Serves the host on standard input and output until it says goodbye, hangs up or falls silent.
 * Then it ends the running job. Unless `folder` is kept, it also removes that, with the agent and
 * the files that it was sent. */
void relay_serve(const char *folder, bool console, bool is_kept);

/* Prints the CRC of each of those files as eight hexadecimal digits, 0 for one that is not there.
 */
void relay_print_checksums(const char *folder);

#endif

/* The board's end of a link: runs the agent's commands for the host, and moves files.
 *
 * It is a process apart from the recorder, so a slow line or a large file never delays that. */
#ifndef STINT_LINK_RELAY_H
#define STINT_LINK_RELAY_H

#include <stdbool.h>

/* The host made `folder` and put the agent there under this name. */
#define RELAY_AGENT_NAME "stint-agent"

/* Serves the host on standard input and output until it says goodbye, hangs up or falls silent.
 * Then it ends the running job, and removes the agent, the files that it was sent, and `folder`. */
void relay_serve(const char *folder, bool console);

#endif

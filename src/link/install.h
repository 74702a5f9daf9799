/* Puts the right agent on a board through its shell, and starts it. */
#ifndef STINT_LINK_INSTALL_H
#define STINT_LINK_INSTALL_H

#include "link/agent_files.h"
#include "link/link.h"

struct install_request {
    const char *agents;       /* the host's folder of ARCH/stint-agent */
    const char *board_folder; /* where to put it; NULL finds a place in RAM */
    bool keeps;               /* leave it there for later commands */
    bool console;             /* the link is a serial line, with an interactive shell on it */
    /* Called while waiting, with the share of the upload that is done; false gives up. */
    bool (*tick)(double share);
};

struct installation {
    struct agent_files files;
    bool is_useless[RELAY_FILE_COUNT]; /* a library that nothing on the board can load */
    bool has_libraries;                /* those of `files` are there already */
    bool console;
    char *kept_in; /* the board's folder, if the agent has just been left there */
};

/* On success the link is connected to `stint-agent serve`. One that an earlier command left is
 * used again. On failure nothing is left behind. */
bool install_agent(struct link *link, const struct install_request *request,
                   struct installation *installation, struct error *error);
void installation_free(struct installation *installation);

#endif

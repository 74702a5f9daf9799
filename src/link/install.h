/* Puts the right agent on a board through its shell, and starts it. */
#ifndef STINT_LINK_INSTALL_H
#define STINT_LINK_INSTALL_H

#include "link/link.h"

#include <stdint.h>

struct install_request {
    const char *agents;       /* the host's folder of ARCH/stint-agent */
    const char *board_folder; /* where to put it; NULL finds a place in RAM */
    bool console;             /* the link is a serial line, with an interactive shell on it */
    /* Called while waiting, with the share of the upload that is done; false gives up. */
    bool (*tick)(double share);
};

struct installation {
    const char *arch;
    bool console;
    uint32_t agent_crc;
};

/* On success the link is connected to `stint-agent serve`. On failure nothing is left behind. */
bool install_agent(struct link *link, const struct install_request *request,
                   struct installation *installation, struct error *error);

#endif

/* The host's copies of what goes to a board: the agent, and the preload library. */
#ifndef STINT_LINK_AGENT_FILES_H
#define STINT_LINK_AGENT_FILES_H

#include "base/error.h"
#include "link/relay.h"

#include <stddef.h>
#include <stdint.h>

struct agent_files {
    char *folders[RELAY_FILE_COUNT]; /* where each is looked for; or NULL */
    /* In the order of RELAY_FILE_NAMES. A library that has not been built has no bytes. */
    struct agent_file {
        const char *name; /* on the board */
        char *bytes;
        size_t size;
        uint32_t crc;
    } files[RELAY_FILE_COUNT];
};

/* Reads them from `agents`, the folder of ARCH/stint-agent. `narrow_arch` is that of the 32-bit
 * programs which a 64-bit kernel also runs, or NULL. Free them even after a failure. */
bool agent_files_read(struct agent_files *files, const char *agents, const char *arch,
                      const char *narrow_arch, struct error *error);
void agent_files_free(struct agent_files *files);

/* The host's folder of ARCH/stint-agent: beside a built stint, or in lib/stint for an installed
 * one. Free it with g_free(). */
char *agents_folder(void);

#endif

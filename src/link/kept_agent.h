/* An agent that stays on a board between commands, in a folder stint-kept-CHECKSUM-RANDOM.
 *
 * The folder gets that name only when it is whole, and nothing in it changes afterwards. It lies
 * where anybody may write, so the name proves nothing: the folder and its files must be the login's
 * own before anything there is run, and then the agent must find the checksums that we have. */
#ifndef STINT_LINK_KEPT_AGENT_H
#define STINT_LINK_KEPT_AGENT_H

#include "link/agent_files.h"
#include "link/shell.h"

/* Looks in `places`, which are words for the shell. Sets `*found`, and the shell's $k to the
 * folder. A damaged copy of ours is removed. */
bool kept_agent_find(struct shell *shell, const char *places, const struct agent_files *files,
                     bool *found, struct error *error);

/* Makes the shell's $d, which has all the files, the kept folder $k. Ours of other versions are
 * removed, unless they are running. Returns the folder's name for the user, for g_free(); or NULL.
 */
char *kept_agent_keep(struct shell *shell, const char *places, const struct agent_files *files,
                      struct error *error);

#endif

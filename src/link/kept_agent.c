#include "link/kept_agent.h"

#include "format/chunk.h"

#include <inttypes.h>
#include <string.h>

/* Runs what follows, up to "done; done", with $k as each kept folder that is wholly our own. It
 * takes the places, and the start of the checksum. */
#define EACH_OWN_FOLDER                                                    \
    "for p in %s; do p=$([ \"$p\" ] && cd \"$p\" && pwd -P) || continue; " \
    "for k in \"$p\"/stint-kept-%s*; do for f in \"$k\" \"$k\"/*; do "     \
    "[ -O \"$f\" ] && [ ! -h \"$f\" ] || continue 2; done; "

/* A shell test that the agent in $k finds these checksums. It takes them as text. */
#define IS_INTACT                                                                                \
    "[ \"$(\"$k\"/" RELAY_AGENT_NAME " serve --installed-in \"$k\" --checksums </dev/null)\" = " \
    "%s ]"

/* Leaves in $u whether a process runs from $k. */
#define FIND_USER \
    "u=; for e in /proc/[0-9]*/exe; do [ \"$e\" -ef \"$k\"/" RELAY_AGENT_NAME " ] && u=1; done"

struct checksums {
    char each[RELAY_FILE_COUNT * 8 + 1]; /* as relay_print_checksums() has them */
    char of_all[8 + 1];
};

static struct checksums checksums_of(const struct agent_files *files)
{
    struct checksums sums;
    for (size_t i = 0; i < RELAY_FILE_COUNT; i++)
        g_snprintf(sums.each + 8 * i, 8 + 1, "%08" PRIx32, files->files[i].crc);
    g_snprintf(sums.of_all, sizeof sums.of_all, "%08" PRIx32,
               format_crc32((const uint8_t *)sums.each, strlen(sums.each)));
    return sums;
}

bool kept_agent_find(struct shell *shell, const char *places, const struct agent_files *files,
                     bool *found, struct error *error)
{
    const struct checksums sums = checksums_of(files);
    g_autofree char *answer = shell_ask(
        shell, error, EACH_OWN_FOLDER IS_INTACT " && r=yes && break 2; rm -rf \"$k\"; done; done",
        places, sums.of_all, sums.each);
    *found = answer && *answer;
    return answer != NULL;
}

char *kept_agent_keep(struct shell *shell, const char *places, const struct agent_files *files,
                      struct error *error)
{
    const struct checksums sums = checksums_of(files);
    g_autofree char *tidied = shell_ask(
        shell, error, EACH_OWN_FOLDER FIND_USER "; [ \"$u\" ] || rm -rf \"$k\"; done; done", places,
        "");
    if (!tidied)
        return NULL;
    /* The random part is a new one, since others have seen that of $d and could take the name. An
     * answer cannot have every character that a path can. */
    char *folder = shell_ask(shell, error,
                             "k=$d; " IS_INTACT " && k=${d%%/*}/stint-kept-%s-%08x && "
                             "mv \"$d\" \"$k\" && d= && "
                             "case $k in *[!/A-Za-z0-9._-]*) r=${k##*/};; *) r=$k;; esac",
                             sums.each, sums.of_all, g_random_int());
    if (!folder || *folder)
        return folder;
    g_free(folder);
    error_format(error, "the agent was damaged on its way");
    return NULL;
}

#include "link/install.h"

#include "format/chunk.h"
#include "link/relay.h"
#include "link/shell.h"

#include <string.h>

/* A 64-bit kernel runs the 32-bit agent where there is no other. */
static const struct {
    const char *machine; /* a glob */
    bool big_endian;
    const char *arch;
} machines[] = {
    {"ppc*", true, "ppc32"},     {"armv5*", false, "armv5"},    {"armv6*", false, "armv5"},
    {"armv7*", false, "armv5"},  {"armv8*", false, "armv5"},    {"i?86", false, "i386"},
    {"mips*", true, "mips"},     {"mips*", false, "mipsel"},    {"aarch64", false, "aarch64"},
    {"x86_64", false, "x86_64"}, {"riscv64", false, "riscv64"},
};

static const char *arch_of(const char *machine, bool big_endian)
{
    for (size_t i = 0; i < COUNT_OF(machines); i++)
        if (machines[i].big_endian == big_endian &&
            g_pattern_match_simple(machines[i].machine, machine))
            return machines[i].arch;
    return NULL;
}

/* `uname -m` is the same for both kinds of MIPS, so the byte order comes from the sixth byte of
 * the shell's own ELF header. */
static bool find_arch(struct shell *shell, struct installation *installation, struct error *error)
{
    g_autofree char *answer =
        shell_ask(shell, error,
                  "r=little; IFS= read -r h </proc/$$/exe; case $h in ?ELF?\"$(printf '\\2')\"*) "
                  "r=big;; esac; r=\"$r $(uname -m)\"");
    if (!answer)
        return false;
    bool big_endian = g_str_has_prefix(answer, "big ");
    const char *machine = strchr(answer, ' ') ? strchr(answer, ' ') + 1 : "";
    installation->arch = arch_of(machine, big_endian);
    return installation->arch ||
           error_set(error,
                     "there is no agent for the board's CPU, '%s' (%s-endian); build one with your "
                     "own toolchain and run it there",
                     machine, big_endian ? "big" : "little");
}

/* Defines `try FOLDER`, which makes $d there and sets $r if a program can run from it. Others may
 * enter $d, so that a recorded program that changes its user still finds the preload library. */
#define DEFINE_TRY                                                                       \
    "try() { n=$1/stint-%08x; mkdir -m 711 \"$n\" || return; d=$n; echo : >\"$d/t\" && " \
    "chmod 700 \"$d/t\" && \"$d/t\" && r=yes; rm -f \"$d/t\"; [ \"$r\" ] || ! rm -r \"$d\"; }; "

/* The last mount that holds a folder decides; 2.6 lists a rootfs under every real root. */
#define TRY_RAM                                                                                  \
    "for p in /tmp /dev/shm /run /var/run /var/tmp /var/volatile \"$XDG_RUNTIME_DIR\" /dev; do " \
    "p=$([ \"$p\" ] && cd \"$p\" && pwd -P) || continue; k=; while read -r s m t o; do "         \
    "case $p/ in \"${m%%/}\"/*) k=$t;; esac; done </proc/mounts; "                               \
    "case $k in tmpfs|ramfs|rootfs|devtmpfs) try \"$p\" && break;; esac; done"

static bool make_folder(struct shell *shell, const char *given, struct error *error)
{
    g_autofree char *quoted = given ? g_shell_quote(given) : NULL;
    if (given && strchr(given, '\n'))
        return error_set(error, "the board's folder cannot have a line break in its name");
    g_autofree char *answer =
        given ? shell_ask(shell, error, DEFINE_TRY "p=$(cd %s && pwd) && try \"$p\"",
                          g_random_int(), quoted)
              : shell_ask(shell, error, DEFINE_TRY TRY_RAM, g_random_int());
    if (!answer)
        return false;
    if (*answer)
        return true;
    if (given)
        return error_set(error, "cannot write and run a program in the board's %s", given);
    return error_set(error, "the board has nowhere in RAM that is writable and executable; name "
                            "another folder with --board-dir");
}

static bool upload_and_start(struct shell *shell, const char *agent, size_t size,
                             struct error *error)
{
    if (!shell_upload(shell, (const uint8_t *)agent, size, "\"$d\"/" RELAY_AGENT_NAME, error))
        return false;
    g_autofree char *status =
        shell_ask(shell, error, "\"$d\"/" RELAY_AGENT_NAME " --version >/dev/null; r=$?");
    if (!status)
        return false;
    if (strcmp(status, "0") != 0)
        return error_set(error, "the agent does not run on this board (status %s)", status);
    /* The agent tidies up itself; `rm` is for when it is killed. */
    g_autofree char *line =
        g_strdup_printf("\"$d\"/" RELAY_AGENT_NAME " serve --installed-in \"$d\"%s; rm -rf \"$d\"",
                        shell->console ? " --console" : "");
    return shell_hand_over(shell, line, error);
}

static bool install(struct shell *shell, const struct install_request *request,
                    struct installation *installation, struct error *error)
{
    if (!shell_start(shell, error) || !find_arch(shell, installation, error))
        return false;
    g_autofree char *path =
        g_build_filename(request->agents, installation->arch, RELAY_AGENT_NAME, NULL);
    g_autofree char *agent = NULL;
    size_t size;
    if (!g_file_get_contents(path, &agent, &size, NULL))
        return error_set(error,
                         "the board needs %s; build it with `make agents ARCHS=%s`, and `make "
                         "install` if stint is installed",
                         path, installation->arch);
    installation->agent_crc = format_crc32((const uint8_t *)agent, size);
    installation->console = shell->console;

    /* However the loop ends, even by a hang-up, the folder goes with it. */
    g_autofree char *trapped = shell_ask(
        shell, error, "d=; trap '[ \"$d\" ] && rm -rf \"$d\"' EXIT; trap exit HUP INT TERM PIPE");
    return trapped && make_folder(shell, request->board_folder, error) &&
           upload_and_start(shell, agent, size, error);
}

bool install_agent(struct link *link, const struct install_request *request,
                   struct installation *installation, struct error *error)
{
    struct shell shell = {.link = link, .console = request->console, .tick = request->tick};
    bool installed = install(&shell, request, installation, error);
    shell_end(&shell, !installed);
    return installed;
}

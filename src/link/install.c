#include "link/install.h"

#include "link/kept_agent.h"
#include "link/shell.h"

#include <fnmatch.h>
#include <string.h>

/* A 64-bit kernel runs the 32-bit agent where there is no other. Else it gets the 64-bit one,
 * whatever its user space, since only that can look into processes of both kinds. */
static const struct machine {
    const char *name; /* a glob */
    bool big_endian;
    const char *arch, *narrow_arch;
} machines[] = {
    {"ppc*", true, "ppc32", NULL},       {"armv[5-8]*", false, "armv5", NULL},
    {"i?86", false, "i386", NULL},       {"mips*", true, "mips", NULL},
    {"mips*", false, "mipsel", NULL},    {"aarch64", false, "aarch64", "armv5"},
    {"x86_64", false, "x86_64", "i386"}, {"riscv64", false, "riscv64", NULL},
};

/* `uname -m` is the same for both kinds of MIPS, so the byte order comes from the sixth byte of
 * the shell's own ELF header. */
static const struct machine *find_machine(struct shell *shell, struct error *error)
{
    g_autofree char *answer =
        shell_ask(shell, error,
                  "r=little; IFS= read -r h </proc/$$/exe; case $h in ?ELF?\"$(printf '\\2')\"*) "
                  "r=big;; esac; r=\"$r $(uname -m)\"");
    if (!answer)
        return NULL;
    bool big_endian = g_str_has_prefix(answer, "big ");
    const char *name = strchr(answer, ' ') ? strchr(answer, ' ') + 1 : "";
    for (size_t i = 0; i < COUNT_OF(machines); i++)
        if (machines[i].big_endian == big_endian && fnmatch(machines[i].name, name, 0) == 0)
            return &machines[i];
    error_format(error,
                 "there is no agent for the board's CPU, '%s' (%s-endian); build one with your "
                 "own toolchain and run it there",
                 name, big_endian ? "big" : "little");
    return NULL;
}

/* A console is too slow to be sent a library that nothing there can load. The word sizes in use are
 * the fifth bytes of the shell's and the loaders' ELF headers. */
static bool choose_libraries(struct shell *shell, const struct machine *machine,
                             struct installation *installation, struct error *error)
{
    g_autofree char *sizes =
        shell->console && machine->narrow_arch
            ? shell_ask(shell, error,
                        "for f in /proc/$$/exe /lib*/ld[-.]*so* /system/bin/linker*; do h=; "
                        "IFS= read -r h <\"$f\"; case $h in ?ELF\"$(printf '\\1')\"*) r=n$r;; "
                        "?ELF*) r=w$r;; esac; done")
            : g_strdup("");
    if (!sizes)
        return false;
    installation->is_useless[RELAY_LIBRARY] = *sizes && !strchr(sizes, 'w');
    installation->is_useless[RELAY_NARROW_LIBRARY] = *sizes && !strchr(sizes, 'n');
    return true;
}

/* Defines `try FOLDER`, which makes $d there and sets $r if a program can run from it. */
#define DEFINE_TRY                                                                       \
    "try() { n=$1/stint-%08x; mkdir -m 700 \"$n\" || return; d=$n; echo : >\"$d/t\" && " \
    "chmod 700 \"$d/t\" && \"$d/t\" && r=yes; rm -f \"$d/t\"; [ \"$r\" ] || ! rm -r \"$d\"; }; "

#define USUAL_PLACES "/tmp /dev/shm /run /var/run /var/tmp /var/volatile \"$XDG_RUNTIME_DIR\" /dev"

/* The last mount that holds a folder decides; 2.6 lists a rootfs under every real root. */
#define TRY_RAM                                                                          \
    "for p in " USUAL_PLACES "; do "                                                     \
    "p=$([ \"$p\" ] && cd \"$p\" && pwd -P) || continue; k=; while read -r s m t o; do " \
    "case $p/ in \"${m%%/}\"/*) k=$t;; esac; done </proc/mounts; "                       \
    "case $k in tmpfs|ramfs|rootfs|devtmpfs) try \"$p\" && break;; esac; done"

static bool make_folder(struct shell *shell, const char *given, struct error *error)
{
    g_autofree char *quoted = given ? g_shell_quote(given) : NULL;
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

/* The folder is closed to others while its files have whatever mode the umask gives. Then they may
 * enter it, so that a recorded program that changes its user still finds the preload library. */
static bool upload(struct shell *shell, const struct agent_files *files, bool with_libraries,
                   struct error *error)
{
    for (int i = 0; i < (with_libraries ? RELAY_FILE_COUNT : 1); i++) {
        const struct agent_file *file = &files->files[i];
        g_autofree char *path = g_strconcat("\"$d\"/", file->name, NULL);
        if (file->bytes &&
            !shell_upload(shell, (const uint8_t *)file->bytes, file->size, path, error))
            return false;
    }
    g_autofree char *status = shell_ask(
        shell, error, "chmod 711 \"$d\"; \"$d\"/" RELAY_AGENT_NAME " --version >/dev/null; r=$?");
    return status && (strcmp(status, "0") == 0 ||
                      error_set(error, "the agent does not run on this board (status %s)", status));
}

/* The agent tidies up itself; `rm` is for when it is killed. */
static bool start(struct shell *shell, bool is_kept, struct error *error)
{
    g_autofree char *line = g_strdup_printf(
        is_kept ? "\"$k\"/" RELAY_AGENT_NAME " serve --installed-in \"$k\"%s --kept"
                : "\"$d\"/" RELAY_AGENT_NAME " serve --installed-in \"$d\"%s; rm -rf \"$d\"",
        shell->console ? " --console" : "");
    return shell_hand_over(shell, line, error);
}

static bool install(struct shell *shell, const struct install_request *request,
                    struct installation *installation, struct error *error)
{
    const char *given = request->board_folder;
    struct agent_files *files = &installation->files;
    const struct machine *machine = shell_start(shell, error) ? find_machine(shell, error) : NULL;
    if (!machine ||
        !agent_files_read(files, request->agents, machine->arch, machine->narrow_arch, error))
        return false;
    if (given && strchr(given, '\n'))
        return error_set(error, "the board's folder cannot have a line break in its name");
    installation->console = shell->console;

    g_autofree char *places = given ? g_shell_quote(given) : g_strdup(USUAL_PLACES);
    bool is_there;
    if (!kept_agent_find(shell, places, files, &is_there, error))
        return false;
    installation->has_libraries = is_there || request->keeps;
    if (is_there)
        return start(shell, true, error);

    /* However the loop ends, even by a hang-up, the folder goes with it. */
    g_autofree char *trapped = shell_ask(
        shell, error, "d=; trap '[ \"$d\" ] && rm -rf \"$d\"' EXIT; trap exit HUP INT TERM PIPE");
    if (!trapped || !make_folder(shell, given, error) ||
        !upload(shell, files, request->keeps, error))
        return false;
    if (!request->keeps)
        return choose_libraries(shell, machine, installation, error) && start(shell, false, error);
    installation->kept_in = kept_agent_keep(shell, places, files, error);
    return installation->kept_in && start(shell, true, error);
}

bool install_agent(struct link *link, const struct install_request *request,
                   struct installation *installation, struct error *error)
{
    struct shell shell = {.link = link, .console = request->console, .tick = request->tick};
    bool installed = install(&shell, request, installation, error);
    shell_end(&shell, !installed);
    return installed;
}

void installation_free(struct installation *installation)
{
    agent_files_free(&installation->files);
    g_free(installation->kept_in);
}

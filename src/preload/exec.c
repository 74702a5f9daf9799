/* Following a process into the next program that it runs.
 *
 * The library goes along where it can, and is left out where the loader would complain of it. The
 * recorder is told of each program beforehand, so it can name those in which the library does not
 * start. All of this may run in the child of a vfork(), so it changes nothing but its own stack. */
#include "preload/environment.h"

#include <stdarg.h>
#include <string.h>

#define ACCESS_TO_RUN 1
#define ACCESS_TO_READ 4
#define SCRIPT_DEPTH_MOST 4

extern char **environ;

/* One call of any of the functions. `start` makes it, with the environment that it is given. */
struct launch {
    int (*start)(const struct launch *launch, char *const *environment);
    const char *path;
    char *const *arguments;
    char *const *environment;
    bool searches; /* along PATH */
    int fd;
    int32_t *spawned; /* NULL for an exec */
    const void *actions, *attributes;
};

static bool has_access(const char *path, int access)
{
    return system_call(CALL_ACCESS, (long)path, access, 0) == 0;
}

/* The start of a file: a loader's name comes before the other segments. */
union head {
    ElfW(Ehdr) elf;
    char text[320];
};

static enum absence absence_in_elf(const union head *head, size_t size)
{
    const ElfW(Ehdr) *own = objects_own_header();
    if (memcmp(head->elf.e_ident, own->e_ident, EI_VERSION) != 0 ||
        head->elf.e_machine != own->e_machine)
        return ABSENCE_OTHER_CPU;
    if (head->elf.e_phoff != sizeof head->elf)
        return ABSENCE_UNKNOWN;
    const ElfW(Phdr) *segments = (const void *)(&head->elf + 1);
    for (size_t i = 0; sizeof head->elf + (i + 1) * sizeof *segments <= size; i++)
        if (segments[i].p_type == PT_INTERP || segments[i].p_type == PT_LOAD)
            return segments[i].p_type == PT_LOAD ? ABSENCE_STATIC : ABSENCE_UNKNOWN;
    return ABSENCE_UNKNOWN;
}

/* What the file, or a script's interpreter, shows that would keep the library out. */
static enum absence absence_in_file(const char *path)
{
    union head head;
    for (int depth = 0; depth <= SCRIPT_DEPTH_MOST; depth++) {
        long size = system_read_start(path, &head, sizeof head - 1);
        if (size >= (long)sizeof head.elf && memcmp(head.text, ELFMAG, SELFMAG) == 0)
            return absence_in_elf(&head, (size_t)size);
        if (size < 2 || memcmp(head.text, "#!", 2) != 0)
            break;
        char *name = head.text + 2;
        head.text[size] = '\0';
        while (*name == ' ' || *name == '\t')
            name++;
        for (path = name; !strchr(" \t\n", *name);)
            name++;
        *name = '\0';
    }
    return ABSENCE_UNKNOWN;
}

static enum absence foresee_absence(const char *path, char *const *environment)
{
    const char *library = objects_ours()->name;
    if (system_allows(CALL_ACCESS) && !has_access(library, ACCESS_TO_READ))
        return ABSENCE_NO_LIBRARY_FILE;
    enum absence absence = absence_in_file(path);
    if (absence)
        return absence;
    if (environment_opts_out(environment))
        return ABSENCE_OPTED_OUT;
    return area_is_in_reach() ? ABSENCE_UNKNOWN : ABSENCE_NO_AREA;
}

static enum environment_change change_for(enum absence absence)
{
    if (absence == ABSENCE_NO_LIBRARY_FILE || absence == ABSENCE_OTHER_CPU)
        return ENVIRONMENT_DROP_LIBRARY;
    /* LD_PRELOAD cannot hold a path with a space. */
    bool adds =
        !absence && SHARED(preload_process.area->classes) && !strchr(objects_ours()->name, ' ');
    return adds ? ENVIRONMENT_ADD_LIBRARY : ENVIRONMENT_KEEP;
}

/* `path` is the file that the call will run. */
static int launch_file(const struct launch *launch, const char *path)
{
    const bool tells = SHARED(preload_process.area->classes);
    const enum absence absence = foresee_absence(path, launch->environment);
    char *room[environment_room(launch->environment) / sizeof(char *) + 1];
    char *const *environment = environment_change(launch->environment, change_for(absence), room);
    const int32_t pid = (int32_t)system_call(CALL_GETPID, 0, 0, 0);
    if (tells && !launch->spawned && pid > 0)
        pages_tell_of_program(pid, PROGRAM_COMING, absence, path);
    int result = launch->start(launch, environment);
    if (tells && !launch->spawned && pid > 0)
        pages_tell_of_program(pid, PROGRAM_FAILED, absence, "");
    else if (tells && launch->spawned && result == 0)
        pages_tell_of_program(*launch->spawned, PROGRAM_SPAWNED, absence, path);
    return result;
}

static int launch_from_search(const struct launch *launch)
{
    const char *folders = environment_search_path();
    char path[strlen(folders) + strlen(launch->path) + 2];
    do {
        char *end = path;
        while (*folders && *folders != ':')
            *end++ = *folders++;
        *text_put(text_put(end, end > path ? "/" : ""), launch->path) = '\0';
        if (has_access(path, ACCESS_TO_RUN))
            return launch_file(launch, path);
    } while (*folders++);
    return launch->start(launch, launch->environment);
}

/* Whether there is a file to run is for the real function to say, with the error of its choice. */
static int follow(const struct launch *launch)
{
    if (preload_process.area && !system_is_unreadable(launch->path) &&
        (!launch->environment || !system_is_unreadable(launch->environment)) &&
        !environment_is_anothers(launch->environment)) {
        if (!system_allows(CALL_ACCESS))
            return launch_file(launch, launch->path);
        if (launch->searches && !strchr(launch->path, '/'))
            return launch_from_search(launch);
        if (has_access(launch->path, ACCESS_TO_RUN))
            return launch_file(launch, launch->path);
    }
    return launch->start(launch, launch->environment);
}

/* exec. */

typedef int (*real_exec)(const char *, char *const *, char *const *);

static int start_by_path(const struct launch *launch, char *const *environment)
{
    return PRELOAD_REAL_NAMED(real_exec, "execve")(launch->path, launch->arguments, environment);
}

/* Before glibc 2.11 there is only execvp(), which takes the process's own environment. */
static int start_by_search(const struct launch *launch, char *const *environment)
{
    real_exec real = find_past_ours("execvpe");
    if (!real)
        real = PRELOAD_REAL_NAMED(real_exec, "execvp");
    return real(launch->path, launch->arguments, environment);
}

static int start_by_descriptor(const struct launch *launch, char *const *environment)
{
    return PRELOAD_REAL_NAMED(int (*)(int, char *const *, char *const *),
                              "fexecve")(launch->fd, launch->arguments, environment);
}

static int exec(const char *path, char *const *arguments, char *const *environment, bool searches)
{
    const struct launch launch = {searches ? start_by_search : start_by_path, path, arguments,
                                  environment, searches};
    return follow(&launch);
}

PRELOAD_EXPORT int execve(const char *path, char *const *arguments, char *const *environment)
{
    return exec(path, arguments, environment, false);
}

PRELOAD_EXPORT int execv(const char *path, char *const *arguments)
{
    return exec(path, arguments, environ, false);
}

PRELOAD_EXPORT int execvpe(const char *name, char *const *arguments, char *const *environment)
{
    return exec(name, arguments, environment, true);
}

PRELOAD_EXPORT int execvp(const char *name, char *const *arguments)
{
    return exec(name, arguments, environ, true);
}

PRELOAD_EXPORT int fexecve(int fd, char *const *arguments, char *const *environment)
{
    char path[32];
    *text_put_number(text_put(path, "/proc/self/fd/"), (uint32_t)fd) = '\0';
    const struct launch launch = {start_by_descriptor, path, arguments, environment, .fd = fd};
    return environment ? follow(&launch) : start_by_descriptor(&launch, environment);
}

/* The analyser loses sight of the callers' va_start(). */
/* NOLINTBEGIN(clang-analyzer-valist.Uninitialized) */
static int exec_list(const char *path, const char *first, va_list rest, bool has_environment,
                     bool searches)
{
    va_list counted;
    size_t count = 0;
    va_copy(counted, rest);
    for (const char *each = first; each; each = va_arg(counted, const char *))
        count++;
    va_end(counted);
    const char *arguments[count + 1];
    for (size_t i = 0; i <= count; i++)
        arguments[i] = i ? va_arg(rest, const char *) : first;
    return exec(path, (char *const *)arguments, has_environment ? va_arg(rest, char **) : environ,
                searches);
}
/* NOLINTEND(clang-analyzer-valist.Uninitialized) */

#define EXEC_LIST(name, has_environment, searches)                            \
    PRELOAD_EXPORT int name(const char *path, const char *first, ...)         \
    {                                                                         \
        va_list rest;                                                         \
        va_start(rest, first);                                                \
        int result = exec_list(path, first, rest, has_environment, searches); \
        va_end(rest);                                                         \
        return result;                                                        \
    }

EXEC_LIST(execl, false, false)
EXEC_LIST(execle, true, false)
EXEC_LIST(execlp, false, true)

/* posix_spawn. */

typedef int (*real_spawn)(int32_t *, const char *, const void *, const void *, char *const *,
                          char *const *);

static int start_by_spawn(const struct launch *launch, char *const *environment)
{
    real_spawn real = launch->searches ? PRELOAD_REAL_NAMED(real_spawn, "posix_spawnp")
                                       : PRELOAD_REAL_NAMED(real_spawn, "posix_spawn");
    return real(launch->spawned, launch->path, launch->actions, launch->attributes,
                launch->arguments, environment);
}

#define SPAWN(name, does_search)                                                 \
    PRELOAD_EXPORT int name(int32_t *pid, const char *path, const void *actions, \
                            const void *attributes, char *const *arguments,      \
                            char *const *environment)                            \
    {                                                                            \
        int32_t unwanted;                                                        \
        const struct launch launch = {                                           \
            start_by_spawn, path,        arguments,                              \
            environment,    does_search, .spawned = pid ? pid : &unwanted,       \
            actions,        attributes};                                         \
        return follow(&launch);                                                  \
    }

SPAWN(posix_spawn, false)
SPAWN(posix_spawnp, true)

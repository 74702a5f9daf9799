#include "recorder/preload/trial.h"

#include "base/file.h"
#include "recorder/preload/area.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>

/* Generous, since the board may be busy, and its programs still on slow flash. */
#define PATIENCE_MS 20000

struct outcome {
    int wait_status;
    bool timed_out;
    char complaint[400]; /* the start of its standard error */
};

static void become(const struct program *environment, char *const *command, int complaints)
{
    const struct rlimit no_core = {0, 0};
    int null = open("/dev/null", O_RDWR);
    dup2(null, STDIN_FILENO);
    dup2(null, STDOUT_FILENO);
    dup2(complaints, STDERR_FILENO);
    setrlimit(RLIMIT_CORE, &no_core);
    program_apply_environment(environment);
    execv(command[0], command);
    _exit(127);
}

static struct outcome run(const struct program *environment, char *const *command)
{
    struct outcome outcome = {.wait_status = 127 << 8}; /* an exit, as when exec fails */
    int complaints[2];
    if (pipe2(complaints, O_CLOEXEC) != 0)
        return outcome;
    pid_t pid = fork();
    if (pid == 0)
        become(environment, command, complaints[1]);
    close(complaints[1]);
    struct pollfd readable = {complaints[0], POLLIN, 0};
    char piece[256];
    for (ssize_t size = 1; size > 0;) {
        outcome.timed_out = poll(&readable, 1, PATIENCE_MS) == 0;
        size = outcome.timed_out ? 0 : read(complaints[0], piece, sizeof piece);
        size_t used = strlen(outcome.complaint);
        snprintf(outcome.complaint + used, sizeof outcome.complaint - used, "%.*s",
                 size > 0 ? (int)size : 0, piece);
    }
    close(complaints[0]);
    if (pid > 0 && outcome.timed_out)
        kill(pid, SIGKILL);
    if (pid > 0)
        waitpid(pid, &outcome.wait_status, 0);
    outcome.complaint[strcspn(outcome.complaint, "\n")] = '\0';
    return outcome;
}

static bool refuse(const struct preload_library *library, const struct outcome *outcome,
                   struct error *error)
{
    if (outcome->timed_out)
        error_set(error, "a trial hung");
    else if (WIFSIGNALED(outcome->wait_status))
        error_set(error, "a trial died of signal %d", WTERMSIG(outcome->wait_status));
    else
        error_set(error, "%s", *outcome->complaint ? outcome->complaint : "it did not start");
    return error_prefix(error, "%s does not take the preload library", library->loader);
}

/* A shell runs the empty command, and true(1) ignores it. */
static struct outcome run_stand_in(const struct program *environment, char *path)
{
    return run(environment, (char *[]){path, "-c", ":", NULL});
}

static bool record_stand_in(struct recorder *recorder, const struct preload_library *library,
                            char *path, struct error *error)
{
    struct program stand_in = {0};
    struct preload_area area;
    if (!preload_area_create(&area, recorder, &stand_in, library, error))
        return false;
    preload_library_use(library, &stand_in);
    struct outcome outcome = run_stand_in(&stand_in, path);
    bool was_recorded = area.shared->sequence != 0;
    preload_area_free(&area);
    program_free(&stand_in);
    return (was_recorded && outcome.wait_status == 0) || refuse(library, &outcome, error);
}

static bool is_of_glibc(const char *loader)
{
    static const char version[] = "GLIBC_PRIVATE";
    struct buffer content = {0};
    bool found = file_read_all(loader, &content) &&
                 memmem(content.bytes, content.size, version, sizeof version);
    buffer_free(&content);
    return found;
}

/* For a program that brings its own loader, or a system whose shell is static. A loader that
 * cannot link the program even without the library has no such mode, or will say why itself. */
static bool link_program(const struct preload_library *library, struct error *error)
{
    char *command[] = {(char *)library->loader, "--list", (char *)library->program, NULL};
    struct program environment = {0};
    /* With --list, glibc's would not relocate. This is what `ldd -r` does. */
    if (is_of_glibc(library->loader)) {
        program_setenv(&environment, "LD_TRACE_LOADED_OBJECTS", "1");
        program_setenv(&environment, "LD_WARN", "1");
        program_setenv(&environment, "LD_BIND_NOW", "1");
        command[1] = command[2];
        command[2] = NULL;
    }
    const struct outcome without = run(&environment, command);
    preload_library_use(library, &environment);
    const struct outcome with = run(&environment, command);
    program_free(&environment);
    return without.wait_status != 0 ||
           (with.wait_status == 0 && !strstr(with.complaint, library->name)) ||
           refuse(library, &with, error);
}

bool preload_trial(struct recorder *recorder, const struct preload_library *library,
                   struct error *error)
{
    static char *const stand_ins[] = {"/bin/true", "/bin/sh", "/system/bin/sh"};
    const struct program as_it_is = {0};
    for (size_t i = 0; i < COUNT_OF(stand_ins); i++) {
        if (!preload_library_shares_loader(library, stand_ins[i]))
            continue;
        if (record_stand_in(recorder, library, stand_ins[i], error))
            return true;
        /* The user's own LD_PRELOAD or LD_LIBRARY_PATH may suit only the user's program. */
        if (run_stand_in(&as_it_is, stand_ins[i]).wait_status == 0)
            return false;
    }
    return link_program(library, error);
}

#include "recorder/program.h"

#include "base/clock.h"
#include "base/memory.h"
#include "format/kinds.h"
#include "linux/proc.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#ifndef PR_SET_PTRACER
#define PR_SET_PTRACER 0x59616d61
#endif

struct process_search {
    const char *name;
    int32_t pid;
    unsigned matches;
    char list[128];
};

static void match_name(void *context, int32_t pid)
{
    enum {
        KEPT_OF_NAME = 15
    };
    struct process_search *search = context;
    struct proc_stat stat;
    size_t used = strlen(search->list);
    if (pid == getpid() || !proc_read_stat(pid, pid, &stat) ||
        (stat.state == STATE_DEAD && stat.threads < 2) ||
        strncmp(stat.name, search->name, stat.is_kernel ? TASK_NAME_SIZE : KEPT_OF_NAME) != 0 ||
        proc_linuxthreads_program(&stat))
        return;
    search->pid = pid;
    search->matches++;
    snprintf(search->list + used, sizeof search->list - used, " %d", pid);
}

bool program_find(struct program *program, const char *pid_or_name, struct error *error)
{
    if (*pid_or_name && !pid_or_name[strspn(pid_or_name, "0123456789")]) {
        program->pid =
            strlen(pid_or_name) < 10 ? proc_program_of((int32_t)strtol(pid_or_name, NULL, 10)) : 0;
        return (program->pid && !program_has_ended(program, 0)) ||
               error_set(error, "no process has pid %s", pid_or_name);
    }
    struct process_search search = {pid_or_name, 0, 0, ""};
    proc_each(0, match_name, &search);
    if (search.matches > 1)
        return error_set(error, "%u processes are called '%s'; give -p one of:%s", search.matches,
                         pid_or_name, search.list);
    program->pid = search.pid;
    return search.matches || error_set(error, "no process is called '%s'", pid_or_name);
}

static bool is_runnable(const char *path)
{
    struct stat status;
    if (stat(path, &status) != 0 || access(path, X_OK) != 0)
        return false;
    errno = EISDIR;
    return !S_ISDIR(status.st_mode);
}

bool program_locate(struct program *program, const char *name, struct error *error)
{
    if (strchr(name, '/')) {
        program->path = memory_copy_text(name);
        return is_runnable(name) || error_set_errno(error, "cannot run %s", name);
    }
    const char *folders = getenv("PATH");
    if (!folders)
        folders = "/usr/local/bin:/usr/bin:/bin";
    size_t size = strlen(folders) + strlen(name) + 2;
    program->path = memory_new(size, 1);
    do {
        int length = (int)strcspn(folders, ":");
        snprintf(program->path, size, "%.*s%s%s", length, folders, length ? "/" : "", name);
        if (is_runnable(program->path))
            return true;
        folders += length;
    } while (*folders++);
    error_set(error, "cannot run %s: no such command", name);
    errno = ENOENT;
    return false;
}

void program_setenv(struct program *program, const char *name, const char *value)
{
    program->environment =
        memory_resize(program->environment, program->environment_size + 2, sizeof(char *));
    program->environment[program->environment_size++] = memory_copy_text(name);
    program->environment[program->environment_size++] = memory_copy_text(value);
}

void program_apply_environment(const struct program *program)
{
    for (size_t i = 0; i < program->environment_size; i += 2)
        setenv(program->environment[i], program->environment[i + 1], 1);
}

static void run_child(const struct program *program, char **command, const sigset_t *signals)
{
    char go;
    program_apply_environment(program);
    /* Under Yama only ancestors may trace, and the stack sampler is another child of ours. */
    prctl(PR_SET_PTRACER, getppid(), 0, 0, 0);
    if (read(program->gate, &go, 1) != 1)
        _exit(1);
    sigprocmask(SIG_SETMASK, signals, NULL);
    execvp(program->path, command);
    int cause = errno;
    _exit(write(program->exec_news, &cause, sizeof cause) > 0 && cause == ENOENT ? 127 : 126);
}

bool program_fork(struct program *program, char **command, const sigset_t *signals,
                  struct error *error)
{
    int gate[2];
    int news[2];
    if (pipe2(gate, O_CLOEXEC) != 0 || pipe2(news, O_CLOEXEC) != 0)
        return error_set_errno(error, "cannot start %s", command[0]);
    pid_t pid = fork();
    int side = pid != 0;
    close(gate[!side]);
    close(news[side]);
    program->gate = gate[side];
    program->exec_news = news[!side];
    if (pid == 0)
        run_child(program, command, signals);
    program->is_child = pid > 0;
    program->pid = pid > 0 ? pid : 0;
    return pid > 0 || error_set_errno(error, "cannot start %s", command[0]);
}

static void close_pipes(struct program *program)
{
    close(program->gate);
    close(program->exec_news);
    program->gate = -1;
}

bool program_let_go(struct program *program, struct error *error)
{
    int cause = 0;
    bool failed =
        write(program->gate, "", 1) == 1 && read(program->exec_news, &cause, sizeof cause) > 0;
    close_pipes(program);
    if (!failed)
        return true;
    program_has_ended(program, NS_PER_S);
    errno = cause;
    return error_set_errno(error, "cannot run %s", program->path);
}

bool program_has_ended(struct program *program, uint64_t wait_ns)
{
    const struct timespec pause = clock_timespec(NS_PER_MS);
    struct proc_stat stat;
    if (!program->pid || program->ended)
        return program->ended;
    if (!program->is_child) {
        program->ended = !proc_read_stat(program->pid, program->pid, &stat) ||
                         (stat.state == STATE_DEAD && stat.threads < 2);
        return program->ended;
    }
    for (uint64_t until_ns = clock_now_ns() + wait_ns;; nanosleep(&pause, NULL)) {
        program->ended = waitpid(program->pid, &program->wait_status, WNOHANG) != 0;
        if (program->ended || clock_now_ns() >= until_ns)
            return program->ended;
    }
}

int program_exit_status(const struct program *program)
{
    if (!program->is_child || !program->ended)
        return 0;
    return WIFSIGNALED(program->wait_status) ? 128 + WTERMSIG(program->wait_status)
                                             : WEXITSTATUS(program->wait_status);
}

void program_free(struct program *program)
{
    if (program->is_child && program->gate >= 0) {
        close_pipes(program);
        program_has_ended(program, NS_PER_S);
    }
    for (size_t i = 0; i < program->environment_size; i++)
        free(program->environment[i]);
    free(program->environment);
    free(program->path);
}

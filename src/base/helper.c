#include "base/helper.h"

#include "base/idmap.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static struct idmap helpers;

static void close_others(int socket, const int *kept)
{
    DIR *descriptors = opendir("/proc/self/fd");
    if (!descriptors)
        return;
    for (const struct dirent *entry; (entry = readdir(descriptors));) {
        int fd = (int)strtol(entry->d_name, NULL, 10);
        const int *same = kept;
        while (*same >= 0 && *same != fd)
            same++;
        if (entry->d_name[0] != '.' && fd != dirfd(descriptors) && fd != socket && *same < 0)
            close(fd);
    }
    closedir(descriptors);
}

/* The child gets the first of the two ends. */
static bool start_with(const int ends[2], struct helper *helper, const char *name, const int *kept,
                       void (*run)(void *context), void *context)
{
    sigset_t all;
    sigset_t before;

    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    pid_t pid = fork();
    close(ends[pid == 0]);
    *helper = (struct helper){pid > 0 ? pid : 0, ends[pid != 0]};
    if (pid == 0) {
        setsid();
        prctl(PR_SET_NAME, name, 0, 0, 0);
        if (kept)
            close_others(helper->socket, kept);
        run(context);
        _exit(0);
    }
    sigprocmask(SIG_SETMASK, &before, NULL);
    if (pid < 0)
        close(helper->socket);
    else
        idmap_put(&helpers, (uint32_t)pid, &helpers);
    return pid > 0;
}

bool helper_start(struct helper *helper, const char *name, const int *kept,
                  void (*run)(void *context), void *context)
{
    int ends[2];
    return socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0 &&
           start_with(ends, helper, name, kept, run, context);
}

bool helper_start_writer(struct helper *helper, const char *name, const int *kept,
                         void (*run)(void *context), void *context)
{
    int ends[2];
    return pipe2(ends, O_CLOEXEC | O_NONBLOCK) == 0 &&
           start_with((const int[]){ends[1], ends[0]}, helper, name, kept, run, context);
}

void helper_await_parents_death(const struct helper *helper)
{
    char unused;
    if (read(helper->socket, &unused, 1) != 0)
        _exit(1);
}

void helper_dismiss(struct helper *helper)
{
    if (!helper->pid)
        return;
    /* After --detach an earlier helper is no longer our child, and its pid may be another's. */
    if (waitpid(helper->pid, NULL, WNOHANG) == 0 && kill(helper->pid, SIGKILL) == 0)
        waitpid(helper->pid, NULL, 0);
    close(helper->socket);
    idmap_remove(&helpers, (uint32_t)helper->pid);
    helper->pid = 0;
}

bool helper_is_ours(pid_t pid)
{
    return idmap_get(&helpers, (uint32_t)pid);
}

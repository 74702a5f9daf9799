#include "resolve/resolver_process.h"

#include "base/descriptors.h"

#include <errno.h>
#include <glib.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

/* It must not keep the recorder's events, pipes and tracefs files open. The files that the resolver
 * has loaded, some of them known only to libdw, are the ones that have a size. */
static bool is_kept(int fd, void *context)
{
    const int *named = context;
    struct stat file;
    return fd == named[0] || fd == named[1] || fd == STDERR_FILENO ||
           (fstat(fd, &file) == 0 && S_ISREG(file.st_mode) && file.st_size);
}

bool heir_fork(struct heir *heir, int kept_fd)
{
    int ends[2];
    sigset_t all;
    sigset_t before;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return false;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &before);
    pid_t pid = fork();
    if (pid == 0) {
        *heir = (struct heir){.is_self = true, .socket = ends[1]};
        descriptors_close_all_but(is_kept, (int[]){kept_fd, ends[1]});
        /* A kill of the recorder's group, or of its name, is not for this one. */
        setpgid(0, 0);
        prctl(PR_SET_NAME, "trace-resolver", 0, 0, 0);
        return true;
    }
    sigprocmask(SIG_SETMASK, &before, NULL);
    close(ends[1]);
    if (pid < 0)
        close(ends[0]);
    else
        *heir = (struct heir){.pid = pid, .socket = ends[0]};
    return pid > 0;
}

bool heir_wake(const struct heir *heir)
{
    return send(heir->socket, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL) > 0 || errno == EAGAIN;
}

bool heir_wait(const struct heir *heir, int64_t most_us)
{
    char bells[4096];
    struct pollfd readable = {heir->socket, POLLIN, 0};
    return poll(&readable, 1, (int)(MAX(most_us, 0) / G_TIME_SPAN_MILLISECOND) + 1) <= 0 ||
           recv(heir->socket, bells, sizeof bells, 0) > 0;
}

void heir_join(const struct heir *heir)
{
    close(heir->socket);
    while (waitpid(heir->pid, NULL, 0) < 0 && errno == EINTR)
        continue;
}

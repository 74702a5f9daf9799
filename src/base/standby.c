#include "base/standby.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

bool standby_start(struct standby *standby, const char *name, void (*run)(void *context),
                   void *context)
{
    int ends[2];
    sigset_t all;
    sigset_t before;
    if (pipe2(ends, O_CLOEXEC) != 0)
        return false;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    pid_t pid = fork();
    close(ends[pid == 0]);
    standby->lifeline = ends[pid != 0];
    if (pid == 0) {
        setsid();
        prctl(PR_SET_NAME, name);
        run(context);
        _exit(0);
    }
    sigprocmask(SIG_SETMASK, &before, NULL);
    if (pid < 0)
        close(standby->lifeline);
    standby->pid = pid > 0 ? pid : 0;
    return pid > 0;
}

void standby_await(const struct standby *standby)
{
    char unused;
    if (read(standby->lifeline, &unused, 1) != 0)
        _exit(1);
}

void standby_dismiss(struct standby *standby)
{
    if (!standby->pid)
        return;
    kill(standby->pid, SIGKILL);
    waitpid(standby->pid, NULL, 0);
    close(standby->lifeline);
    standby->pid = 0;
}

#include "link/sink.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <unistd.h>

/* The board's own `cat` does it if there is one, so that no part of the agent stays in memory. */
static void discard(int pipe)
{
    char bytes[4096];
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    fcntl(pipe, F_SETFL, 0);
    dup2(pipe, STDIN_FILENO);
    if (dup2(open("/dev/null", O_WRONLY), STDOUT_FILENO) >= 0 && chdir("/") == 0)
        execlp("cat", "cat", (char *)NULL);
    while (read(STDIN_FILENO, bytes, sizeof bytes) > 0)
        continue;
    _exit(0);
}

static void stand_by(void *self)
{
    const struct sink *sink = self;
    helper_await_parents_death(&sink->process);
    for (const int *pipe = sink->pipes; *pipe >= 0; pipe++) {
        struct pollfd hung_up = {*pipe, 0, 0};
        if (poll(&hung_up, 1, 0) == 0 && fork() == 0)
            discard(*pipe);
    }
}

bool sink_start(struct sink *sink, int output, int errors)
{
    *sink = (struct sink){.pipes = {output, errors, -1}};
    return helper_start(&sink->process, "stint-sink", sink->pipes, stand_by, sink);
}

/* To the helper, the end of its socket is our death. */
void sink_take_over(struct sink *sink)
{
    if (sink->process.pid)
        close(sink->process.socket);
    sink->process.pid = 0;
}

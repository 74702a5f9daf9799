#include "link/sink.h"

#include "base/descriptors.h"
#include "base/error.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <unistd.h>

static bool is_needed(int fd, void *self)
{
    const struct sink *sink = self;
    return fd == sink->standby.lifeline || fd == sink->pipes[0] || fd == sink->pipes[1];
}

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
    descriptors_close_all_but(is_needed, self);
    standby_await(&sink->standby);
    for (size_t i = 0; i < COUNT_OF(sink->pipes); i++) {
        struct pollfd hung_up = {sink->pipes[i], 0, 0};
        if (poll(&hung_up, 1, 0) == 0 && fork() == 0)
            discard(sink->pipes[i]);
    }
}

bool sink_start(struct sink *sink, int output, int errors)
{
    sink->pipes[0] = output;
    sink->pipes[1] = errors;
    return standby_start(&sink->standby, "stint-sink", stand_by, sink);
}

void sink_take_over(struct sink *sink)
{
    if (sink->standby.pid)
        close(sink->standby.lifeline);
    sink->standby.pid = 0;
}

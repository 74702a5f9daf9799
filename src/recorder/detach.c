#include "recorder/detach.h"

#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static int wait_for_child(pid_t child, int fd)
{
    char byte;
    int status = 0;
    ssize_t got;
    while ((got = read(fd, &byte, 1)) < 0 && errno == EINTR) {
    }
    if (got == 1)
        return EXIT_SUCCESS;
    waitpid(child, &status, 0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_FAILURE;
}

int detach_begin(struct error *error)
{
    int ends[2];
    pid_t child = pipe2(ends, O_CLOEXEC) == 0 ? fork() : -1;
    if (child < 0) {
        error_format_errno(error, "--detach");
        return -1;
    }
    close(ends[child ? 1 : 0]);
    if (child)
        _exit(wait_for_child(child, ends[0]));
    setsid();
    return ends[1];
}

void detach_finish(int fd)
{
    char line[16];
    int length = snprintf(line, sizeof line, "%d\n", (int)getpid());
    int nothing = open("/dev/null", O_RDWR);
    file_write_all(STDOUT_FILENO, line, (size_t)length);
    for (int stream = STDIN_FILENO; nothing >= 0 && stream <= STDERR_FILENO; stream++)
        dup2(nothing, stream);
    if (nothing > STDERR_FILENO)
        close(nothing);
    file_write_all(fd, "", 1);
    close(fd);
}

#include "recorder/output/destination.h"

#include "base/clock.h"
#include "base/trace_file.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* A link that takes nothing for so long has lost its reader, and the agent must not stay behind. */
#define STUCK_S 60

static ssize_t offer_to_link(void *self, const uint8_t *bytes, size_t size, struct error *error)
{
    struct destination *link = self;
    ssize_t taken = write(link->fd, bytes, size);
    if (taken > 0) {
        link->stuck_since_ns = 0;
        return taken;
    }
    if (taken < 0 && errno != EAGAIN && errno != EINTR) {
        error_format_errno(error, "cannot write the trace");
        return -1;
    }
    if (!link->stuck_since_ns)
        link->stuck_since_ns = clock_now_ns();
    if (clock_now_ns() - link->stuck_since_ns < STUCK_S * NS_PER_S)
        return 0;
    error_set(error, "the link has taken nothing for %d s", STUCK_S);
    return -1;
}

static bool write_to_link(void *self, const uint8_t *bytes, size_t size, struct error *error)
{
    struct pollfd writable = {((struct destination *)self)->fd, POLLOUT, 0};
    for (ssize_t taken; size; bytes += taken, size -= (size_t)taken) {
        poll(&writable, 1, 1000);
        taken = offer_to_link(self, bytes, size, error);
        if (taken < 0)
            return false;
    }
    return true;
}

static bool write_to_file(void *self, const uint8_t *bytes, size_t size, struct error *error)
{
    struct destination *file = self;
    if (file->fd < 0)
        file->fd = trace_file_create(file->path, error);
    file->bytes += size;
    return file->fd >= 0 && (file_write_all(file->fd, bytes, size) ||
                             error_set_errno(error, "cannot write %s", file->path));
}

static int take_standard_output(void)
{
    const char *given = getenv(TRACE_FD_VARIABLE);
    if (!given)
        return file_take_stdout();
    int fd = (int)strtol(given, NULL, 10);
    fcntl(fd, F_SETFD, FD_CLOEXEC);
    unsetenv(TRACE_FD_VARIABLE);
    return fd;
}

struct output destination_open(struct destination *destination, const char *path)
{
    struct stat status;
    int fd = file_is_stdout(path) ? take_standard_output() : -1;
    *destination = (struct destination){.path = path, .fd = fd};
    destination->is_link = fd >= 0 && fstat(fd, &status) == 0 && !S_ISREG(status.st_mode);
    if (!destination->is_link)
        return (struct output){destination, write_to_file, NULL};
    destination->original_flags = fcntl(fd, F_GETFL);
    fcntl(fd, F_SETFL, destination->original_flags | O_NONBLOCK);
    return (struct output){destination, write_to_link, offer_to_link};
}

bool destination_close(struct destination *destination, struct error *error)
{
    if (destination->is_link)
        fcntl(destination->fd, F_SETFL, destination->original_flags);
    return destination->fd < 0 || close(destination->fd) == 0 ||
           error_set_errno(error, "cannot write %s", destination->path);
}

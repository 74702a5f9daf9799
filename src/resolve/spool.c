#include "resolve/spool.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define PIECE_BYTES ((size_t)256 << 10)
/* About a minute of resolving, at worst. */
#define MOST_BYTES ((uint64_t)1 << 30)

static bool open_beside(struct spool *spool, const char *path)
{
    g_autofree char *folder = g_path_get_dirname(path);
    struct statvfs space;
    struct rlimit limit;
    spool->fd = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    spool->is_open = spool->fd >= 0;
    /* The trace itself needs room too. */
    if (spool->is_open && fstatvfs(spool->fd, &space) == 0 && getrlimit(RLIMIT_FSIZE, &limit) == 0)
        spool->most_bytes =
            MIN(MIN(MOST_BYTES, limit.rlim_cur), (uint64_t)space.f_bavail * space.f_frsize / 4);
    return spool->is_open;
}

/* How many of `size` bytes from `position` on lie before the end of the ring. */
static size_t before_end(const struct spool *spool, uint64_t position, uint64_t size)
{
    return (size_t)MIN(size, spool->most_bytes - position % spool->most_bytes);
}

size_t spool_put(struct spool *spool, const char *beside, const void *bytes, size_t size)
{
    if ((!spool->is_open && !open_beside(spool, beside)) || !spool->most_bytes)
        return 0;
    uint64_t position = spool->written_bytes;
    uint64_t room = spool->most_bytes - (position - spool->read_bytes);
    ssize_t written = pwrite(spool->fd, bytes, before_end(spool, position, MIN(size, room)),
                             (off_t)(position % spool->most_bytes));
    spool->written_bytes += (uint64_t)MAX(written, 0);
    return (size_t)MAX(written, 0);
}

GBytes *spool_take(struct spool *spool)
{
    uint64_t position = spool->read_bytes;
    uint64_t waiting = spool->written_bytes - position;
    if (!waiting)
        return NULL;
    size_t size = before_end(spool, position, MIN(waiting, PIECE_BYTES));
    off_t offset = (off_t)(position % spool->most_bytes);
    /* What cannot be read back is a gap, which the resolver reports. */
    void *bytes = g_malloc(size);
    ssize_t got = pread(spool->fd, bytes, size, offset);
    fallocate(spool->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, (off_t)size);
    spool->read_bytes += size;
    return g_bytes_new_take(bytes, (size_t)MAX(got, 0));
}

void spool_free(struct spool *spool)
{
    if (spool->is_open)
        close(spool->fd);
}

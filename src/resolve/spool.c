#include "resolve/spool.h"

#include <fcntl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define PIECE_BYTES ((size_t)256 << 10)
/* About a minute of resolving, at worst. */
#define MOST_BYTES ((uint64_t)1 << 30)

static bool open_beside(struct spool *spool, const char *path)
{
    g_autofree char *folder = g_path_get_dirname(path);
    struct statvfs space;
    spool->fd = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    spool->is_open = spool->fd >= 0;
    /* The trace itself needs room too. */
    if (spool->is_open && fstatvfs(spool->fd, &space) == 0)
        spool->most_bytes = MIN(MOST_BYTES, (uint64_t)space.f_bavail * space.f_frsize / 4);
    return spool->is_open;
}

bool spool_put(struct spool *spool, const char *beside, const void *bytes, size_t size)
{
    if ((!spool->is_open && !open_beside(spool, beside)) ||
        spool->written_bytes - spool->read_bytes + size > spool->most_bytes ||
        pwrite(spool->fd, bytes, size, (off_t)spool->written_bytes) != (ssize_t)size)
        return false;
    spool->written_bytes += size;
    return true;
}

GBytes *spool_take(struct spool *spool)
{
    size_t size = MIN(spool->written_bytes - spool->read_bytes, PIECE_BYTES);
    if (!size)
        return NULL;
    /* What cannot be read back is a gap, which the resolver reports. */
    void *bytes = g_malloc(size);
    ssize_t got = pread(spool->fd, bytes, size, (off_t)spool->read_bytes);
    fallocate(spool->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)spool->read_bytes,
              (off_t)size);
    spool->read_bytes += size;
    if (spool_is_empty(spool))
        spool->read_bytes = spool->written_bytes = 0;
    return g_bytes_new_take(bytes, (size_t)MAX(got, 0));
}

void spool_free(struct spool *spool)
{
    if (spool->is_open)
        close(spool->fd);
}

#include "resolve/spool.h"

#include <fcntl.h>
#include <glib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* Enough to ride out the loading of a program's debug data without touching the disk. */
#define MEMORY_BYTES ((uint64_t)8 << 20)
#define DISK_BYTES ((uint64_t)1 << 30) /* about a minute of resolving, at worst */
#define NO_DISK_BYTES ((uint64_t)256 << 20)

static bool open_ring(struct spool_ring *ring, int fd, uint64_t size)
{
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
    getrlimit(RLIMIT_FSIZE, &limit);
    ring->fd = fd;
    ring->size = MAX(MIN(size, limit.rlim_cur), 1);
    return fd >= 0;
}

bool spool_open(struct spool *spool, const char *beside)
{
    g_autofree char *folder = beside ? g_path_get_dirname(beside) : NULL;
    struct statvfs space;
    /* Most of the disk is left for the trace itself. */
    uint64_t room =
        folder && statvfs(folder, &space) == 0 ? (uint64_t)space.f_bavail * space.f_frsize / 4 : 0;
    int fd = room ? open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600) : -1;
    if (!open_ring(&spool->overflow, fd, MIN(room, DISK_BYTES)))
        open_ring(&spool->overflow, memfd_create("spool", MFD_CLOEXEC), NO_DISK_BYTES);
    return open_ring(&spool->memory, memfd_create("spool", MFD_CLOEXEC), MEMORY_BYTES) &&
           spool->overflow.fd >= 0;
}

static uint64_t waiting(const struct spool_ring *ring)
{
    return ring->written_bytes - ring->read_bytes;
}

static size_t put(struct spool_ring *ring, const void *bytes, size_t size)
{
    uint64_t offset = ring->written_bytes % ring->size;
    uint64_t used = waiting(ring);
    ssize_t written =
        pwrite(ring->fd, bytes, MIN(size, ring->size - MAX(used, offset)), (off_t)offset);
    ring->written_bytes += (uint64_t)MAX(written, 0);
    return (size_t)MAX(written, 0);
}

size_t spool_put(struct spool *spool, const void *bytes, size_t size)
{
    size_t in_memory = waiting(&spool->overflow) ? 0 : put(&spool->memory, bytes, size);
    return in_memory ? in_memory : put(&spool->overflow, bytes, size);
}

size_t spool_take(struct spool *spool, void *bytes, size_t size)
{
    /* Asked first, because nothing more is put in memory while that holds. */
    bool has_overflowed = waiting(&spool->overflow);
    struct spool_ring *ring =
        has_overflowed && !waiting(&spool->memory) ? &spool->overflow : &spool->memory;
    uint64_t offset = ring->read_bytes % ring->size;
    uint64_t there = waiting(ring);
    size = MIN(MIN(size, there), ring->size - offset);
    if (!size)
        return 0;
    if (pread(ring->fd, bytes, size, (off_t)offset) != (ssize_t)size)
        memset(bytes, 0, size); /* a gap, which the resolver reports */
    /* The pages in memory are soon used again, and new ones would cost more than the copying. */
    if (ring == &spool->overflow)
        fallocate(ring->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset, (off_t)size);
    ring->read_bytes += size;
    return size;
}

bool spool_is_empty(const struct spool *spool)
{
    return !waiting(&spool->memory) && !waiting(&spool->overflow);
}

void spool_close(struct spool *spool)
{
    close(spool->memory.fd);
    close(spool->overflow.fd);
}

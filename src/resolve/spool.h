/* The queue of raw bytes between a recorder and its resolver: in memory, and beyond a few megabytes
 * in a file without a name. Without that a busy program would be slowed to the resolver's pace, or
 * fill memory.
 *
 * One process may put while another takes, if the spool is in memory that they share. */
#ifndef STINT_RESOLVE_SPOOL_H
#define STINT_RESOLVE_SPOOL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct spool_ring {
    int fd;
    uint64_t size;
    _Atomic uint64_t read_bytes, written_bytes;
};

struct spool {
    struct spool_ring memory, overflow; /* all that is in the first is older */
};

/* The overflow is in the folder of `beside`; in memory too, if that is NULL or will not do. False
 * sets errno; the spool is still to be closed. */
bool spool_open(struct spool *spool, const char *beside);
/* Each returns how many bytes it moved, which may be fewer than `size`. */
size_t spool_put(struct spool *spool, const void *bytes, size_t size);
size_t spool_take(struct spool *spool, void *bytes, size_t size);
bool spool_is_empty(const struct spool *spool);
void spool_close(struct spool *spool);

#endif

/* A queue of bytes in a file without a name, for a raw stream that comes faster than it is
 * resolved. Without it a busy program would be slowed to the resolver's pace, or fill memory.
 *
 * One process may put while another takes, if the spool is in memory that they share. */
#ifndef STINT_RESOLVE_SPOOL_H
#define STINT_RESOLVE_SPOOL_H

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* Zeroed, it is empty. */
struct spool {
    bool is_open;
    int fd;
    uint64_t most_bytes; /* the file is a ring of this size */
    _Atomic uint64_t read_bytes, written_bytes;
};

static inline bool spool_is_empty(const struct spool *spool)
{
    return spool->read_bytes == spool->written_bytes;
}

/* The file is made in the folder of `beside`. Returns how many of the bytes there was room for. */
size_t spool_put(struct spool *spool, const char *beside, const void *bytes, size_t size);
/* The next piece; NULL if it is empty. */
GBytes *spool_take(struct spool *spool);
void spool_free(struct spool *spool);

#endif

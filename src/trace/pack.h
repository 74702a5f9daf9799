/* Packed chunks: records and their times as two zstd frames. Apart, the records repeat and shrink
 * to almost nothing, and the times get an entropy code of their own. */
#ifndef STINT_TRACE_PACK_H
#define STINT_TRACE_PACK_H

#include "base/memory.h"
#include "format/chunk.h"
#include "format/plain_call.h"

#include <zstd.h>

/* A packer is full at this many bytes of records. */
#define PACK_RECORDS_FULL ((size_t)256 * 1024)
/* The most bytes of a payload that pack_read_range() looks at. */
#define PACK_RANGE_MOST (2 * VARINT_MOST)

/* Zeroed, it is empty. */
struct packer {
    struct coder coder;
    struct buffer records, times;
    uint64_t first_ns, last_ns;
};

void packer_put(struct packer *packer, const struct event *event);
/* The same for one or more calls. */
void packer_put_calls(struct packer *packer, const struct plain_call *calls, size_t count);
/* Replaces `frame` with the sealed chunk, and empties the packer. */
void packer_seal(struct packer *packer, ZSTD_CCtx *zstd, enum chunk_type type, uint8_t sequence,
                 struct buffer *frame);
void packer_free(struct packer *packer);

/* The times of a packed chunk's first and last records. */
bool pack_read_range(const uint8_t *payload, size_t size, uint64_t *first_ns, uint64_t *last_ns);

/* Unpacks a chunk into `space`, and points `coded` at the result. False if it is malformed. */
bool pack_open(const struct chunk *chunk, ZSTD_DCtx *zstd, struct buffer *space,
               struct coded *coded);

#endif

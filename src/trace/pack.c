#include "trace/pack.h"

#include "base/cursor.h"

#include <stdlib.h>

enum {
    ZSTD_LEVEL = 1
};

void packer_put(struct packer *packer, const struct event *event)
{
    if (!packer->records.size) {
        coder_reset(&packer->coder);
        packer->first_ns = event->time_ns;
    }
    packer->last_ns = event->time_ns;
    uint8_t *times = buffer_room(&packer->times, (size_t)2 * VARINT_MOST);
    uint8_t *end = coder_put(&packer->coder, event,
                             buffer_room(&packer->records, RECORD_MOST + event->size), &times);
    packer->records.size = (size_t)(end - packer->records.bytes);
    packer->times.size = (size_t)(times - packer->times.bytes);
}

void packer_put_calls(struct packer *packer, const struct plain_call *calls, size_t count)
{
    /* After this the chunk has begun, and the coder has no CPU. */
    const struct event first = plain_call_event(calls);
    packer_put(packer, &first);
    struct coder coder = packer->coder;
    uint8_t *times = buffer_room(&packer->times, count * VARINT_MOST);
    uint8_t *records = buffer_room(&packer->records, count * PLAIN_CALL_MOST);
    for (size_t i = 1; i < count; i++)
        records = plain_call_put(&coder, &calls[i], records, &times);
    packer->coder = coder;
    packer->last_ns = coder.time_ns;
    packer->records.size = (size_t)(records - packer->records.bytes);
    packer->times.size = (size_t)(times - packer->times.bytes);
}

static void compress_into(struct buffer *frame, ZSTD_CCtx *zstd, struct buffer *stream)
{
    size_t most = ZSTD_compressBound(stream->size);
    size_t size = ZSTD_compressCCtx(zstd, buffer_room(frame, most), most, stream->bytes,
                                    stream->size, ZSTD_LEVEL);
    if (ZSTD_isError(size))
        abort(); /* with room for the bound, only a lack of memory can fail */
    frame->size += size;
    stream->size = 0;
}

void packer_seal(struct packer *packer, ZSTD_CCtx *zstd, enum chunk_type type, uint8_t sequence,
                 struct buffer *frame)
{
    frame->size = 0;
    uint8_t *at = buffer_room(frame, CHUNK_HEADER_SIZE + PACK_RANGE_MOST) + CHUNK_HEADER_SIZE;
    at = varint_put(varint_put(at, packer->first_ns), packer->last_ns - packer->first_ns);
    frame->size = (size_t)(at - frame->bytes);
    compress_into(frame, zstd, &packer->records);
    compress_into(frame, zstd, &packer->times);
    buffer_room(frame, CHUNK_TRAILER_SIZE);
    frame->size = chunk_seal(frame->bytes, type, sequence, frame->size - CHUNK_HEADER_SIZE);
}

void packer_free(struct packer *packer)
{
    buffer_free(&packer->records);
    buffer_free(&packer->times);
}

static bool read_range(struct cursor *cursor, uint64_t *first_ns, uint64_t *last_ns)
{
    *first_ns = cursor_uleb(cursor);
    *last_ns = *first_ns + cursor_uleb(cursor);
    return !cursor->failed;
}

bool pack_read_range(const uint8_t *payload, size_t size, uint64_t *first_ns, uint64_t *last_ns)
{
    struct cursor cursor = cursor_over(payload, size, false);
    return read_range(&cursor, first_ns, last_ns);
}

static bool expand_into(struct buffer *space, ZSTD_DCtx *zstd, struct cursor *cursor)
{
    size_t packed = ZSTD_findFrameCompressedSize(cursor->at, cursor_left(cursor));
    unsigned long long size = ZSTD_getFrameContentSize(cursor->at, cursor_left(cursor));
    if (ZSTD_isError(packed) || size > CHUNK_PAYLOAD_MOST ||
        ZSTD_decompressDCtx(zstd, buffer_room(space, size), size, cursor_bytes(cursor, packed),
                            packed) != size)
        return false;
    space->size += size;
    return true;
}

bool pack_open(const struct chunk *chunk, ZSTD_DCtx *zstd, struct buffer *space,
               struct coded *coded)
{
    struct cursor cursor = cursor_over(chunk->payload, chunk->size, false);
    uint64_t first_ns;
    uint64_t last_ns;
    space->size = 0;
    if (!read_range(&cursor, &first_ns, &last_ns) || !expand_into(space, zstd, &cursor))
        return false;
    size_t records = space->size;
    if (!expand_into(space, zstd, &cursor))
        return false;
    coded->records = space->bytes;
    coded->records_end = coded->times = space->bytes + records;
    coded->times_end = space->bytes + space->size;
    return true;
}

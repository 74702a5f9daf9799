#include "format/chunk.h"

size_t chunk_seal(uint8_t *frame, enum chunk_type type, uint8_t sequence, size_t size)
{
    frame[0] = CHUNK_MAGIC_0;
    frame[1] = CHUNK_MAGIC_1;
    frame[2] = (uint8_t)type;
    frame[3] = sequence;
    for (unsigned i = 0; i < 3; i++)
        frame[4 + i] = (uint8_t)(size >> 8 * i);
    frame[7] = (uint8_t)format_crc32(frame, 7);
    uint32_t crc = format_crc32(frame, CHUNK_HEADER_SIZE + size);
    for (unsigned i = 0; i < CHUNK_TRAILER_SIZE; i++)
        frame[CHUNK_HEADER_SIZE + size + i] = (uint8_t)(crc >> 8 * i);
    return size + CHUNK_OVERHEAD;
}

/* Firmware only writes, and may be linked with no removal of unused code. */
#ifndef CHUNK_WRITE_ONLY

static uint32_t little_endian(const uint8_t *bytes, unsigned size)
{
    uint32_t value = 0;
    while (size--)
        value = value << 8 | bytes[size];
    return value;
}

bool chunk_read_header(const uint8_t *frame, struct chunk *chunk)
{
    if (frame[0] != CHUNK_MAGIC_0 || frame[1] != CHUNK_MAGIC_1 ||
        frame[7] != (uint8_t)format_crc32(frame, 7))
        return false;
    chunk->type = frame[2];
    chunk->sequence = frame[3];
    chunk->size = little_endian(frame + 4, 3);
    chunk->payload = frame + CHUNK_HEADER_SIZE;
    return chunk->size <= CHUNK_PAYLOAD_MOST;
}

bool chunk_is_intact(const struct chunk *chunk)
{
    return format_crc32(chunk->payload - CHUNK_HEADER_SIZE, CHUNK_HEADER_SIZE + chunk->size) ==
           little_endian(chunk->payload + chunk->size, CHUNK_TRAILER_SIZE);
}

bool chunk_find(const uint8_t *bytes, size_t size, bool last, struct chunk *chunk, size_t *skipped)
{
    for (*skipped = 0; size - *skipped >= CHUNK_OVERHEAD; ++*skipped) {
        if (!chunk_read_header(bytes + *skipped, chunk))
            continue;
        bool whole = size - *skipped >= chunk->size + CHUNK_OVERHEAD;
        if (whole ? chunk_is_intact(chunk) : !last)
            return whole;
    }
    return false;
}

#endif

/* Framing: a trace is a preamble and a run of checksummed chunks; docs/format.md has the layout. */
#ifndef STINT_FORMAT_CHUNK_H
#define STINT_FORMAT_CHUNK_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define FORMAT_VERSION 1

/* The preamble is the magic, a form and the version. */
#define PREAMBLE_MAGIC "\x89STINT"
#define PREAMBLE_MAGIC_SIZE 6
#define PREAMBLE_SIZE 8
#define PREAMBLE(form)                                      \
    {                                                       \
        0x89, 'S', 'T', 'I', 'N', 'T', form, FORMAT_VERSION \
    }
#define FORM_RAW 'r'
#define FORM_RESOLVED 't'

#define CHUNK_MAGIC_0 0xf5
#define CHUNK_MAGIC_1 0x9c
#define CHUNK_HEADER_SIZE 8
#define CHUNK_TRAILER_SIZE 4
#define CHUNK_OVERHEAD (CHUNK_HEADER_SIZE + CHUNK_TRAILER_SIZE)
#define CHUNK_PAYLOAD_MOST (2 * 1024 * 1024)

enum chunk_type {
    CHUNK_RAW = 1,      /* records as a recorder wrote them */
    CHUNK_EVENTS = 2,   /* packed: resolved events in time order */
    CHUNK_CATALOG = 3,  /* packed: definitions */
    CHUNK_SNAPSHOT = 4, /* packed: the state after all earlier events */
    CHUNK_END = 5,      /* empty: the recording was finished */
};

struct chunk {
    uint8_t type;
    uint8_t sequence; /* counts a stream's chunks, so that a missing one shows */
    const uint8_t *payload;
    size_t size;
};

/* The CRC-32 of zlib and Ethernet. Targets link crc.c; the host has zlib's. */
uint32_t format_crc32(const uint8_t *bytes, size_t size);

/* Adds header and trailer around the `size` bytes at `frame + CHUNK_HEADER_SIZE`, and returns the
 * size of the whole. */
size_t chunk_seal(uint8_t *frame, enum chunk_type type, uint8_t sequence, size_t size);

/* Reads the CHUNK_HEADER_SIZE bytes at `frame`. False if they are no header. */
bool chunk_read_header(const uint8_t *frame, struct chunk *chunk);

/* Whether the payload, which must be there with its trailer, matches its checksum. */
bool chunk_is_intact(const struct chunk *chunk);

/* Looks for the next intact chunk. `*skipped` is the number of bytes before it; or, if the result
 * is false, before the first place where one could still be completed by more input. `last` says
 * that no more will come. */
bool chunk_find(const uint8_t *bytes, size_t size, bool last, struct chunk *chunk, size_t *skipped);

#endif

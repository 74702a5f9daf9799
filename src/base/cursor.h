/* The one bounds-checked, endian-aware reader of untrusted bytes.
 *
 * A read past the end gives zero and sets `failed`, which stays set: parse a whole structure, then
 * check once. */
#ifndef STINT_BASE_CURSOR_H
#define STINT_BASE_CURSOR_H

#include "format/varint.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct cursor {
    const uint8_t *at, *end;
    bool big_endian, failed;
};

/* The byte order of the machine that this code runs on. */
static inline bool native_big_endian(void)
{
    const uint16_t one = 1;
    return *(const uint8_t *)&one == 0;
}

static inline struct cursor cursor_over(const void *data, size_t size, bool big_endian)
{
    const uint8_t *at = data;
    struct cursor cursor = {at, size ? at + size : at, big_endian, false};
    return cursor;
}

static inline size_t cursor_left(const struct cursor *cursor)
{
    return (size_t)(cursor->end - cursor->at);
}

static inline uint64_t cursor_fail(struct cursor *cursor)
{
    cursor->at = cursor->end;
    cursor->failed = true;
    return 0;
}

/* Steps over `size` bytes and returns them, or NULL if there are fewer. */
static inline const uint8_t *cursor_bytes(struct cursor *cursor, uint64_t size)
{
    const uint8_t *bytes = cursor->at;
    if (size > cursor_left(cursor)) {
        cursor_fail(cursor);
        return NULL;
    }
    if (size)
        cursor->at += size;
    return bytes;
}

/* An unsigned integer of 1 to 8 bytes. */
static inline uint64_t cursor_uint(struct cursor *cursor, size_t size)
{
    const uint8_t *bytes = cursor_bytes(cursor, size);
    uint64_t value = 0;
    for (size_t i = 0; bytes && i < size; i++)
        value = value << 8 | bytes[cursor->big_endian ? i : size - 1 - i];
    return value;
}

static inline uint64_t cursor_uleb(struct cursor *cursor)
{
    uint64_t value;
    return varint_get(&cursor->at, cursor->end, &value) ? value : cursor_fail(cursor);
}

/* A signed LEB128, as in DWARF. */
static inline int64_t cursor_sleb(struct cursor *cursor)
{
    const uint8_t *first = cursor->at;
    uint64_t value = cursor_uleb(cursor);
    size_t bits = (size_t)(cursor->at - first) * 7;
    if (!cursor->failed && bits < 64 && (cursor->at[-1] & 0x40))
        value |= UINT64_MAX << bits;
    return (int64_t)value;
}

#endif

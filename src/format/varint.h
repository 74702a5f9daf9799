/* Variable-length integers: seven bits a byte, low bits first, the top bit set on all but the last
 * byte. Signed values are zigzagged so that small magnitudes stay short. */
#ifndef STINT_FORMAT_VARINT_H
#define STINT_FORMAT_VARINT_H

#include <stdbool.h>
#include <stdint.h>

#define VARINT_MOST 10 /* bytes */

/* Returns the byte after the last one written. */
static inline uint8_t *varint_put(uint8_t *out, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        *out++ = (uint8_t)(value | 0x80);
    *out++ = (uint8_t)value;
    return out;
}

/* Advances `*at`. False if the number runs past `end` or is too long. */
static inline bool varint_get(const uint8_t **at, const uint8_t *end, uint64_t *value)
{
    const uint8_t *next = *at;
    if (next < end && *next < 0x80) {
        *value = *next;
        *at = next + 1;
        return true;
    }
    uint64_t sum = 0;
    for (unsigned shift = 0; next < end && shift < 64; shift += 7) {
        uint8_t byte = *next++;
        sum |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80) {
            *value = sum;
            *at = next;
            return true;
        }
    }
    return false;
}

/* Both work on two's complement values held in unsigned integers, where wrapping is defined. */
static inline uint64_t zigzag(uint64_t value)
{
    return value << 1 ^ (0 - (value >> 63));
}

static inline uint64_t unzigzag(uint64_t value)
{
    return value >> 1 ^ (0 - (value & 1));
}

#endif

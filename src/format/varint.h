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
static inline __attribute__((always_inline)) bool varint_get(const uint8_t **at, const uint8_t *end,
                                                             uint64_t *value)
{
    const uint8_t *next = *at;
    /* Nearly all are short, and reading a trace is mostly this. */
    if (__builtin_expect(end - next >= 4, 1)) {
        uint32_t low = next[0];
        if (low < 0x80)
            return *at = next + 1, *value = low, true;
        low += ((uint32_t)next[1] << 7) - 0x80;
        if (next[1] < 0x80)
            return *at = next + 2, *value = low, true;
        low += ((uint32_t)next[2] << 14) - (0x80 << 7);
        if (next[2] < 0x80)
            return *at = next + 3, *value = low, true;
        low += ((uint32_t)next[3] << 21) - (0x80 << 14);
        if (next[3] < 0x80)
            return *at = next + 4, *value = low, true;
    }
    uint64_t sum = 0;
    for (unsigned shift = 0; next < end && shift < 64; shift += 7) {
        uint8_t byte = *next++;
        sum |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return *at = next, *value = sum, true;
    }
    return false;
}

/* The same two for the time between quick events. That takes one byte or two at random, and a
 * branch on it would also spoil the prediction of all others. The first may change the byte after.
 */
static inline __attribute__((always_inline)) uint8_t *varint_put_step(uint8_t *out, uint64_t value)
{
    if (value >> 14)
        return varint_put(out, value);
    const uint32_t more = ((uint32_t)value + 0x3f80) >> 14;
    out[0] = (uint8_t)(value | more << 7);
    out[1] = (uint8_t)(value >> 7);
    return out + 1 + more;
}

static inline __attribute__((always_inline)) bool
varint_get_step(const uint8_t **at, const uint8_t *end, uint64_t *value)
{
    const uint8_t *next = *at;
    if (end - next < 2 || next[0] & next[1] & 0x80)
        return varint_get(at, end, value);
    const uint32_t more = next[0] >> 7;
    *value = (next[0] & 0x7fU) | (next[1] & -more) << 7;
    *at = next + 1 + more;
    return true;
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

/* The fields of an instruction. */
#ifndef STINT_BASE_BITS_H
#define STINT_BASE_BITS_H

#include <stdbool.h>
#include <stdint.h>

static inline uint32_t bits(uint32_t word, unsigned high, unsigned low)
{
    return word >> low & (UINT32_MAX >> (31 - (high - low)));
}

static inline bool bit(uint32_t word, unsigned number)
{
    return word >> number & 1;
}

static inline int64_t sign_extend(uint64_t value, unsigned width)
{
    uint64_t sign = UINT64_C(1) << (width - 1);
    return (int64_t)(((value & (2 * sign - 1)) ^ sign) - sign);
}

#endif

/* CRC-32 for targets. Firmware takes four bits at a time, from a table of 64 bytes. An agent, where
 * that would be a seventh of its work, takes four bytes at a time from tables that it works out. */
#include "format/chunk.h"

static uint32_t crc_add_byte(uint32_t crc, uint8_t byte)
{
    static const uint32_t table[16] = {
        0x00000000, 0x1db71064, 0x3b6e20c8, 0x26d930ac, 0x76dc4190, 0x6b6b51f4,
        0x4db26158, 0x5005713c, 0xedb88320, 0xf00f9344, 0xd6d6a3e8, 0xcb61b38c,
        0x9b64c2b0, 0x86d3d2d4, 0xa00ae278, 0xbdbdf21c,
    };
    crc ^= byte;
    crc = crc >> 4 ^ table[crc & 15];
    return crc >> 4 ^ table[crc & 15];
}

#ifndef CHUNK_WRITE_ONLY
static uint32_t crc_add_words(uint32_t crc, const uint8_t *bytes, const uint8_t *end)
{
    /* after[n][byte] is what a byte adds when n more follow it. */
    static uint32_t after[4][256];
    for (unsigned byte = after[0][1] ? 256 : 0; byte < 256; byte++)
        for (uint32_t n = 0, sum = byte; n < 4; n++)
            after[n][byte] = sum = crc_add_byte(sum, 0);
    for (; bytes < end; bytes += 4) {
        crc ^= bytes[0] | (uint32_t)bytes[1] << 8 | (uint32_t)bytes[2] << 16 |
               (uint32_t)bytes[3] << 24;
        crc = after[3][crc & 0xff] ^ after[2][crc >> 8 & 0xff] ^ after[1][crc >> 16 & 0xff] ^
              after[0][crc >> 24];
    }
    return crc;
}
#endif

uint32_t format_crc32(const uint8_t *bytes, size_t size)
{
    uint32_t crc = UINT32_MAX;
#ifndef CHUNK_WRITE_ONLY
    crc = crc_add_words(crc, bytes, bytes + size / 4 * 4);
    bytes += size / 4 * 4;
    size %= 4;
#endif
    while (size--)
        crc = crc_add_byte(crc, *bytes++);
    return ~crc;
}

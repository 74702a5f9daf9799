/* The host's checksum: zlib's is many times faster than the one that targets link. */
#include "format/chunk.h"

#include <zlib.h>

uint32_t format_crc32(const uint8_t *bytes, size_t size)
{
    return (uint32_t)crc32_z(0, bytes, size);
}

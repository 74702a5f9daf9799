/* The host's checksum: libdeflate's is many times faster than the one that targets link. */
#include "format/chunk.h"

#include <libdeflate.h>

uint32_t format_crc32(const uint8_t *bytes, size_t size)
{
    return libdeflate_crc32(0, bytes, size);
}

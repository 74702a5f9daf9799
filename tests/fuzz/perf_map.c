/* Any bytes as a JIT's perf-PID.map, which must read the same whole and in pieces. */
#include "symbols/perf_map.h"

#include <glib.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    struct perf_map *whole = perf_map_new(), *pieced = perf_map_new();
    g_autofree char *text = g_strndup(size ? (const char *)bytes : "", size);
    perf_map_feed(whole, (const char *)bytes, size);
    for (size_t at = 0, piece; at < size; at += piece) {
        piece = MIN(size - at, bytes[at] + 1U);
        perf_map_feed(pieced, (const char *)bytes + at, piece);
    }
    for (const char *line = text; line; line = strchr(line + 1, '\n')) {
        uint64_t address = g_ascii_strtoull(line, NULL, 16);
        g_assert_cmpstr(perf_map_name(whole, address), ==, perf_map_name(pieced, address));
        if (!*line)
            break;
    }
    perf_map_free(whole);
    perf_map_free(pieced);
    return 0;
}

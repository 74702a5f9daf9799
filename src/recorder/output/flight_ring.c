#include "recorder/output/flight_ring.h"

#include <stdlib.h>
#include <string.h>

void flight_ring_begin_segment(struct flight_ring *ring, uint64_t now_ns)
{
    ring->segment_ns = now_ns;
    ring->segment_bytes = 0;
}

void flight_ring_add(struct flight_ring *ring, const uint8_t *chunk, size_t size)
{
    struct flight_chunk *kept = memory_resize(NULL, 1, sizeof *kept + size);
    kept->next = NULL;
    kept->segment_ns = ring->segment_ns;
    kept->size = size;
    memcpy(kept->bytes, chunk, size);
    *(ring->newest ? &ring->newest->next : &ring->oldest) = kept;
    ring->newest = kept;
    ring->bytes += sizeof *kept + size;
    ring->segment_bytes += size;
}

struct flight_chunk *flight_ring_take(struct flight_ring *ring)
{
    struct flight_chunk *taken = ring->oldest;
    if (!taken)
        return NULL;
    ring->oldest = taken->next;
    if (!ring->oldest)
        ring->newest = NULL;
    ring->bytes -= sizeof *taken + taken->size;
    return taken;
}

bool flight_ring_trim(struct flight_ring *ring, uint64_t needed_from_ns, size_t most_bytes)
{
    bool kept_all = true;
    while (ring->oldest && ring->oldest->segment_ns != ring->segment_ns) {
        const struct flight_chunk *after = ring->oldest;
        while (after && after->segment_ns == ring->oldest->segment_ns)
            after = after->next;
        bool needed = (after ? after->segment_ns : ring->segment_ns) > needed_from_ns;
        if (needed && ring->bytes <= most_bytes)
            break;
        kept_all = kept_all && !needed;
        while (ring->oldest != after)
            free(flight_ring_take(ring));
    }
    return kept_all;
}

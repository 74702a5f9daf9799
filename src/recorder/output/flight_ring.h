/* The flight recorder's memory: chunks of the raw stream, in segments that each begin with a
 * snapshot. Only whole segments are dropped, so what is left can always be read, and covers the
 * same time on every CPU. */
#ifndef STINT_RECORDER_OUTPUT_FLIGHT_RING_H
#define STINT_RECORDER_OUTPUT_FLIGHT_RING_H

#include "recorder/output/stream.h"

struct flight_chunk {
    struct flight_chunk *next;
    uint64_t segment_ns; /* when its segment began */
    size_t size;
    uint8_t bytes[];
};

/* Zeroed, it is empty. */
struct flight_ring {
    struct flight_chunk *oldest, *newest;
    size_t bytes;
    uint64_t segment_ns; /* of the segment that is being filled */
    size_t segment_bytes;
};

void flight_ring_begin_segment(struct flight_ring *ring, uint64_t now_ns);
void flight_ring_add(struct flight_ring *ring, const uint8_t *chunk, size_t size);

/* Drops the segments that ended by `needed_from_ns`, and then more until the ring has at most
 * `most_bytes`; never the one being filled. Returns false if it dropped one that was needed. */
bool flight_ring_trim(struct flight_ring *ring, uint64_t needed_from_ns, size_t most_bytes);

/* The oldest chunk, for free(); NULL if there is none. */
struct flight_chunk *flight_ring_take(struct flight_ring *ring);

#endif

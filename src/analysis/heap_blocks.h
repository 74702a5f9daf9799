/* One process's live blocks by address, in about 18 bytes each.
 *
 * An address has several blocks if an allocation is seen before the free that made room for it, or
 * that free is never seen. The oldest is its first. */
#ifndef STINT_ANALYSIS_HEAP_BLOCKS_H
#define STINT_ANALYSIS_HEAP_BLOCKS_H

#include "base/idmap.h"

#include <stdbool.h>

struct heap_block {
    uint64_t size, time_ns;
    uint32_t origin; /* an index into the heap's origins; 0 for no block */
    uint8_t reach;   /* an enum block_reach, if it was found not to be plainly reachable; or 0 */
};

/* Zeroed, it is empty. */
struct heap_blocks {
    struct idmap regions;
    struct idmap large_sizes; /* by address */
    struct idmap queues;      /* by address: a GQueue of the blocks after the first */
    uint64_t emptied_key;     /* of the region that is kept for now, although it may be empty */
};

/* Returns whether it is the first at its address. */
bool heap_blocks_add(struct heap_blocks *blocks, uint64_t address, struct heap_block block);

/* Removes and returns the first block at an address. `next` is set to the one in its place. */
struct heap_block heap_blocks_take(struct heap_blocks *blocks, uint64_t address,
                                   struct heap_block *next);

/* Sets the reach of the first block at an address, if there is one. */
void heap_blocks_set_reach(struct heap_blocks *blocks, uint64_t address, unsigned reach);

/* Calls `take` for the first block at each address. */
void heap_blocks_each(const struct heap_blocks *blocks,
                      void (*take)(void *context, struct heap_block block), void *context);

void heap_blocks_free(struct heap_blocks *blocks);

#endif

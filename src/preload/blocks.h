/* Where the heap's blocks are, in a byte of shadow for each 8 bytes. A block's bytes there are its
 * own, so keeping them takes no lock and no atomic instruction. */
#ifndef STINT_PRELOAD_BLOCKS_H
#define STINT_PRELOAD_BLOCKS_H

#include "preload/shadow.h"

#pragma GCC visibility push(hidden)

#define BLOCK_ALIGNMENT 8
/* From this size, a block may well be a mapping of its own, which goes when it is freed. */
#define BLOCK_LARGE_BYTES ((size_t)128 << 10)

enum block_flag {
    BLOCK_FREED = 0x20,   /* only a guarded block is known after that, while it is in quarantine */
    BLOCK_GUARDED = 0x40, /* checks/guards.c made it, and removes it */
};

struct block {
    uintptr_t start;
    size_t size;
    unsigned flags;
};

extern struct shadow blocks_shadow;

/* Whether some block could not be noted. */
extern bool blocks_are_missing;

void blocks_open(void);

static inline bool blocks_are_kept(void)
{
    return blocks_shadow.table;
}

/* The byte for `address`, or NULL. A guarded block may use those of its guard, for values below
 * BLOCK_GUARDED. */
static inline uint8_t *blocks_byte(uintptr_t address)
{
    uint8_t *chunk = shadow_find(&blocks_shadow, address);
    return chunk ? &chunk[SPAN_OFFSET(address) / BLOCK_ALIGNMENT] : NULL;
}

bool blocks_add(const struct block *block);
void blocks_remove(const struct block *block);
/* For a realloc() that has failed. */
void blocks_undo_remove(uintptr_t start);

/* The block that starts there. */
bool blocks_at(uintptr_t start, struct block *block);
/* The last that starts at or before `address`, by at most `most` bytes. */
bool blocks_before(uintptr_t address, size_t most, struct block *block);
/* The first that starts at or after it, by less than `most` bytes. */
bool blocks_after(uintptr_t address, size_t most, struct block *block);

/* Whether the allocator has had a block that began in these bytes, or a small one that covered
 * them. They are aligned, and in one span. */
bool blocks_have_been_in(uintptr_t address, size_t size);

#pragma GCC visibility pop

#endif

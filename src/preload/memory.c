#include "preload/internal.h"

#define LINE_BYTES 64
#define BLOCK_BYTES 8192

/* Small things are cut from the newest of these. */
union block {
    uint32_t used;
    char bytes[BLOCK_BYTES];
};

static union block *newest;

void *memory_take(size_t size)
{
    if (size > BLOCK_BYTES / 3)
        return system_map_private(size);
    uint32_t rounded = ((uint32_t)size + LINE_BYTES - 1) & -(uint32_t)LINE_BYTES;
    for (;;) {
        union block *block = SHARED(newest);
        uint32_t used = block ? SHARED(block->used) : BLOCK_BYTES;
        if (LINE_BYTES + used + rounded <= BLOCK_BYTES) {
            if (shared_replace(&block->used, used, used + rounded))
                return block->bytes + LINE_BYTES + used;
            continue;
        }
        union block *fresh = system_map_private(BLOCK_BYTES);
        if (!fresh)
            return NULL;
        if (!shared_replace_pointer(&newest, block, fresh))
            system_unmap(fresh, BLOCK_BYTES);
    }
}

void *memory_take_once(void *place, size_t size)
{
    void *volatile *kept = place;
    void *fresh = *kept ? NULL : memory_take(size);
    if (fresh && !shared_replace_pointer(place, NULL, fresh) && size > BLOCK_BYTES / 3)
        system_unmap(fresh, size);
    return *kept;
}

void *shelf_add(struct shelf *shelf, size_t item_size, uint32_t *index)
{
    do {
        *index = SHARED(shelf->count);
        unsigned part = 31 - (unsigned)__builtin_clz(*index / SHELF_FIRST_ITEMS + 1);
        if (part >= SHELF_PARTS ||
            !memory_take_once(&shelf->parts[part], (item_size * SHELF_FIRST_ITEMS) << part))
            return NULL;
    } while (!shared_replace(&shelf->count, *index, *index + 1));
    return shelf_at(shelf, item_size, *index);
}

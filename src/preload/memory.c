#include "preload/internal.h"

#define LINE_BYTES 64
#define BLOCK_BYTES 8192
#define SMALL_MOST (BLOCK_BYTES / 3)

struct mapping {
    void *start;
    size_t size;
    struct mapping *older;
};

/* Small things are cut from the newest of these. */
union block {
    struct {
        uint32_t used;
        struct mapping mapping;
    };
    char bytes[BLOCK_BYTES];
};

static union block *newest;
static struct mapping *mappings;

static void note_mapping(struct mapping *mapping, void *start, size_t size)
{
    if (!mapping)
        return;
    mapping->start = start;
    mapping->size = size;
    do
        mapping->older = SHARED(mappings);
    while (!shared_replace_pointer(&mappings, mapping->older, mapping));
}

void memory_each(void (*take)(uintptr_t start, size_t size))
{
    for (const struct mapping *each = SHARED(mappings); each; each = each->older)
        take((uintptr_t)each->start, each->size);
}

static void *take_small(size_t size)
{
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
        if (shared_replace_pointer(&newest, block, fresh))
            note_mapping(&fresh->mapping, fresh, BLOCK_BYTES);
        else
            system_unmap(fresh, BLOCK_BYTES);
    }
}

void *memory_take(size_t size)
{
    void *taken = NULL;
    return memory_take_once(&taken, size);
}

void *memory_take_once(void *place, size_t size)
{
    void *volatile *kept = place;
    void *fresh = *kept ? NULL : size > SMALL_MOST ? system_map_private(size) : take_small(size);
    const bool is_first = fresh && shared_replace_pointer(place, NULL, fresh);
    if (is_first && size > SMALL_MOST)
        note_mapping(take_small(sizeof(struct mapping)), fresh, size);
    else if (fresh && size > SMALL_MOST)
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

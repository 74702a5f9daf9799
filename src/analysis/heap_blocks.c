/* Each 64 KiB of addresses has an array in order of address. A freed block leaves its slot, since
 * allocators soon hand out the same address again, so slots seldom have to be moved. */
#include "analysis/heap_blocks.h"

#include <glib.h>
#include <string.h>

#define REGION_BITS 16
#define SIZE_ELSEWHERE UINT16_MAX

struct block_slot {
    uint64_t time_ns;
    uint32_t origin : 29; /* 0 while it is vacant */
    uint32_t reach : 3;
    uint16_t offset, size;
};

struct block_region {
    uint32_t count, capacity, live;
    struct block_slot slots[];
};

/* The place of the first slot whose offset is at least this one. */
static uint32_t place_in(const struct block_region *region, uint16_t offset)
{
    if (!region->count || region->slots[region->count - 1].offset < offset)
        return region->count;
    uint32_t first = 0;
    for (uint32_t left = region->count; left > 1; left -= left / 2)
        first += region->slots[first + left / 2 - 1].offset < offset ? left / 2 : 0;
    return first;
}

static struct block_region *grow(struct heap_blocks *blocks, uint64_t key,
                                 struct block_region *region)
{
    struct block_region head = region ? *region : (struct block_region){0};
    head.capacity += head.capacity / 4 + 2;
    region = g_realloc(region, sizeof head + head.capacity * sizeof(struct block_slot));
    *region = head;
    idmap_put(&blocks->regions, key, region);
    return region;
}

/* The slot of an address, which is a vacant one unless it has a block. */
static struct block_slot *slot_for(struct heap_blocks *blocks, uint64_t address)
{
    uint64_t key = address >> REGION_BITS;
    struct block_region *region = idmap_get(&blocks->regions, key);
    region = region ? region : grow(blocks, key, NULL);
    uint32_t place = place_in(region, (uint16_t)address);
    if (place < region->count && region->slots[place].offset == (uint16_t)address) {
        region->live += !region->slots[place].origin;
        return &region->slots[place];
    }
    if (place && !region->slots[place - 1].origin) {
        place--;
    } else {
        uint32_t vacant = place;
        while (vacant < region->count && region->slots[vacant].origin)
            vacant++;
        if (vacant == region->capacity)
            region = grow(blocks, key, region);
        region->count += vacant == region->count;
        memmove(&region->slots[place + 1], &region->slots[place],
                (vacant - place) * sizeof(struct block_slot));
    }
    region->live++;
    region->slots[place] = (struct block_slot){.offset = (uint16_t)address};
    return &region->slots[place];
}

static void fill(struct heap_blocks *blocks, uint64_t address, struct block_slot *slot,
                 struct heap_block block)
{
    *slot = (struct block_slot){block.time_ns, block.origin, block.reach, (uint16_t)address,
                                (uint16_t)MIN(block.size, SIZE_ELSEWHERE)};
    if (slot->size == SIZE_ELSEWHERE)
        idmap_put(&blocks->large_sizes, address, g_memdup2(&block.size, sizeof block.size));
}

static struct heap_block block_in(const struct heap_blocks *blocks, uint64_t address,
                                  const struct block_slot *slot)
{
    const uint64_t *large =
        slot->size == SIZE_ELSEWHERE ? idmap_get(&blocks->large_sizes, address) : NULL;
    return (struct heap_block){large ? *large : slot->size, slot->time_ns, slot->origin,
                               slot->reach};
}

bool heap_blocks_add(struct heap_blocks *blocks, uint64_t address, struct heap_block block)
{
    struct block_slot *slot = slot_for(blocks, address);
    if (!slot->origin) {
        fill(blocks, address, slot, block);
        return true;
    }
    GQueue *queue = idmap_get(&blocks->queues, address);
    if (!queue)
        idmap_put(&blocks->queues, address, queue = g_queue_new());
    g_queue_push_tail(queue, g_memdup2(&block, sizeof block));
    return false;
}

/* The latest region to be emptied is kept, or a lone block would make and free one every time. */
static void note_emptied(struct heap_blocks *blocks, uint64_t key)
{
    const struct block_region *earlier =
        key == blocks->emptied_key ? NULL : idmap_get(&blocks->regions, blocks->emptied_key);
    if (earlier && !earlier->live)
        g_free(idmap_remove(&blocks->regions, blocks->emptied_key));
    blocks->emptied_key = key;
}

/* NULL unless the address has a block. */
static struct block_slot *live_slot(struct block_region *region, uint64_t address)
{
    uint32_t place = region ? place_in(region, (uint16_t)address) : 0;
    if (!region || place == region->count || region->slots[place].offset != (uint16_t)address)
        return NULL;
    return region->slots[place].origin ? &region->slots[place] : NULL;
}

void heap_blocks_set_reach(struct heap_blocks *blocks, uint64_t address, unsigned reach)
{
    struct block_slot *slot =
        live_slot(idmap_get(&blocks->regions, address >> REGION_BITS), address);
    if (slot)
        slot->reach = reach;
}

struct heap_block heap_blocks_take(struct heap_blocks *blocks, uint64_t address,
                                   struct heap_block *next)
{
    struct block_region *region = idmap_get(&blocks->regions, address >> REGION_BITS);
    struct block_slot *slot = live_slot(region, address);
    *next = (struct heap_block){0};
    if (!slot)
        return *next;
    struct heap_block block = block_in(blocks, address, slot);
    if (slot->size == SIZE_ELSEWHERE)
        g_free(idmap_remove(&blocks->large_sizes, address));
    GQueue *queue = idmap_get(&blocks->queues, address);
    if (queue) {
        g_autofree struct heap_block *second = g_queue_pop_head(queue);
        fill(blocks, address, slot, *next = *second);
        if (!queue->length)
            g_queue_free(idmap_remove(&blocks->queues, address));
        return block;
    }
    slot->origin = 0;
    if (!--region->live)
        note_emptied(blocks, address >> REGION_BITS);
    return block;
}

void heap_blocks_each(const struct heap_blocks *blocks,
                      void (*take)(void *context, struct heap_block block), void *context)
{
    for (size_t at = 0; at < blocks->regions.capacity; at++) {
        const struct block_region *region = blocks->regions.slots[at].value;
        uint64_t start = blocks->regions.slots[at].key << REGION_BITS;
        for (uint32_t i = 0; region && i < region->count; i++)
            if (region->slots[i].origin)
                take(context, block_in(blocks, start + region->slots[i].offset, &region->slots[i]));
    }
}

static void free_queue(void *queue)
{
    g_queue_free_full(queue, g_free);
}

void heap_blocks_free(struct heap_blocks *blocks)
{
    idmap_free(&blocks->regions, g_free);
    idmap_free(&blocks->large_sizes, g_free);
    idmap_free(&blocks->queues, free_queue);
}

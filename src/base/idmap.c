#include "base/idmap.h"

#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

/* For callers that are compiled for size. */
extern inline size_t idmap_home(const struct idmap *map, uint64_t key);
extern inline struct idmap_slot *idmap_slot_of(const struct idmap *map, uint64_t key);
extern inline void *idmap_get(const struct idmap *map, uint64_t key);

static void rebuild(struct idmap *map, size_t capacity)
{
    struct idmap old = *map;
    map->slots = memory_new(capacity, sizeof *map->slots);
    map->capacity = capacity;
    for (size_t i = 0; i < old.capacity; i++)
        if (old.slots[i].value)
            *idmap_slot_of(map, old.slots[i].key) = old.slots[i];
    free(old.slots);
}

void idmap_put(struct idmap *map, uint64_t key, void *value)
{
    if (map->count * 2 >= map->capacity)
        rebuild(map, map->capacity ? map->capacity * 2 : 16);
    struct idmap_slot *slot = idmap_slot_of(map, key);
    map->count += !slot->value;
    slot->key = key;
    slot->value = value;
}

void *idmap_remove(struct idmap *map, uint64_t key)
{
    struct idmap_slot *slot = map->count ? idmap_slot_of(map, key) : NULL;
    if (!slot || !slot->value)
        return NULL;
    void *value = slot->value;
    size_t mask = map->capacity - 1;
    size_t hole = (size_t)(slot - map->slots);
    /* Pull back each later entry of the run that would otherwise be cut off from its home. */
    for (size_t at = (hole + 1) & mask; map->slots[at].value; at = (at + 1) & mask) {
        if (((at - idmap_home(map, map->slots[at].key)) & mask) >= ((at - hole) & mask)) {
            map->slots[hole] = map->slots[at];
            hole = at;
        }
    }
    map->slots[hole].value = NULL;
    map->count--;
    return value;
}

void idmap_remove_if(struct idmap *map, int (*drop)(void *value, void *context), void *context)
{
    size_t before = map->count;
    for (size_t i = 0; i < map->capacity; i++) {
        if (map->slots[i].value && drop(map->slots[i].value, context)) {
            map->slots[i].value = NULL;
            map->count--;
        }
    }
    if (map->count != before)
        rebuild(map, map->capacity);
}

void idmap_free(struct idmap *map, void (*free_value)(void *))
{
    for (size_t i = 0; free_value && i < map->capacity; i++)
        if (map->slots[i].value)
            free_value(map->slots[i].value);
    free(map->slots);
    memset(map, 0, sizeof *map);
}

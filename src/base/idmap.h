/* A map from integers (thread ids, addresses) to pointers, for boards and for per-event look-ups.
 * Zeroed, it is empty. It does not own the values, and none of them may be NULL. */
#ifndef STINT_BASE_IDMAP_H
#define STINT_BASE_IDMAP_H

#include "format/inline.h"

#include <stddef.h>
#include <stdint.h>

struct idmap_slot {
    uint64_t key;
    void *value;
};

struct idmap {
    struct idmap_slot *slots;
    size_t capacity; /* a power of two, or 0 */
    size_t count;
};

SHARED_INLINE size_t idmap_home(const struct idmap *map, uint64_t key)
{
    uint32_t mixed = ((uint32_t)key ^ (uint32_t)(key >> 32) * 0x85ebca6bU) * 0x9e3779b1U;
    return (mixed ^ mixed >> 15) & (map->capacity - 1);
}

/* The slot that holds `key`, or the free one where it would go. */
SHARED_INLINE struct idmap_slot *idmap_slot_of(const struct idmap *map, uint64_t key)
{
    size_t at = idmap_home(map, key);
    while (map->slots[at].value && map->slots[at].key != key)
        at = (at + 1) & (map->capacity - 1);
    return &map->slots[at];
}

SHARED_INLINE void *idmap_get(const struct idmap *map, uint64_t key)
{
    return map->count ? idmap_slot_of(map, key)->value : NULL;
}

/* Adds or replaces. */
void idmap_put(struct idmap *map, uint64_t key, void *value);
/* Returns the value that was removed, or NULL. */
void *idmap_remove(struct idmap *map, uint64_t key);
/* Removes the entries that `drop` accepts; it may free them. */
void idmap_remove_if(struct idmap *map, int (*drop)(void *value, void *context), void *context);
/* Empties the map, passing each value to `free_value` unless that is NULL. */
void idmap_free(struct idmap *map, void (*free_value)(void *));

/* Runs a statement with `item`, a declared pointer, set to each value. Do not add or remove. */
#define IDMAP_EACH(map, item)                                            \
    for (size_t item##_at = 0; item##_at < (map)->capacity; item##_at++) \
        if (((item) = (map)->slots[item##_at].value) != NULL)

#endif

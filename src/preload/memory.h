/* The library's private memory.
 *
 * mlockall() counts all that is mapped, touched or not, so nothing is reserved ahead: each table
 * starts small and grows with the program. Nothing is ever freed, so no reader needs a lock. */
#ifndef STINT_PRELOAD_MEMORY_H
#define STINT_PRELOAD_MEMORY_H

#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(hidden)

/* Zeroed and aligned to a cache line; or NULL. */
void *memory_take(size_t size);

/* The same, kept in `*place`, where the first thread to ask puts it for all. */
void *memory_take_once(void *place, size_t size);

/* Gives `take` each mapping that those have made. */
void memory_each(void (*take)(uintptr_t start, size_t size));

#define SHELF_FIRST_ITEMS 4
#define SHELF_PARTS 14
#define SHELF_MOST_ITEMS (SHELF_FIRST_ITEMS * ((1 << SHELF_PARTS) - 1))

/* An array whose items never move: each of its parts is twice as large as the one before. */
struct shelf {
    char *parts[SHELF_PARTS];
    uint32_t count;
};

/* A new, zeroed item and its index; or NULL. */
void *shelf_add(struct shelf *shelf, size_t item_size, uint32_t *index);

/* An index below the count may still give NULL. */
static inline void *shelf_at(const struct shelf *shelf, size_t item_size, uint32_t index)
{
    unsigned part = 31 - (unsigned)__builtin_clz(index / SHELF_FIRST_ITEMS + 1);
    char *items = *(char *const volatile *)&shelf->parts[part];
    return items ? items + (index - SHELF_FIRST_ITEMS * ((1U << part) - 1)) * item_size : NULL;
}

#pragma GCC visibility pop

#endif

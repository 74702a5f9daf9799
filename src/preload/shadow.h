/* Memory that describes the program's memory: a chunk for each 64 KB of addresses, made when it is
 * first needed. Chunks are never freed, so no reader needs a lock. All shadows share one limit. */
#ifndef STINT_PRELOAD_SHADOW_H
#define STINT_PRELOAD_SHADOW_H

#include "preload/preload.h"

#pragma GCC visibility push(hidden)

#define SPAN_BITS 16
#define SPAN_BYTES ((uintptr_t)1 << SPAN_BITS)
#define SPAN_OFFSET(address) ((address) & (SPAN_BYTES - 1))
#define SHADOW_TABLE_SIZE 65536

/* With 32-bit addresses `table` has the chunks; with 64, a table of them for each 4 GB. */
struct shadow {
    void **table; /* NULL until it is opened */
    uint32_t chunk_bytes;
};

bool shadow_open(struct shadow *shadow, uint32_t chunk_bytes);

/* The chunk of an open shadow; or NULL if it has not been made. */
static inline void *shadow_find(const struct shadow *shadow, uintptr_t address)
{
    void **table = shadow->table;
#if __SIZEOF_POINTER__ == 8
    if (UNLIKELY(!(table = table[(uint16_t)(address >> 32)])))
        return NULL;
#endif
    return table[(uint32_t)address >> SPAN_BITS];
}

void *shadow_add(struct shadow *shadow, uintptr_t address);

/* The chunk, which starts zeroed; or NULL at the limit. */
static inline void *shadow_make(struct shadow *shadow, uintptr_t address)
{
    void *chunk = shadow_find(shadow, address);
    return LIKELY(chunk) ? chunk : shadow_add(shadow, address);
}

/* The first chunk at or after `*address`, which moves to the start of a later span; or NULL. */
void *shadow_next(const struct shadow *shadow, uintptr_t *address);

/* As memory_take(), but within the limit. */
void *shadow_take(size_t size);

/* For going through a range a span at a time: how much of it is in the first. */
static inline size_t span_part(uintptr_t address, size_t size)
{
    const size_t rest = SPAN_BYTES - SPAN_OFFSET(address);
    return size < rest ? size : rest;
}

#pragma GCC visibility pop

#endif

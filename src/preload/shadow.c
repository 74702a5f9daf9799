#include "preload/shadow.h"

#include "preload/checks.h"
#include "preload/internal.h"

#define TABLE_BYTES (SHADOW_TABLE_SIZE * sizeof(void *))
#define UNIT_BYTES 64

static uint32_t taken_units;

static bool charge(size_t size)
{
    const uint32_t units = (uint32_t)((size + UNIT_BYTES - 1) / UNIT_BYTES);
    const uint64_t most = (uint64_t)preload_process.area->check_memory_mb * (1 << 20) / UNIT_BYTES;
    if ((uint64_t)SHARED(taken_units) + units > most) {
        checks_note(CHECK_OUT_OF_MEMORY);
        return false;
    }
    shared_add(&taken_units, units);
    return true;
}

static void *noting_failure(void *taken)
{
    if (!taken)
        checks_note(CHECK_OUT_OF_MEMORY);
    return taken;
}

void *shadow_take(size_t size)
{
    return charge(size) ? noting_failure(memory_take(size)) : NULL;
}

/* Little of a table is ever touched, so none counts towards the limit. */
bool shadow_open(struct shadow *shadow, uint32_t chunk_bytes)
{
    shadow->chunk_bytes = chunk_bytes;
    return noting_failure(memory_take_once(&shadow->table, TABLE_BYTES));
}

void *shadow_add(struct shadow *shadow, uintptr_t address)
{
    void **table = shadow->table;
    if (!charge(shadow->chunk_bytes))
        return NULL;
#if __SIZEOF_POINTER__ == 8
    if (!(table = noting_failure(memory_take_once(&table[(uint16_t)(address >> 32)], TABLE_BYTES))))
        return NULL;
#endif
    return noting_failure(
        memory_take_once(&table[(uint32_t)address >> SPAN_BITS], shadow->chunk_bytes));
}

void *shadow_next(const struct shadow *shadow, uintptr_t *address)
{
    const uint64_t limit = (uint64_t)1 << (__SIZEOF_POINTER__ == 8 ? 48 : 32);
    for (uint64_t at = *address; at < limit; at = (at | (SPAN_BYTES - 1)) + 1) {
        void *chunk = shadow_find(shadow, (uintptr_t)at);
        if (chunk) {
            *address = (uintptr_t)at;
            return chunk;
        }
        if (__SIZEOF_POINTER__ == 8 && !shadow->table[at >> 32])
            at |= UINT32_MAX;
    }
    return NULL;
}

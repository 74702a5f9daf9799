#include "preload/checks/owners.h"

#define GRAIN_BYTES 16

/* An owner for each grain, and one for each span that a block covers whole. */
static struct shadow grains, spans;

bool owners_start(void)
{
    return shadow_open(&grains, SPAN_BYTES / GRAIN_BYTES * sizeof(uint16_t)) &&
           shadow_open(&spans, sizeof(uint16_t));
}

static void fill(uintptr_t address, size_t size, uint16_t owner)
{
    for (size_t part; size; address += part, size -= part) {
        part = span_part(address, size);
        struct shadow *shadow = part == SPAN_BYTES ? &spans : &grains;
        uint16_t *owners = owner ? shadow_make(shadow, address) : shadow_find(shadow, address);
        const size_t last = shadow == &spans ? 0 : SPAN_OFFSET(address + part - 1) / GRAIN_BYTES;
        for (size_t i = SPAN_OFFSET(address) / GRAIN_BYTES; owners && i <= last; i++)
            owners[i] = owner;
    }
}

void owners_set(uintptr_t start, size_t size, uint32_t stack)
{
    fill(start, size, stack && stack < OWNER_UNKNOWN ? (uint16_t)stack : OWNER_UNKNOWN);
}

void owners_clear(uintptr_t start, size_t size)
{
    fill(start, size, 0);
}

unsigned owners_at(uintptr_t address)
{
    const uint16_t *owners = shadow_find(&grains, address);
    if (owners && owners[SPAN_OFFSET(address) / GRAIN_BYTES])
        return owners[SPAN_OFFSET(address) / GRAIN_BYTES];
    owners = shadow_find(&spans, address);
    return owners ? *owners : 0;
}

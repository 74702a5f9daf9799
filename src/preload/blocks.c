/* A block's first byte is   1 G F M s s s s   Guarded, Freed, More, and the low bits of its size;
 * while M is set, next comes 0 1 M s s s s s. A block is always long enough to own those.
 * A first byte with F and not G is a tombstone: it only says that the place is the allocator's. */
#include "preload/blocks.h"

#define STARTS 0x80
#define FIRST_BITS 4
#define CONTINUES 0x40
#define LATER_BITS 5
#define TOMBSTONE (STARTS | BLOCK_FREED)
#define PAGE_BYTES 4096
/* No size takes the bytes of more addresses than this. */
#define SIZE_REACH (16 * BLOCK_ALIGNMENT)

struct shadow blocks_shadow;
bool blocks_are_missing;

void blocks_open(void)
{
    shadow_open(&blocks_shadow, SPAN_BYTES / BLOCK_ALIGNMENT);
}

static inline uint8_t *make_byte(uintptr_t address)
{
    uint8_t *chunk = shadow_make(&blocks_shadow, address);
    return chunk ? &chunk[SPAN_OFFSET(address) / BLOCK_ALIGNMENT] : NULL;
}

static inline unsigned low_digit(size_t size, unsigned bits)
{
    return (size & ((1U << bits) - 1)) | (size >> bits ? 1U << bits : 0);
}

bool blocks_add(const struct block *block)
{
    uintptr_t at = block->start;
    uint8_t *first = at % BLOCK_ALIGNMENT ? NULL : make_byte(at);
    uint8_t *byte = first;
    for (size_t rest = block->size >> FIRST_BITS; byte && rest; rest >>= LATER_BITS) {
        at += BLOCK_ALIGNMENT;
        if ((byte = SPAN_OFFSET(at) ? byte + 1 : make_byte(at)))
            *byte = (uint8_t)(CONTINUES | low_digit(rest, LATER_BITS));
    }
    if (!byte) {
        blocks_are_missing = true;
        return false;
    }
    SHARED(*first) = (uint8_t)(STARTS | block->flags | low_digit(block->size, FIRST_BITS));
    return true;
}

void blocks_remove(const struct block *block)
{
    uint8_t *first = blocks_byte(block->start);
    const unsigned digit = low_digit(block->size, FIRST_BITS);
    if (block->size >= BLOCK_LARGE_BYTES) {
        *first = (uint8_t)digit;
        return;
    }
    *first = (uint8_t)(TOMBSTONE | digit);
    for (size_t at = PAGE_BYTES; at < block->size + PAGE_BYTES && block->size > SIZE_REACH;
         at += PAGE_BYTES) {
        uint8_t *byte = make_byte(block->start + (at < block->size ? at : block->size - 1));
        if (byte)
            *byte = TOMBSTONE;
    }
}

void blocks_undo_remove(uintptr_t start)
{
    uint8_t *first = blocks_byte(start);
    if (first && *first && !(*first & BLOCK_GUARDED))
        *first = (uint8_t)((*first & ~BLOCK_FREED) | STARTS);
}

static inline bool starts_block(unsigned byte)
{
    return byte & STARTS && (byte & (BLOCK_GUARDED | BLOCK_FREED)) != BLOCK_FREED;
}

bool blocks_at(uintptr_t start, struct block *block)
{
    const uint8_t *byte = start % BLOCK_ALIGNMENT ? NULL : blocks_byte(start);
    unsigned value = byte ? SHARED(*byte) : 0;
    if (!starts_block(value))
        return false;
    *block = (struct block){start, value & ((1U << FIRST_BITS) - 1),
                            value & (BLOCK_GUARDED | BLOCK_FREED)};
    bool has_more = value >> FIRST_BITS & 1;
    for (unsigned shift = FIRST_BITS; has_more; shift += LATER_BITS) {
        start += BLOCK_ALIGNMENT;
        byte = SPAN_OFFSET(start) ? byte + 1 : blocks_byte(start);
        /* Another thread may be giving the place to a new block. */
        if (!byte || shift >= 8 * sizeof(size_t))
            return false;
        value = SHARED(*byte);
        block->size |= (size_t)(value & ((1U << LATER_BITS) - 1)) << shift;
        has_more = value >> LATER_BITS & 1;
    }
    return true;
}

bool blocks_before(uintptr_t address, size_t most, struct block *block)
{
    for (uintptr_t at = address & -(uintptr_t)BLOCK_ALIGNMENT; at && address - at <= most;
         at -= BLOCK_ALIGNMENT) {
        const uint8_t *byte = blocks_byte(at);
        if (byte && starts_block(*byte) && blocks_at(at, block))
            return true;
        if (!byte && !(at &= -SPAN_BYTES))
            break;
    }
    return false;
}

bool blocks_after(uintptr_t address, size_t most, struct block *block)
{
    uintptr_t at = (address + BLOCK_ALIGNMENT - 1) & -(uintptr_t)BLOCK_ALIGNMENT;
    for (const uint8_t *chunk; at >= address && (chunk = shadow_next(&blocks_shadow, &at));) {
        do {
            if (at - address >= most)
                return false;
            if (starts_block(chunk[SPAN_OFFSET(at) / BLOCK_ALIGNMENT]) && blocks_at(at, block))
                return true;
            at += BLOCK_ALIGNMENT;
        } while (SPAN_OFFSET(at));
        if (!at)
            break;
    }
    return false;
}

bool blocks_have_been_in(uintptr_t address, size_t size)
{
    const uint8_t *bytes = blocks_byte(address);
    for (size_t i = 0; bytes && i < size / BLOCK_ALIGNMENT; i++)
        if (bytes[i] & STARTS)
            return true;
    return false;
}

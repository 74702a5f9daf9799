/* Finds accesses outside a heap block, to a freed one, and to what was never written.
 *
 * Each byte has two bits of state. The kernel and libraries that were not rebuilt write unseen, so
 * a new block is also filled with a pattern: a byte is unwritten only while it still has that. */
#ifndef STINT_PRELOAD_CHECKS_ACCESSES_H
#define STINT_PRELOAD_CHECKS_ACCESSES_H

#include "preload/blocks.h"
#include "preload/checks/checker.h"

#pragma GCC visibility push(hidden)

/* An access needs a closer look if a state has its low bit. */
enum byte_state {
    BYTE_PLAIN,
    BYTE_UNWRITTEN,
    BYTE_WRITTEN_UNSEEN,
    BYTE_FORBIDDEN,
};

#define STATES_IN_BYTE 4
#define STATE_LOW_BITS 0x55555555U

/* By the address. In either byte order it is no text, no small integer and no likely pointer; as a
 * real number it is so small that any sum changes it; and its low bits carry when it is counted up.
 */
extern const union pattern {
    uint8_t bytes[4];
    uint32_t word;
} accesses_pattern;

extern struct shadow accesses_shadow;
/* How many threads are following a value to see whether it is only copied. */
extern uint32_t accesses_followers;

bool accesses_start(void);

/* The states of the `size` bytes at `address`, which are in one byte of shadow or fill several. */
ALWAYS_INLINE uint32_t states_at(const uint8_t *chunk, uintptr_t address, size_t size)
{
    const uint8_t *states = &chunk[SPAN_OFFSET(address) / STATES_IN_BYTE];
    if (size < STATES_IN_BYTE)
        return *states & ((1U << 2 * size) - 1) << 2 * (address % STATES_IN_BYTE);
    return size == 4 ? *states : size == 8 ? *(const uint16_t *)states : *(const uint32_t *)states;
}

void accesses_check(struct checker *checker, struct access access);
/* The same, for one load or store of rebuilt code. */
void accesses_check_slowly(uintptr_t address, uintptr_t site, size_t size, enum use use);

ALWAYS_INLINE void accesses_check_plain(uintptr_t address, size_t size, enum use use,
                                        uintptr_t site)
{
    uint8_t *chunk = shadow_find(&accesses_shadow, address);
    struct checker *checker = use == USE_WRITE ? checker_at_hand() : NULL;
    if (checker) {
        checker->stored_at = address;
        checker->store_site = site;
    }
    if (LIKELY(!(address % size | SHARED(accesses_followers)) && (checker || use != USE_WRITE))) {
        const uint32_t states = chunk ? states_at(chunk, address, size) : 0;
        const uint32_t low_bits = states & STATE_LOW_BITS;
        if (LIKELY(!low_bits))
            return;
        if (use == USE_WRITE && !(states >> 1 & low_bits)) {
            uint8_t *place = &chunk[SPAN_OFFSET(address) / STATES_IN_BYTE];
            if (size <= STATES_IN_BYTE)
                *place &= (uint8_t)~low_bits;
            else if (size == 8)
                *(uint16_t *)place &= (uint16_t)~low_bits;
            else
                *(uint32_t *)place &= ~low_bits;
            return;
        }
    }
    accesses_check_slowly(address, site, size, use);
}

/* After the write of `to` has been checked: what was unwritten at `from` is so at `to`. */
void accesses_copy(uintptr_t to, uintptr_t from, size_t size);
/* The compiler's copy of a structure is a write and then a read, from nearly the same site. */
void accesses_pair_ranges(struct checker *checker, struct access access);
/* Reports it if the two overlap. */
void accesses_check_overlap(struct access to, uintptr_t from, size_t from_size);

/* Ends the following of values, before their copies can vanish or the thread waits. */
void accesses_settle(struct checker *checker);
void accesses_settle_busy(struct checker *checker);

void accesses_set(uintptr_t address, size_t size, enum byte_state state);
bool accesses_is_forbidden(uintptr_t address);

/* Writes a finding at `address`, unless a like one has been. `block` may be NULL. The thread must
 * not be busy. */
bool accesses_report(struct access access, uintptr_t address, enum access_fault fault,
                     unsigned flags, const struct block *block);

/* guards.c: the allocator that puts guards around blocks, and keeps freed ones for a while. */

/* False if the program's allocator cannot be stood in for. */
bool guards_start(void);
void guards_begin_child(void);
void guards_note_stack(uintptr_t start, uint32_t stack);
/* The guarded block that has `address` in it or in its guards. */
bool guards_find(uintptr_t address, struct block *block);
/* Each gives a stack's id, or 0. */
uint32_t guards_allocated_at(const struct block *block);
uint32_t guards_freed_at(const struct block *block);
/* A bad write to it has been reported, so the damage need not be. */
void guards_excuse(const struct block *block);
/* Looks for damage to every block. */
void guards_check_all(struct checker *checker);

#pragma GCC visibility pop

#endif

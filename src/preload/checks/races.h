/* Finds two accesses to the same byte, one of them a write, that nothing orders.
 *
 * Each 8 bytes have two cells, which remember earlier accesses:
 *
 *     epoch (32) | site | check | locks held (2) | nearby | atomic | writes | which bytes (8)
 *
 * They are read and written with no lock. On a 32-bit CPU that takes two steps, so `check` repeats
 * part of the epoch, and a cell that two threads have each written half of is passed over. */
#ifndef STINT_PRELOAD_CHECKS_RACES_H
#define STINT_PRELOAD_CHECKS_RACES_H

#include "preload/checks/clocks.h"

#pragma GCC visibility push(hidden)

#define GRANULE_BYTES 8

#define CELL_BYTES 0xffU
#define CELL_WRITES (1U << 8)
#define CELL_ATOMIC (1U << 9)
#define CELL_NEARBY (1U << 10) /* it stands for accesses at several sites */
#define CELL_HELD_SHIFT 11
#define CELL_HELD_MOST 3U
#define CELL_CHECK_SHIFT 13
#define CELL_CHECK_BITS (__SIZEOF_POINTER__ == 8 ? 0 : 4)
#define CELL_SITE_SHIFT (CELL_CHECK_SHIFT + CELL_CHECK_BITS)
#define CELL_EPOCH ((uint64_t)UINT32_MAX << 32)

struct granule {
    uint64_t cells[2];
};

extern struct shadow races_shadow;

static inline uint32_t cell_marks(uint32_t epoch, uint32_t held)
{
    return (held < CELL_HELD_MOST ? held : CELL_HELD_MOST) << CELL_HELD_SHIFT |
           (SLOT_OF(epoch) & ((1U << CELL_CHECK_BITS) - 1)) << CELL_CHECK_SHIFT;
}

bool races_start(void);

/* `kind` is of CELL_WRITES and CELL_ATOMIC. */
void races_check_range(struct checker *checker, uintptr_t address, size_t size, uint32_t kind,
                       uintptr_t site);
/* The same, for an access of rebuilt code whose thread and first granule are at hand. */
void races_check_granule(uintptr_t address, uintptr_t site, struct checker *checker,
                         struct granule *granule, size_t size, uint32_t kind);
/* The same, where either is not. */
void races_check_slowly(uintptr_t address, uintptr_t site, size_t size, uint32_t kind);

/* A cell of this epoch that has every byte written. Its other bits are those of no real cell. */
static inline uint64_t cell_present(uint32_t epoch)
{
    return (uint64_t)epoch << 32 | (UINT32_MAX & ~CELL_ATOMIC);
}

/* For reads and writes, each size's power of two, and each offset in a granule: the bits in which a
 * cell must be like cell_present() to stand for the access. */
extern const uint64_t races_compared[2][4][GRANULE_BYTES];

/* Most accesses repeat one that the thread has made in the same epoch, and so tell nothing new. */
ALWAYS_INLINE void races_check(uintptr_t address, size_t size, uint32_t kind, uintptr_t site)
{
    struct checker *checker = checker_at_hand();
    struct granule *granule = shadow_find(&races_shadow, address);
    if (UNLIKELY(!checker || !granule)) {
        races_check_slowly(address, site, size, kind);
        return;
    }
    granule += SPAN_OFFSET(address) / GRANULE_BYTES;
    const uint64_t compared =
        races_compared[kind != 0][__builtin_ctz(size)][address % GRANULE_BYTES];
    const uint64_t present = checker->present;
    if ((SHARED(granule->cells[0]) ^ present) & compared &&
        (SHARED(granule->cells[1]) ^ present) & compared)
        races_check_granule(address, site, checker, granule, size, kind);
}

/* A block is about to be freed, which counts as writing it. */
void races_free(struct checker *checker, uintptr_t start, size_t size, uintptr_t site);
/* The memory is new, whatever was there before. */
void races_forget(uintptr_t address, size_t size);

#pragma GCC visibility pop

#endif

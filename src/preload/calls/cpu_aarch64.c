#include "preload/calls/cpu.h"

#ifdef __aarch64__

#define BRANCH 0x14000000U
#define BRANCH_BITS 28
/* The smallest that the architecture is built with. */
#define CACHE_LINE_BYTES 16

uintptr_t cpu_reach_bytes(bool has_thumb)
{
    (void)has_thumb;
    return 128 << 20;
}

static bool emit_jump(struct emitter *code, uintptr_t from, uintptr_t to)
{
    emit_32(code, BRANCH | bits((uint32_t)(to - from), 27, 2));
    return reaches(from, to, BRANCH_BITS);
}

/* How many bits, from bit 5, a conditional branch has for its distance; 0 if it is none. */
static unsigned condition_distance_bits(uint32_t word)
{
    if (word >> 24 == 0x54 || bits(word, 30, 25) == 0x1a) /* b.cond, and cbz */
        return 19;
    return bits(word, 30, 25) == 0x1b ? 14 : 0; /* tbz */
}

/* 0 unless it is a branch by a distance that does not link. */
static uintptr_t branch_target(uintptr_t address)
{
    const uint32_t word = word_at(address);
    const unsigned width = condition_distance_bits(word);
    if (word >> 26 == BRANCH >> 26)
        return moved_by(address, word << 2, BRANCH_BITS);
    return width ? moved_by(address, word >> 5 << 2, width + 2) : 0;
}

static void emit_load(struct emitter *code, uint32_t target, uint64_t value)
{
    emit_32(code, 0xd2800000 | (uint32_t)(value & 0xffff) << 5 | target); /* movz */
    for (uint32_t part = 1; part < 4; part++)                             /* movk */
        emit_32(code,
                0xf2800000 | part << 21 | (uint32_t)(value >> 16 * part & 0xffff) << 5 | target);
}

static enum patch_refusal move(struct emitter *code, uintptr_t address)
{
    const uint32_t word = word_at(address);
    const unsigned width = condition_distance_bits(word);
    const bool links = word >> 26 == 0x25 || (word & 0xfee00000) == 0xd6200000;
    const bool loads_constant = (word & 0x3b000000) == 0x18000000;
    if (links || loads_constant)
        return PATCH_UNMOVABLE;
    if (width) {
        emit_32(code, (word & ~(((1U << width) - 1) << 5)) | 2 << 5); /* to the jump */
        emit_32(code, BRANCH | 2);                                    /* over it */
    }
    if (branch_target(address))
        return emit_jump(code, here(code), branch_target(address)) ? PATCH_POSSIBLE
                                                                   : PATCH_OUT_OF_REACH;
    if (bits(word, 28, 24) == 0x10) { /* adr and adrp */
        const uintptr_t distance = moved_by(0, bits(word, 23, 5) << 2 | bits(word, 30, 29), 21);
        emit_load(code, bits(word, 4, 0),
                  bit(word, 31) ? (address & -4096UL) + (distance << 12) : address + distance);
    } else {
        emit_32(code, word);
    }
    return PATCH_POSSIBLE;
}

enum patch_refusal cpu_make_slot(const struct candidate *function, struct emitter *code,
                                 struct emitter *jump)
{
    if (function->size < 4 || function->start % 4)
        return PATCH_TOO_SHORT;
    if (!emit_jump(jump, function->start, here(code)))
        return PATCH_OUT_OF_REACH;
    emit_32(code, 0xaa1e03f1); /* mov x17, x30 */
    const uint32_t to_glue = (uint32_t)((uintptr_t)&function->slot->glue - here(code));
    emit_32(code, 0x58000010 | bits(to_glue, 20, 2) << 5); /* ldr x16, glue */
    emit_32(code, 0xd63f0200);                             /* blr x16 */
    enum patch_refusal refusal = move(code, function->start);
    return refusal || emit_jump(code, here(code), function->start + 4) ? refusal
                                                                       : PATCH_OUT_OF_REACH;
}

void cpu_find_branches(struct candidates *candidates, uintptr_t start, uintptr_t end, bool is_thumb)
{
    (void)is_thumb;
    for (uintptr_t at = (start + 3) & ~3UL; at + 4 <= end; at += 4)
        if (branch_target(at))
            candidates_note_branch(candidates, at, branch_target(at));
}

void cpu_flush(uintptr_t start, uintptr_t end)
{
    start &= -(uintptr_t)CACHE_LINE_BYTES;
    for (uintptr_t at = start; at < end; at += CACHE_LINE_BYTES)
        __asm__ volatile("dc cvau, %0" : : "r"(at) : "memory");
    __asm__ volatile("dsb ish" ::: "memory");
    for (uintptr_t at = start; at < end; at += CACHE_LINE_BYTES)
        __asm__ volatile("ic ivau, %0" : : "r"(at) : "memory");
    __asm__ volatile("dsb ish; isb" ::: "memory");
}

bool cpu_returns_from_signal(const uint8_t *code)
{
    return word_at((uintptr_t)code + 4) == 0xd4000001; /* svc 0 */
}

#endif

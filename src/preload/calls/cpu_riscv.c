/* RV64. Far jumps go through t1, which a linker's stub may change at any call. */
#include "preload/calls/cpu.h"

#ifdef __riscv

#define OP_ADD_TO_PC 0x17U
#define OP_BRANCH 0x63U
#define OP_JUMP_TO_REGISTER 0x67U
#define OP_JUMP 0x6fU
#define T1 6U
#define JUMP_BITS 21

struct instruction {
    uint32_t word;
    unsigned size;
    uintptr_t target; /* of a branch or jump that does not link; else 0 */
    uint32_t test;    /* for a branch: one with its condition and no distance */
};

uintptr_t cpu_reach_bytes(bool has_thumb)
{
    (void)has_thumb;
    return 1 << 20;
}

static void decode_compressed(struct instruction *it, uintptr_t address)
{
    const uint32_t half = it->word;
    if ((half & 0xe003) == 0xa001) { /* c.j */
        it->target =
            moved_by(address,
                     bits(half, 12, 12) << 11 | bits(half, 11, 11) << 4 | bits(half, 10, 9) << 8 |
                         bits(half, 8, 8) << 10 | bits(half, 7, 7) << 6 | bits(half, 6, 6) << 7 |
                         bits(half, 5, 3) << 1 | bits(half, 2, 2) << 5,
                     12);
    } else if ((half & 0xc003) == 0xc001) { /* c.beqz and c.bnez */
        it->target =
            moved_by(address,
                     bits(half, 12, 12) << 8 | bits(half, 11, 10) << 3 | bits(half, 6, 5) << 6 |
                         bits(half, 4, 3) << 1 | bits(half, 2, 2) << 5,
                     9);
        it->test = (8 + bits(half, 9, 7)) << 15 | bits(half, 13, 13) << 12 | OP_BRANCH;
    }
}

/* Its size is 0 if it does not end by `end`. */
static struct instruction decode(uintptr_t address, uintptr_t end)
{
    struct instruction it = {address + 2 <= end ? half_at(address) : 0};
    it.size = it.word % 4 == 3 ? 4 : 2;
    if (address + it.size > end)
        return (struct instruction){0};
    if (it.size == 2) {
        decode_compressed(&it, address);
        return it;
    }
    const uint32_t word = it.word |= half_at(address + 2) << 16;
    if (bits(word, 11, 0) == OP_JUMP) {
        it.target = moved_by(address,
                             bits(word, 31, 31) << 20 | bits(word, 30, 21) << 1 |
                                 bits(word, 20, 20) << 11 | bits(word, 19, 12) << 12,
                             JUMP_BITS);
    } else if (bits(word, 6, 0) == OP_BRANCH) {
        it.target = moved_by(address,
                             bits(word, 31, 31) << 12 | bits(word, 30, 25) << 5 |
                                 bits(word, 11, 8) << 1 | bits(word, 7, 7) << 11,
                             13);
        it.test = word & 0x01fff07f;
    }
    return it;
}

/* auipc to `base`, and then `second`, which adds the rest of the distance. */
static bool emit_pair(struct emitter *code, uintptr_t from, uintptr_t to, uint32_t base,
                      uint32_t second)
{
    const uint32_t distance = (uint32_t)(to - from);
    emit_32(code, ((distance + 0x800) & 0xfffff000) | base << 7 | OP_ADD_TO_PC);
    emit_32(code, distance << 20 | base << 15 | second);
    return reaches(from, to + 0x800, 32);
}

static bool emit_jump(struct emitter *code, uintptr_t from, uintptr_t to, bool may_use_t1)
{
    const uint32_t distance = (uint32_t)(to - from);
    if (!reaches(from, to, JUMP_BITS))
        return emit_pair(code, from, to, T1, OP_JUMP_TO_REGISTER) && may_use_t1;
    emit_32(code, bits(distance, 20, 20) << 31 | bits(distance, 10, 1) << 21 |
                      bits(distance, 11, 11) << 20 | bits(distance, 19, 12) << 12 | OP_JUMP);
    return true;
}

static bool links(const struct instruction *it)
{
    const uint32_t op = bits(it->word, 6, 0);
    if (it->size == 2)
        return (it->word & 0xf07f) == 0x9002; /* c.jalr */
    return (op == OP_JUMP || op == OP_JUMP_TO_REGISTER) && bits(it->word, 11, 7);
}

static bool move(struct emitter *code, const struct instruction *it, uintptr_t address,
                 bool may_use_t1)
{
    const uint32_t target = bits(it->word, 11, 7);
    if (it->test) {
        emit_32(code, it->test | 4 << 8); /* to the jump */
        struct emitter otherwise = *code;
        code->at += 4;
        return emit_jump(code, here(code), it->target, may_use_t1) &&
               emit_jump(&otherwise, here(&otherwise), here(code), false);
    }
    if (it->target)
        return emit_jump(code, here(code), it->target, may_use_t1);
    if (it->size == 4 && bits(it->word, 6, 0) == OP_ADD_TO_PC) /* then addi */
        return emit_pair(code, here(code), moved_by(address, it->word & 0xfffff000, 32), target,
                         target << 7 | 0x13);
    emit_bytes(code, &it->word, it->size);
    return true;
}

enum patch_refusal cpu_make_slot(const struct candidate *function, struct emitter *code,
                                 struct emitter *jump)
{
    const uintptr_t jump_start = here(jump);
    bool is_in_reach = emit_jump(jump, function->start, here(code), true), may_use_t1 = true;
    const uintptr_t jump_end = function->start + (here(jump) - jump_start);
    if (function->start + function->size < jump_end)
        return PATCH_TOO_SHORT;
    emit_pair(code, here(code), (uintptr_t)&function->slot->glue, T1, T1 << 7 | 0x3003); /* ld */
    emit_32(code, T1 << 15 | T1 << 7 | OP_JUMP_TO_REGISTER);
    uintptr_t at = function->start;
    while (at < jump_end) {
        const struct instruction it = decode(at, function->start + function->size);
        if (!it.size || links(&it))
            return PATCH_UNMOVABLE;
        is_in_reach &= move(code, &it, at, may_use_t1);
        may_use_t1 &= bits(it.word, 11, 7) != T1;
        at += it.size;
    }
    is_in_reach &= emit_jump(code, here(code), at, may_use_t1);
    return is_in_reach ? PATCH_POSSIBLE : PATCH_OUT_OF_REACH;
}

void cpu_find_branches(struct candidates *candidates, uintptr_t start, uintptr_t end, bool is_thumb)
{
    (void)is_thumb;
    for (struct instruction it; (it = decode(start & ~1UL, end)).size; start += it.size)
        if (it.target)
            candidates_note_branch(candidates, start & ~1UL, it.target);
}

void cpu_flush(uintptr_t start, uintptr_t end)
{
    system_call(CALL_FLUSH_CODE, (long)start, (long)end, 0);
}

bool cpu_returns_from_signal(const uint8_t *code)
{
    const uintptr_t at = (uintptr_t)code;
    return half_at(at + 4) == 0x73 && half_at(at + 6) == 0; /* ecall */
}

#endif

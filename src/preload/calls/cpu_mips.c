/* MIPS32 before release 6. The instruction after a branch always runs with it. */
#include "preload/calls/cpu.h"

#ifdef __mips__

#define OP_SPECIAL 0
#define OP_TEST 1
#define OP_JUMP 2
#define OP_CALL 3
#define OP_COPROCESSOR_1 0x11
#define OP_CALL_OTHER_SET 0x1d
#define NOP 0
#define JUMP_BYTES 8
#define BOTH_CACHES 3

uintptr_t cpu_reach_bytes(bool has_thumb)
{
    (void)has_thumb;
    return 32 << 20;
}

/* A jump stays within its sixteenth of the addresses. */
static bool emit_jump(struct emitter *code, uintptr_t from, uintptr_t to)
{
    emit_32(code, OP_JUMP << 26 | bits(to, 27, 2));
    emit_32(code, NOP);
    return (from + 4) >> 28 == to >> 28;
}

static bool links(uint32_t word)
{
    const uint32_t op = word >> 26;
    return op == OP_CALL || op == OP_CALL_OTHER_SET || (op == OP_TEST && bits(word, 20, 18) == 4) ||
           (op == OP_SPECIAL && bits(word, 5, 0) == 9);
}

static bool is_branch(uint32_t word)
{
    const uint32_t op = word >> 26;
    return (op & 0x2c) == 4 || (op == OP_TEST && bits(word, 20, 18) == 0) ||
           (op == OP_COPROCESSOR_1 && bits(word, 25, 21) == 8);
}

static bool has_delay_slot(uint32_t word)
{
    return is_branch(word) || word >> 26 == OP_JUMP ||
           (word >> 26 == OP_SPECIAL && bits(word, 5, 0) == 8);
}

/* 0 unless it is a branch or jump to a fixed place that does not link. */
static uintptr_t branch_target(uintptr_t address)
{
    const uint32_t word = word_at(address);
    if (word >> 26 == OP_JUMP)
        return ((address + 4) & 0xf0000000) | bits(word, 25, 0) << 2;
    return is_branch(word) ? moved_by(address + 4, word << 2, 18) : 0;
}

static enum patch_refusal move_start(const struct candidate *function, struct emitter *code)
{
    uintptr_t at = function->start, target = 0;
    bool is_in_reach = true;
    for (; at < function->start + JUMP_BYTES; at += 4) {
        const uint32_t word = word_at(at);
        if (links(word) || (has_delay_slot(word) && at + 8 > function->start + function->size))
            return PATCH_UNMOVABLE;
        if (is_branch(word)) { /* past its delay slot and the jump back */
            target = branch_target(at);
            emit_32(code, (word & 0xffff0000) | 3);
        } else {
            is_in_reach &= word >> 26 != OP_JUMP || (here(code) + 4) >> 28 == (at + 4) >> 28;
            emit_32(code, word);
        }
        if (has_delay_slot(word))
            emit_32(code, word_at(at += 4));
    }
    is_in_reach &= emit_jump(code, here(code), at);
    is_in_reach &= !target || emit_jump(code, here(code), target);
    return is_in_reach ? PATCH_POSSIBLE : PATCH_OUT_OF_REACH;
}

enum patch_refusal cpu_make_slot(const struct candidate *function, struct emitter *code,
                                 struct emitter *jump)
{
    const uint32_t glue = function->slot->glue;
    if (function->start % 4)
        return PATCH_UNMOVABLE; /* MIPS16 or microMIPS */
    if (function->size < JUMP_BYTES)
        return PATCH_TOO_SHORT;
    if (!emit_jump(jump, function->start, here(code)))
        return PATCH_OUT_OF_REACH;
    emit_32(code, 0x27bdff90);                   /* addiu sp, sp, -112 */
    emit_32(code, 0xafbf0068);                   /* sw ra, 104(sp) */
    emit_32(code, 0x3c010000 | glue >> 16);      /* lui at */
    emit_32(code, 0x34210000 | (glue & 0xffff)); /* ori at, at */
    emit_32(code, 0x0020f809);                   /* jalr at */
    emit_32(code, NOP);
    return move_start(function, code);
}

void cpu_find_branches(struct candidates *candidates, uintptr_t start, uintptr_t end, bool is_thumb)
{
    (void)is_thumb;
    for (uintptr_t at = (start + 3) & ~3U; at + 4 <= end; at += 4)
        if (branch_target(at))
            candidates_note_branch(candidates, at, branch_target(at));
}

void cpu_flush(uintptr_t start, uintptr_t end)
{
    system_call(CALL_FLUSH_CODE, (long)start, (long)(end - start), BOTH_CACHES);
}

bool cpu_returns_from_signal(const uint8_t *code)
{
    return (uintptr_t)code % 4 == 0 && word_at((uintptr_t)code + 4) == 0x0000000c; /* syscall */
}

#endif

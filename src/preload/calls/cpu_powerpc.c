#include "preload/calls/cpu.h"

#ifdef __powerpc__

#define OP_BRANCH_IF 16
#define OP_BRANCH 18
#define OP_BRANCH_TO_REGISTER 19
#define BRANCH_BITS 26
/* The smallest that any PowerPC has. */
#define CACHE_LINE_BYTES 16

uintptr_t cpu_reach_bytes(bool has_thumb)
{
    (void)has_thumb;
    return 32 << 20;
}

static bool emit_jump(struct emitter *code, uintptr_t from, uintptr_t to)
{
    emit_32(code, OP_BRANCH << 26 | bits(to - from, 25, 0));
    return reaches(from, to, BRANCH_BITS);
}

/* 0 unless it is a branch by a distance that does not link. */
static uintptr_t branch_target(uintptr_t address)
{
    const uint32_t word = word_at(address), op = word >> 26;
    if (word % 4 || (op != OP_BRANCH && op != OP_BRANCH_IF))
        return 0;
    return moved_by(address, word, op == OP_BRANCH ? BRANCH_BITS : 16);
}

enum patch_refusal cpu_make_slot(const struct candidate *function, struct emitter *code,
                                 struct emitter *jump)
{
    if (function->size < 4 || function->start % 4)
        return PATCH_TOO_SHORT;
    const uint32_t word = word_at(function->start), op = word >> 26, glue = function->slot->glue;
    const bool jumps = op == OP_BRANCH && branch_target(function->start);
    if (!jumps &&
        (op == OP_BRANCH || op == OP_BRANCH_IF || (op == OP_BRANCH_TO_REGISTER && word % 2)))
        return PATCH_UNMOVABLE;
    const bool is_in_reach = emit_jump(jump, function->start, here(code));
    emit_32(code, 0x7c0802a6);                   /* mflr r0 */
    emit_32(code, 0x3d800000 | glue >> 16);      /* lis r12 */
    emit_32(code, 0x618c0000 | (glue & 0xffff)); /* ori r12, r12 */
    emit_32(code, 0x7d8903a6);                   /* mtctr r12 */
    emit_32(code, 0x4e800421);                   /* bctrl */
    if (!jumps)
        emit_32(code, word);
    const uintptr_t next = jumps ? branch_target(function->start) : function->start + 4;
    return emit_jump(code, here(code), next) && is_in_reach ? PATCH_POSSIBLE : PATCH_OUT_OF_REACH;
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
    start &= -CACHE_LINE_BYTES;
    for (uintptr_t at = start; at < end; at += CACHE_LINE_BYTES)
        __asm__ volatile("dcbst 0, %0" : : "r"(at) : "memory");
    __asm__ volatile("sync" ::: "memory");
    for (uintptr_t at = start; at < end; at += CACHE_LINE_BYTES)
        __asm__ volatile("icbi 0, %0" : : "r"(at) : "memory");
    __asm__ volatile("sync; isync" ::: "memory");
}

bool cpu_returns_from_signal(const uint8_t *code)
{
    const uintptr_t at = (uintptr_t)code;
    return word_at(at + 4) == 0x44000002 || word_at(at + 8) == 0x44000002; /* sc */
}

#endif

/* ARM code; Thumb is in cpu_thumb.c. */
#include "preload/calls/cpu.h"

#ifdef __arm__

#define PC 15U
#define ALWAYS 14U
#define BRANCH_BITS 26

uintptr_t cpu_reach_bytes(bool has_thumb)
{
    return (uintptr_t)(!has_thumb ? 32 : arm_architecture() >= '7' ? 16 : 4) << 20;
}

static bool is_branch(uint32_t word)
{
    return bits(word, 27, 24) == 0xa && bits(word, 31, 28) != 15;
}

static uintptr_t branch_target(uintptr_t address)
{
    return moved_by(address + 8, word_at(address) << 2, BRANCH_BITS);
}

static void emit_load(struct emitter *code, uint32_t condition, uint32_t target, uint32_t value)
{
    emit_32(code, condition << 28 | 0x059f0000 | target << 12); /* ldr target, [pc] */
    emit_32(code, 0xea000000);                                  /* b over the value */
    emit_32(code, value);
}

static bool reads_pc(uint32_t word)
{
    const uint32_t group = bits(word, 27, 25);
    const bool has_pc_base = bits(word, 19, 16) == PC, has_pc_index = bits(word, 3, 0) == PC;
    const bool is_status_or_exchange = (word & 0x0f900000) == 0x01000000 && !bit(word, 7);
    const bool is_wide_move_or_hint = (word & 0x0f900000) == 0x03000000;
    const bool is_media = group == 3 && bit(word, 4);
    const bool has_split_offset = (word & 0x0e400090) == 0x00400090;
    const bool stores = !bit(word, 20);
    if (is_status_or_exchange) /* of these, only blx and bx pc */
        return (word & 0x0ffffff0) == 0x012fff30 || (word & 0x0fffffff) == 0x012fff1f;
    if (is_wide_move_or_hint || is_media || group == 7)
        return false;
    return group == 5 || has_pc_base ||
           (has_pc_index && (group == 3 || (group == 0 && !has_split_offset))) ||
           (stores && (group == 4 ? bit(word, PC) : group / 2 == 1 && bits(word, 15, 12) == PC));
}

static bool move(struct emitter *code, uintptr_t address)
{
    const uint32_t word = word_at(address), pc = address + 8;
    const uint32_t condition = bits(word, 31, 28), target = bits(word, 15, 12);
    const bool adds = bit(word, 23);
    if (is_branch(word)) {
        emit_load(code, condition, PC, branch_target(address));
    } else if ((word & 0x0f7f0000) == 0x051f0000 && condition != 15) { /* ldr of a constant */
        const uint32_t offset = bits(word, 11, 0);
        emit_load(code, condition, target, word_at(adds ? pc + offset : pc - offset));
    } else if ((word & 0x0fff0000) == 0x028f0000 || (word & 0x0fff0000) == 0x024f0000) { /* adr */
        const uint32_t byte = bits(word, 7, 0), turn = 2 * bits(word, 11, 8);
        const uint32_t offset = byte >> turn | byte << (-turn & 31);
        emit_load(code, condition, target, adds ? pc + offset : pc - offset);
    } else if ((word & 0x0f3f0000) == 0x0d1f0000) { /* vldr of a constant, by way of r0 */
        emit_32(code, 0xe52d0004);
        emit_load(code, ALWAYS, 0, pc);
        emit_32(code, word & ~(PC << 16));
        emit_32(code, 0xe49d0004);
    } else if (reads_pc(word)) {
        return false;
    } else {
        emit_32(code, word);
    }
    return true;
}

void arm_emit_glue_call(struct emitter *code, const struct patched *slot)
{
    emit_32(code, 0xe1a0e00f);                                             /* mov lr, pc */
    emit_32(code, 0xe51ff000 | (here(code) + 8 - (uintptr_t)&slot->glue)); /* ldr pc, glue */
}

enum patch_refusal cpu_make_slot(const struct candidate *function, struct emitter *code,
                                 struct emitter *jump)
{
    if (function->is_thumb)
        return thumb_make_slot(function, code, jump);
    if (function->size < 4 || function->start % 4)
        return PATCH_TOO_SHORT;
    code->at += 4; /* only Thumb's lead needs these */
    if (!reaches(function->start + 8, here(code), BRANCH_BITS))
        return PATCH_OUT_OF_REACH;
    emit_32(jump, 0xea000000 | bits(here(code) - function->start - 8, 25, 2));
    emit_32(code, 0xe52de004); /* push {lr} */
    arm_emit_glue_call(code, function->slot);
    if (!move(code, function->start))
        return PATCH_UNMOVABLE;
    emit_32(code, 0xe51ff004); /* ldr pc, [pc, #-4] */
    emit_32(code, function->start + 4);
    return PATCH_POSSIBLE;
}

void cpu_find_branches(struct candidates *candidates, uintptr_t start, uintptr_t end, bool is_thumb)
{
    if (is_thumb)
        thumb_find_branches(candidates, start, end);
    for (uintptr_t at = (start + 3) & ~3U; !is_thumb && at + 4 <= end; at += 4)
        if (is_branch(word_at(at)))
            candidates_note_branch(candidates, at, branch_target(at));
}

void cpu_flush(uintptr_t start, uintptr_t end)
{
    system_call(CALL_FLUSH_CODE, (long)start, (long)end, 0);
}

/* A move of the call's number and then svc, in either instruction set. */
bool cpu_returns_from_signal(const uint8_t *code)
{
    const uintptr_t at = (uintptr_t)code;
    if (at & 1)
        return half_at(at + 1) >> 8 == 0xdf || half_at(at + 3) >> 8 == 0xdf;
    return at % 4 == 0 && (word_at(at) >> 24 == 0xef || word_at(at + 4) >> 24 == 0xef);
}

#endif

#include "preload/calls/cpu.h"

#if defined(__i386__) || defined(__x86_64__)

#include "base/x86_encoding.h"

#define IS_64_BIT (sizeof(uintptr_t) == 8)
#define JUMP_BYTES 5
#define FUNCTION_ALIGNMENT 16

enum {
    OP_PUSH = 0x68,
    OP_BRANCH_SHORT = 0x70,
    OP_NOP = 0x90,
    OP_RETURN_AND_POP = 0xc2,
    OP_RETURN = 0xc3,
    OP_STORE_OR_TRANSACTION = 0xc7,
    OP_TRAP = 0xcc,
    OP_LOOP = 0xe0,
    OP_CALL = 0xe8,
    OP_JUMP = 0xe9,
    OP_JUMP_SHORT = 0xeb,
    OP_INDIRECT = 0xff,
    OP_UNDEFINED = X86_TWO_BYTE + 0x0b,
    OP_LONG_NOP = X86_TWO_BYTE + 0x1f,
    OP_BRANCH = X86_TWO_BYTE + 0x80,
    VARIANT_CALL = 2,
    VARIANT_JUMP = 4,
};

uintptr_t cpu_reach_bytes(bool has_thumb)
{
    (void)has_thumb;
    return (uintptr_t)1 << 30;
}

static bool is_branch(unsigned opcode)
{
    return (opcode & ~15U) == OP_BRANCH_SHORT || (opcode & ~15U) == OP_BRANCH;
}

static bool is_loop(unsigned opcode)
{
    return (opcode & ~3U) == OP_LOOP;
}

static bool is_jump(unsigned opcode)
{
    return opcode == OP_JUMP || opcode == OP_JUMP_SHORT;
}

static bool is_indirect(const struct x86_instruction *instruction, unsigned variant)
{
    return instruction->opcode == OP_INDIRECT && instruction->variant == variant;
}

static bool emit_distance(struct emitter *code, uintptr_t from, uintptr_t to)
{
    emit_32(code, (uint32_t)(to - from));
    return reaches(from, to, 32);
}

static bool emit_jump(struct emitter *code, uintptr_t from, uintptr_t to)
{
    *code->at++ = OP_JUMP;
    return emit_distance(code, from + JUMP_BYTES, to);
}

/* A moved call returns into the function itself, so that unwinders find their tables. */
static void emit_push(struct emitter *code, uint64_t value)
{
    *code->at++ = OP_PUSH;
    emit_32(code, (uint32_t)value);
    if (IS_64_BIT) {
        emit_bytes(code, "\xc7\x44\x24\x04", 4); /* movl $..., 4(%rsp) */
        emit_32(code, (uint32_t)(value >> 32));
    }
}

static bool emit_copy(struct emitter *code, const struct x86_instruction *instruction,
                      const uint8_t *start, const uint8_t *end)
{
    uint8_t *copy = code->at;
    emit_bytes(code, start, (size_t)(end - start));
    if (!instruction->modrm)
        return true;
    struct emitter operand = {copy + (instruction->modrm - start)};
    if (is_indirect(instruction, VARIANT_CALL))
        *operand.at += (VARIANT_JUMP - VARIANT_CALL) << 3;
    bool is_from_pc = IS_64_BIT && (*operand.at++ & 0xc7) == 5;
    return !is_from_pc || emit_distance(&operand, here(code),
                                        (uintptr_t)end + (uintptr_t)instruction->displacement);
}

static enum patch_refusal move(struct emitter *code, const struct x86_instruction *instruction,
                               const uint8_t *start, const uint8_t *end, bool is_last)
{
    const unsigned opcode = instruction->opcode;
    const uintptr_t target = (uintptr_t)end + (uintptr_t)instruction->constant;
    const bool calls_indirectly = is_indirect(instruction, VARIANT_CALL);
    bool is_in_reach;
    if (is_loop(opcode) || (opcode == OP_STORE_OR_TRANSACTION && instruction->variant) ||
        (calls_indirectly && (!is_last || (*instruction->modrm & 7) == 4))) /* by the stack */
        return PATCH_UNMOVABLE;
    if (opcode == OP_CALL || calls_indirectly)
        emit_push(code, (uintptr_t)end);
    if (opcode == OP_CALL || is_jump(opcode)) {
        is_in_reach = emit_jump(code, here(code), target);
    } else if (is_branch(opcode)) {
        emit_16(code, (0x80 | (opcode & 15)) << 8 | 0x0f);
        is_in_reach = emit_distance(code, here(code) + 4, target);
    } else {
        is_in_reach = emit_copy(code, instruction, start, end);
    }
    return is_in_reach ? PATCH_POSSIBLE : PATCH_OUT_OF_REACH;
}

static bool goes_on(const struct x86_instruction *instruction)
{
    const unsigned opcode = instruction->opcode;
    return opcode != OP_RETURN && opcode != OP_RETURN_AND_POP && opcode != OP_UNDEFINED &&
           opcode != OP_CALL && !is_jump(opcode) && !is_indirect(instruction, VARIANT_JUMP) &&
           !is_indirect(instruction, VARIANT_CALL);
}

/* Whether what follows a short function, as far as the jump needs, only aligns the next. */
static bool is_padded(const struct candidate *function)
{
    const uintptr_t end = function->start + function->size;
    struct cursor padding = cursor_over((const void *)end, -end % FUNCTION_ALIGNMENT, false);
    while ((uintptr_t)padding.at < function->start + JUMP_BYTES) {
        const struct x86_instruction filler = x86_decode(&padding, IS_64_BIT);
        /* For old CPUs, assemblers fill with moves of a register to itself, or jump over. */
        const bool changes_nothing = (filler.opcode == 0x8d || filler.opcode == 0x89) &&
                                     !IS_64_BIT && filler.reg == filler.base &&
                                     !filler.displacement;
        const bool skips =
            filler.opcode == OP_JUMP_SHORT && filler.constant == (int64_t)cursor_left(&padding);
        if (padding.failed || !(filler.opcode == OP_NOP || filler.opcode == OP_LONG_NOP ||
                                filler.opcode == OP_TRAP || changes_nothing || skips))
            return false;
    }
    return true;
}

enum patch_refusal cpu_make_slot(const struct candidate *function, struct emitter *code,
                                 struct emitter *jump)
{
    const uintptr_t glue = (uintptr_t)&function->slot->glue;
    struct cursor old = cursor_over((const void *)function->start, function->size, false);
    if (function->size < JUMP_BYTES && !is_padded(function))
        return PATCH_TOO_SHORT;
    if (!emit_jump(jump, function->start, here(code)))
        return PATCH_OUT_OF_REACH;
    emit_16(code, 0x15ff); /* call *glue */
    emit_distance(code, IS_64_BIT ? here(code) + 4 : 0, glue);
    for (;;) {
        const uint8_t *start = old.at;
        const struct x86_instruction instruction = x86_decode(&old, IS_64_BIT);
        const bool is_last = (uintptr_t)old.at >= function->start + JUMP_BYTES;
        enum patch_refusal refusal =
            old.failed ? PATCH_UNMOVABLE : move(code, &instruction, start, old.at, is_last);
        if (refusal || !goes_on(&instruction))
            return refusal;
        if (is_last)
            return emit_jump(code, here(code), (uintptr_t)old.at) ? PATCH_POSSIBLE
                                                                  : PATCH_OUT_OF_REACH;
    }
}

void cpu_find_branches(struct candidates *candidates, uintptr_t start, uintptr_t end, bool is_thumb)
{
    (void)is_thumb;
    while (start < end) {
        struct cursor code = cursor_over((const void *)start, end - start, false);
        const struct x86_instruction instruction = x86_decode(&code, IS_64_BIT);
        const unsigned opcode = instruction.opcode;
        if (!code.failed && (is_branch(opcode) || is_jump(opcode) || is_loop(opcode)))
            candidates_note_branch(candidates, start,
                                   (uintptr_t)code.at + (uintptr_t)instruction.constant);
        start = code.failed ? start + 1 : (uintptr_t)code.at;
    }
}

/* Every byte is taken for an opcode. Other bytes hardly ever give a distance that is so exact. */
void cpu_find_far_branches(struct candidates *candidates, uintptr_t start, uintptr_t end)
{
    for (const uint8_t *at = (const uint8_t *)start + 1; (uintptr_t)at + JUMP_BYTES <= end; at++) {
        if (*at == OP_JUMP || (at[-1] == 0x0f && *at >> 4 == 8)) {
            uint32_t distance;
            __builtin_memcpy(&distance, at + 1, sizeof distance);
            candidates_note_branch(candidates, 0,
                                   moved_by((uintptr_t)at + JUMP_BYTES, distance, 32));
        }
    }
}

void cpu_flush(uintptr_t start, uintptr_t end)
{
    (void)start, (void)end;
}

bool cpu_returns_from_signal(const uint8_t *code)
{
    for (size_t at = 5; at <= 7; at++)
        if (code[at] == (IS_64_BIT ? 0x0f : 0xcd) && code[at + 1] == (IS_64_BIT ? 0x05 : 0x80))
            return true;
    return false;
}

#endif

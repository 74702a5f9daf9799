/* Thumb code. What is written here is Thumb-1, but for the one branch that only later CPUs have. */
#include "preload/calls/cpu.h"

#ifdef __arm__

#define LR 14U
#define PC 15U
#define NOP 0x46c0
#define PUSH(list) (0xb400 | (list))
#define POP(list) (0xbc00 | (list))
#define PUSH_LR 0xb500
#define BRANCH 0xe000
#define TO_ARM 0x4778 /* bx pc */

/* The second halves of the long branches. */
enum long_branch {
    LONG_IF = 0x8000,
    LONG_JUMP = 0x9000,
    LONG_CALL_ARM = 0xc000,
    LONG_CALL = 0xd000,
};

struct instruction {
    uintptr_t address;
    uint32_t first, second;
    unsigned size;
    enum {
        FLOW_NONE, /* not a branch by a distance */
        FLOW_JUMP,
        FLOW_IF,
        FLOW_CALL,
    } flow;
    uintptr_t target; /* odd if it is Thumb code */
    uint32_t test;    /* a short branch with FLOW_IF's condition, which skips one instruction */
};

static void decode_short(struct instruction *it)
{
    const uint32_t half = it->first;
    const uintptr_t pc = it->address + 4 + 1;
    if (half >> 11 == BRANCH >> 11) {
        it->flow = FLOW_JUMP;
        it->target = moved_by(pc, half << 1, 12);
    } else if (half >> 12 == 0xd && bits(half, 11, 8) < 14) {
        it->flow = FLOW_IF;
        it->target = moved_by(pc, half << 1, 9);
        it->test = half & 0xff00;
    } else if ((half & 0xf500) == 0xb100) { /* cbz and cbnz */
        it->flow = FLOW_IF;
        it->target = pc + (bits(half, 9, 9) << 6 | bits(half, 7, 3) << 1);
        it->test = half & 0xfd07;
    }
}

static void decode_long(struct instruction *it)
{
    const uint32_t first = it->first, second = it->second, kind = second & 0xd000;
    const uint32_t sign = bit(first, 10), one = bit(second, 13), two = bit(second, 11);
    const uint32_t low = bits(second, 10, 0) << 1;
    const uintptr_t pc = it->address + 4;
    if (first >> 11 != 0x1e || !bit(second, 15) || (kind == LONG_IF && bits(first, 9, 6) >= 14))
        return;
    if (kind == LONG_IF) {
        it->flow = FLOW_IF;
        it->target = moved_by(
            pc + 1, sign << 20 | two << 19 | one << 18 | bits(first, 5, 0) << 12 | low, 21);
        it->test = 0xd000 | bits(first, 9, 6) << 8;
        return;
    }
    it->flow = kind == LONG_JUMP ? FLOW_JUMP : FLOW_CALL;
    it->target = moved_by(kind == LONG_CALL_ARM ? pc & ~3U : pc + 1,
                          sign << 24 | (uint32_t)(one == sign) << 23 |
                              (uint32_t)(two == sign) << 22 | bits(first, 9, 0) << 12 | low,
                          25);
}

/* Its size is 0 if it does not end by `end`. */
static struct instruction decode(uintptr_t address, uintptr_t end)
{
    struct instruction it = {address, address + 2 <= end ? half_at(address) : 0};
    it.size = it.first >> 11 >= 0x1d ? 4 : 2;
    if (address + it.size > end) {
        it.size = 0;
    } else if (it.size == 4) {
        it.second = half_at(address + 2);
        decode_long(&it);
    } else {
        decode_short(&it);
    }
    return it;
}

static void align(struct emitter *code)
{
    if (here(code) % 4)
        emit_16(code, NOP);
}

static void emit_load_low(struct emitter *code, uint32_t target, uint32_t value)
{
    align(code);
    emit_16(code, 0x4800 | target << 8); /* ldr target, [pc] */
    emit_16(code, BRANCH | 1);           /* over the value */
    emit_32(code, value);
}

/* "mov" or "add", neither of which changes the flags, of a value to any register. */
static void emit_with_value(struct emitter *code, uint32_t operation, uint32_t target,
                            uint32_t value)
{
    const uint32_t spare = target == 0;
    emit_16(code, PUSH(1U << spare));
    emit_load_low(code, spare, value);
    emit_16(code, operation | (target & 8) << 4 | spare << 3 | (target & 7));
    emit_16(code, POP(1U << spare));
}

static void emit_load(struct emitter *code, uint32_t target, uint32_t value)
{
    if (target < 8)
        emit_load_low(code, target, value);
    else
        emit_with_value(code, 0x4600, target, value);
}

static void emit_jump(struct emitter *code, uintptr_t target)
{
    align(code);
    emit_16(code, TO_ARM);
    emit_16(code, NOP);
    emit_32(code, 0xe51ff004); /* ldr pc, [pc, #-4] */
    emit_32(code, target);
}

static bool has_special_operands(uint32_t half)
{
    return half >> 10 == 0x11;
}

static uint32_t special_target(uint32_t half)
{
    return bits(half, 7, 7) << 3 | bits(half, 2, 0);
}

static bool calls_register(const struct instruction *it)
{
    return it->first >> 7 == 0x4780 >> 7;
}

static bool depends_on_place(const struct instruction *it)
{
    const uint32_t first = it->first;
    if (it->flow || calls_register(it))
        return true;
    if (it->size == 4) /* loads from the pc, and adr */
        return (first & 0xfe0f) == 0xf80f || (first & 0xfe0f) == 0xe80f ||
               ((first & 0xee0f) == 0xec0f && (first & 0xefe0) != 0xec40) ||
               ((first & 0xfb5f) == 0xf20f && !bit(it->second, 15));
    if (has_special_operands(first))
        return bits(first, 6, 3) == PC || (bits(first, 9, 8) < 2 && special_target(first) == PC);
    return first >> 11 == 0x09 || first >> 11 == 0x14; /* ldr of a constant, and adr */
}

/* For an instruction that reads the pc as data. */
static bool move_use_of_pc(struct emitter *code, const struct instruction *it)
{
    const uint32_t first = it->first, second = it->second, base = (it->address + 4) & ~3U;
    if (first >> 11 == 0x09 || first >> 11 == 0x14) {
        const uint32_t address = base + 4 * bits(first, 7, 0);
        emit_load(code, bits(first, 10, 8), first >> 11 == 0x09 ? word_at(address) : address);
    } else if ((first & 0xfd78) == 0x4478 && special_target(first) < 13) { /* add or mov */
        emit_with_value(code, first & 0xff00, special_target(first), it->address + 4);
    } else if ((first & 0xff7f) == 0xf85f && (second >> 12 < 13 || second >> 12 == LR)) {
        const uint32_t offset = bits(second, 11, 0);
        emit_load(code, second >> 12, word_at(bit(first, 7) ? base + offset : base - offset));
    } else if ((first & 0xff3f) == 0xed1f) { /* vldr, by way of r0 */
        emit_16(code, PUSH(1));
        emit_load_low(code, 0, base);
        emit_16(code, first & ~PC);
        emit_16(code, second);
        emit_16(code, POP(1));
    } else {
        return false;
    }
    return true;
}

/* A moved call returns into the function itself, so it must be the last that is moved. */
static bool move(struct emitter *code, const struct instruction *it, bool is_last)
{
    if (it->flow == FLOW_CALL || calls_register(it)) {
        if (!is_last || (!it->flow && bits(it->first, 6, 3) >= LR))
            return false;
        emit_load(code, LR, it->address + it->size + 1);
    }
    if (calls_register(it)) {
        emit_16(code, it->first & ~0x80U);
    } else if (it->flow == FLOW_IF) {
        emit_16(code, it->test);
        struct emitter otherwise = *code;
        code->at += 2;
        emit_jump(code, it->target);
        emit_16(&otherwise, BRANCH | (here(code) - here(&otherwise) - 4) / 2);
    } else if (it->flow) {
        emit_jump(code, it->target);
    } else {
        return move_use_of_pc(code, it);
    }
    return true;
}

static bool goes_on(const struct instruction *it)
{
    return it->flow != FLOW_JUMP && it->flow != FLOW_CALL && it->first >> 8 != 0x47 &&
           it->first >> 8 != 0xbd; /* bx or blx, and pop {pc} */
}

static bool move_start(const struct candidate *function, struct emitter *code, size_t jump_bytes)
{
    const uintptr_t jump_end = function->start + jump_bytes;
    uintptr_t at = function->start;
    for (unsigned conditional = 0; at < jump_end || conditional;) {
        const struct instruction it = decode(at, function->start + function->size);
        at += it.size;
        if (!it.size ||
            (depends_on_place(&it) && (conditional || !move(code, &it, at >= jump_end))))
            return false;
        if (!depends_on_place(&it))
            emit_bytes(code, (const void *)it.address, it.size);
        if (conditional)
            conditional--;
        else if (it.first >> 8 == 0xbf && bits(it.first, 3, 0)) /* "it", with all that it governs */
            conditional = 4 - (unsigned)__builtin_ctz(it.first);
        else if (!goes_on(&it))
            return true;
    }
    emit_jump(code, at + 1);
    return true;
}

static bool emit_long_branch(struct emitter *jump, enum long_branch kind, uintptr_t pc,
                             uintptr_t target, unsigned width)
{
    const uint32_t distance = target - pc, sign = bit(distance, 24);
    emit_16(jump, 0xf000 | sign << 10 | bits(distance, 21, 12));
    emit_16(jump, kind | (uint32_t)(bit(distance, 23) == sign) << 13 |
                      (uint32_t)(bit(distance, 22) == sign) << 11 | bits(distance, 11, 1));
    return reaches(pc, target, width);
}

/* A function may be followed by a filler that aligns the next. */
static size_t room_in(const struct candidate *function)
{
    const uintptr_t end = function->start + function->size;
    const uint32_t next = end % 4 == 2 ? half_at(end) : 1;
    return function->size + (next == 0 || next == NOP || next == 0xbf00 ? 2 : 0);
}

enum patch_refusal thumb_make_slot(const struct candidate *function, struct emitter *code,
                                   struct emitter *jump)
{
    static char architecture;
    architecture = architecture ? architecture : arm_architecture();
    const bool has_long_jump = architecture >= '7';
    const size_t jump_bytes = has_long_jump ? 4 : 6;
    const uintptr_t lead = here(code);
    if (room_in(function) < jump_bytes)
        return PATCH_TOO_SHORT;
    emit_16(code, PUSH_LR);
    emit_16(code, NOP);
    emit_16(code, TO_ARM);
    emit_16(code, NOP);
    if (!has_long_jump)
        emit_16(jump, PUSH_LR);
    if (has_long_jump
            ? !emit_long_branch(jump, LONG_JUMP, function->start + 4, lead, 25)
            : !emit_long_branch(jump, LONG_CALL_ARM, (function->start + 6) & ~3U, here(code), 23))
        return PATCH_OUT_OF_REACH;
    arm_emit_glue_call(code, function->slot);
    return move_start(function, code, jump_bytes) ? PATCH_POSSIBLE : PATCH_UNMOVABLE;
}

void thumb_find_branches(struct candidates *candidates, uintptr_t start, uintptr_t end)
{
    for (struct instruction it; (it = decode(start & ~1U, end)).size; start += it.size) {
        const uintptr_t target = it.target & ~1U;
        /* Thumb-1 uses calls for far jumps within a function. */
        if (it.flow)
            candidates_note_branch(candidates, it.flow == FLOW_CALL ? 0 : it.address, target);
    }
}

#endif

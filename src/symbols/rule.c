#include "symbols/rule.h"

#include "base/cursor.h"

#include <glib.h>
#include <string.h>

const struct operand *rule_operand(const struct rule *rule, unsigned target)
{
    for (uint32_t i = 0; i < rule->count; i++)
        if (rule->operands[i].target == target)
            return &rule->operands[i];
    return NULL;
}

void rule_set(struct rule *rule, unsigned target, struct operand operand)
{
    const struct operand *earlier = rule_operand(rule, target);
    uint32_t at = earlier ? (uint32_t)(earlier - rule->operands) : rule->count;
    operand.target = (uint8_t)target;
    rule->operands[at] = operand;
    rule->count = MAX(rule->count, at + 1);
}

void rule_set_run(struct rule *rule, unsigned first, unsigned count, int offset, int stride)
{
    for (unsigned i = 0; i < count; i++, offset += stride)
        rule_set(rule, first + i, operand_saved(BASE_ANCHOR, offset));
}

struct rule *rule_copy(const struct rule *rule)
{
    return g_memdup2(rule, offsetof(struct rule, operands) + rule->count * sizeof(struct operand));
}

bool frame_read_bytes(const struct target_memory *memory, uint64_t address, void *bytes,
                      size_t size)
{
    uint64_t into = address - memory->stack_address;
    if (into >= memory->stack_size || size > memory->stack_size - into)
        return memory->read && memory->read(memory->context, address, bytes, size);
    memcpy(bytes, memory->stack + into, size);
    return true;
}

static bool fail(struct frame_state *frame, enum unwind_end failure)
{
    frame->failure = failure;
    return false;
}

bool frame_read_word(struct frame_state *frame, uint64_t address, uint64_t *word)
{
    bool swapped = frame->abi.big_endian != native_big_endian();
    uint32_t narrow;
    if (frame->abi.word_bytes == 8 && frame_read_bytes(frame->memory, address, word, 8))
        *word = swapped ? GUINT64_SWAP_LE_BE(*word) : *word;
    else if (frame->abi.word_bytes == 4 &&
             frame_read_bytes(frame->memory, (uint32_t)address, &narrow, 4))
        *word = swapped ? GUINT32_SWAP_LE_BE(narrow) : narrow;
    else
        return fail(frame, UNWIND_NO_MEMORY);
    return true;
}

bool frame_register(struct frame_state *frame, uint64_t number, uint64_t *value)
{
    if (number >= REGISTER_COUNT || !registers_has(frame->registers, (unsigned)number))
        return fail(frame, UNWIND_NO_REGISTER);
    *value = frame->registers->value[number];
    return true;
}

static inline uint64_t wrap(const struct frame_state *frame, uint64_t value)
{
    return frame->abi.word_bytes == 4 ? (uint32_t)value : value;
}

/* On failure `value` is the address that could not be read, if there was one. */
static inline bool evaluate(const struct operand *operand, struct frame_state *frame,
                            uint64_t *value)
{
    bool is_address = operand->kind == OPERAND_SAVED;
    *value = frame->anchor;
    if (operand->kind == OPERAND_UNKNOWN)
        return fail(frame, UNWIND_NO_REGISTER);
    if (operand->kind == OPERAND_EXPRESSION) {
        if (!expression_run(operand, frame, value, &is_address))
            return false;
    } else if (operand->base != BASE_ANCHOR && !frame_register(frame, operand->base, value)) {
        return false;
    }
    *value = wrap(frame, *value + (uint64_t)operand->offset);
    return !is_address || frame_read_word(frame, *value, value);
}

bool rule_apply(const struct rule *rule, struct frame_state *frame, struct registers *caller)
{
    uint64_t value;
    if (!evaluate(&rule->anchor, frame, &value))
        return false;
    frame->anchor = wrap(frame, value + (uint64_t)rule->anchor_addend);
    *caller = *frame->registers;
    if (rule->loses_others)
        caller->valid = 0;
    registers_set(caller, frame->stack_pointer, frame->anchor);
    registers_set(caller, REGISTER_PC, 0);
    if (value == 0)
        return true;

    uint64_t sp = frame->registers->value[frame->stack_pointer];
    const struct operand *operand =
        (const struct operand *)((const char *)rule + offsetof(struct rule, operands));
    for (uint32_t i = 0; i < rule->count; i++, operand++) {
        if (evaluate(operand, frame, &value))
            registers_set(caller, operand->target, value);
        else if (operand->target == REGISTER_PC || operand->target == frame->stack_pointer)
            return false;
        /* Tables go on naming a slot after the epilogue has popped it into its register. */
        else if (frame->failure != UNWIND_NO_MEMORY || value >= sp)
            caller->valid &= ~(UINT64_C(1) << operand->target);
    }
    return true;
}

/* The DWARF expressions found in CFI: PLTs, signal frames and realigned stacks use them. */
#include "symbols/rule.h"

#include <dwarf.h>
#include <elf.h>

enum {
    MAX_DEPTH = 16
};

struct expression_stack {
    uint64_t values[MAX_DEPTH];
    unsigned depth;
    bool broken;
};

static void push(struct expression_stack *stack, uint64_t value)
{
    if (stack->depth == MAX_DEPTH)
        stack->broken = true;
    else
        stack->values[stack->depth++] = value;
}

static uint64_t pop(struct expression_stack *stack)
{
    stack->broken |= stack->depth == 0;
    return stack->depth ? stack->values[--stack->depth] : 0;
}

static void run_binary(struct expression_stack *stack, uint8_t atom)
{
    uint64_t right = pop(stack), left = pop(stack);
    switch (atom) {
    case DW_OP_plus:
        push(stack, left + right);
        break;
    case DW_OP_minus:
        push(stack, left - right);
        break;
    case DW_OP_mul:
        push(stack, left * right);
        break;
    case DW_OP_and:
        push(stack, left & right);
        break;
    case DW_OP_or:
        push(stack, left | right);
        break;
    case DW_OP_shl:
        push(stack, right < 64 ? left << right : 0);
        break;
    case DW_OP_shr:
        push(stack, right < 64 ? left >> right : 0);
        break;
    case DW_OP_ge:
        push(stack, (int64_t)left >= (int64_t)right);
        break;
    case DW_OP_lt:
        push(stack, (int64_t)left < (int64_t)right);
        break;
    case DW_OP_swap:
        push(stack, right);
        push(stack, left);
        break;
    default:
        stack->broken = true;
    }
}

static bool push_register(struct expression_stack *stack, struct frame_state *frame,
                          uint64_t number, uint64_t offset)
{
    bool is_pc = (frame->abi.machine == EM_X86_64 && number == 16) ||
                 (frame->abi.machine == EM_386 && number == 8);
    uint64_t value;
    if (!frame_register(frame, is_pc ? REGISTER_PC : number, &value))
        return false;
    push(stack, value + offset);
    return true;
}

static bool run_step(struct expression_stack *stack, struct frame_state *frame,
                     const Dwarf_Op *step)
{
    uint64_t value;
    if (step->atom >= DW_OP_breg0 && step->atom <= DW_OP_breg31)
        return push_register(stack, frame, step->atom - DW_OP_breg0, step->number);
    if (step->atom == DW_OP_bregx)
        return push_register(stack, frame, step->number, step->number2);
    if (step->atom >= DW_OP_lit0 && step->atom <= DW_OP_lit31) {
        push(stack, step->atom - DW_OP_lit0);
    } else if (step->atom >= DW_OP_const1u && step->atom <= DW_OP_consts) {
        push(stack, step->number);
    } else if (step->atom == DW_OP_addr) {
        push(stack, step->number + frame->bias);
    } else if (step->atom == DW_OP_call_frame_cfa) {
        push(stack, frame->anchor);
    } else if (step->atom == DW_OP_plus_uconst) {
        push(stack, pop(stack) + step->number);
    } else if (step->atom == DW_OP_drop) {
        pop(stack);
    } else if (step->atom == DW_OP_dup) {
        value = pop(stack);
        push(stack, value);
        push(stack, value);
    } else if (step->atom == DW_OP_deref) {
        if (!frame_read_word(frame, pop(stack), &value))
            return false;
        push(stack, value);
    } else if (step->atom != DW_OP_nop && step->atom != DW_OP_stack_value) {
        run_binary(stack, step->atom);
    }
    return true;
}

bool expression_run(const struct operand *operand, struct frame_state *frame, uint64_t *result,
                    bool *is_address)
{
    struct expression_stack stack = {0};
    for (uint32_t i = 0; i < operand->step_count; i++)
        if (!run_step(&stack, frame, &operand->steps[i]))
            return false;
    *result = pop(&stack);
    *is_address = operand->target != BASE_ANCHOR &&
                  operand->steps[operand->step_count - 1].atom != DW_OP_stack_value;
    if (stack.broken)
        frame->failure = UNWIND_NO_RULE;
    return !stack.broken;
}

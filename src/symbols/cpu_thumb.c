#include "symbols/cpu_arm.h"

#include <elf.h>

enum {
    SYSTEM_CALL_REGISTER = 7,
    OPERAND = REGISTER_ARM_PROCESS_SP
};

/* The ARM encodings of "push {}" and "pop {}". */
static const uint32_t push_word = 0xe92d0000, pop_word = 0xe8bd0000;

static uint64_t literal_base(const struct machine *machine)
{
    return (machine->address + 4) & ~(uint64_t)3;
}

/* Shifts, and sums and moves of low registers and small constants. */
static void step_arithmetic(struct machine *machine, uint32_t half)
{
    unsigned target = bits(half, 2, 0), source = bits(half, 5, 3), third = bits(half, 8, 6);
    unsigned accumulator = bits(half, 10, 8);
    int64_t constant = bits(half, 7, 0);
    switch (bits(half, 13, 11)) {
    case 0:
        machine_shift_left(machine, target, source, bits(half, 10, 6));
        break;
    case 3:
        if (bit(half, 10))
            machine_add(machine, target, source, bit(half, 9) ? -(int64_t)third : third);
        else
            (bit(half, 9) ? machine_difference : machine_sum)(machine, target, source, third);
        break;
    case 4:
        machine_constant(machine, accumulator, constant);
        break;
    case 5: /* cmp */
        machine->flags = ANY_FLAGS;
        break;
    case 6:
    case 7:
        machine_add(machine, accumulator, accumulator, bit(half, 11) ? -constant : constant);
        break;
    default:
        machine_forget(machine, target);
    }
}

static void step_logic(struct machine *machine, uint32_t half)
{
    enum {
        TST = 8,
        NEG = 9,
        CMP = 10,
        CMN = 11
    };
    unsigned operation = bits(half, 9, 6);
    int64_t value;
    if (operation == NEG && machine_known(machine, bits(half, 5, 3), &value))
        machine_constant(machine, bits(half, 2, 0), -value);
    else if (operation == TST || operation == CMP || operation == CMN)
        machine->flags = ANY_FLAGS;
    else
        machine_forget(machine, bits(half, 2, 0));
}

/* Where "pop {pc}" will not do, a return pops the address elsewhere, may drop variable arguments,
 * and jumps. */
static bool was_just_popped(const struct machine *machine, unsigned number)
{
    struct cursor code = machine_code_at(machine, machine->address - 4);
    uint32_t earlier = (uint32_t)cursor_uint(&code, 2), last = (uint32_t)cursor_uint(&code, 2);
    uint32_t pop = bits(last, 15, 7) == 0x160 ? earlier : last;
    return number < 4 && bits(pop, 15, 8) == 0xbc && bit(pop, number);
}

static struct step step_high_registers(struct machine *machine, uint32_t half)
{
    enum {
        ADD,
        CMP,
        MOV,
        BX
    };
    unsigned operation = bits(half, 9, 8), source = bits(half, 6, 3);
    unsigned target = bits(half, 7, 7) << 3 | bits(half, 2, 0);
    if (operation == BX && bit(half, 7))
        return flow(FLOW_CALL);
    if (operation == BX || (operation == MOV && target == ARM_PC))
        return source == ARM_LR || was_just_popped(machine, source)
                   ? machine_return(machine, source)
                   : flow(FLOW_INDIRECT);
    if (operation == ADD)
        machine_sum(machine, target, target, source);
    else if (operation == MOV)
        machine_add(machine, target, source, 0);
    return flow(operation == ADD && target == ARM_PC ? FLOW_INDIRECT : FLOW_NEXT);
}

static struct step step_miscellaneous(struct machine *machine, uint32_t half)
{
    switch (bits(half, 11, 8)) {
    case 0:
        machine_add(machine, ARM_SP, ARM_SP, (int64_t)bits(half, 6, 0) * (bit(half, 7) ? -4 : 4));
        return flow(FLOW_NEXT);
    case 1:
    case 3:
    case 9:
    case 11: /* cbz, cbnz */
        return flow_relative(machine, FLOW_BRANCH,
                             4 + (bits(half, 9, 9) << 6 | bits(half, 7, 3) << 1));
    case 4:
    case 5:
        return arm_transfer_many(machine,
                                 push_word | bits(half, 8, 8) << ARM_LR | bits(half, 7, 0));
    case 12:
    case 13:
        return arm_transfer_many(machine, pop_word | bits(half, 8, 8) << ARM_PC | bits(half, 7, 0));
    case 15:
        if (bits(half, 3, 0))
            machine->if_then = (uint8_t)half;
        return flow(FLOW_NEXT);
    case 2:
    case 10: /* extensions and byte swaps */
        machine_forget(machine, bits(half, 2, 0));
        return flow(FLOW_NEXT);
    default:
        return flow(FLOW_NEXT);
    }
}

static struct step transfer_word(struct machine *machine, uint32_t half, unsigned number,
                                 unsigned base, unsigned words)
{
    struct arm_transfer how = {base, 4 * (int64_t)words, bit(half, 11), true, false};
    return arm_transfer(machine, how, number, NO_REGISTER);
}

static struct step step_narrow(struct machine *machine, uint32_t half)
{
    unsigned upper = bits(half, 10, 8);
    switch (bits(half, 15, 12)) {
    case 4:
        if (bit(half, 11))
            machine_load_literal(machine, upper,
                                 literal_base(machine) + 4 * (uint64_t)bits(half, 7, 0));
        else if (bit(half, 10))
            return step_high_registers(machine, half);
        else
            step_logic(machine, half);
        break;
    case 6:
        return transfer_word(machine, half, bits(half, 2, 0), bits(half, 5, 3), bits(half, 10, 6));
    case 5:
    case 7:
    case 8:
        if (bit(half, 11) || bits(half, 15, 9) == 0x2b)
            machine_forget(machine, bits(half, 2, 0));
        break;
    case 9:
        return transfer_word(machine, half, upper, ARM_SP, bits(half, 7, 0));
    case 10:
        machine_add(machine, upper, bit(half, 11) ? ARM_SP : ARM_PC, 4 * (int64_t)bits(half, 7, 0));
        break;
    case 11:
        return step_miscellaneous(machine, half);
    case 12:
        machine_forget(machine, upper);
        break;
    case 13:
        if (bits(half, 11, 9) == 7)
            return bit(half, 8) ? machine_system_call(machine, SYSTEM_CALL_REGISTER)
                                : flow(FLOW_STOP);
        return flow_relative(machine, FLOW_BRANCH, 4 + 2 * sign_extend(half, 8));
    case 14:
        return flow_relative(machine, FLOW_JUMP, 4 + 2 * sign_extend(half, 11));
    default:
        step_arithmetic(machine, half);
    }
    return flow(FLOW_NEXT);
}

static uint32_t expand_constant(uint32_t field)
{
    static const uint32_t spread[] = {1, 0x00010001, 0x01000100, 0x01010101};
    uint32_t value = 0x80 | bits(field, 6, 0), rotation = bits(field, 11, 7);
    return rotation < 8 ? bits(field, 7, 0) * spread[bits(field, 9, 8)] : value << (32 - rotation);
}

/* With the second operand in OPERAND. */
static void step_data_processing(struct machine *machine, uint32_t word)
{
    enum {
        ORR = 2,
        ADD = 8,
        SUB = 13
    };
    unsigned operation = bits(word, 24, 21), source = bits(word, 19, 16);
    unsigned target = bits(word, 11, 8);
    if (target == ARM_PC) /* a comparison */
        machine->flags = ANY_FLAGS;
    else if (operation == ORR && source == ARM_PC)
        machine_add(machine, target, OPERAND, 0);
    else if (operation == ADD)
        machine_sum(machine, target, source, OPERAND);
    else if (operation == SUB)
        machine_difference(machine, target, source, OPERAND);
    else
        machine_forget(machine, target);
}

static void step_constant_operand(struct machine *machine, uint32_t word)
{
    enum {
        ADDW = 0,
        MOVW = 4,
        SUBW = 10,
        MOVT = 12
    };
    uint32_t field = bits(word, 26, 26) << 11 | bits(word, 14, 12) << 8 | bits(word, 7, 0);
    unsigned operation = bits(word, 24, 20), source = bits(word, 19, 16);
    unsigned target = bits(word, 11, 8);
    if (!bit(word, 25)) {
        machine_constant(machine, OPERAND, expand_constant(field));
        step_data_processing(machine, word);
    } else if (operation == ADDW || operation == SUBW) {
        machine_add(machine, target, source, operation == ADDW ? field : -(int64_t)field);
    } else if (operation == MOVW) {
        machine_constant(machine, target, source << 12 | field);
    } else if (operation == MOVT) {
        machine_or(machine, target, target, (source << 12 | field) << 16);
    } else {
        machine_forget(machine, target);
    }
}

static struct step step_wide_branch(struct machine *machine, uint32_t word)
{
    uint32_t sign = bit(word, 26), j1 = bit(word, 13), j2 = bit(word, 11), low = bits(word, 10, 0);
    if (bit(word, 14))
        return flow(FLOW_CALL);
    if (bit(word, 12)) {
        uint32_t high = sign << 12 | (j1 == sign) << 11 | (j2 == sign) << 10 | bits(word, 25, 16);
        return flow_relative(machine, FLOW_JUMP, 4 + 2 * sign_extend(high << 11 | low, 24));
    }
    if (bits(word, 25, 23) == 7) /* hints, barriers, special registers, and UDF */
        return flow(bits(word, 26, 20) == 0x7f ? FLOW_STOP : FLOW_NEXT);
    uint32_t high = sign << 8 | j2 << 7 | j1 << 6 | bits(word, 21, 16);
    return flow_relative(machine, FLOW_BRANCH, 4 + 2 * sign_extend(high << 11 | low, 20));
}

static struct step step_wide_transfer(struct machine *machine, uint32_t word)
{
    unsigned target = bits(word, 15, 12);
    struct arm_transfer how = {bits(word, 19, 16), bits(word, 11, 0), bit(word, 20), true, false};
    bool is_word = bits(word, 22, 21) == 2;
    if (is_word && how.base != ARM_PC && (bit(word, 23) || bit(word, 11))) {
        if (!bit(word, 23)) {
            how.offset = bit(word, 9) ? bits(word, 7, 0) : -(int64_t)bits(word, 7, 0);
            how.indexes_first = bit(word, 10);
            how.writes_back = bit(word, 8);
        }
        return arm_transfer(machine, how, target, NO_REGISTER);
    }
    if (is_word && how.loads && how.base == ARM_PC && bit(word, 23))
        machine_load_literal(machine, target, literal_base(machine) + (uint64_t)how.offset);
    else if (how.loads)
        machine_forget(machine, target);
    return flow(is_word && how.loads && target == ARM_PC ? FLOW_INDIRECT : FLOW_NEXT);
}

static struct step step_pair(struct machine *machine, uint32_t word)
{
    int64_t distance = 4 * (int64_t)bits(word, 7, 0);
    struct arm_transfer how = {bits(word, 19, 16), bit(word, 23) ? distance : -distance,
                               bit(word, 20), bit(word, 24), bit(word, 21)};
    if (how.indexes_first || how.writes_back)
        return arm_transfer(machine, how, bits(word, 15, 12), bits(word, 11, 8));
    bool is_table_branch = bits(word, 23, 20) == 0xd && bits(word, 7, 5) == 0;
    return flow(is_table_branch ? FLOW_INDIRECT : FLOW_NEXT);
}

static struct step step_wide(struct machine *machine, uint32_t word)
{
    unsigned group = bits(word, 28, 25);
    if (group == 4)
        return bit(word, 22) ? step_pair(machine, word) : arm_transfer_many(machine, word);
    if (group >= 8 && group <= 11 && bit(word, 15))
        return step_wide_branch(machine, word);
    if (group == 12 && (bit(word, 20) || !bit(word, 24)))
        return step_wide_transfer(machine, word);
    if (group == 5) {
        if (bits(word, 5, 4) == 0)
            machine_shift_left(machine, OPERAND, bits(word, 3, 0),
                               bits(word, 14, 12) << 2 | bits(word, 7, 6));
        else
            machine_forget(machine, OPERAND);
        step_data_processing(machine, word);
    } else if (group == 6) {
        arm_transfer_coprocessor(machine, word);
    } else if (group >= 8 && group <= 11) {
        step_constant_operand(machine, word);
    } else if (group == 13) {
        machine_forget(machine, bits(word, 11, 8));
    }
    return flow(FLOW_NEXT);
}

static struct step step_thumb(struct machine *machine, struct cursor *code)
{
    uint32_t word = (uint32_t)cursor_uint(code, 2);
    bool is_wide = word >= 0xe800;
    if (is_wide)
        word = word << 16 | (uint32_t)cursor_uint(code, 2);
    uint32_t if_then = machine->if_then;
    bool in_block = bits(if_then, 3, 0) != 0;
    struct step step = flow(FLOW_NEXT);
    bool runs = arm_condition_holds(machine, in_block ? bits(if_then, 7, 4) : ARM_ALWAYS, &step);
    if (!runs && step.flow == FLOW_UNDECIDED)
        return step;
    machine->if_then =
        bits(if_then, 2, 0) ? (uint8_t)((if_then & 0xe0) | (if_then << 1 & 0x1f)) : 0;
    if (!runs)
        return step;
    machine_constant(machine, ARM_PC, (int64_t)machine->address + 4);
    return is_wide ? step_wide(machine, word) : step_narrow(machine, word);
}

const struct cpu cpu_thumb = {
    .machine = EM_ARM,
    .word_bytes = 4,
    .stack_pointer = ARM_SP,
    .frame_pointer = 7,
    .link = ARM_LR,
    .link_column = ARM_LR,
    .callee_saved = ARM_CALLEE_SAVED,
    .instruction_alignment = 2,
    .longest_call = 4,
    .step = step_thumb,
    .exit_call = 1,
    .signal_rule = arm_signal_rule,
};

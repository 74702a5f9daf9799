#include "symbols/cpu.h"

#include <elf.h>

/* Number 31 means the stack pointer or the zero register, depending on the instruction. */
enum {
    SYSTEM_CALL_REGISTER = 8,
    FP = 29,
    LR = 30,
    SP = 31,
    ZERO = 32,
    OPERAND = 33
};
enum {
    RT_SIGRETURN = 139
};

static unsigned or_zero(unsigned number)
{
    return number == SP ? ZERO : number;
}

static void step_constant_operand(struct machine *machine, uint32_t word)
{
    enum {
        MOVN = 0,
        MOVZ = 2
    };
    unsigned target = bits(word, 4, 0), shift = 16 * bits(word, 22, 21);
    bool sets_flags = bit(word, 29);
    if (bits(word, 28, 23) == 0x22) {
        int64_t value = (int64_t)bits(word, 21, 10) << (bit(word, 22) ? 12 : 0);
        machine_add(machine, sets_flags ? or_zero(target) : target, bits(word, 9, 5),
                    bit(word, 30) ? -value : value);
    } else if (bits(word, 28, 23) == 0x25 && shift < 32) {
        uint32_t value = bits(word, 20, 5) << shift;
        if (bits(word, 30, 29) == MOVN || bits(word, 30, 29) == MOVZ)
            machine_constant(machine, or_zero(target), bit(word, 30) ? value : ~value);
        else
            machine_or(machine, or_zero(target), or_zero(target), value);
    } else {
        bool may_write_sp = bits(word, 28, 23) == 0x24 && bits(word, 30, 29) != 3;
        machine_forget(machine, may_write_sp ? target : or_zero(target));
    }
}

static void step_register_operand(struct machine *machine, uint32_t word)
{
    unsigned target = bits(word, 4, 0), left = bits(word, 9, 5);
    unsigned right = or_zero(bits(word, 20, 16));
    if ((word & 0xffe0ffe0) == 0xaa0003e0) { /* mov */
        machine_add(machine, or_zero(target), right, 0);
    } else if (bits(word, 28, 21) == 0x59 && !bit(word, 29)) { /* the sum that can name sp */
        machine_shift_left(machine, OPERAND, right, bits(word, 12, 10));
        (bit(word, 30) ? machine_difference : machine_sum)(machine, target, left, OPERAND);
    } else if (bits(word, 28, 21) != 0xd2 && bits(word, 31, 12) != 0xdac10) {
        /* Those two write no register, or only sign or check the pointer in it. */
        machine_forget(machine, or_zero(target));
    }
}

static void transfer(struct machine *machine, bool loads, bool is_whole, unsigned number,
                     unsigned base, int64_t offset)
{
    if (loads && is_whole)
        machine_load(machine, or_zero(number), base, offset);
    else if (loads)
        machine_forget(machine, or_zero(number));
    else if (is_whole)
        machine_store(machine, or_zero(number), base, offset);
}

static void step_load_store(struct machine *machine, uint32_t word)
{
    enum {
        AFTER = 1,
        BEFORE = 3
    }; /* when the base is written back */
    unsigned first = bits(word, 4, 0), base = bits(word, 9, 5), size = bits(word, 31, 30), mode = 0;
    bool is_vector = bit(word, 26);
    int64_t offset = 0;
    if (bits(word, 29, 27) == 5) {
        mode = bits(word, 24, 23);
        offset = sign_extend(bits(word, 21, 15), 7) * (4 << (is_vector ? size : size / 2));
        int64_t at = mode == AFTER ? 0 : offset;
        if (!is_vector) {
            machine_add(machine, OPERAND, base, 0); /* the first load may overwrite the base */
            transfer(machine, bit(word, 22), size == 2, first, base, at);
            transfer(machine, bit(word, 22), size == 2, bits(word, 14, 10),
                     bit(word, 22) ? OPERAND : base, at + 8);
        }
    } else if (bits(word, 29, 27) == 7) {
        bool has_offset = bit(word, 24) || !bit(word, 21);
        mode = bit(word, 24) || bit(word, 21) ? 0 : bits(word, 11, 10);
        offset = bit(word, 24) ? (int64_t)bits(word, 21, 10) << size
                               : sign_extend(bits(word, 20, 12), 9);
        bool is_prefetch = size == 3 && bit(word, 23);
        if (!is_vector && !is_prefetch)
            transfer(machine, bits(word, 23, 22) != 0, size == 3 && has_offset, first, base,
                     mode == AFTER ? 0 : offset);
    }
    if (mode == AFTER || mode == BEFORE)
        machine_add(machine, base, base, offset);
}

static struct step step_branch(struct machine *machine, uint32_t word)
{
    if (bits(word, 30, 26) == 5)
        return flow_relative(machine, bit(word, 31) ? FLOW_CALL : FLOW_JUMP,
                             4 * sign_extend(word, 26));
    if (bits(word, 30, 25) == 0x1a || bits(word, 31, 24) == 0x54)
        return flow_relative(machine, FLOW_BRANCH, 4 * sign_extend(bits(word, 23, 5), 19));
    if (bits(word, 30, 25) == 0x1b)
        return flow_relative(machine, FLOW_BRANCH, 4 * sign_extend(bits(word, 18, 5), 14));
    if (bits(word, 31, 24) == 0xd4)
        return bits(word, 23, 0) == 1 ? machine_system_call(machine, SYSTEM_CALL_REGISTER)
                                      : flow(FLOW_STOP);
    if (bits(word, 31, 25) != 0x6b)
        return flow(FLOW_NEXT);
    if (bits(word, 23, 21) == 2)
        return machine_return(machine, bits(word, 9, 5) == SP ? LR : bits(word, 9, 5));
    return flow(bits(word, 23, 21) == 1 ? FLOW_CALL : FLOW_INDIRECT);
}

static struct step step_aarch64(struct machine *machine, struct cursor *code)
{
    uint32_t word = (uint32_t)cursor_uint(code, 4);
    machine_constant(machine, ZERO, 0);
    if (bits(word, 28, 26) == 5)
        return step_branch(machine, word);
    if (bits(word, 28, 26) == 4)
        step_constant_operand(machine, word);
    else if (bits(word, 27, 25) == 5)
        step_register_operand(machine, word);
    else if (bit(word, 27) && !bit(word, 25))
        step_load_store(machine, word);
    else if ((word & 0xffa0f800) == 0x04205000) /* addvl: by the length of a vector */
        machine_forget(machine, bits(word, 4, 0));
    return flow(bits(word, 31, 16) == 0 ? FLOW_STOP : FLOW_NEXT);
}

static bool signal_rule(uint64_t number, struct abi abi, struct rule *rule)
{
    enum {
        X0_IN_FRAME = 128 + 176 + 8
    }; /* siginfo, the head of ucontext, the fault address */
    (void)abi;
    if (number != RT_SIGRETURN)
        return false;
    rule_set_run(rule, 0, 32, X0_IN_FRAME, 8);
    rule_set(rule, REGISTER_PC, operand_saved(BASE_ANCHOR, X0_IN_FRAME + 32 * 8));
    return true;
}

static const struct register_name names[] = {
    {"fp", FP}, {"lr", LR}, {"sp", SP}, {"pc", REGISTER_PC}, {NULL, 0}};

const struct cpu cpu_aarch64 = {
    .machine = EM_AARCH64,
    .word_bytes = 8,
    .stack_pointer = SP,
    .frame_pointer = FP,
    .link = LR,
    .link_column = LR,
    .callee_saved = 0x3ff80000, /* x19 to x29 */
    .register_letter = 'x',
    .register_names = names,
    .instruction_alignment = 4,
    .longest_call = 4,
    .step = step_aarch64,
    .links_frames = true,
    .exit_call = 93,
    .signal_rule = signal_rule,
};

/* MIPS32 before release 6, with the o32 ABI, in either byte order. */
#include "symbols/cpu.h"

#include <elf.h>

enum {
    ZERO = 0,
    V0 = 2,
    SP = 29,
    FP = 30,
    RA = 31
};
enum {
    SPECIAL = 0,
    REGIMM = 1,
    J = 2,
    JAL = 3,
    BEQ = 4,
    BGTZ = 7,
    COP1 = 17,
    BEQL = 20,
    BGTZL = 23
};
enum {
    SIGRETURN = 4119,
    RT_SIGRETURN = 4193
};

static struct step step_special(struct machine *machine, uint32_t word)
{
    enum {
        SLL = 0,
        SYSCALL = 12,
        BREAK = 13,
        ADDU = 33,
        SUBU = 35,
        OR = 37,
        FIRST_TRAP = 48
    };
    unsigned s = bits(word, 25, 21), t = bits(word, 20, 16), d = bits(word, 15, 11);
    unsigned function = bits(word, 5, 0);
    if (function == SYSCALL)
        return machine_system_call(machine, V0);
    if (function == SLL)
        machine_shift_left(machine, d, t, bits(word, 10, 6));
    else if (function == ADDU || (function == OR && (s == ZERO || t == ZERO)))
        machine_sum(machine, d, s, t);
    else if (function == SUBU)
        machine_difference(machine, d, s, t);
    else if (function != BREAK && function < FIRST_TRAP)
        machine_forget(machine, d);
    return flow(function == BREAK ? FLOW_STOP : FLOW_NEXT);
}

/* Anything but a branch. */
static struct step step_plain(struct machine *machine, uint32_t word)
{
    enum {
        ADDI = 8,
        ADDIU = 9,
        ORI = 13,
        LUI = 15,
        LB = 32,
        LW = 35,
        LWR = 38,
        SW = 43
    };
    unsigned opcode = bits(word, 31, 26), s = bits(word, 25, 21), t = bits(word, 20, 16);
    int64_t constant = sign_extend(word, 16);
    machine_constant(machine, ZERO, 0);
    if (opcode == SPECIAL)
        return step_special(machine, word);
    if (opcode == ADDI || opcode == ADDIU)
        machine_add(machine, t, s, constant);
    else if (opcode == ORI)
        machine_or(machine, t, s, bits(word, 15, 0));
    else if (opcode == LUI)
        machine_constant(machine, t, constant * 65536);
    else if (opcode == LW)
        machine_load(machine, t, s, constant);
    else if (opcode == SW)
        machine_store(machine, t, s, constant);
    else if ((opcode > ADDIU && opcode < LUI) || (opcode >= LB && opcode <= LWR))
        machine_forget(machine, t);
    return flow(FLOW_NEXT);
}

/* FLOW_NEXT if the word is no branch. */
static struct step read_branch(struct machine *machine, uint32_t word)
{
    enum {
        JR = 8,
        JALR = 9,
        BRANCH_ON_FLOAT = 8
    };
    unsigned opcode = bits(word, 31, 26), s = bits(word, 25, 21), t = bits(word, 20, 16);
    int64_t distance = 4 + 4 * sign_extend(word, 16);
    if (opcode == SPECIAL && bits(word, 5, 0) == JR)
        return s == RA ? machine_return(machine, RA) : flow(FLOW_INDIRECT);
    if (opcode == JAL || (opcode == SPECIAL && bits(word, 5, 0) == JALR))
        return flow(FLOW_CALL);
    if (opcode == J)
        return (struct step){FLOW_JUMP, ((machine->address + 4) & ~(uint64_t)0x0fffffff) |
                                            bits(word, 25, 0) << 2};
    if (opcode == REGIMM && (t & 0x1c) == 0x10) {
        if (distance != 8)
            return flow(FLOW_CALL);
        machine_forget(machine, RA); /* only to learn its own address */
        return flow_relative(machine, FLOW_JUMP, distance);
    }
    if ((opcode == BEQ && s == t) || (opcode == REGIMM && s == ZERO && t == 1))
        return flow_relative(machine, FLOW_JUMP, distance);
    if ((opcode >= BEQ && opcode <= BGTZ) || (opcode >= BEQL && opcode <= BGTZL) ||
        (opcode == REGIMM && t < 4) || (opcode == COP1 && s == BRANCH_ON_FLOAT))
        return flow_relative(machine, FLOW_BRANCH, distance);
    return flow(FLOW_NEXT);
}

/* A branch and its delay slot count as one instruction, as they do for interrupts. */
static struct step step_mips(struct machine *machine, struct cursor *code)
{
    uint32_t word = (uint32_t)cursor_uint(code, 4);
    if (machine->address % 4) /* MIPS16 or microMIPS */
        return flow(FLOW_STOP);
    struct step branch = read_branch(machine, word);
    if (branch.flow == FLOW_NEXT)
        return step_plain(machine, word);
    step_plain(machine, (uint32_t)cursor_uint(code, 4));
    return branch;
}

static bool signal_rule(uint64_t number, struct abi abi, struct rule *rule)
{
    enum {
        CONTEXT_IN_FRAME = 24,
        CONTEXT_IN_RT_FRAME = 24 + 128 + 24
    };
    if (number != SIGRETURN && number != RT_SIGRETURN)
        return false;
    /* A sigcontext has two words, the PC, and the registers; from the PC on, each has 64 bits. */
    int pc = (number == SIGRETURN ? CONTEXT_IN_FRAME : CONTEXT_IN_RT_FRAME) + 8 +
             (abi.big_endian ? 4 : 0);
    rule_set(rule, REGISTER_PC, operand_saved(BASE_ANCHOR, pc));
    rule_set_run(rule, 0, 32, pc + 8, 8);
    return true;
}

static const struct register_name names[] = {{"sp", SP}, {"fp", FP},          {"s8", FP},
                                             {"ra", RA}, {"pc", REGISTER_PC}, {NULL, 0}};

const struct cpu cpu_mips = {
    .machine = EM_MIPS,
    .word_bytes = 4,
    .stack_pointer = SP,
    .frame_pointer = FP,
    .link = RA,
    .link_column = RA,
    .callee_saved = 0x40ff0000, /* s0 to s8 */
    .register_letter = 'r',
    .register_names = names,
    .instruction_alignment = 4,
    .longest_call = 8,
    .step = step_mips,
    .has_delay_slots = true,
    .exit_call = 4001,
    .signal_rule = signal_rule,
};

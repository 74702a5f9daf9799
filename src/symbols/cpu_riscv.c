/* RISC-V of 32 or 64 bits, with compressed instructions. */
#include "symbols/cpu.h"

#include <elf.h>

enum {
    ZERO = 0,
    RA = 1,
    SP = 2,
    T0 = 5,
    FP = 8,
    SYSTEM_CALL_REGISTER = 17,
    RT_SIGRETURN = 139
};

static bool is_64_bit(const struct machine *machine)
{
    return machine->code->cpu->word_bytes == 8;
}

/* The routines that -msave-restore shares between prologues are called through t0, and followed. */
static struct step jump_and_link(struct machine *machine, unsigned link, uint64_t target)
{
    if (link == RA)
        return flow(FLOW_CALL);
    machine_constant(machine, link, (int64_t)machine->address + 4);
    return (struct step){FLOW_JUMP, target};
}

static struct step jump_to_register(struct machine *machine, unsigned link, unsigned source,
                                    int64_t offset)
{
    int64_t target;
    if (link == RA)
        return flow(FLOW_CALL);
    if (source != RA && machine_known(machine, source, &target))
        return jump_and_link(machine, link, (uint32_t)(target + offset));
    return source == RA && link == ZERO ? machine_return(machine, RA) : flow(FLOW_INDIRECT);
}

/* Gathers the scattered bits of a constant: `places` says where each goes, from bit `high` down. */
static uint32_t gather(uint32_t word, unsigned high, const char *places)
{
    uint32_t value = 0;
    for (; *places; places++, high--)
        if (*places != '.')
            value |= bits(word, high, high)
                     << (*places <= '9' ? *places - '0' : *places - 'a' + 10);
    return value;
}

static struct step step_compressed_arithmetic(struct machine *machine, uint32_t half)
{
    enum {
        ADDI,
        ADDIW_OR_JAL,
        LI,
        LUI,
        LOGIC,
        J
    };
    unsigned target = bits(half, 11, 7);
    int64_t constant = sign_extend(gather(half, 12, "5.....43210"), 6);
    switch (bits(half, 15, 13)) {
    case ADDIW_OR_JAL:
        if (!is_64_bit(machine))
            return flow(FLOW_CALL);
        /* fall through */
    case ADDI:
        machine_add(machine, target, target, constant);
        break;
    case LI:
        machine_constant(machine, target, constant);
        break;
    case LUI:
        if (target == SP)
            machine_add(machine, SP, SP, sign_extend(gather(half, 12, "9.....46875"), 10));
        else
            machine_constant(machine, target, constant * 4096);
        break;
    case LOGIC:
        machine_forget(machine, 8 + bits(half, 9, 7));
        break;
    case J:
        return flow_relative(machine, FLOW_JUMP, sign_extend(gather(half, 12, "b498a673215"), 12));
    default:
        return flow_relative(machine, FLOW_BRANCH, sign_extend(gather(half, 12, "843...76215"), 9));
    }
    return flow(FLOW_NEXT);
}

static struct step step_compressed_stack(struct machine *machine, uint32_t half)
{
    enum {
        SLLI = 0,
        LWSP = 2,
        LDSP = 3,
        MOVE = 4,
        SWSP = 6,
        SDSP = 7
    };
    unsigned operation = bits(half, 15, 13), target = bits(half, 11, 7), source = bits(half, 6, 2);
    bool wide = is_64_bit(machine);
    if (operation == SLLI)
        machine_shift_left(machine, target, target, gather(half, 12, "5.....43210"));
    else if (operation == (wide ? LDSP : LWSP))
        machine_load(machine, target, SP, gather(half, 12, wide ? "5.....43876" : "5.....43276"));
    else if (operation == LWSP)
        machine_forget(machine, target);
    else if (operation == (wide ? SDSP : SWSP))
        machine_store(machine, source, SP, gather(half, 12, wide ? "543876" : "543276"));
    else if (operation == MOVE && source != ZERO)
        machine_sum(machine, target, source, bit(half, 12) ? target : ZERO);
    else if (operation == MOVE)
        return target == ZERO ? flow(FLOW_STOP)
                              : jump_to_register(machine, bit(half, 12) ? RA : ZERO, target, 0);
    return flow(FLOW_NEXT);
}

static struct step step_compressed(struct machine *machine, uint32_t half)
{
    enum {
        ADDI4SPN = 0,
        LW = 2,
        LD = 3
    };
    unsigned operation = bits(half, 15, 13), target = 8 + bits(half, 4, 2);
    if (bits(half, 1, 0) == 1)
        return step_compressed_arithmetic(machine, half);
    if (bits(half, 1, 0) == 2)
        return step_compressed_stack(machine, half);
    if (operation == ADDI4SPN)
        machine_add(machine, target, SP, gather(half, 12, "54987623"));
    else if (operation == LW || (operation == LD && is_64_bit(machine)))
        machine_forget(machine, target);
    return flow(half == 0 ? FLOW_STOP : FLOW_NEXT);
}

static void step_arithmetic(struct machine *machine, uint32_t word)
{
    enum {
        ADD = 0,
        SHIFT_LEFT = 1,
        SUBTRACT = 0x20
    };
    unsigned target = bits(word, 11, 7), left = bits(word, 19, 15), right = bits(word, 24, 20);
    unsigned function = bits(word, 14, 12), variant = bits(word, 31, 25);
    bool has_constant = !bit(word, 5);
    if (has_constant && function == ADD)
        machine_add(machine, target, left, sign_extend(bits(word, 31, 20), 12));
    else if (has_constant && function == SHIFT_LEFT)
        machine_shift_left(machine, target, left, bits(word, 31, 20));
    else if (!has_constant && function == ADD && variant == 0)
        machine_sum(machine, target, left, right);
    else if (!has_constant && function == ADD && variant == SUBTRACT)
        machine_difference(machine, target, left, right);
    else
        machine_forget(machine, target);
}

static struct step step_full(struct machine *machine, uint32_t word)
{
    enum {
        LOAD = 0x03,
        OP_IMM = 0x13,
        AUIPC = 0x17,
        OP_IMM_32 = 0x1b,
        STORE = 0x23,
        OP = 0x33
    };
    enum {
        LUI = 0x37,
        OP_32 = 0x3b,
        BRANCH = 0x63,
        JALR = 0x67,
        JAL = 0x6f,
        ECALL = 0x73
    };
    unsigned opcode = bits(word, 6, 0), target = bits(word, 11, 7), base = bits(word, 19, 15);
    int64_t constant = sign_extend(bits(word, 31, 20), 12), upper = (int32_t)(word & 0xfffff000);
    bool is_whole_word = bits(word, 14, 12) == (is_64_bit(machine) ? 3U : 2U);
    if (word == ECALL)
        return machine_system_call(machine, SYSTEM_CALL_REGISTER);
    if (opcode == JALR)
        return jump_to_register(machine, target, base, constant);
    if (opcode == JAL) {
        int64_t distance = sign_extend(gather(word, 31, "ka987654321bjihgfedc"), 21);
        return jump_and_link(machine, target, machine->address + (uint64_t)distance);
    }
    if (opcode == BRANCH)
        return flow_relative(machine, FLOW_BRANCH,
                             sign_extend(gather(word, 31, "ca98765.............4321b"), 13));
    if (opcode == LOAD && is_whole_word)
        machine_load(machine, target, base, constant);
    else if (opcode == LOAD)
        machine_forget(machine, target);
    else if (opcode == STORE && is_whole_word)
        machine_store(machine, bits(word, 24, 20), base,
                      sign_extend(bits(word, 31, 25) << 5 | target, 12));
    else if (opcode == LUI || opcode == AUIPC)
        machine_constant(machine, target,
                         upper + (opcode == AUIPC ? (uint32_t)machine->address : 0));
    else if (opcode == OP_IMM || opcode == OP_IMM_32 || opcode == OP || opcode == OP_32)
        step_arithmetic(machine, word);
    bool leaves_trap = opcode == ECALL && bits(word, 19, 7) == 0 && bits(word, 24, 20) <= 2;
    return flow(leaves_trap ? FLOW_STOP : FLOW_NEXT);
}

static struct step step_riscv(struct machine *machine, struct cursor *code)
{
    uint32_t half = (uint32_t)cursor_uint(code, 2);
    machine_constant(machine, ZERO, 0);
    if (bits(half, 1, 0) != 3)
        return step_compressed(machine, half);
    return step_full(machine, half | (uint32_t)cursor_uint(code, 2) << 16);
}

static bool signal_rule(uint64_t number, struct abi abi, struct rule *rule)
{
    if (number != RT_SIGRETURN)
        return false;
    /* After a siginfo and the head of a ucontext, the PC takes the place of register zero. */
    int pc = 128 + (abi.word_bytes == 8 ? 176 : 160);
    rule_set(rule, REGISTER_PC, operand_saved(BASE_ANCHOR, pc));
    rule_set_run(rule, 1, 31, pc + abi.word_bytes, abi.word_bytes);
    return true;
}

static const struct register_name names[] = {
    {"ra", RA}, {"sp", SP}, {"t0", T0}, {"fp", FP}, {"s0", FP}, {"pc", REGISTER_PC}, {NULL, 0}};

#define RISCV(bytes)                                                                          \
    {                                                                                         \
        .machine = EM_RISCV, .word_bytes = (bytes), .stack_pointer = SP, .frame_pointer = FP, \
        .link = RA, .link_column = RA, .callee_saved = 0x0ffc0300, /* s0 to s11 */            \
            .register_letter = 'x', .register_names = names, .instruction_alignment = 2,      \
        .longest_call = 4, .step = step_riscv, .exit_call = 93, .signal_rule = signal_rule,   \
    }

const struct cpu cpu_riscv32 = RISCV(4), cpu_riscv64 = RISCV(8);

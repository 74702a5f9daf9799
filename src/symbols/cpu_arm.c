#include "symbols/cpu_arm.h"

#include <elf.h>

enum {
    SYSTEM_CALL_REGISTER = 7,
    OLD_ABI_CALL_BASE = 0x900000,
    SIGRETURN = 119,
    RT_SIGRETURN = 173
};

bool arm_status_is_thumb(uint64_t status)
{
    /* A Cortex-M's xPSR has it in bit 24. In a CPSR that is the bit for Jazelle, never set. */
    return bit((uint32_t)status, 5) || bit((uint32_t)status, 24);
}

void arm_read_status(uint32_t status, uint16_t *flags, uint8_t *if_then)
{
    *flags = (uint16_t)(1U << bits(status, 31, 28));
    *if_then = (uint8_t)(bits(status, 15, 10) << 2 | bits(status, 26, 25));
}

bool arm_helper_rule(uint64_t pc, struct rule *rule)
{
    /* From the memory barrier on. The 64-bit exchange below it pushes registers. */
    if (pc < 0xffff0fa0 || pc >= 0xffff1000)
        return false;
    *rule = (struct rule){.is_inferred = true, .anchor = operand_value(ARM_SP, 0)};
    rule_set(rule, REGISTER_PC, operand_value(ARM_LR, 0));
    return true;
}

bool arm_leave_exception(struct frame_state *frame, struct registers *registers)
{
    static const uint8_t stacked[] = {0, 1, 2, 3, 12, ARM_LR, REGISTER_PC, REGISTER_ARM_STATUS};
    enum {
        FLOATING_POINT_BYTES = 72
    };
    uint32_t code = (uint32_t)registers->value[REGISTER_PC];
    uint64_t sp = registers->value[ARM_SP], value;
    frame->failure = UNWIND_COMPLETE;
    if (code == UINT32_MAX) /* the link register's value at reset */
        return false;
    if (bit(code, 2) && !frame_register(frame, REGISTER_ARM_PROCESS_SP, &sp))
        return false;
    for (size_t i = 0; i < sizeof(stacked); i++, sp += 4) {
        if (!frame_read_word(frame, sp, &value))
            return false;
        registers_set(registers, stacked[i], value);
    }
    bool was_realigned = bit((uint32_t)registers->value[REGISTER_ARM_STATUS], 9);
    registers_set(registers, ARM_SP,
                  sp + (bit(code, 4) ? 0 : FLOATING_POINT_BYTES) + (was_realigned ? 4 : 0));
    return true;
}

bool arm_signal_rule(uint64_t number, struct abi abi, struct rule *rule)
{
    enum {
        SIGINFO_BYTES = 128,
        R0_IN_UCONTEXT = 32
    };
    (void)abi;
    if (number != SIGRETURN && number != RT_SIGRETURN)
        return false;
    int r0 = R0_IN_UCONTEXT + (number == RT_SIGRETURN ? SIGINFO_BYTES : 0);
    rule_set_run(rule, 0, ARM_PC, r0, 4);
    rule_set(rule, REGISTER_PC, operand_saved(BASE_ANCHOR, r0 + 4 * ARM_PC));
    rule_set(rule, REGISTER_ARM_STATUS, operand_saved(BASE_ANCHOR, r0 + 4 * (ARM_PC + 1)));
    return true;
}

bool arm_condition_holds(struct machine *machine, unsigned condition, struct step *step)
{
    /* For EQ, CS, MI, VS, HI, GE and GT, the values of NZCV that pass. Odd conditions invert. */
    static const uint16_t passing[] = {0xf0f0, 0xcccc, 0xff00, 0xaaaa, 0x0c0c, 0xaa55, 0x0a05};
    if (condition >= ARM_ALWAYS) {
        machine->flags = ANY_FLAGS; /* simpler than knowing which instructions set them */
        return true;
    }
    uint16_t pass = passing[condition / 2] ^ (condition % 2 ? ANY_FLAGS : 0);
    *step = machine->flags & pass ? (struct step){FLOW_UNDECIDED, pass} : flow(FLOW_NEXT);
    return (machine->flags & ~pass) == 0;
}

/* What writing the PC amounts to. Before BLX, a call was "mov lr, pc" and then a jump. */
static struct step jump(struct machine *machine, bool is_return)
{
    int64_t link;
    if (machine_known(machine, ARM_LR, &link) && (uint32_t)link == machine->address + 4)
        return flow(FLOW_CALL);
    return is_return ? machine_return(machine, ARM_PC) : flow(FLOW_INDIRECT);
}

struct step arm_transfer(struct machine *machine, struct arm_transfer how, unsigned first,
                         unsigned second)
{
    int64_t offset = how.indexes_first ? how.offset : 0;
    struct formula base = machine->registers[how.base];
    for (unsigned number = first; number != NO_REGISTER; offset += 4) {
        if (how.loads)
            machine_load(machine, number, how.base, offset);
        else
            machine_store(machine, number, how.base, offset);
        number = second;
        second = NO_REGISTER;
    }
    if (how.writes_back) {
        machine->registers[how.base] = base;
        machine_add(machine, how.base, how.base, how.offset);
    }
    return how.loads && first == ARM_PC ? jump(machine, how.base == ARM_SP) : flow(FLOW_NEXT);
}

struct step arm_transfer_many(struct machine *machine, uint32_t word)
{
    enum {
        SCRATCH = REGISTER_ARM_PROCESS_SP
    };
    unsigned base = bits(word, 19, 16);
    bool loads = bit(word, 20), ascends = bit(word, 23), steps_first = bit(word, 24);
    int64_t size = 4 * (int64_t)__builtin_popcount(bits(word, 15, 0));
    int64_t offset = (ascends ? 0 : -size) + (steps_first == ascends ? 4 : 0);
    machine_add(machine, SCRATCH, base, 0); /* the base may be among those loaded */
    for (unsigned number = 0; number <= ARM_PC; number++) {
        if (!bit(word, number))
            continue;
        if (loads)
            machine_load(machine, number == ARM_SP ? REGISTER_PC : number, SCRATCH, offset);
        else
            machine_store(machine, number, base, offset);
        offset += 4;
    }
    /* Last, since raising the stack pointer releases the slots that are being read. */
    if (loads && bit(word, ARM_SP))
        machine_add(machine, ARM_SP, REGISTER_PC, 0);
    else if (bit(word, 21))
        machine_add(machine, base, SCRATCH, ascends ? size : -size);
    return loads && bit(word, ARM_PC) ? jump(machine, true) : flow(FLOW_NEXT);
}

void arm_transfer_coprocessor(struct machine *machine, uint32_t word)
{
    unsigned base = bits(word, 19, 16);
    if (bit(word, 21))
        machine_add(machine, base, base, (int64_t)bits(word, 7, 0) * (bit(word, 23) ? 4 : -4));
}

static struct step step_data_processing(struct machine *machine, uint32_t word)
{
    enum {
        SUB = 2,
        ADD = 4,
        TST = 8,
        CMN = 11,
        ORR = 12,
        MOV = 13,
        MVN = 15
    };
    enum {
        OPERAND = REGISTER_ARM_PROCESS_SP
    };
    unsigned operation = bits(word, 24, 21), source = bits(word, 19, 16);
    unsigned target = bits(word, 15, 12), rotation = 2 * bits(word, 11, 8);
    uint32_t constant = bits(word, 7, 0) >> rotation | bits(word, 7, 0) << (32 - rotation) % 32;
    if (bit(word, 20))
        machine->flags = ANY_FLAGS;
    if (operation >= TST && operation <= CMN)
        return flow(FLOW_NEXT);
    if (bit(word, 25))
        machine_constant(machine, OPERAND, constant);
    else if (bits(word, 6, 4) == 0)
        machine_shift_left(machine, OPERAND, bits(word, 3, 0), bits(word, 11, 7));
    else
        machine_forget(machine, OPERAND);

    /* A jump to one of the kernel's helpers, which returns through the link register. */
    if (target == ARM_PC && operation == SUB && bit(word, 25) && source != ARM_LR) {
        machine_add(machine, ARM_PC, ARM_LR, 0);
        return jump(machine, true);
    }
    bool is_move = operation == MOV && bits(word, 11, 4) == 0 && !bit(word, 25);
    if (operation == ADD)
        machine_sum(machine, target, source, OPERAND);
    else if (operation == SUB)
        machine_difference(machine, target, source, OPERAND);
    else if (operation == MOV)
        machine_add(machine, target, is_move ? bits(word, 3, 0) : OPERAND, 0);
    else if (operation == MVN && bit(word, 25))
        machine_constant(machine, target, ~constant);
    else if (operation == ORR && bit(word, 25))
        machine_or(machine, target, source, constant);
    else
        machine_forget(machine, target);
    return target == ARM_PC ? jump(machine, is_move && bits(word, 3, 0) == ARM_LR)
                            : flow(FLOW_NEXT);
}

static struct arm_transfer transfer_of(uint32_t word, uint32_t distance, bool loads)
{
    return (struct arm_transfer){bits(word, 19, 16), bit(word, 23) ? distance : -(int64_t)distance,
                                 loads, bit(word, 24), !bit(word, 24) || bit(word, 21)};
}

static struct step step_load_store(struct machine *machine, uint32_t word)
{
    unsigned target = bits(word, 15, 12);
    struct arm_transfer how = transfer_of(word, bits(word, 11, 0), bit(word, 20));
    if (bit(word, 25) && bit(word, 4)) /* the media instructions, and UDF */
        return flow(bits(word, 24, 20) == 0x1f && bits(word, 7, 5) == 7 ? FLOW_STOP : FLOW_NEXT);
    if (!bit(word, 25) && !bit(word, 22) && !(how.loads && how.base == ARM_PC))
        return arm_transfer(machine, how, target, NO_REGISTER);
    if (how.writes_back)
        machine_forget(machine, how.base);
    if (!how.loads)
        return flow(FLOW_NEXT);
    if (!bit(word, 25) && !bit(word, 22))
        machine_load_literal(machine, target, machine->address + 8 + (uint64_t)how.offset);
    else
        machine_forget(machine, target);
    return target == ARM_PC ? jump(machine, false) : flow(FLOW_NEXT);
}

/* Multiplies, and loads and stores of other sizes than a word or byte. */
static struct step step_extra(struct machine *machine, uint32_t word)
{
    unsigned target = bits(word, 15, 12);
    bool is_pair = bit(word, 6) && !bit(word, 20);
    if (bits(word, 6, 5) == 0)
        machine_forget(machine, bit(word, 24) ? target : bits(word, 19, 16));
    else if (is_pair && bit(word, 22) && target < ARM_LR)
        return arm_transfer(
            machine, transfer_of(word, bits(word, 11, 8) << 4 | bits(word, 3, 0), !bit(word, 5)),
            target, target + 1);
    else if (bit(word, 20))
        machine_forget(machine, target);
    return flow(FLOW_NEXT);
}

/* The encodings that would be comparisons that set no flags. */
static struct step step_miscellaneous(struct machine *machine, uint32_t word)
{
    unsigned target = bits(word, 15, 12);
    uint32_t half = bits(word, 19, 16) << 12 | bits(word, 11, 0);
    if (bits(word, 27, 4) == 0x12fff3) /* blx */
        return flow(FLOW_CALL);
    if (bits(word, 27, 4) == 0x12fff1) { /* bx */
        machine_add(machine, ARM_PC, bits(word, 3, 0), 0);
        return jump(machine, bits(word, 3, 0) == ARM_LR);
    }
    if (bits(word, 27, 20) == 0x30) /* movw */
        machine_constant(machine, target, half);
    else if (bits(word, 27, 20) == 0x34) /* movt */
        machine_or(machine, target, target, half << 16);
    return flow(FLOW_NEXT);
}

static struct step step_arm(struct machine *machine, struct cursor *code)
{
    uint32_t word = (uint32_t)cursor_uint(code, 4);
    struct step step;
    if (!arm_condition_holds(machine, bits(word, 31, 28), &step))
        return step;
    if (bits(word, 31, 28) == 15)
        return flow(bits(word, 27, 25) == 5 ? FLOW_CALL : FLOW_NEXT);
    machine_constant(machine, ARM_PC, (int64_t)machine->address + 8);
    switch (bits(word, 27, 25)) {
    case 0:
    case 1:
        if (!bit(word, 25) && bit(word, 7) && bit(word, 4))
            return step_extra(machine, word);
        if (bits(word, 24, 23) == 2 && !bit(word, 20))
            return step_miscellaneous(machine, word);
        return step_data_processing(machine, word);
    case 2:
    case 3:
        return step_load_store(machine, word);
    case 4:
        return arm_transfer_many(machine, word);
    case 5:
        return flow_relative(machine, bit(word, 24) ? FLOW_CALL : FLOW_JUMP,
                             8 + 4 * sign_extend(word, 24));
    case 6:
        arm_transfer_coprocessor(machine, word);
        return flow(FLOW_NEXT);
    default:
        if (!bit(word, 24))
            return flow(FLOW_NEXT);
        if (bits(word, 23, 0) >= OLD_ABI_CALL_BASE)
            return (struct step){FLOW_SYSTEM_CALL, bits(word, 23, 0) - OLD_ABI_CALL_BASE};
        return machine_system_call(machine, SYSTEM_CALL_REGISTER);
    }
}

static const struct register_name names[] = {
    {"sp", ARM_SP},
    {"lr", ARM_LR},
    {"pc", REGISTER_PC},
    {"r15", REGISTER_PC},
    {"cpsr", REGISTER_ARM_STATUS},
    {"xpsr", REGISTER_ARM_STATUS},
    {"psp", REGISTER_ARM_PROCESS_SP},
    {NULL, 0},
};

const struct cpu cpu_arm = {
    .machine = EM_ARM,
    .word_bytes = 4,
    .stack_pointer = ARM_SP,
    .frame_pointer = 11,
    .link = ARM_LR,
    .link_column = ARM_LR,
    .callee_saved = ARM_CALLEE_SAVED,
    .register_letter = 'r',
    .register_names = names,
    .instruction_alignment = 4,
    .longest_call = 8,
    .step = step_arm,
    .exit_call = 1,
    .signal_rule = arm_signal_rule,
    .thumb = &cpu_thumb,
};

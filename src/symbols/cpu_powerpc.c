/* 32-bit PowerPC with the System V or embedded ABI. */
#include "symbols/cpu.h"

#include <elf.h>

enum {
    SP = 1,
    LINK = REGISTER_PPC_LINK,
    ZERO = 33,
    LINK_SPR = 8
};
enum {
    SIGRETURN = 119,
    RT_SIGRETURN = 172
};

/* As a base, number 0 means zero rather than r0. */
static unsigned or_zero(unsigned number)
{
    return number ? number : ZERO;
}

static struct step step_branch(struct machine *machine, uint32_t word)
{
    enum {
        CONDITIONAL = 16,
        PLAIN = 18,
        TO_LINK = 16,
        TO_COUNT = 528
    };
    unsigned opcode = bits(word, 31, 26), extended = bits(word, 10, 1);
    bool links = bit(word, 0);
    bool always = opcode == PLAIN || (bit(word, 25) && bit(word, 23));
    if (opcode == CONDITIONAL || opcode == PLAIN) {
        int64_t distance = sign_extend(word & ~3U, opcode == PLAIN ? 26 : 16);
        if (links && distance <= 8 && distance > 0) { /* only to learn its own address */
            machine_forget(machine, LINK);
            return flow_relative(machine, FLOW_JUMP, distance);
        }
        if (links || bit(word, 1))
            return flow(links ? FLOW_CALL : FLOW_INDIRECT);
        return flow_relative(machine, always ? FLOW_JUMP : FLOW_BRANCH, distance);
    }
    if (extended != TO_LINK && extended != TO_COUNT)
        return flow(FLOW_NEXT);
    if (links)
        return flow(FLOW_CALL);
    if (extended == TO_COUNT)
        return flow(always ? FLOW_INDIRECT : FLOW_NEXT);
    machine_return(machine, LINK);
    return flow(always ? FLOW_RETURN : FLOW_MAYBE_RETURN);
}

static struct step step_extended(struct machine *machine, uint32_t word)
{
    enum {
        TW = 4,
        MFCR = 19,
        LWZX = 23,
        AND = 28,
        SUBF = 40,
        NEG = 104,
        STWUX = 183,
        ADD = 266
    };
    enum {
        MFSPR = 339,
        OR = 444,
        MTSPR = 467
    };
    unsigned d = bits(word, 25, 21), a = bits(word, 20, 16), b = bits(word, 15, 11);
    bool names_link = a == LINK_SPR && b == 0;
    switch (bits(word, 10, 1)) {
    case TW:
        return flow(d == 31 ? FLOW_STOP : FLOW_NEXT);
    case MFSPR:
        if (names_link)
            machine_add(machine, d, LINK, 0);
        else
            machine_forget(machine, d);
        break;
    case MTSPR:
        if (names_link)
            machine_add(machine, LINK, d, 0);
        break;
    case OR:
        if (d == b)
            machine_add(machine, a, d, 0);
        else
            machine_forget(machine, a);
        break;
    case AND:
        machine_forget(machine, a);
        break;
    case ADD:
        machine_sum(machine, d, a, b);
        break;
    case SUBF:
        machine_difference(machine, d, b, a);
        break;
    case STWUX:
        machine_add(machine, ZERO, d, 0);
        machine_sum(machine, a, a, b);
        machine_store(machine, ZERO, a, 0);
        break;
    case MFCR:
    case LWZX:
    case NEG:
        machine_forget(machine, d);
        break;
    default:
        break;
    }
    return flow(FLOW_NEXT);
}

static void step_load_store(struct machine *machine, uint32_t word)
{
    enum {
        LWZ = 32,
        LBZ = 34,
        STW = 36,
        LHZ = 40,
        LHA = 42,
        LMW = 46,
        STMW = 47
    };
    unsigned opcode = bits(word, 31, 26), d = bits(word, 25, 21);
    unsigned base = or_zero(bits(word, 20, 16)), plain = opcode & ~1U;
    int64_t offset = sign_extend(word, 16);
    if (plain == LMW) {
        for (; d < 32; d++, offset += 4)
            (opcode == STMW ? machine_store : machine_load)(machine, d, base, offset);
        return;
    }
    if (plain == LWZ)
        machine_load(machine, d, base, offset);
    else if (plain == STW)
        machine_store(machine, d, base, offset);
    else if (plain == LBZ || plain == LHZ || plain == LHA)
        machine_forget(machine, d);
    if (opcode != plain)
        machine_add(machine, base, base, offset);
}

static struct step step_powerpc(struct machine *machine, struct cursor *code)
{
    enum {
        MULLI = 7,
        SUBFIC = 8,
        ADDIC = 12,
        ADDI = 14,
        ADDIS = 15,
        BC = 16,
        SC = 17,
        BCLR = 19
    };
    enum {
        RLWIMI = 20,
        ORI = 24,
        ANDIS = 29,
        EXTENDED = 31,
        LWZ = 32,
        STFDU = 55
    };
    uint32_t word = (uint32_t)cursor_uint(code, 4);
    unsigned opcode = bits(word, 31, 26), d = bits(word, 25, 21), a = bits(word, 20, 16);
    int64_t constant = sign_extend(word, 16);
    machine_constant(machine, ZERO, 0);
    if (opcode == SC)
        return machine_system_call(machine, 0);
    if (opcode >= BC && opcode <= BCLR)
        return step_branch(machine, word);
    if (opcode == EXTENDED)
        return step_extended(machine, word);
    if (opcode >= LWZ && opcode <= STFDU)
        step_load_store(machine, word);
    else if (opcode == ADDI || opcode == ADDIS)
        machine_add(machine, d, or_zero(a), opcode == ADDIS ? constant * 65536 : constant);
    else if (opcode == ADDIC || opcode == ADDIC + 1)
        machine_add(machine, d, a, constant);
    else if (opcode == ORI)
        machine_or(machine, a, d, bits(word, 15, 0));
    else if (opcode >= RLWIMI && opcode <= ANDIS)
        machine_forget(machine, a);
    else if (opcode == MULLI || opcode == SUBFIC)
        machine_forget(machine, d);
    return flow(opcode == 0 ? FLOW_STOP : FLOW_NEXT);
}

static bool signal_rule(uint64_t number, struct abi abi, struct rule *rule)
{
    /* Above a dummy frame lies a sigcontext, or a siginfo and a ucontext. Each points to pt_regs.
     */
    enum {
        POINTER_IN_FRAME = 64 + 28,
        POINTER_IN_RT_FRAME = 80 + 128 + 48
    };
    enum {
        PC_IN_REGISTERS = 32 * 4,
        LINK_IN_REGISTERS = 36 * 4
    };
    (void)abi;
    if (number != SIGRETURN && number != RT_SIGRETURN)
        return false;
    rule->anchor =
        operand_saved(SP, (int64_t)rule->anchor.offset +
                              (number == SIGRETURN ? POINTER_IN_FRAME : POINTER_IN_RT_FRAME));
    rule_set_run(rule, 0, 32, 0, 4);
    rule_set(rule, REGISTER_PC, operand_saved(BASE_ANCHOR, PC_IN_REGISTERS));
    rule_set(rule, LINK, operand_saved(BASE_ANCHOR, LINK_IN_REGISTERS));
    return true;
}

static const struct register_name names[] = {
    {"sp", SP}, {"lr", LINK}, {"pc", REGISTER_PC}, {NULL, 0}};

const struct cpu cpu_powerpc = {
    .machine = EM_PPC,
    .word_bytes = 4,
    .stack_pointer = SP,
    .frame_pointer = 31,
    .link = LINK,
    .link_column = 65,
    .callee_saved = 0xffffc000, /* r14 to r31 */
    .register_letter = 'r',
    .register_names = names,
    .instruction_alignment = 4,
    .longest_call = 4,
    .step = step_powerpc,
    .has_back_chain = true,
    .exit_call = 1,
    .signal_rule = signal_rule,
};

/* x86 and x86-64. */
#include "base/x86_encoding.h"
#include "symbols/cpu.h"

#include <elf.h>

enum {
    AX = 0,
    SCRATCH = 32
};

/* x86-64's DWARF numbers differ from those in its instructions. */
static unsigned dwarf_number(const struct cpu *cpu, unsigned encoded)
{
    static const uint8_t numbers[] = {0, 2, 1, 3, 7, 6, 4, 5};
    return cpu->word_bytes == 8 && encoded < 8 ? numbers[encoded] : encoded;
}

static void push(struct machine *machine, unsigned source)
{
    const struct cpu *cpu = machine->code->cpu;
    machine_store(machine, source, cpu->stack_pointer, -cpu->word_bytes);
    machine_add(machine, cpu->stack_pointer, cpu->stack_pointer, -cpu->word_bytes);
}

static void pop(struct machine *machine, unsigned target)
{
    const struct cpu *cpu = machine->code->cpu;
    machine_load(machine, SCRATCH, cpu->stack_pointer, 0);
    machine_add(machine, cpu->stack_pointer, cpu->stack_pointer, cpu->word_bytes);
    machine_add(machine, target, SCRATCH, 0);
}

static bool step_stack(struct machine *machine, const struct x86_instruction *it)
{
    enum {
        PUSHA = 0x60,
        POPA = 0x61,
        ENTER = 0xc8,
        LEAVE = 0xc9
    };
    const struct cpu *cpu = machine->code->cpu;
    unsigned opcode = it->opcode, sp = cpu->stack_pointer, fp = cpu->frame_pointer;
    if (opcode >> 3 == 0x50 >> 3) {
        push(machine, it->in_opcode);
    } else if (opcode >> 3 == 0x58 >> 3) {
        pop(machine, it->in_opcode);
    } else if (opcode == 0x68 || opcode == 0x6a || opcode == 0x9c ||
               (opcode == 0xff && it->variant == 6)) {
        push(machine, SCRATCH);
    } else if (opcode == 0x8f || opcode == 0x9d) {
        pop(machine, SCRATCH);
    } else if (opcode == PUSHA || opcode == POPA) {
        machine_add(machine, sp, sp, opcode == PUSHA ? -32 : 32);
    } else if (opcode == ENTER) {
        push(machine, fp);
        machine_add(machine, fp, sp, 0);
        machine_add(machine, sp, sp, -(it->constant & 0xffff));
    } else if (opcode == LEAVE) {
        machine_add(machine, sp, fp, 0);
        pop(machine, fp);
    } else {
        return false;
    }
    return true;
}

static void step_move(struct machine *machine, const struct x86_instruction *it)
{
    enum {
        STORE = 0x89,
        LOAD = 0x8b,
        LEA = 0x8d
    };
    bool is_simple = it->is_whole_word && it->operand != X86_OTHER_MEMORY;
    bool in_register = it->operand == X86_REGISTER;
    unsigned target = it->opcode == STORE ? it->base : it->reg;
    if (it->opcode == STORE && !in_register) {
        if (is_simple)
            machine_store(machine, it->reg, it->base, it->displacement);
    } else if (!is_simple) {
        machine_forget(machine, target);
    } else if (it->opcode == LOAD && !in_register) {
        machine_load(machine, target, it->base, it->displacement);
    } else {
        machine_add(machine, target, it->opcode == STORE ? it->reg : it->base, it->displacement);
    }
}

static void step_data(struct machine *machine, const struct x86_instruction *it)
{
    enum {
        ADD = 0,
        SUB = 5,
        CMP = 7
    };
    unsigned opcode = it->opcode;
    bool in_register = it->operand == X86_REGISTER;
    if (opcode == 0x89 || opcode == 0x8b || opcode == 0x8d) {
        step_move(machine, it);
    } else if ((opcode == 0x81 || opcode == 0x83) && in_register && it->variant != CMP) {
        if (it->variant == ADD || it->variant == SUB)
            machine_add(machine, it->base, it->base,
                        it->variant == ADD ? it->constant : -it->constant);
        else
            machine_forget(machine, it->base);
    } else if (opcode >> 3 == 0xb8 >> 3 || opcode == 0xb0) {
        /* Into al only when clone() loads the number of "exit". */
        machine_constant(machine, it->in_opcode, it->constant);
    } else if (opcode == 0xc7 && in_register) {
        machine_constant(machine, it->base, it->constant);
    } else if (opcode < 8 * CMP && opcode % 8 == 1 && in_register) {
        machine_forget(machine, it->base);
    } else if ((opcode < 8 * CMP && opcode % 8 == 3) || opcode >> 4 == (X86_TWO_BYTE + 0x40) >> 4) {
        machine_forget(machine, it->reg);
    }
}

static struct step step_control(struct machine *machine, const struct x86_instruction *it,
                                int64_t length)
{
    unsigned opcode = it->opcode;
    if (opcode >> 4 == 7 || opcode >> 2 == 0xe0 >> 2 || opcode >> 4 == (X86_TWO_BYTE + 0x80) >> 4)
        return flow_relative(machine, FLOW_BRANCH, length + it->constant);
    switch (opcode) {
    case 0xe9:
    case 0xeb:
        return flow_relative(machine, FLOW_JUMP, length + it->constant);
    case 0xe8:
        if (it->constant != 0)
            return flow(FLOW_CALL);
        push(machine, SCRATCH); /* only to learn its own address */
        return flow(FLOW_NEXT);
    case 0xff:
        return flow(it->variant == 2 ? FLOW_CALL : it->variant == 4 ? FLOW_INDIRECT : FLOW_NEXT);
    case 0xc2:
    case 0xc3:
        pop(machine, REGISTER_PC);
        return flow(FLOW_RETURN);
    case 0xcd:
    case X86_TWO_BYTE + 0x05:
        return machine_system_call(machine, AX);
    case 0xcc:                /* int3 */
    case 0xcf:                /* iret */
    case X86_TWO_BYTE + 0x0b: /* ud2 */
        return flow(FLOW_STOP);
    default:
        return flow(FLOW_NEXT);
    }
}

static struct step step_x86(struct machine *machine, struct cursor *code)
{
    const struct cpu *cpu = machine->code->cpu;
    const uint8_t *first = code->at;
    struct x86_instruction it = x86_decode(code, cpu->word_bytes == 8);
    it.in_opcode = dwarf_number(cpu, it.in_opcode);
    it.reg = dwarf_number(cpu, it.reg);
    it.base = dwarf_number(cpu, it.base);
    machine_forget(machine, SCRATCH);
    if (!step_stack(machine, &it))
        step_data(machine, &it);
    return step_control(machine, &it, code->at - first);
}

static void set_saved_in_order(struct rule *rule, const uint8_t *numbers, size_t count, int offset,
                               int word_bytes)
{
    for (size_t i = 0; i < count; i++, offset += word_bytes)
        if (numbers[i] != NO_REGISTER)
            rule_set(rule, numbers[i], operand_saved(BASE_ANCHOR, offset));
}

static bool signal_rule_32(uint64_t number, struct abi abi, struct rule *rule)
{
    enum {
        SIGRETURN = 119,
        RT_SIGRETURN = 173
    };
    /* The handler's arguments, a siginfo and the head of a ucontext; then segment registers. */
    enum {
        CONTEXT_IN_RT_FRAME = 12 + 128 + 20,
        EDI_IN_CONTEXT = 16
    };
    static const uint8_t order[] = {7, 6, 5, 4, 3, 2, 1, 0, NO_REGISTER, NO_REGISTER, REGISTER_PC};
    if (number != SIGRETURN && number != RT_SIGRETURN)
        return false;
    set_saved_in_order(rule, order, sizeof(order),
                       EDI_IN_CONTEXT + (number == RT_SIGRETURN ? CONTEXT_IN_RT_FRAME : 0),
                       abi.word_bytes);
    return true;
}

static bool signal_rule_64(uint64_t number, struct abi abi, struct rule *rule)
{
    enum {
        RT_SIGRETURN = 15,
        R8_IN_UCONTEXT = 40
    };
    static const uint8_t order[] = {8, 9, 10, 11, 12, 13, 14, 15,         5,
                                    4, 6, 3,  1,  0,  2,  7,  REGISTER_PC};
    if (number != RT_SIGRETURN)
        return false;
    set_saved_in_order(rule, order, sizeof(order), R8_IN_UCONTEXT, abi.word_bytes);
    return true;
}

static const struct register_name names_32[] = {
    {"eax", 0}, {"ecx", 1}, {"edx", 2}, {"ebx", 3},           {"esp", 4},
    {"ebp", 5}, {"esi", 6}, {"edi", 7}, {"eip", REGISTER_PC}, {NULL, 0},
};

static const struct register_name names_64[] = {
    {"rax", 0}, {"rdx", 1}, {"rcx", 2}, {"rbx", 3},           {"rsi", 4},
    {"rdi", 5}, {"rbp", 6}, {"rsp", 7}, {"rip", REGISTER_PC}, {NULL, 0},
};

const struct cpu cpu_x86 = {
    .machine = EM_386,
    .word_bytes = 4,
    .stack_pointer = 4,
    .frame_pointer = 5,
    .link = NO_REGISTER,
    .link_column = 8,
    .callee_saved = 0xe8, /* ebx, ebp, esi, edi */
    .register_names = names_32,
    .instruction_alignment = 1,
    .longest_call = 7,
    .step = step_x86,
    .has_exact_tables = true,
    .links_frames = true,
    .exit_call = 1,
    .signal_rule = signal_rule_32,
};

const struct cpu cpu_x86_64 = {
    .machine = EM_X86_64,
    .word_bytes = 8,
    .stack_pointer = 7,
    .frame_pointer = 6,
    .link = NO_REGISTER,
    .link_column = 16,
    .callee_saved = 0xf048, /* rbx, rbp, r12 to r15 */
    .register_letter = 'r',
    .register_names = names_64,
    .instruction_alignment = 1,
    .longest_call = 7,
    .step = step_x86,
    .has_exact_tables = true,
    .links_frames = true,
    .exit_call = 60,
    .signal_rule = signal_rule_64,
};

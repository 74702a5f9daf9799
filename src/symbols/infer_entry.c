/* Rules from running a function from its entry: the machine's slots are the saved registers. */
#include "symbols/inference.h"

#include "symbols/paths.h"

enum {
    MAX_LOOK_BACK_BYTES = 16384,
    MAX_PROLOGUES_TRIED = 8,
    MAX_INSTRUCTIONS_BEFORE_FRAME = 4
};

/* What a run through a whole function saw. */
struct survey {
    struct machine at_position;
    struct machine in_body; /* with the deepest frame at any call or indirect jump */
    bool reached_position, reached_body;
    bool leans_on_frame_pointer, makes_system_call;
};

/* Whether register `number` lies a known distance from the stack pointer at the entry. */
static bool tracks_stack(const struct machine *machine, unsigned number)
{
    return machine->registers[number].base == machine->code->cpu->stack_pointer &&
           machine->registers[number].loads == 0;
}

static int32_t stack_offset(const struct machine *machine)
{
    unsigned sp = machine->code->cpu->stack_pointer;
    return tracks_stack(machine, sp) ? machine->registers[sp].offset[0] : INT32_MIN;
}

static void survey_function(const struct position *position, struct range function,
                            struct survey *survey)
{
    struct paths paths;
    const struct machine *machine = &paths.machine;
    survey->reached_position = survey->reached_body = survey->leans_on_frame_pointer = false;
    survey->makes_system_call = false;
    paths_start(&paths, &position->code, function.start);
    while (paths_next(&paths)) {
        if (machine->address < function.start || machine->address >= function.end)
            continue;
        if (position->interrupted && machine->address == position->pc &&
            !survey->reached_position) {
            survey->at_position = *machine;
            survey->reached_position = true;
        }
        enum flow flow = paths_step(&paths);
        survey->leans_on_frame_pointer |= machine->leans_on_frame_pointer;
        survey->makes_system_call |= flow == FLOW_SYSTEM_CALL;
        /* Taken at the call itself: if that never returns, other code lies at the position. */
        if (!position->interrupted && flow == FLOW_CALL && machine->address == position->pc) {
            survey->at_position = *machine;
            survey->reached_position = true;
        }
        if ((flow == FLOW_CALL || flow == FLOW_INDIRECT) &&
            (!survey->reached_body || stack_offset(machine) < stack_offset(&survey->in_body))) {
            survey->in_body = *machine;
            survey->reached_body = true;
        }
    }
    paths_end(&paths);
}

/* Where the entry's value of a register is now, counting from the stack pointer at the entry. */
static struct operand find_initial(const struct machine *machine, unsigned number, int return_bytes)
{
    const struct cpu *cpu = machine->code->cpu;
    for (unsigned i = 0; i < machine->slot_count; i++) {
        const struct slot *slot = &machine->slots[i];
        if (slot->address.base == cpu->stack_pointer && formula_is_initial(slot->content, number))
            return operand_saved(BASE_ANCHOR, (int64_t)slot->address.offset[0] - return_bytes);
    }
    if (formula_is_initial(machine->registers[number], number))
        return operand_value(number, 0);
    for (unsigned holder = 0; holder < REGISTER_PC; holder++)
        if (formula_is_initial(machine->registers[holder], number))
            return operand_value(holder, 0);
    return (struct operand){OPERAND_UNKNOWN};
}

static bool rule_in_function(const struct machine *machine, bool leans_on_frame_pointer,
                             struct rule *rule)
{
    const struct cpu *cpu = machine->code->cpu;
    int return_bytes = cpu->link == NO_REGISTER ? cpu->word_bytes : 0;
    unsigned base = leans_on_frame_pointer && tracks_stack(machine, cpu->frame_pointer)
                        ? cpu->frame_pointer
                        : cpu->stack_pointer;
    struct operand pc = return_bytes ? operand_saved(BASE_ANCHOR, -return_bytes)
                                     : find_initial(machine, cpu->link, 0);
    if (!tracks_stack(machine, base) || machine->registers[base].offset[0] > 0 ||
        pc.kind == OPERAND_UNKNOWN)
        return false;
    *rule = (struct rule){.is_inferred = true};
    rule->anchor = operand_value(base, (int64_t)return_bytes - machine->registers[base].offset[0]);
    rule_set(rule, REGISTER_PC, pc);
    for (unsigned number = 0; number < REGISTER_PC; number++) {
        if (!(cpu->callee_saved >> number & 1))
            continue;
        struct operand operand = find_initial(machine, number, return_bytes);
        if (operand.kind != OPERAND_VALUE || operand.base != number)
            rule_set(rule, number, operand);
    }
    return true;
}

bool infer_from_entry(const struct position *position, struct rule *rule)
{
    struct survey survey;
    survey_function(position, position->function, &survey);
    return survey.reached_position &&
           rule_in_function(&survey.at_position, survey.leans_on_frame_pointer, rule);
}

bool infer_without_frame_pointer(const struct position *position, struct rule *rule)
{
    struct survey survey;
    survey_function(position, position->function, &survey);
    return survey.reached_position && rule_in_function(&survey.at_position, false, rule);
}

bool function_makes_system_call(const struct position *position)
{
    struct survey survey;
    survey_function(position, position->function, &survey);
    return survey.makes_system_call;
}

bool infer_from_body(const struct position *position, struct rule *rule)
{
    struct survey survey;
    survey_function(position, position->function, &survey);
    /* x86 pushes arguments, so there only a frame pointer holds for the whole body. */
    bool pushes = position->code.cpu->link == NO_REGISTER;
    return !survey.reached_position && survey.reached_body &&
           rule_in_function(&survey.in_body, survey.leans_on_frame_pointer || pushes, rule);
}

/* Whether the instruction at `address` makes room on the stack, and where the next one is. */
static bool opens_frame(const struct code *code, uint64_t address, uint64_t *next)
{
    const struct cpu *cpu = code->cpu;
    struct machine machine;
    machine_start(&machine, code, address);
    if (machine_step(&machine).flow != FLOW_NEXT || !tracks_stack(&machine, cpu->stack_pointer) ||
        stack_offset(&machine) >= 0)
        return false;
    *next = machine.address;
    if (cpu->link != NO_REGISTER)
        return true;
    /* Read backwards, x86 code is ambiguous: trust only "push ebp; mov esp, ebp". */
    machine_step(&machine);
    return *next == address + 1 && machine.slot_count == 1 &&
           tracks_stack(&machine, cpu->frame_pointer) &&
           formula_is_initial(machine.slots[0].content, cpu->frame_pointer);
}

/* A prologue may lower the stack in several steps, such as for variable arguments. */
static uint64_t first_of_steps(const struct code *code, uint64_t address)
{
    unsigned alignment = code->cpu->instruction_alignment;
    uint64_t next;
    for (unsigned back = alignment; back <= 4; back += alignment)
        if (opens_frame(code, address - back, &next) && next == address)
            return address - back;
    return address;
}

static bool try_prologue(const struct position *position, uint64_t start, struct rule *rule)
{
    const struct cpu *cpu = position->code.cpu;
    struct survey survey;
    survey_function(position, (struct range){start, position->pc + MAX_LOOK_BACK_BYTES}, &survey);
    return survey.reached_position &&
           rule_in_function(&survey.at_position,
                            survey.leans_on_frame_pointer || cpu->link == NO_REGISTER, rule) &&
           rule_operand(rule, REGISTER_PC)->kind == OPERAND_SAVED;
}

bool infer_from_nearest_prologue(const struct position *position, struct rule *rule)
{
    const struct code *code = &position->code;
    unsigned alignment = code->cpu->instruction_alignment;
    /* PowerPC copies the link register before it opens the frame. */
    unsigned max_lead = code->cpu->has_back_chain ? MAX_INSTRUCTIONS_BEFORE_FRAME * alignment : 0;
    int tried = 0;
    if (position->function.end)
        return false;
    for (unsigned back = alignment; back <= MAX_LOOK_BACK_BYTES && tried < MAX_PROLOGUES_TRIED;
         back += alignment) {
        uint64_t start = position->pc - back, next;
        if (!opens_frame(code, start, &next))
            continue;
        tried++;
        for (unsigned lead = 0; lead <= max_lead; lead += alignment)
            if (try_prologue(position, first_of_steps(code, start) - lead, rule))
                return rule->is_guess = true;
    }
    return false;
}

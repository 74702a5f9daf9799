/* Rules from running forwards: at a return, the machine's formulas are the caller's registers. */
#include "symbols/inference.h"

#include "symbols/paths.h"

enum {
    MAX_CALLS_PASSED = 1000,
    MAX_STUB_INSTRUCTIONS = 8,
    MAX_STRAIGHT_INSTRUCTIONS = 48
};

static struct operand operand_for(struct formula formula, struct formula anchor)
{
    if (formula.base >= REGISTER_COUNT)
        return (struct operand){OPERAND_UNKNOWN};
    if (formula.loads == 0)
        return operand_value(formula.base, formula.offset[0]);
    if (formula.loads == 1 && formula.offset[1] == 0)
        return operand_saved(formula.base, formula.offset[0]);
    /* Found through a saved stack pointer. */
    if (formula.loads == 2 && anchor.loads == 1 && formula.base == anchor.base &&
        formula.offset[0] == anchor.offset[0] && formula.offset[2] == 0)
        return operand_saved(BASE_ANCHOR, (int64_t)formula.offset[1] - anchor.offset[1]);
    return (struct operand){OPERAND_UNKNOWN};
}

/* Past a call that never returns lies the next function, which on x86 would seem to return to
 * whatever was on top of the stack at that call. */
static bool may_have_overrun(const struct position *position, const struct machine *machine,
                             struct operand pc)
{
    const struct cpu *cpu = machine->code->cpu;
    return cpu->link == NO_REGISTER && !position->function.end && pc.base == cpu->stack_pointer &&
           pc.offset <= machine->highest_call_sp;
}

/* Starting inside a prologue, the machine can see a register saved through one pointer and loaded
 * back through another, and take what was in that slot before for the caller's value. */
static bool may_have_missed_save(const struct machine *machine, struct operand pc)
{
    const struct cpu *cpu = machine->code->cpu;
    for (unsigned i = 0; i < machine->slot_count; i++) {
        const struct slot *slot = &machine->slots[i];
        unsigned saved = slot->content.base;
        if (slot->address.base != machine->registers[cpu->stack_pointer].base &&
            formula_is_initial(slot->content, saved) &&
            (saved == cpu->link || (cpu->has_back_chain && saved == 0) ||
             cpu->callee_saved >> saved & 1))
            return true;
    }
    return machine->missed_link_store && pc.kind == OPERAND_SAVED;
}

static bool rule_at_return(const struct position *position, const struct machine *machine,
                           struct rule *rule)
{
    const struct cpu *cpu = machine->code->cpu;
    struct formula sp = machine->registers[cpu->stack_pointer];
    struct operand pc = operand_for(machine->registers[REGISTER_PC], sp);
    bool is_below_stack = pc.base == cpu->stack_pointer && pc.offset < 0;
    if (sp.base >= REGISTER_COUNT || sp.loads > 1 || pc.kind == OPERAND_UNKNOWN || is_below_stack ||
        (sp.base == cpu->stack_pointer && sp.offset[0] < 0))
        return false;
    if ((position->interrupted && may_have_missed_save(machine, pc)) ||
        may_have_overrun(position, machine, pc))
        return false;
    rule->is_inferred = true;
    rule->anchor =
        sp.loads ? operand_saved(sp.base, sp.offset[0]) : operand_value(sp.base, sp.offset[0]);
    rule->anchor_addend = sp.offset[1];
    rule_set(rule, REGISTER_PC, pc);
    for (unsigned number = 0; number < REGISTER_PC; number++)
        if (cpu->callee_saved >> number & 1 &&
            !formula_is_initial(machine->registers[number], number))
            rule_set(rule, number, operand_for(machine->registers[number], sp));
    return true;
}

static void take_for_return(struct machine *machine)
{
    const struct cpu *cpu = machine->code->cpu;
    if (cpu->link != NO_REGISTER) {
        machine_return(machine, cpu->link);
        return;
    }
    machine_load(machine, REGISTER_PC, cpu->stack_pointer, 0);
    machine_add(machine, cpu->stack_pointer, cpu->stack_pointer, cpu->word_bytes);
}

/* A stub follows the end of another, where a jump through a table follows a check of its index. */
static bool seems_to_be_stub(const struct position *position)
{
    unsigned alignment = position->code.cpu->instruction_alignment;
    for (unsigned i = 1; position->interrupted && alignment == 4 && i <= MAX_STUB_INSTRUCTIONS;
         i++) {
        struct machine machine;
        machine_start(&machine, &position->code, position->pc - i * alignment);
        enum flow flow = machine_step(&machine).flow;
        if (flow != FLOW_NEXT)
            return flow == FLOW_INDIRECT || flow == FLOW_RETURN || flow == FLOW_JUMP;
    }
    return false;
}

static bool may_be_tail_call(const struct position *position, const struct machine *machine)
{
    unsigned sp = position->code.cpu->stack_pointer;
    bool has_closed_frame =
        machine->registers[sp].base != sp || machine->registers[sp].offset[0] > 0;
    return has_closed_frame || position->is_in_stubs || seems_to_be_stub(position);
}

static bool run_to_return(const struct position *position, unsigned max_calls, bool by_tail_call,
                          struct rule *rule)
{
    const struct cpu *cpu = position->code.cpu;
    struct paths paths;
    struct machine *machine = &paths.machine;
    paths_start(&paths, &position->code, position->pc);
    machine->flags = position->flags;
    machine->if_then = position->if_then;
    if (!position->interrupted)
        machine->highest_call_sp = 0;
    for (unsigned number = 0; !position->interrupted && number < REGISTER_COUNT; number++)
        if (number != cpu->stack_pointer && !(cpu->callee_saved >> number & 1))
            machine_forget(machine, number);

    bool found = false;
    while (!found && paths_next(&paths) && machine->calls <= max_calls) {
        bool has_called = machine->calls || !position->interrupted;
        if (has_called && machine->address == position->function.end)
            continue; /* that call did not return */
        enum flow flow = paths_step(&paths);
        if (by_tail_call && flow == FLOW_INDIRECT && may_be_tail_call(position, machine)) {
            take_for_return(machine);
            found = rule_at_return(position, machine, rule);
        } else if (!by_tail_call && (flow == FLOW_RETURN || flow == FLOW_MAYBE_RETURN)) {
            found = rule_at_return(position, machine, rule);
        }
    }
    paths_end(&paths);
    return found;
}

bool infer_from_near_return(const struct position *position, struct rule *rule)
{
    return position->interrupted && run_to_return(position, 0, false, rule);
}

bool infer_from_far_return(const struct position *position, struct rule *rule)
{
    rule->is_guess =
        !position->function.end; /* nothing keeps it from running out of the function */
    return run_to_return(position, MAX_CALLS_PASSED, false, rule);
}

bool infer_from_tail_call(const struct position *position, struct rule *rule)
{
    rule->is_guess = true;
    return run_to_return(position, MAX_CALLS_PASSED, true, rule);
}

/*
 * The system call that the code at `start` makes at once, passing through `pc`. `sp_change` is how
 * far the stack pointer moves from there to the call.
 */
static uint64_t system_call_through(const struct code *code, uint64_t start, uint64_t pc,
                                    int64_t *sp_change)
{
    struct machine machine;
    machine_start(&machine, code, start);
    const struct formula *sp = &machine.registers[code->cpu->stack_pointer];
    bool passed = false;
    int64_t sp_at_pc = 0;
    for (int i = 0; i < MAX_STUB_INSTRUCTIONS; i++) {
        if (machine.address == pc) {
            passed = true;
            sp_at_pc = sp->offset[0];
        }
        struct step step = machine_step(&machine);
        if (step.flow == FLOW_SYSTEM_CALL && passed) {
            *sp_change = sp->offset[0] - sp_at_pc;
            return step.target;
        }
        if (step.flow != FLOW_NEXT)
            break;
    }
    return NO_SYSTEM_CALL;
}

bool infer_signal_return(const struct position *position, struct rule *rule)
{
    const struct cpu *cpu = position->code.cpu;
    struct abi abi = {cpu->machine, cpu->word_bytes, position->code.big_endian};
    /* A sample can fall after the instruction that loads the call's number. */
    unsigned max_back = position->interrupted ? cpu->longest_call : 0;
    for (unsigned back = 0; back <= max_back; back += cpu->instruction_alignment) {
        int64_t sp_change = 0;
        uint64_t number =
            system_call_through(&position->code, position->pc - back, position->pc, &sp_change);
        rule->anchor = operand_value(cpu->stack_pointer, sp_change);
        if (number != NO_SYSTEM_CALL && cpu->signal_rule(number, abi, rule)) {
            rule->is_signal = true;
            return true;
        }
    }
    return false;
}

bool infer_thread_exit(const struct position *position, struct rule *rule)
{
    int64_t sp_change;
    rule->is_outermost =
        !position->interrupted && system_call_through(&position->code, position->pc, position->pc,
                                                      &sp_change) == position->code.cpu->exit_call;
    return rule->is_outermost;
}

/* The flow of the last instruction before `address`, or FLOW_STOP if running from `start` with
 * every condition true does not end there. */
static enum flow run_straight(const struct code *code, uint64_t start, uint64_t address)
{
    struct machine machine;
    struct step step = flow(FLOW_NEXT);
    machine_start(&machine, code, start);
    for (int i = 0; i < MAX_STRAIGHT_INSTRUCTIONS && machine.address < address; i++) {
        step = machine_step(&machine);
        if (step.flow == FLOW_UNDECIDED)
            machine.flags &= (uint16_t)step.target;
        if (step.flow == FLOW_STOP || step.flow == FLOW_RETURN || step.flow == FLOW_JUMP ||
            step.flow == FLOW_INDIRECT)
            return FLOW_STOP;
    }
    return machine.address == address ? step.flow : FLOW_STOP;
}

bool code_calls_before(const struct code *code, uint64_t address)
{
    const struct cpu *cpu = code->cpu;
    for (unsigned back = cpu->instruction_alignment; back <= cpu->longest_call;
         back += cpu->instruction_alignment)
        if (run_straight(code, address - back, address) == FLOW_CALL)
            return true;
    return false;
}

bool code_runs_straight_to(const struct code *code, uint64_t start, uint64_t address)
{
    return run_straight(code, start, address) != FLOW_STOP;
}

uint64_t code_instruction_start(const struct code *code, uint64_t address)
{
    if (!code->cpu->has_delay_slots)
        return address;
    struct machine machine;
    uint64_t previous = address - code->cpu->instruction_alignment;
    machine_start(&machine, code, previous);
    machine_step(&machine);
    return machine.address > address ? previous : address;
}

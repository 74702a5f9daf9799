#include "symbols/machine.h"

#include "symbols/cpu.h"
#include "symbols/elf_file.h"

#include <string.h>

static const struct formula unknown = {.base = FORMULA_UNKNOWN};

bool formula_equal(struct formula a, struct formula b)
{
    return memcmp(&a, &b, sizeof(a)) == 0;
}

bool formula_is_initial(struct formula formula, unsigned number)
{
    return formula.base == number && formula.loads == 0 && formula.offset[0] == 0;
}

static struct formula plus(struct formula formula, int64_t value)
{
    if (formula.base != FORMULA_UNKNOWN)
        formula.offset[formula.loads] =
            (int32_t)((uint32_t)formula.offset[formula.loads] + (uint32_t)value);
    return formula;
}

struct cursor machine_code_at(const struct machine *machine, uint64_t address)
{
    const struct code *code = machine->code;
    struct cursor cursor = cursor_over(code->bytes, code->size, code->big_endian);
    cursor_bytes(&cursor, address - code->address);
    return cursor;
}

bool code_around(const struct elf_file *file, uint64_t address, struct code *code)
{
    for (guint i = 0; file && file->has_code && i < file->segments->len; i++) {
        const GElf_Phdr *segment = &g_array_index(file->segments, GElf_Phdr, i);
        if (segment->p_type != PT_LOAD || address - segment->p_vaddr >= segment->p_filesz)
            continue;
        uint16_t machine = file->abi.machine;
        code->address = segment->p_vaddr;
        code->bytes = elf_file_bytes(file, segment->p_vaddr, &code->size);
        code->big_endian = file->abi.big_endian && machine != EM_AARCH64 &&
                           !(machine == EM_ARM && file->header.e_flags & EF_ARM_BE8);
        return true;
    }
    return false;
}

void machine_start(struct machine *machine, const struct code *code, uint64_t address)
{
    memset(machine, 0, offsetof(struct machine, slots));
    machine->code = code;
    machine->address = address;
    machine->flags = ANY_FLAGS;
    machine->highest_call_sp = INT32_MIN;
    for (unsigned number = 0; number < REGISTER_COUNT; number++)
        machine->registers[number].base = (uint16_t)number;
}

struct step machine_step(struct machine *machine)
{
    const struct cpu *cpu = machine->code->cpu;
    struct cursor cursor = machine_code_at(machine, machine->address);
    const uint8_t *first = cursor.at;
    struct step step = cpu->step(machine, &cursor);
    if (cursor.failed)
        return flow(FLOW_STOP);
    if (step.flow != FLOW_UNDECIDED)
        machine->address += (uint64_t)(cursor.at - first);
    if (step.flow == FLOW_CALL) {
        const struct formula *sp = &machine->registers[cpu->stack_pointer];
        if (sp->base == cpu->stack_pointer)
            machine->highest_call_sp =
                sp->offset[0] > machine->highest_call_sp ? sp->offset[0] : machine->highest_call_sp;
        machine->calls++;
        machine->flags = ANY_FLAGS;
        for (unsigned number = 0; number < REGISTER_COUNT; number++)
            if (number != cpu->stack_pointer && !(cpu->callee_saved >> number & 1))
                machine->registers[number] = unknown;
    }
    return step;
}

/* Drops the slots that the stack pointer rises past. */
static void release_slots(struct machine *machine, struct formula from, struct formula to)
{
    if (from.base != to.base || from.loads || to.loads || to.offset[0] <= from.offset[0])
        return;
    unsigned kept = 0;
    for (unsigned i = 0; i < machine->slot_count; i++) {
        struct formula address = machine->slots[i].address;
        if (address.base != to.base || address.offset[0] >= to.offset[0])
            machine->slots[kept++] = machine->slots[i];
    }
    machine->slot_count = kept;
}

static void set(struct machine *machine, unsigned target, struct formula formula)
{
    if (target == machine->code->cpu->stack_pointer) {
        machine->leans_on_frame_pointer |= formula.base == FORMULA_UNKNOWN;
        release_slots(machine, machine->registers[target], formula);
    }
    machine->registers[target] = formula;
}

void machine_forget(struct machine *machine, unsigned target)
{
    set(machine, target, unknown);
}

void machine_constant(struct machine *machine, unsigned target, int64_t value)
{
    set(machine, target, (struct formula){FORMULA_CONSTANT, 0, {(int32_t)value}});
}

bool machine_known(const struct machine *machine, unsigned source, int64_t *value)
{
    *value = machine->registers[source].offset[0];
    return machine->registers[source].base == FORMULA_CONSTANT;
}

void machine_add(struct machine *machine, unsigned target, unsigned source, int64_t value)
{
    const struct cpu *cpu = machine->code->cpu;
    machine->leans_on_frame_pointer |= target == cpu->stack_pointer && source == cpu->frame_pointer;
    set(machine, target, plus(machine->registers[source], value));
}

void machine_sum(struct machine *machine, unsigned target, unsigned left, unsigned right)
{
    int64_t value;
    if (machine_known(machine, right, &value))
        machine_add(machine, target, left, value);
    else if (machine_known(machine, left, &value))
        machine_add(machine, target, right, value);
    else
        machine_forget(machine, target);
}

void machine_difference(struct machine *machine, unsigned target, unsigned left, unsigned right)
{
    int64_t value;
    if (machine_known(machine, right, &value))
        machine_add(machine, target, left, -value);
    else
        machine_forget(machine, target);
}

void machine_or(struct machine *machine, unsigned target, unsigned source, uint32_t value)
{
    int64_t known;
    if (value == 0)
        machine_add(machine, target, source, 0);
    else if (machine_known(machine, source, &known))
        machine_constant(machine, target, (uint32_t)known | value);
    else
        machine_forget(machine, target);
}

void machine_shift_left(struct machine *machine, unsigned target, unsigned source, unsigned count)
{
    int64_t known;
    if (count == 0)
        machine_add(machine, target, source, 0);
    else if (count < 32 && machine_known(machine, source, &known))
        machine_constant(machine, target, (uint32_t)known << count);
    else
        machine_forget(machine, target);
}

static struct slot *slot_at(struct machine *machine, struct formula address)
{
    for (unsigned i = 0; i < machine->slot_count; i++)
        if (formula_equal(machine->slots[i].address, address))
            return &machine->slots[i];
    return NULL;
}

void machine_load(struct machine *machine, unsigned target, unsigned base, int64_t offset)
{
    struct formula formula = plus(machine->registers[base], offset);
    const struct slot *slot = slot_at(machine, formula);
    if (slot)
        formula = slot->content;
    else if (formula.base >= REGISTER_COUNT || formula.loads++ == MAX_LOADS)
        formula = unknown;
    set(machine, target, formula);
}

/* Whether a store of this register can be the save of something that the caller needs. */
static bool is_worth_a_slot(const struct machine *machine, unsigned source)
{
    const struct cpu *cpu = machine->code->cpu;
    struct formula content = machine->registers[source];
    if (source == cpu->link || cpu->callee_saved >> source & 1 ||
        (cpu->has_back_chain && source == 0))
        return true; /* even if unknown, so that loading it back does not seem to tell anything */
    return content.loads == 0 && content.base < REGISTER_COUNT &&
           (content.base == cpu->stack_pointer || content.base == cpu->link ||
            cpu->callee_saved >> content.base & 1);
}

void machine_store(struct machine *machine, unsigned source, unsigned base, int64_t offset)
{
    const struct cpu *cpu = machine->code->cpu;
    struct formula address = plus(machine->registers[base], offset);
    if (address.loads ||
        (address.base != cpu->stack_pointer && address.base != cpu->frame_pointer)) {
        /* A large frame is filled through some other register. PowerPC saves the link from r0. */
        bool is_link = source == cpu->link ||
                       formula_is_initial(machine->registers[source], cpu->link) ||
                       (cpu->has_back_chain && source == 0 && offset == cpu->word_bytes);
        machine->missed_link_store |= is_link && !machine->calls;
        return;
    }
    struct slot *slot = slot_at(machine, address);
    /* Any other base may have changed unseen, and must not wipe out a saved register. */
    if (slot && base == cpu->stack_pointer)
        slot->content = machine->registers[source];
    else if (!slot && machine->slot_count < MAX_SLOTS && is_worth_a_slot(machine, source))
        machine->slots[machine->slot_count++] = (struct slot){address, machine->registers[source]};
}

void machine_load_literal(struct machine *machine, unsigned target, uint64_t address)
{
    struct cursor cursor = machine_code_at(machine, address);
    uint64_t value = cursor_uint(&cursor, 4);
    if (cursor.failed)
        machine_forget(machine, target);
    else
        machine_constant(machine, target, (int64_t)value);
}

struct step machine_return(struct machine *machine, unsigned source)
{
    machine->registers[REGISTER_PC] = machine->registers[source];
    return flow(FLOW_RETURN);
}

struct step machine_system_call(const struct machine *machine, unsigned number_register)
{
    int64_t number;
    bool known = machine_known(machine, number_register, &number);
    return (struct step){FLOW_SYSTEM_CALL, known ? (uint64_t)number : NO_SYSTEM_CALL};
}

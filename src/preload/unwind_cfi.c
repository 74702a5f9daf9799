/* Reads .eh_frame, for only the three registers that a walk needs. The tables are the program's
 * own, mapped by its loader, and trusted as its C++ exceptions trust them. */
#include "base/cursor.h"
#include "preload/unwind.h"

#if !defined(__arm__) && !defined(__powerpc__)

/* DWARF's numbers. */
#if defined(__x86_64__)
enum {
    REGISTER_SP = 7,
    REGISTER_FP = 6
};
#elif defined(__i386__)
enum {
    REGISTER_SP = 4,
    REGISTER_FP = 5
};
#elif defined(__aarch64__)
enum {
    REGISTER_SP = 31,
    REGISTER_FP = 29
};
#elif defined(__riscv)
enum {
    REGISTER_SP = 2,
    REGISTER_FP = 8
};
#else
enum {
    REGISTER_SP = 29,
    REGISTER_FP = 30
};
#endif

enum {
    ENCODING_PCREL = 0x10,
    ENCODING_TABLE = 0x3b, /* four signed bytes, from the header */
    OP_DEREF = 0x06,
    OP_BREG0 = 0x70,
    REMEMBERED_MOST = 4,
};

enum cfa_opcode {
    CFA_NOP,
    CFA_SET_LOC,
    CFA_ADVANCE_LOC1,
    CFA_ADVANCE_LOC2,
    CFA_ADVANCE_LOC4,
    CFA_OFFSET_EXTENDED,
    CFA_RESTORE_EXTENDED,
    CFA_UNDEFINED,
    CFA_SAME_VALUE,
    CFA_REGISTER,
    CFA_REMEMBER_STATE,
    CFA_RESTORE_STATE,
    CFA_DEF_CFA,
    CFA_DEF_CFA_REGISTER,
    CFA_DEF_CFA_OFFSET,
    CFA_DEF_CFA_EXPRESSION,
    CFA_EXPRESSION,
    CFA_OFFSET_EXTENDED_SF,
    CFA_DEF_CFA_SF,
    CFA_DEF_CFA_OFFSET_SF,
    CFA_NEGATE_RA_STATE = 0x2d,
    CFA_GNU_ARGS_SIZE = 0x2e,
    CFA_ADVANCE_LOC = 0x40,
    CFA_OFFSET = 0x80,
    CFA_RESTORE = 0xc0,
};

struct cfi_machine {
    struct cursor code;
    uintptr_t location;
    uint32_t code_alignment, return_register;
    int32_t data_alignment;
    uint8_t address_encoding;
    bool has_augmentation_data;
    struct unwind_rule rule, initial, remembered[REMEMBERED_MOST];
    unsigned remembered_count;
};

static uint32_t read_uleb(struct cursor *cursor)
{
    return (uint32_t)cursor_uleb(cursor);
}

static uintptr_t read_encoded(struct cursor *cursor, unsigned encoding)
{
    static const uint8_t sizes[8] = {sizeof(uintptr_t), 0, 2, 4, 8};
    uintptr_t base = (encoding & 0x70) == ENCODING_PCREL ? (uintptr_t)cursor->at : 0;
    unsigned size = sizes[encoding & 7];
    uint64_t value = size ? cursor_uint(cursor, size) : cursor_uleb(cursor);
    if (encoding & 8 && size == 4)
        value = (uint64_t)(int32_t)value;
    else if (encoding & 8 && size == 2)
        value = (uint64_t)(int16_t)value;
    return base + (uintptr_t)value;
}

static struct cursor open_entry(const uint8_t *entry)
{
    struct cursor length = cursor_over(entry, 4, native_big_endian());
    return cursor_over(entry + 4, (size_t)cursor_uint(&length, 4), native_big_endian());
}

static const uint8_t *find_fde(uintptr_t header, uintptr_t address)
{
    const uint8_t *bytes = (const uint8_t *)header;
    struct cursor cursor = cursor_over(bytes + 4, 16, native_big_endian());
    if (bytes[0] != 1 || bytes[3] != ENCODING_TABLE)
        return NULL;
    read_encoded(&cursor, bytes[1]);
    size_t low = 0;
    size_t high = read_encoded(&cursor, bytes[2]);
    const int32_t *table = (const int32_t *)cursor.at;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (header + (uintptr_t)table[2 * middle] <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low ? bytes + table[2 * low - 1] : NULL;
}

static void read_cie(struct cfi_machine *machine, const uint8_t *cie)
{
    struct cursor *code = &machine->code;
    *code = open_entry(cie);
    cursor_uint(code, 4);
    bool is_first_version = cursor_uint(code, 1) == 1;
    const char *augmentation = (const char *)code->at;
    while (cursor_uint(code, 1))
        continue;
    machine->code_alignment = read_uleb(code);
    machine->data_alignment = (int32_t)cursor_sleb(code);
    machine->return_register = is_first_version ? (uint32_t)cursor_uint(code, 1) : read_uleb(code);
    machine->has_augmentation_data = !code->failed && *augmentation == 'z';
    if (!machine->has_augmentation_data)
        return;
    uint32_t size = read_uleb(code);
    struct cursor data = *code;
    cursor_bytes(code, size);
    while (*++augmentation) {
        if (*augmentation == 'R')
            machine->address_encoding = (uint8_t)cursor_uint(&data, 1);
        else if (*augmentation == 'P')
            read_encoded(&data, (unsigned)cursor_uint(&data, 1));
        else if (*augmentation == 'L')
            cursor_uint(&data, 1);
    }
}

static enum unwind_base base_of(uint32_t number)
{
    return number == REGISTER_SP ? BASE_SP : number == REGISTER_FP ? BASE_FP : BASE_NONE;
}

static void save(struct cfi_machine *machine, uint32_t number, enum unwind_base base,
                 int32_t offset)
{
    if (number == machine->return_register)
        machine->rule.return_address = saved_at(base, offset);
    else if (number == REGISTER_FP)
        machine->rule.frame_pointer[0] = saved_at(base, offset);
}

static void restore(struct cfi_machine *machine, uint32_t number)
{
    struct saved_at place =
        number == REGISTER_FP ? machine->initial.frame_pointer[0] : machine->initial.return_address;
    save(machine, number, place.base, place.offset);
}

/* Takes only "register + offset", perhaps loaded: what realigned and signal frames have. */
static enum unwind_base read_expression(struct cursor *code, int32_t *offset, bool *loads)
{
    uint32_t size = read_uleb(code);
    const uint8_t *bytes = cursor_bytes(code, size);
    struct cursor expression = cursor_over(bytes, bytes ? size : 0, false);
    enum unwind_base base = base_of((uint32_t)cursor_uint(&expression, 1) - OP_BREG0);
    *offset = (int32_t)cursor_sleb(&expression);
    *loads = cursor_left(&expression) == 1 && *expression.at == OP_DEREF;
    return expression.failed || cursor_left(&expression) > *loads ? BASE_NONE : base;
}

static bool run_on_register(struct cfi_machine *machine, unsigned opcode, uint32_t number)
{
    struct cursor *code = &machine->code;
    int32_t offset;
    bool loads;
    switch (opcode) {
    case CFA_OFFSET_EXTENDED:
        save(machine, number, BASE_CFA, (int32_t)read_uleb(code) * machine->data_alignment);
        return true;
    case CFA_OFFSET_EXTENDED_SF:
        save(machine, number, BASE_CFA, (int32_t)cursor_sleb(code) * machine->data_alignment);
        return true;
    case CFA_RESTORE_EXTENDED:
        restore(machine, number);
        return true;
    case CFA_UNDEFINED:
        machine->rule.flags |= number == machine->return_register ? RULE_OUTERMOST : 0;
        return true;
    case CFA_REGISTER:
        read_uleb(code);
        /* fall through */
    case CFA_SAME_VALUE:
        save(machine, number, BASE_NONE, 0);
        return true;
    case CFA_EXPRESSION: {
        enum unwind_base base = read_expression(code, &offset, &loads);
        save(machine, number, loads ? BASE_NONE : base, offset);
        return true;
    }
    default:
        return false;
    }
}

static void set_cfa_base(struct unwind_rule *rule, enum unwind_base base, bool loads)
{
    rule->cfa_base = (uint8_t)base;
    rule->flags = (uint8_t)((rule->flags & ~RULE_LOADS_CFA) | (loads ? RULE_LOADS_CFA : 0));
}

static bool run_plain(struct cfi_machine *machine, unsigned opcode)
{
    struct cursor *code = &machine->code;
    struct unwind_rule *rule = &machine->rule;
    bool loads;
    if (opcode == CFA_DEF_CFA || opcode == CFA_DEF_CFA_SF || opcode == CFA_DEF_CFA_REGISTER)
        set_cfa_base(rule, base_of(read_uleb(code)), false);
    switch (opcode) {
    case CFA_ADVANCE_LOC1:
    case CFA_ADVANCE_LOC2:
    case CFA_ADVANCE_LOC4:
        machine->location += (uintptr_t)cursor_uint(code, 1U << (opcode - CFA_ADVANCE_LOC1)) *
                             machine->code_alignment;
        return true;
    case CFA_REMEMBER_STATE:
        if (machine->remembered_count == REMEMBERED_MOST)
            return false;
        machine->remembered[machine->remembered_count++] = *rule;
        return true;
    case CFA_RESTORE_STATE:
        if (!machine->remembered_count)
            return false;
        *rule = machine->remembered[--machine->remembered_count];
        return true;
    case CFA_DEF_CFA:
    case CFA_DEF_CFA_OFFSET:
        rule->cfa_offset = (int32_t)read_uleb(code);
        return true;
    case CFA_DEF_CFA_SF:
    case CFA_DEF_CFA_OFFSET_SF:
        rule->cfa_offset = (int32_t)cursor_sleb(code) * machine->data_alignment;
        return true;
    case CFA_DEF_CFA_EXPRESSION: {
        enum unwind_base base = read_expression(code, &rule->cfa_offset, &loads);
        set_cfa_base(rule, base, loads);
        return true;
    }
    case CFA_GNU_ARGS_SIZE:
        read_uleb(code);
        return true;
    case CFA_NOP:
    case CFA_DEF_CFA_REGISTER:
    case CFA_NEGATE_RA_STATE:
        return true;
    default:
        return run_on_register(machine, opcode, read_uleb(code));
    }
}

static bool run(struct cfi_machine *machine, uintptr_t address)
{
    bool known = true;
    while (known && cursor_left(&machine->code) && machine->location <= address) {
        unsigned opcode = (unsigned)cursor_uint(&machine->code, 1);
        unsigned operand = opcode & 0x3f;
        if (opcode >= CFA_RESTORE)
            restore(machine, operand);
        else if (opcode >= CFA_OFFSET)
            run_on_register(machine, CFA_OFFSET_EXTENDED, operand);
        else if (opcode >= CFA_ADVANCE_LOC)
            machine->location += operand * machine->code_alignment;
        else
            known = run_plain(machine, opcode);
    }
    return known && !machine->code.failed;
}

bool unwind_from_cfi(const struct module *module, uintptr_t address, struct unwind_rule *rule)
{
    struct cfi_machine machine = {0};
    address--; /* into the call */
    const uint8_t *fde =
        module && module->eh_frame_header ? find_fde(module->eh_frame_header, address) : NULL;
    if (!fde)
        return false;
    struct cursor body = open_entry(fde);
    read_cie(&machine, fde + 4 - cursor_uint(&body, 4));
    uintptr_t start = read_encoded(&body, machine.address_encoding);
    if (address - start >= read_encoded(&body, machine.address_encoding & 0x0f))
        return false;
    if (machine.has_augmentation_data)
        cursor_bytes(&body, read_uleb(&body));

    machine.location = start;
    bool known = run(&machine, address);
    machine.initial = machine.rule;
    machine.code = body;
    known = known && run(&machine, address);
    *rule = machine.rule;
    if (!known || !rule->cfa_base || !rule->return_address.base)
        rule->flags |= RULE_UNKNOWN;
    return true;
}

#endif

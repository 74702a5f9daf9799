/* The format is that of the "Exception Handling ABI for the Arm Architecture". */
#include "symbols/exidx.h"

#include "symbols/cpu.h"

enum {
    SP = 13,
    LR = 14,
    PC = 15
};
enum {
    ENTRY_BYTES = 8,
    CANNOT_UNWIND = 1,
    FINISH = 0xb0,
    MAX_OPCODES = 4 * 256
};

struct opcodes {
    uint8_t bytes[MAX_OPCODES];
    size_t count;
};

/* The "virtual stack pointer" that the opcodes move: a register plus an offset. */
struct unwinding {
    struct rule *rule;
    unsigned base;
    int64_t offset;
    bool popped_sp;
    struct operand pc;
};

static struct cursor words_at(const struct elf_file *file, uint64_t address)
{
    size_t size = 0;
    const uint8_t *bytes = elf_file_bytes(file, address, &size);
    return cursor_over(bytes, size, file->abi.big_endian);
}

static uint32_t word_at(const struct elf_file *file, uint64_t address)
{
    struct cursor cursor = words_at(file, address);
    return (uint32_t)cursor_uint(&cursor, 4);
}

/* Where the 31-bit relative pointer at `address` leads. */
static uint32_t pointer_at(const struct elf_file *file, uint64_t address)
{
    return (uint32_t)(address + (uint64_t)sign_extend(word_at(file, address), 31));
}

static bool find_entry(const struct elf_file *file, uint64_t address, uint64_t *entry)
{
    const GElf_Phdr *table = elf_file_segment(file, PT_ARM_EXIDX, 0);
    uint64_t low = 0, high = table ? table->p_filesz / ENTRY_BYTES : 0;
    while (low < high) {
        uint64_t middle = low + (high - low) / 2;
        if (pointer_at(file, table->p_vaddr + middle * ENTRY_BYTES) <= address)
            low = middle + 1;
        else
            high = middle;
    }
    if (low)
        *entry = table->p_vaddr + (low - 1) * ENTRY_BYTES;
    return low > 0;
}

static void add_opcodes(struct opcodes *opcodes, uint32_t word, unsigned count)
{
    while (count-- > 0)
        opcodes->bytes[opcodes->count++] = (uint8_t)(word >> 8 * count);
}

static bool read_opcodes(const struct elf_file *file, uint64_t entry, struct opcodes *opcodes)
{
    uint32_t word = word_at(file, entry + 4);
    if (word == CANNOT_UNWIND)
        return false;
    struct cursor words = words_at(file, bit(word, 31) ? entry + 4 : pointer_at(file, entry + 4));
    word = (uint32_t)cursor_uint(&words, 4);
    unsigned more_words = 0;
    opcodes->count = 0;
    if (!bit(word, 31)) { /* a personality routine, whose data GCC and Clang lay out alike */
        word = (uint32_t)cursor_uint(&words, 4);
        more_words = bits(word, 31, 24);
        add_opcodes(opcodes, word, 3);
    } else if (bits(word, 30, 24) == 0) {
        add_opcodes(opcodes, word, 3);
    } else {
        more_words = bits(word, 23, 16);
        add_opcodes(opcodes, word, 2);
    }
    while (more_words-- > 0)
        add_opcodes(opcodes, (uint32_t)cursor_uint(&words, 4), 4);
    return !words.failed;
}

static bool pop(struct unwinding *state, uint32_t mask)
{
    for (unsigned number = 0; number <= PC; number++) {
        if (!bit(mask, number))
            continue;
        struct operand slot = operand_saved(state->base, state->offset);
        state->offset += 4;
        if (number >= LR)
            state->pc = slot;
        else if (number == SP)
            state->rule->anchor = slot;
        else
            rule_set(state->rule, number, slot);
    }
    state->popped_sp |= bit(mask, SP);
    return mask != 0;
}

/* The bytes of floating-point or iWMMXt registers that an opcode pops, or -1. */
static int coprocessor_bytes(uint32_t opcode, struct cursor *code)
{
    if (opcode == 0xb3 || opcode == 0xc6 || opcode == 0xc8 || opcode == 0xc9)
        return 8 * (int)(cursor_uint(code, 1) % 16 + 1) + (opcode == 0xb3 ? 4 : 0);
    if (opcode == 0xc7)
        return 4 * __builtin_popcount(cursor_uint(code, 1) % 16);
    if (opcode >= 0xb8 && opcode <= 0xbf)
        return 8 * (int)(opcode % 8 + 1) + 4;
    if ((opcode >= 0xc0 && opcode <= 0xc5) || (opcode >= 0xd0 && opcode <= 0xd7))
        return 8 * (int)(opcode % 8 + 1);
    return -1;
}

static bool run_opcode(struct unwinding *state, uint32_t opcode, struct cursor *code)
{
    if (opcode < 0x80) {
        int64_t bytes = 4 * (int64_t)bits(opcode, 5, 0) + 4;
        state->offset += bit(opcode, 6) ? -bytes : bytes;
        return true;
    }
    if (opcode < 0x90)
        return pop(state, bits(opcode, 3, 0) << 12 | (uint32_t)cursor_uint(code, 1) << 4);
    if (opcode < 0xa0) {
        state->base = bits(opcode, 3, 0);
        state->offset = 0;
        return state->base != SP && state->base != PC;
    }
    if (opcode < 0xb0)
        return pop(state, ((2U << bits(opcode, 2, 0)) - 1) << 4 | bits(opcode, 3, 3) << LR);
    if (opcode == 0xb1)
        return pop(state, cursor_uint(code, 1) % 16);
    if (opcode == 0xb2) {
        state->offset += 0x204 + 4 * (int64_t)(uint32_t)cursor_uleb(code);
        return true;
    }
    int bytes = coprocessor_bytes(opcode, code);
    state->offset += bytes;
    return bytes >= 0;
}

bool exidx_rule(const struct elf_file *file, uint64_t address, struct rule *rule)
{
    uint64_t entry;
    struct opcodes opcodes;
    if (!file || file->abi.machine != EM_ARM || !find_entry(file, address, &entry) ||
        !read_opcodes(file, entry, &opcodes))
        return false;
    struct unwinding state = {rule, SP, 0, false, operand_value(LR, 0)};
    struct cursor code = cursor_over(opcodes.bytes, opcodes.count, false);
    while (cursor_left(&code)) {
        uint32_t opcode = (uint32_t)cursor_uint(&code, 1);
        if (opcode == FINISH)
            break;
        if (!run_opcode(&state, opcode, &code) || code.failed)
            return false;
    }
    if (!state.popped_sp)
        rule->anchor = operand_value(state.base, state.offset);
    rule_set(rule, REGISTER_PC, state.pc);
    /* An entry reaches to the next, over any code that was compiled without one. Nor does it hold
     * at a call for the thread pointer, which GCC may make before the frame is whole. */
    rule->is_inferred = rule->is_guess = true;
    return true;
}

#include "symbols/cfi.h"

#include "symbols/dwarf_view.h"
#include "symbols/module_private.h"

#include <dwarf.h>
#include <stdlib.h>
#include <string.h>

/* GCC's .debug_frame for PowerPC numbers the link register differently from its .eh_frame. */
enum {
    POWERPC_DEBUG_LINK_COLUMN = 108
};

struct cfi {
    Dwarf_CFI *loaded; /* .eh_frame */
    bool debug_sought;
    struct dwarf_view debug_view;
    Dwarf_CFI *debug;
};

void cfi_free(struct cfi *cfi)
{
    if (!cfi)
        return;
    if (cfi->loaded)
        dwarf_cfi_end(cfi->loaded);
    dwarf_view_close(&cfi->debug_view);
    g_free(cfi);
}

/* The entries of functions that the linker discarded start at 0, and would hide firmware's code
 * there. With a length of zero, libdw skips them. */
static void empty_discarded_entries(const struct elf_file *file, Elf_Data *table)
{
    static const uint8_t zeros[8];
    size_t word = file->abi.word_bytes;
    Dwarf_CFI_Entry entry;
    for (Dwarf_Off at = 0, next;
         table && dwarf_next_cfi(file->header.e_ident, table, false, at, &next, &entry) == 0;
         at = next)
        if (!dwarf_cfi_cie_p(&entry) && entry.fde.end - entry.fde.start >= (ptrdiff_t)(2 * word) &&
            memcmp(entry.fde.start, zeros, word) == 0)
            memset((uint8_t *)entry.fde.start + word, 0, word);
}

static Dwarf_CFI *debug_table(struct module *module)
{
    struct cfi *cfi = module->cfi;
    if (cfi->debug_sought)
        return cfi->debug;
    cfi->debug_sought = true;
    const struct elf_file *file = module_code_file(module);
    if (!dwarf_view_has(file, "frame"))
        file = module_debug_file(module);
    if (dwarf_view_has(file, "frame") &&
        dwarf_view_open(&cfi->debug_view, file, (const char *const[]){"frame", NULL})) {
        empty_discarded_entries(file, dwarf_view_data(&cfi->debug_view, "frame"));
        cfi->debug = dwarf_getcfi(cfi->debug_view.dwarf);
    }
    return cfi->debug;
}

static Dwarf_CFI *loaded_table(struct module *module)
{
    if (!module->cfi) {
        const struct elf_file *code = module_code_file(module);
        module->cfi = g_new0(struct cfi, 1);
        module->cfi->loaded = code ? dwarf_getcfi_elf(code->elf) : NULL;
    }
    return module->cfi->loaded;
}

static Dwarf_Frame *find_row(struct module *module, uint64_t address)
{
    Dwarf_Frame *row;
    if (dwarf_cfi_addrframe(loaded_table(module), address, &row) == 0 ||
        dwarf_cfi_addrframe(debug_table(module), address, &row) == 0)
        return row;
    return NULL;
}

static unsigned register_in_column(const struct cpu *cpu, uint64_t column)
{
    if (column == cpu->link_column || (cpu->has_back_chain && column == POWERPC_DEBUG_LINK_COLUMN))
        return cpu->link;
    return column < 32 ? (unsigned)column : NO_REGISTER;
}

static struct operand expression(const Dwarf_Op *steps, size_t count)
{
    return (struct operand){OPERAND_EXPRESSION, .steps = steps, .step_count = (uint32_t)count};
}

enum column_state {
    COLUMN_UNDEFINED,
    COLUMN_UNCHANGED,
    COLUMN_SET
};

/* libdw words the plain cases as short expressions in the caller's buffer. */
static enum column_state read_column(const struct cpu *cpu, Dwarf_Frame *row, unsigned column,
                                     struct operand *operand)
{
    Dwarf_Op buffer[3], *steps;
    size_t count;
    *operand = (struct operand){OPERAND_UNKNOWN};
    if (dwarf_frame_register(row, (int)column, buffer, &steps, &count) != 0)
        return COLUMN_SET;
    if (count == 0)
        return steps ? COLUMN_UNDEFINED : COLUMN_UNCHANGED;
    int64_t offset = count > 1 && steps[1].atom == DW_OP_plus_uconst ? (int64_t)steps[1].number : 0;
    if (steps != buffer)
        *operand = expression(steps, count);
    else if (steps[0].atom == DW_OP_regx)
        *operand = operand_value(register_in_column(cpu, steps[0].number), 0);
    else if (steps[count - 1].atom == DW_OP_stack_value)
        *operand = operand_value(BASE_ANCHOR, offset);
    else
        *operand = operand_saved(BASE_ANCHOR, offset);
    return COLUMN_SET;
}

static bool read_anchor(const struct cpu *cpu, Dwarf_Frame *row, struct operand *anchor)
{
    Dwarf_Op *steps;
    size_t count;
    if (dwarf_frame_cfa(row, &steps, &count) != 0 || count == 0)
        return false;
    if (count == 1 && steps->atom == DW_OP_bregx)
        *anchor = operand_value(register_in_column(cpu, steps->number), (int64_t)steps->number2);
    else
        *anchor = expression(steps, count);
    anchor->target = BASE_ANCHOR;
    return true;
}

static bool convert_row(const struct cpu *cpu, Dwarf_Frame *row, struct rule *rule)
{
    int return_column = dwarf_frame_info(row, NULL, NULL, &rule->is_signal);
    if (return_column < 0 || !read_anchor(cpu, row, &rule->anchor))
        return false;
    struct operand operand;
    enum column_state state = read_column(cpu, row, (unsigned)return_column, &operand);
    unsigned link = register_in_column(cpu, (unsigned)return_column);
    /* libdw cannot tell "undefined" from "not mentioned" in a column that it has no default for. */
    if (state == COLUMN_UNDEFINED && return_column == cpu->link_column) {
        rule->is_outermost = true;
        return true;
    }
    rule_set(rule, REGISTER_PC, state == COLUMN_SET ? operand : operand_value(link, 0));
    rule->keeps_link = link != cpu->link;
    for (unsigned number = 0; number < 32; number++) {
        bool matters =
            rule->is_signal || number == cpu->stack_pointer || cpu->callee_saved >> number & 1;
        if (matters && read_column(cpu, row, number, &operand) == COLUMN_SET &&
            !(number == cpu->stack_pointer && operand.kind == OPERAND_VALUE &&
              operand.base == BASE_ANCHOR && operand.offset == 0))
            rule_set(rule, number, operand);
    }
    return true;
}

bool cfi_rule(struct module *module, const struct cpu *cpu, uint64_t address, struct rule *rule)
{
    Dwarf_Frame *row = find_row(module, address);
    bool found = row && convert_row(cpu, row, rule);
    free(row);
    return found;
}

/* libdw does not tell where an entry starts, but the linker's sorted index of them does. */
bool cfi_function_start(struct module *module, uint64_t address, uint64_t *start)
{
    static const uint8_t usual_head[] = {1, DW_EH_PE_pcrel | DW_EH_PE_sdata4, DW_EH_PE_udata4,
                                         DW_EH_PE_datarel | DW_EH_PE_sdata4};
    enum {
        HEAD_BYTES = 12,
        ENTRY_BYTES = 8
    };
    const struct elf_file *file = module_code_file(module);
    const GElf_Phdr *index = file ? elf_file_segment(file, PT_GNU_EH_FRAME, 0) : NULL;
    size_t size = 0;
    const uint8_t *bytes = index ? elf_file_bytes(file, index->p_vaddr, &size) : NULL;
    if (!bytes || size < HEAD_BYTES || memcmp(bytes, usual_head, sizeof(usual_head)) != 0)
        return false;
    struct cursor count = cursor_over(bytes + 8, 4, file->abi.big_endian);
    uint64_t low = 0, high = cursor_uint(&count, 4);
    for (high = MIN(high, (size - HEAD_BYTES) / ENTRY_BYTES); low < high;) {
        uint64_t middle = low + (high - low) / 2;
        struct cursor entry =
            cursor_over(bytes + HEAD_BYTES + middle * ENTRY_BYTES, 4, file->abi.big_endian);
        uint64_t function = index->p_vaddr + (uint64_t)sign_extend(cursor_uint(&entry, 4), 32);
        if (function <= address) {
            *start = function;
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    Dwarf_Frame *row = NULL;
    bool is_covered = low && dwarf_cfi_addrframe(loaded_table(module), address, &row) == 0;
    free(row);
    return is_covered;
}

#include "symbols/exidx.h"

#include "base/arm_unwind.h"
#include "symbols/cpu.h"

static bool read_word(const void *context, uint32_t address, uint32_t *word)
{
    const struct elf_file *file = context;
    size_t size = 0;
    const uint8_t *bytes = elf_file_bytes(file, address, &size);
    struct cursor cursor = cursor_over(bytes, size, file->abi.big_endian);
    *word = (uint32_t)cursor_uint(&cursor, 4);
    return !cursor.failed;
}

bool exidx_rule(const struct elf_file *file, uint64_t address, struct rule *rule)
{
    const GElf_Phdr *table =
        file && file->abi.machine == EM_ARM ? elf_file_segment(file, PT_ARM_EXIDX, 0) : NULL;
    struct exidx_reader reader = {read_word, file};
    struct exidx_frame frame;
    if (!table || !exidx_describe(&reader, (uint32_t)table->p_vaddr, (uint32_t)table->p_filesz,
                                  (uint32_t)address, &frame))
        return false;
    rule->anchor = operand_value(frame.top.base, frame.top.offset);
    rule_set(rule, REGISTER_PC, operand_value(EXIDX_LR, 0));
    for (unsigned number = 0; number <= EXIDX_PC; number++) {
        if (!bit(frame.saved, number))
            continue;
        struct operand slot = operand_saved(frame.slots[number].base, frame.slots[number].offset);
        if (number == EXIDX_SP)
            rule->anchor = slot;
        else
            rule_set(rule, number >= EXIDX_LR ? REGISTER_PC : number, slot);
    }
    /* An entry reaches to the next, over any code that was compiled without one. Nor does it hold
     * at a call for the thread pointer, which GCC may make before the frame is whole. */
    rule->is_inferred = rule->is_guess = true;
    return true;
}

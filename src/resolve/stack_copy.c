#include "resolve/stack_copy.h"

#include "base/cursor.h"
#include "symbols/unwind.h"

G_STATIC_ASSERT((int)COPIED_PC == REGISTER_PC && (int)COPIED_PPC_LINK == REGISTER_PPC_LINK &&
                (int)COPIED_ARM_STATUS == REGISTER_ARM_STATUS);

/* /proc does not say that a thread of a 64-bit machine runs 32-bit code; its file does. The two
 * registers that /proc shows are all that can be carried over. */
static void narrow_to(struct abi of_code, struct abi *abi, struct registers *registers)
{
    if (of_code.word_bytes >= abi->word_bytes || !abi_can_unwind(of_code) || !abi_can_unwind(*abi))
        return;
    const struct registers wide = *registers;
    unsigned wide_sp = (unsigned)abi_stack_pointer(*abi);
    *abi = of_code;
    registers->valid &= UINT64_C(1) << REGISTER_PC;
    if (registers_has(&wide, wide_sp))
        registers_set(registers, (unsigned)abi_stack_pointer(of_code), wide.value[wide_sp]);
}

static void unwind_user(struct namer *namer, const struct process_space *process,
                        const struct event *copy, struct registers *registers, struct cursor bytes,
                        struct named_copy *named)
{
    static _Thread_local struct unwound_frame frames[STACK_FRAMES_MOST];
    struct address_space *space = process->space;
    struct target_memory memory = {bytes.at, copy->as.stack_copy.address, cursor_left(&bytes)};
    struct abi abi = abi_from_field(copy->as.stack_copy.abi);
    struct module *innermost = space_locate(space, registers->value[REGISTER_PC]).module;
    if (innermost)
        narrow_to(module_abi(innermost), &abi, registers);
    struct unwind_result result = unwind(abi, space, registers, &memory, frames, STACK_FRAMES_MOST);
    /* During an exec the registers are still those of the old program, which is gone. */
    if (named->kernel_frames && result.count == 1 && !innermost)
        result.count = 0;
    named->user_stack = result.end == UNWIND_COMPLETE ? 0 : namer_cut(namer);
    for (size_t i = result.count; i-- > 0;)
        if (!namer_is_own_code(frames[i].place))
            named->user_stack = namer_add(namer, named->user_stack, process->pid, frames[i].place);
    /* stint's wrappers are no part of the program's stack, but the time in them was spent. */
    if (result.count && namer_is_own_code(frames[0].place))
        named->user_stack = namer_add_own_code(namer, named->user_stack);
    named->unfinished = result.count && frames[result.count - 1].place.module &&
                        (result.end == UNWIND_NO_FILE || result.end == UNWIND_NO_RULE ||
                         result.end == UNWIND_BAD_FRAME);
}

bool stack_copy_name(struct namer *namer, struct spaces *spaces, const struct event *copy,
                     struct named_copy *named)
{
    struct cursor data = cursor_over(copy->data, copy->size, false);
    struct registers registers = {.valid = 0};
    named->user_stack = 0;
    named->unfinished = false;
    named->kernel_frames = MIN(copy->as.stack_copy.kernel_frames, KERNEL_FRAMES_MOST);
    for (unsigned number = 0; number < REGISTER_COUNT; number++)
        if (copy->as.stack_copy.registers >> number & 1)
            registers_set(&registers, number, cursor_uleb(&data));
    for (size_t i = 0; i < named->kernel_frames; i++)
        named->kernel[i] = cursor_uleb(&data);
    if (data.failed)
        return false;
    if (registers_has(&registers, REGISTER_PC))
        unwind_user(namer, spaces_process(spaces, (int32_t)copy->as.stack_copy.pid), copy,
                    &registers, data, named);
    else if (copy->as.stack_copy.abi) /* not a kernel thread */
        named->user_stack = namer_cut(namer);
    return true;
}

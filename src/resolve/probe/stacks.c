#include "resolve/probe/stacks.h"

#include "trace/own_code.h"

#include <elf.h>
#include <string.h>

enum {
    /* A kernel may leave so much at the top of a stack, above its first frame's return address. */
    ROOT_BYTES = 32,
    NO_STACK_SP = 0x10000,
};

void probe_stacks_init(struct probe_stacks *stacks, struct module *firmware)
{
    *stacks = (struct probe_stacks){firmware, .space = space_new()};
    if (!firmware)
        return;
    stacks->abi = module_abi(firmware);
    space_map_linked(stacks->space, firmware, 0);
}

void probe_stacks_free(struct probe_stacks *stacks)
{
    space_free(stacks->space);
}

void probe_stacks_forget(struct probe_stacks *stacks)
{
    stacks->size = stacks->words = 0;
    stacks->end = NOTE_STACK_WHOLE;
}

void probe_stacks_take(struct probe_stacks *stacks, const struct unpacked_note *note)
{
    uint32_t size = stacks->size;
    if (note->type == NOTE_STACK_TABLE) {
        probe_stacks_forget(stacks);
        stacks->sp = 0;
        if (note->b <= NOTE_STACK_TABLE_MOST && !(note->b & (note->b - 1)))
            stacks->size = note->b;
        memset(stacks->table, 0, stacks->size * sizeof *stacks->table);
    } else if (note->type == NOTE_STACK) {
        uint32_t frame = note->b >> NOTE_SHAPE_BITS;
        stacks->sp += 4 * (uint32_t)unzigzag(note->a);
        stacks->words = MIN(note->b % (1U << NOTE_SHAPE_BITS), size);
        stacks->frame_pointer = frame ? stacks->sp + 4 * (frame - 1) : 0;
        stacks->end = note->small >> NOTE_TURN_BITS;
        stacks->turn = note->small % (1U << NOTE_TURN_BITS);
    } else if (size) {
        for (uint32_t before = MIN(note->b / size, size - 1); before; before--)
            stacks->table[(note->b - before) % size] = 0;
        stacks->table[note->b % size] =
            note->type == NOTE_STACK_CODE ? note->a : stacks->sp + (uint32_t)unzigzag(note->a);
    }
}

/* What a Cortex-M pushes for an exception is mostly data, which the probe leaves out. So a handler
 * is where its stack begins, as the handler of a reset is. */
static uint32_t as_return_address(const struct probe_stacks *stacks, uint32_t word)
{
    return stacks->abi.machine == EM_ARM && word >= NOTE_FIRST_EXCEPTION_RETURN ? UINT32_MAX : word;
}

/* A 0 in the table stands for any word that was left out. Only at the top of a stack is it taken
 * for the null with which kernels end the chain of calls. */
static bool read_table(void *context, uint64_t address, void *bytes, size_t size)
{
    struct probe_stacks *stacks = context;
    uint64_t index = (address - stacks->sp) / 4;
    if (size != 4 || address % 4 || index >= stacks->words)
        return false;
    uint32_t word =
        as_return_address(stacks, stacks->table[NOTE_SLOT(address, stacks->turn, stacks->size)]);
    if (!word && (stacks->end != NOTE_STACK_WHOLE || stacks->words - index > ROOT_BYTES / 4))
        return false;
    stacks->has_read_null |= !word;
    word = stacks->abi.big_endian ? GUINT32_TO_BE(word) : GUINT32_TO_LE(word);
    memcpy(bytes, &word, size);
    return true;
}

static void set_frame_pointer(struct abi abi, struct registers *registers, uint32_t value)
{
    static const struct {
        uint16_t machine;
        uint8_t number;
    } pointers[] = {{EM_386, 5}, {EM_ARM, 7}, {EM_ARM, 11}, {EM_PPC, 31}, {EM_RISCV, 8}};
    for (size_t i = 0; i < COUNT_OF(pointers); i++)
        if (pointers[i].machine == abi.machine)
            registers_set(registers, pointers[i].number, value);
}

static const char *function_of(const struct unwound_frame *frame)
{
    const char *name =
        frame->place.module ? module_function(frame->place.module, frame->place.address) : NULL;
    return name ? name : "";
}

/* Whether a stack that the unwinder gave up on is whole all the same. */
static bool is_at_root(const struct probe_stacks *stacks, struct unwind_result result,
                       uint32_t link)
{
    /* A handler in assembly may have no tables. ThreadX idles in one. */
    if (result.count == 1 && as_return_address(stacks, link) == UINT32_MAX)
        return true;
    /* It doubts a null right above the PC, but that is where a task's entry itself runs. */
    if (result.count == 1 && result.end == UNWIND_BAD_FRAME && stacks->has_read_null)
        return true;
    /* Here eCos turns to its interrupt stack. */
    return g_str_equal(function_of(&stacks->frames[result.count - 1]),
                       "hal_interrupt_stack_call_pending_DSRs");
}

/* The link register is the caller only where the function has not yet put it to other use. The
 * unwinder knows where that is, so it is of use even without a stack. */
struct probe_stack probe_stacks_of_sample(struct probe_stacks *stacks, uint32_t pc, uint32_t link)
{
    struct abi abi = stacks->abi;
    struct probe_stack stack = {stacks->frames, {1, UNWIND_NO_MEMORY}};
    stacks->frames[0] = (struct unwound_frame){.pc = pc, .interrupted = true};
    if (!abi_can_unwind(abi) || (!link && !stacks->words))
        return stack;
    const struct target_memory memory = {.read = read_table, .context = stacks};
    struct registers registers = {0};
    int link_number = MAX(abi_register_named(abi, "lr"), abi_register_named(abi, "ra"));
    registers_set(&registers, REGISTER_PC, pc);
    registers_set(&registers, (unsigned)abi_stack_pointer(abi),
                  stacks->words ? stacks->sp : NO_STACK_SP);
    /* RISC-V's kernels start a task with a null there. */
    if (link_number >= 0 && (link || abi.machine == EM_RISCV))
        registers_set(&registers, (unsigned)link_number, as_return_address(stacks, link));
    if (stacks->words && stacks->frame_pointer)
        set_frame_pointer(abi, &registers, stacks->frame_pointer);
    stacks->has_read_null = abi.machine == EM_RISCV && !link;
    stack.result =
        unwind(abi, stacks->space, &registers, &memory, stacks->frames, PROBE_FRAMES_MOST);
    if (stack.result.end != UNWIND_COMPLETE && is_at_root(stacks, stack.result, link))
        stack.result.end = UNWIND_COMPLETE;
    if (!stacks->words)
        stack.result.end = UNWIND_NO_MEMORY;
    return stack;
}

/* Like a stack on Linux, it begins with the allocator's caller. */
static bool is_of_probe(const char *function)
{
    static const char *const allocators[] = {"pvPortMalloc", "vPortFree", NULL};
    return g_str_has_prefix(function, "stint_") || g_str_has_prefix(function, "__wrap_") ||
           g_strv_contains(allocators, function);
}

struct probe_stack probe_stacks_of_call(struct probe_stacks *stacks, uint32_t pc)
{
    struct probe_stack stack = probe_stacks_of_sample(stacks, pc, 0);
    do {
        stack.frames++;
        stack.result.count--;
    } while (stack.result.count && is_of_probe(function_of(stack.frames)));
    return stack;
}

uint64_t probe_stack_call_site(struct probe_stack stack)
{
    for (size_t i = 0; i < stack.result.count; i++)
        if (!function_is_linked_in(function_of(&stack.frames[i])))
            return stack.frames[i].pc;
    return 0;
}

uint64_t probe_stacks_own_site(const struct probe_stacks *stacks, uint32_t site)
{
    /* Two bytes back is inside the call, whether or not bit 0 says Thumb. */
    const char *name = stacks->firmware ? module_function(stacks->firmware, site - 2) : NULL;
    return name && function_is_linked_in(name) ? 0 : site;
}

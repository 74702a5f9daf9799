#include "symbols/unwind.h"

#include "symbols/cpu_arm.h"
#include "symbols/module_private.h"
#include "symbols/site.h"

#include <elf.h>

enum {
    TRAMPOLINE_BYTES = 16,
    MAX_FRAMES_AT_ONE_SP = 3
};

/* The others may hold a pointer authentication code. */
#define AARCH64_ADDRESS_BITS ((UINT64_C(1) << 48) - 1)

/* One frame in the course of a walk. */
struct walk_frame {
    struct registers registers;
    struct unwound_frame shown;
    const struct cpu *cpu;
    struct site *site;      /* NULL outside any module */
    struct rule *only_rule; /* for a frame without a site; NULL if there is none */
    unsigned frames_at_sp;
    bool is_inferred; /* it, or a frame below, was not found through tables */
    bool is_guess;    /* no caller of it has yet shown that its stack pointer is right */
};

struct unwind_walk {
    const struct cpu *cpu;
    struct address_space *space;
    struct frame_state state;
    struct rule spare_rules[2]; /* the `only_rule`s of a frame and its caller */
};

/* perf events do not give the status register. A caller is most often of its callee's kind. */
static bool seems_thumb(const struct unwind_walk *walk, const struct registers *registers)
{
    struct module_address place = space_locate(walk->space, registers->value[REGISTER_PC]);
    const struct symbol *symbol =
        place.module ? module_function_symbol(place.module, place.address) : NULL;
    if (symbol && symbol->name[0] == '[')
        return false; /* the linker's stubs */
    if (symbol)
        return symbol->is_thumb;
    return registers->value[REGISTER_PC] % 4 ||
           (registers_has(registers, ARM_LR) && registers->value[ARM_LR] & 1);
}

static bool is_thumb(const struct unwind_walk *walk, const struct walk_frame *frame)
{
    const struct registers *registers = &frame->registers;
    if (registers->value[REGISTER_PC] & 1 || !frame->shown.interrupted)
        return registers->value[REGISTER_PC] & 1;
    return registers_has(registers, REGISTER_ARM_STATUS)
               ? arm_status_is_thumb(registers->value[REGISTER_ARM_STATUS])
               : seems_thumb(walk, registers);
}

/* The PC without what else CPUs keep in it, and the instruction set there. */
static void read_pc(const struct unwind_walk *walk, struct walk_frame *frame)
{
    const struct registers *registers = &frame->registers;
    uint64_t pc = registers->value[REGISTER_PC];
    frame->cpu = walk->cpu;
    if (walk->cpu->thumb) {
        if (is_thumb(walk, frame))
            frame->cpu = walk->cpu->thumb;
        pc &= ~(uint64_t)1;
    } else if (walk->cpu->machine == EM_AARCH64 && !(pc >> 55 & 1)) {
        pc &= AARCH64_ADDRESS_BITS;
    }
    frame->shown.pc = pc;
    frame->shown.sp = registers->value[walk->cpu->stack_pointer];
}

/* With -X perf, CPython calls its interpreter through a stub for each Python function. On x86-64
 * the stub takes one word of the stack, and is no link in the chain of frame pointers. */
static void correct_for_python_stub(const struct walk_frame *callee, struct rule *rule)
{
    const struct module_address *place = &callee->shown.place;
    const char *function = place->module ? module_function(place->module, place->address) : NULL;
    if (callee->cpu->machine != EM_X86_64 || g_strcmp0(function, "_PyEval_EvalFrameDefault") != 0)
        return;
    *rule =
        (struct rule){.is_inferred = true, .anchor = operand_value(callee->cpu->stack_pointer, 16)};
    rule_set(rule, REGISTER_PC, operand_saved(BASE_ANCHOR, -8));
}

/* Old PowerPC and MIPS kernels put the signal trampoline on the stack. */
static bool rule_without_module(struct unwind_walk *walk, struct walk_frame *frame,
                                struct rule *rule)
{
    uint8_t bytes[TRAMPOLINE_BYTES];
    struct position position = {
        .code = {frame->cpu, bytes, frame->shown.pc, sizeof(bytes), walk->state.abi.big_endian},
        .pc = frame->shown.pc,
    };
    *rule = (struct rule){0};
    frame->shown.trampoline =
        frame_read_bytes(walk->state.memory, frame->shown.pc, bytes, sizeof(bytes)) &&
        infer_signal_return(&position, rule);
    if (frame->shown.trampoline)
        return true;
    if (walk->cpu->thumb && frame->shown.interrupted && arm_helper_rule(frame->shown.pc, rule))
        return true;
    return space_contains(walk->space, frame->shown.pc) &&
           rule_by_convention(frame->cpu, frame->shown.interrupted, rule);
}

/* A traced function begins in a copy of its first instructions, and returns through a stub. */
static void restore_pc(const struct unwind_walk *walk, struct registers *registers,
                       bool *interrupted)
{
    uint64_t pc = registers->value[REGISTER_PC];
    if (walk->cpu->machine == EM_AARCH64)
        pc &= AARCH64_ADDRESS_BITS;
    const struct moved_code *moved = space_restore(walk->space, &pc);
    if (moved) {
        registers->value[REGISTER_PC] = pc;
        *interrupted = !moved->is_return;
    }
}

/* Finds out where a frame stands, given its registers. */
static void place_frame(struct unwind_walk *walk, struct walk_frame *frame, bool interrupted,
                        struct rule *spare_rule)
{
    struct unwound_frame *shown = &frame->shown;
    restore_pc(walk, &frame->registers, &interrupted);
    *shown = (struct unwound_frame){.interrupted = interrupted};
    read_pc(walk, frame);
    /* A call can be the last thing in a mapping, and a trampoline the first. */
    unsigned back = !interrupted;
    shown->place = space_locate(walk->space, shown->pc - back);
    if (!shown->place.module && back)
        shown->place = space_locate(walk->space, shown->pc - --back);

    frame->site = NULL;
    frame->only_rule = NULL;
    if (shown->place.module) {
        struct site_key key = {frame->cpu, shown->place.address + back, interrupted, false, 0};
        if (walk->cpu->thumb && interrupted) {
            key.has_status = registers_has(&frame->registers, REGISTER_ARM_STATUS);
            key.status = (uint32_t)frame->registers.value[REGISTER_ARM_STATUS];
        }
        frame->site = site_find(shown->place.module, &key);
        shown->trampoline = frame->site->is_trampoline;
        shown->place.address += shown->trampoline ? back : 0;
    }
    if (!frame->site || (!frame->site->has_code && walk->cpu->thumb)) {
        bool found = rule_without_module(walk, frame, spare_rule);
        frame->only_rule = found ? spare_rule : NULL;
    }
}

static const struct rule *rule_of(const struct walk_frame *frame, unsigned index)
{
    if (frame->only_rule)
        return index == 0 ? frame->only_rule : NULL;
    return frame->site ? site_rule(frame->site, index) : NULL;
}

static bool is_plausible(struct unwind_walk *walk, const struct walk_frame *callee,
                         const struct walk_frame *caller)
{
    const struct site *site = caller->site;
    if (caller->shown.interrupted)
        return true; /* it may be anywhere, and on another stack */
    if (caller->shown.sp < callee->shown.sp || caller->frames_at_sp > MAX_FRAMES_AT_ONE_SP ||
        (caller->shown.sp == callee->shown.sp && caller->shown.pc == callee->shown.pc))
        return false;
    if (caller->shown.trampoline)
        return true;
    if (!site)
        return space_contains(walk->space, caller->shown.pc);
    return !caller->is_inferred || !site->has_code || site->follows_call || site->is_planted;
}

/* True if `caller` is the next frame. Otherwise the state's `failure` tells why there is none. */
static bool try_rule(struct unwind_walk *walk, const struct rule *rule,
                     const struct walk_frame *callee, struct walk_frame *caller,
                     struct rule *spare_rule)
{
    struct frame_state *state = &walk->state;
    struct registers *registers = &caller->registers;
    state->registers = &callee->registers;
    state->bias = callee->site ? callee->shown.pc - callee->site->position.pc : 0;
    state->failure = UNWIND_COMPLETE;
    if (rule->is_outermost || !rule_apply(rule, state, registers))
        return false;
    bool interrupted = rule->is_signal;
    if (!interrupted && !rule->keeps_link && walk->cpu->link != NO_REGISTER)
        registers->valid &= ~(UINT64_C(1) << walk->cpu->link);
    if (walk->cpu->thumb && arm_is_exception_return(registers->value[REGISTER_PC])) {
        if (!arm_leave_exception(state, registers))
            return false;
        interrupted = true;
    }
    if (registers->value[REGISTER_PC] == 0 && !interrupted) {
        bool is_doubtful = rule->is_guess || callee->is_guess || callee->shown.interrupted;
        state->failure = is_doubtful ? UNWIND_BAD_FRAME : UNWIND_COMPLETE;
        return false;
    }
    state->failure = UNWIND_COMPLETE;

    place_frame(walk, caller, interrupted, spare_rule);
    if (!caller->site && caller->only_rule && !interrupted)
        correct_for_python_stub(callee, caller->only_rule);
    caller->frames_at_sp = caller->shown.sp == callee->shown.sp ? callee->frames_at_sp + 1 : 1;
    caller->is_inferred = callee->is_inferred || rule->is_inferred;
    caller->is_guess = rule->is_guess;
    if (!is_plausible(walk, callee, caller))
        state->failure = UNWIND_BAD_FRAME;
    return state->failure == UNWIND_COMPLETE && !(caller->site && caller->site->is_planted);
}

static bool find_caller(struct unwind_walk *walk, const struct walk_frame *callee,
                        struct walk_frame *caller, struct rule *spare_rule, enum unwind_end *end)
{
    *end = callee->site && !callee->site->has_code ? UNWIND_NO_FILE : UNWIND_NO_RULE;
    const struct rule *rule;
    for (unsigned i = 0; (rule = rule_of(callee, i)); i++) {
        if (try_rule(walk, rule, callee, caller, spare_rule))
            return true;
        enum unwind_end failure = walk->state.failure;
        /* After one rule has failed, a weaker one that reads a zero proves nothing. */
        if (i == 0 || rule->is_outermost || *end == UNWIND_NO_REGISTER)
            *end = failure;
        /* Where a rule is right and the data is missing, a weaker rule could only find rubbish. */
        if (failure == UNWIND_COMPLETE || failure == UNWIND_NO_MEMORY ||
            (failure == UNWIND_BAD_FRAME && !rule->is_inferred && !callee->shown.interrupted))
            break;
    }
    return false;
}

struct unwind_result unwind(struct abi abi, struct address_space *space,
                            const struct registers *registers, const struct target_memory *memory,
                            struct unwound_frame *frames, size_t capacity)
{
    const struct cpu *cpu = cpu_for(abi);
    if (!registers_has(registers, REGISTER_PC))
        return (struct unwind_result){0, UNWIND_NO_REGISTER};
    if (capacity == 0)
        return (struct unwind_result){0, UNWIND_TOO_DEEP};
    if (!cpu) {
        uint64_t pc = registers->value[REGISTER_PC];
        frames[0] = (struct unwound_frame){pc, 0, space_locate(space, pc), true, false};
        return (struct unwind_result){1, UNWIND_UNKNOWN_CPU};
    }
    struct unwind_walk walk; /* not zeroed: its spare rules are large, and seldom used */
    walk.cpu = cpu;
    walk.space = space;
    walk.state = (struct frame_state){abi, cpu->stack_pointer, memory, .registers = registers};

    struct walk_frame pair[2];
    pair[0].registers = *registers;
    pair[0].frames_at_sp = 1;
    pair[0].is_inferred = pair[0].is_guess = false;
    for (unsigned i = 0; abi.word_bytes == 4 && i < REGISTER_COUNT; i++)
        pair[0].registers.value[i] = (uint32_t)registers->value[i]; /* MIPS extends the sign */
    place_frame(&walk, &pair[0], true, &walk.spare_rules[0]);

    struct unwind_result result = {0};
    for (unsigned now = 0;; now ^= 1) {
        frames[result.count++] = pair[now].shown;
        if (!find_caller(&walk, &pair[now], &pair[!now], &walk.spare_rules[!now], &result.end))
            return result;
        if (result.count == capacity)
            return (struct unwind_result){capacity, UNWIND_TOO_DEEP};
    }
}

const char *unwind_end_text(enum unwind_end end)
{
    static const char *const texts[] = {
        [UNWIND_COMPLETE] = "the thread began here",
        [UNWIND_TOO_DEEP] = "the stack is too deep",
        [UNWIND_NO_MEMORY] = "the copy of the stack ends here",
        [UNWIND_NO_REGISTER] = "a register that leads on was not recorded",
        [UNWIND_NO_FILE] = "the file of this code was not found",
        [UNWIND_NO_RULE] = "neither unwind tables nor the code tell the caller",
        [UNWIND_BAD_FRAME] = "the stack holds no valid caller",
        [UNWIND_UNKNOWN_CPU] = "stacks of this CPU cannot be unwound",
    };
    return (size_t)end < G_N_ELEMENTS(texts) ? texts[end] : "the stack was cut";
}

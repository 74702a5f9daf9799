#include "recorder/stacks/cpu_state.h"

#include <elf.h>
#include <errno.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

enum {
    REQUEST_GETREGS = 12,
    REQUEST_SETREGS = 13,
    REQUEST_GETREGSET = 0x4204,
    REQUEST_SETREGSET = 0x4205,
    /* The kernel's own code for "again, unless a signal's handler runs". */
    RESTART_NO_HANDLER = 514,
    MACHINE_RISCV = 243,
    NOTE_ARM_SYSTEM_CALL = 0x404,
    ARM_STATUS = 16,
    ARM_THUMB = 0x20,
    NONE = -1,
};

/* So many registers from `number` on lie at these places in ptrace's and perf's orders. */
struct register_run {
    int8_t number, count, ptrace, perf;
};

struct register_layout {
    uint32_t abi;
    /* Where ptrace has the parts of a system call. */
    struct {
        uint8_t pc, number, result, arguments[CALL_ARGUMENTS];
    } at;
    uint8_t saved_words; /* so many of ptrace's first are in a signal's frame, in the same order */
    struct register_run runs[18]; /* ended by a count of 0 */
};

#define BYTE_ORDER_FLAG (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? ABI_BIG_ENDIAN : 0)
#define WORD_FLAG (__SIZEOF_LONG__ == 8 ? ABI_64_BIT : 0)

/* clang-format off */
#if defined(__x86_64__)
static const struct register_layout native = {EM_X86_64 | ABI_64_BIT, {16, 15, 10, {14, 13, 12, 7, 9}}, 0, {
    {0, 1, 10, 0}, {1, 1, 12, 3}, {2, 1, 11, 2}, {3, 1, 5, 1}, {4, 2, 13, 4}, {6, 1, 4, 6},
    {7, 1, 19, 7}, {8, 1, 9, 16}, {9, 1, 8, 17}, {10, 1, 7, 18}, {11, 1, 6, 19}, {12, 1, 3, 20},
    {13, 1, 2, 21}, {14, 1, 1, 22}, {15, 1, 0, 23}, {COPIED_PC, 1, 16, 8}}};
static const struct register_layout compat = {EM_386, {16, 15, 10, {5, 11, 12, 13, 14}}, 0, {
    {0, 1, 10, 0}, {1, 2, 11, 2}, {3, 1, 5, 1}, {4, 1, 19, 7}, {5, 1, 4, 6}, {6, 2, 13, 4},
    {COPIED_PC, 1, 16, 8}}};
enum { AT_SEGMENT = 17, SEGMENT_32_BIT = 0x23 };
#elif defined(__i386__)
static const struct register_layout native = {EM_386, {12, 11, 6, {0, 1, 2, 3, 4}}, 0, {
    {0, 1, 6, 0}, {1, 2, 1, 2}, {3, 1, 0, 1}, {4, 1, 15, 7}, {5, 1, 5, 6}, {6, 2, 3, 4},
    {COPIED_PC, 1, 12, 8}}};
enum { AT_SEGMENT = 13, SEGMENT_64_BIT = 0x33 };
#elif defined(__arm__)
static const struct register_layout native = {EM_ARM | BYTE_ORDER_FLAG, {15, 7, 0, {17, 1, 2, 3, 4}}, 16, {
    {0, 15, 0, 0}, {COPIED_PC, 1, 15, 15}, {COPIED_ARM_STATUS, 1, ARM_STATUS, NONE}}};
#elif defined(__aarch64__)
static const struct register_layout native = {EM_AARCH64 | ABI_64_BIT | BYTE_ORDER_FLAG,
    {32, 8, 0, {0, 1, 2, 3, 4}}, 33, {{0, 32, 0, 0}, {COPIED_PC, 1, 32, 32}}};
static const struct register_layout compat = {EM_ARM | BYTE_ORDER_FLAG, {15, 7, 0, {17, 1, 2, 3, 4}}, 16, {
    {0, 15, 0, 0}, {COPIED_PC, 1, 15, 32}, {COPIED_ARM_STATUS, 1, ARM_STATUS, NONE}}};
enum { STATE_WORDS = 34, COMPAT_STATE_WORDS = 18 };
#define CALL_INSTRUCTION "\x01\x00\x00\xd4" /* svc #0 */
#elif defined(__powerpc__) && !defined(__powerpc64__)
static const struct register_layout native = {EM_PPC | BYTE_ORDER_FLAG, {32, 0, 3, {34, 4, 5, 6, 7}}, 33, {
    {0, 32, 0, 0}, {COPIED_PC, 1, 32, 32}, {COPIED_PPC_LINK, 1, 36, 36}}};
enum { AT_CONDITIONS = 38, AT_TRAP = 40, FAILED = 0x10000000, TRAP_CALL = 0xc00 };
#elif defined(__mips__)
/* After a call has failed, the place of register 0 is not 0; since Linux 2.6.36 it has the number.
 * A fifth argument is on the stack, and its place here is a spare one. */
static const struct register_layout native = {EM_MIPS | WORD_FLAG | BYTE_ORDER_FLAG,
    {34, 0, 2, {4, 5, 6, 26, 63}}, 0, {{1, 25, 1, 1}, {28, 4, 28, 28}, {COPIED_PC, 1, 34, 0}}};
enum { AT_FAILED = 7, POKED_PC = 64, SYSCALL = 0xc };
#elif defined(__riscv)
static const struct register_layout native = {MACHINE_RISCV | WORD_FLAG, {0, 17, 10, {10, 11, 12, 13, 14}}, 32, {
    {1, 31, 1, 1}, {COPIED_PC, 1, 0, 0}}};
enum { STATE_WORDS = 32, COMPAT_STATE_WORDS = 32 };
#define CALL_INSTRUCTION "\x73\x00\x00\x00" /* ecall */
#else
static const struct register_layout native = {0};
#endif
/* clang-format on */

#if defined(__x86_64__) || defined(__aarch64__)
#define LAYOUT(is_compat) ((is_compat) ? &compat : &native)
#else
#define LAYOUT(is_compat) ((void)(is_compat), &native)
#endif

uint32_t cpu_native_abi(void)
{
    return native.abi;
}

unsigned cpu_stack_pointer(uint32_t abi)
{
    switch ((uint16_t)abi) {
    case EM_386:
        return 4;
    case EM_X86_64:
        return 7;
    case EM_ARM:
        return 13;
    case EM_AARCH64:
        return 31;
    case EM_PPC:
        return 1;
    case EM_MIPS:
        return 29;
    default:
        return 2;
    }
}

static void set_registers(const struct register_layout *layout, const uint64_t *words,
                          bool from_perf, struct thread_stack *stack)
{
    uint64_t width = layout->abi & ABI_64_BIT ? UINT64_MAX : UINT32_MAX;
    stack->abi = layout->abi;
    stack->valid = 0;
    for (const struct register_run *run = layout->runs; run->count; run++) {
        int first = from_perf ? run->perf : run->ptrace;
        for (int i = 0; first != NONE && i < run->count; i++)
            stack->registers[run->number + i] = words[first + i] & width;
        if (first != NONE)
            stack->valid |= ((UINT64_C(1) << run->count) - 1) << run->number;
    }
    stack->address = stack->registers[cpu_stack_pointer(stack->abi)];
}

uint64_t cpu_perf_register_mask(void)
{
    uint64_t mask = 0;
    for (const struct register_run *run = native.runs; run->count; run++)
        if (run->perf != NONE)
            mask |= ((UINT64_C(1) << run->count) - 1) << run->perf;
    return mask;
}

void cpu_take_perf_registers(struct cursor *body, bool is_64_bit, struct thread_stack *stack)
{
    uint64_t words[64] = {0};
    for (uint64_t mask = cpu_perf_register_mask(); mask; mask &= mask - 1) {
        const uint8_t *word = cursor_bytes(body, sizeof words[0]);
        if (word)
            memcpy(&words[__builtin_ctzll(mask)], word, sizeof words[0]);
    }
    /* A 32-bit agent cannot ask for all of a 64-bit program's registers. */
    if (!is_64_bit || sizeof(long) == 8)
        set_registers(LAYOUT(!is_64_bit), words, true, stack);
}

/* The first so many registers in the program's own word size. Returns their size. */
static size_t pack(const struct cpu_state *state, size_t count, uint8_t *bytes)
{
    size_t width = state->is_compat ? sizeof(uint32_t) : sizeof state->word[0];
    for (size_t i = 0; i < count; i++) {
        uint32_t narrow = (uint32_t)state->word[i];
        memcpy(bytes + i * width, state->is_compat ? (const void *)&narrow : &state->word[i],
               width);
    }
    return count * width;
}

#if defined(__aarch64__) || defined(__riscv)
bool cpu_state_read(int32_t tid, struct cpu_state *state)
{
    struct iovec set = {state->word, sizeof state->word};
    state->tid = tid;
    if (syscall(SYS_ptrace, (long)REQUEST_GETREGSET, (long)tid, (long)NT_PRSTATUS, &set) != 0)
        return false;
    state->is_compat = set.iov_len < STATE_WORDS * sizeof(long);
    for (size_t i = set.iov_len / sizeof(uint32_t); state->is_compat && i-- > 0;) {
        uint32_t narrow;
        memcpy(&narrow, (const char *)state->word + i * sizeof narrow, sizeof narrow);
        state->word[i] = narrow;
    }
    return true;
}

bool cpu_state_write(const struct cpu_state *state)
{
    uint8_t bytes[sizeof state->word];
    struct iovec set = {bytes,
                        pack(state, state->is_compat ? COMPAT_STATE_WORDS : STATE_WORDS, bytes)};
    return syscall(SYS_ptrace, (long)REQUEST_SETREGSET, (long)state->tid, (long)NT_PRSTATUS,
                   &set) == 0;
}
#else
#ifdef __mips__
static bool poke(const struct cpu_state *state, long place, unsigned index)
{
    return syscall(SYS_ptrace, (long)PTRACE_POKEUSER, (long)state->tid, place,
                   (long)state->word[index]) == 0;
}
#endif

bool cpu_state_read(int32_t tid, struct cpu_state *state)
{
    memset(state, 0, sizeof *state);
    state->tid = tid;
    if (!native.abi || syscall(SYS_ptrace, (long)REQUEST_GETREGS, (long)tid, 0L, state->word) != 0)
        return false;
#if defined(__x86_64__)
    state->is_compat = state->word[AT_SEGMENT] == SEGMENT_32_BIT;
#elif defined(__i386__)
    return (uint16_t)state->word[AT_SEGMENT] != SEGMENT_64_BIT;
#endif
    return true;
}

bool cpu_state_write(const struct cpu_state *state)
{
#ifdef __mips__ /* only those of a call, since kernels differ in what writing them all does */
    static const uint8_t changed[] = {0, 2, 4, 5, 6, 7};
    bool written = poke(state, POKED_PC, native.at.pc);
    for (size_t i = 0; i < sizeof changed; i++)
        written = written && poke(state, changed[i], changed[i]);
    return written;
#else
    return syscall(SYS_ptrace, (long)REQUEST_SETREGS, (long)state->tid, 0L, state->word) == 0;
#endif
}
#endif

void cpu_state_copy(const struct cpu_state *state, struct thread_stack *stack)
{
    uint64_t words[64];
    for (size_t i = 0; i < 64; i++)
        words[i] = state->word[i];
    set_registers(LAYOUT(state->is_compat), words, false, stack);
}

#if defined(__arm__) || defined(__aarch64__) || defined(__riscv)
static bool is_arm(const struct cpu_state *state)
{
    return (uint16_t)LAYOUT(state->is_compat)->abi == EM_ARM;
}

static unsigned long call_instruction_bytes(const struct cpu_state *state)
{
    return is_arm(state) && state->word[ARM_STATUS] & ARM_THUMB ? 2 : 4;
}

/* These CPUs do not say whether a thread is in a call. Where the kernel is to restart one, it has
 * already set the PC back, and the first argument stands where the result would. */
static bool follows_call_instruction(const struct cpu_state *state)
{
    unsigned long size = call_instruction_bytes(state);
    unsigned long address = state->word[LAYOUT(state->is_compat)->at.pc] - size;
    unsigned long word = 0;
    /* The word that is read must not reach into another page than the instruction does. */
    unsigned long into = address % sizeof word + size <= sizeof word ? address % sizeof word : 0;
    const uint8_t *bytes = (const uint8_t *)&word + into;
    uint16_t thumb;
    uint32_t arm;
    syscall(SYS_ptrace, (long)PTRACE_PEEKTEXT, (long)state->tid, address - into, &word);
#ifdef CALL_INSTRUCTION
    if (!is_arm(state))
        return !state->is_compat && memcmp(bytes, CALL_INSTRUCTION, size) == 0;
#endif
    if (size == sizeof thumb) {
        memcpy(&thumb, bytes, sizeof thumb);
        return thumb >> 8 == 0xdf;
    }
    memcpy(&arm, bytes, sizeof arm);
    return (arm >> 24 & 0xf) == 0xf;
}
#else
static unsigned long call_instruction_bytes(const struct cpu_state *state)
{
    (void)state;
    return CPU_STACKS_RETURN_ADDRESSES ? 2 : 4;
}
#endif

#ifdef __mips__
static uint32_t peek(const struct cpu_state *state, unsigned long address)
{
    unsigned long word = 0;
    uint32_t first;
    syscall(SYS_ptrace, (long)PTRACE_PEEKTEXT, (long)state->tid, address, &word);
    memcpy(&first, &word, sizeof first);
    return first;
}

/* A call that succeeds leaves no number. But kernels before 2.6.36 restart a call two instructions
 * back, so C libraries load it in the one before `syscall`; unless Clang has had it in v0 already.
 */
static long number_from_code(const struct cpu_state *state)
{
    enum {
        /* The upper halves of "li v0" in its two forms, and of "lw v0, offset(sp)". */
        ADDIU = 0x2402,
        ORI = 0x3402,
        LW = 0x8fa2,
        /* The lower halves of "move v0" in its two forms. */
        ADDU = 0x1021,
        OR = 0x1025,
    };
    unsigned long pc = (unsigned long)state->word[native.at.pc];
    uint32_t load = peek(state, pc - 8);
    unsigned upper = load >> 16, lower = load & 0xffff, left = upper >> 5, right = upper & 31;
    if (upper == ADDIU || upper == ORI)
        return (long)lower;
    if (upper == LW)
        return (long)peek(state, (unsigned long)state->word[29] + lower);
    if ((lower == ADDU || lower == OR) && left < 32 && (!left || !right) &&
        (left | right) != native.at.result)
        return (long)state->word[left | right];
    return CALL_NUMBER_LOST;
}
#endif

bool cpu_state_call(const struct cpu_state *state, struct system_call *call)
{
    const struct register_layout *layout = LAYOUT(state->is_compat);
    call->is_compat = state->is_compat;
    call->number = (long)state->word[layout->at.number];
    call->result = (long)state->word[layout->at.result];
    for (size_t i = 0; i < CALL_ARGUMENTS; i++)
        call->arguments[i] = (unsigned long)state->word[layout->at.arguments[i]];
    if (state->is_compat)
        call->result = (int32_t)call->result;
#if defined(__x86_64__) || defined(__i386__)
    return (int32_t)call->number >= 0;
#elif defined(__arm__) /* it marks an interrupt with a first argument of -1 */
    return (long)call->arguments[0] != -1 && follows_call_instruction(state);
#elif defined(__aarch64__) || defined(__riscv)
    return follows_call_instruction(state);
#elif defined(__powerpc__) && !defined(__powerpc64__)
    if (state->word[AT_CONDITIONS] & FAILED)
        call->result = -call->result;
    return (state->word[AT_TRAP] & ~0xfUL) == TRAP_CALL;
#elif defined(__mips__)
    call->arguments[4] = peek(state, (unsigned long)state->word[29] + 16);
    if (state->word[AT_FAILED]) {
        call->result = -call->result;
        return call->number;
    }
    call->number = number_from_code(state);
    return peek(state, (unsigned long)state->word[layout->at.pc] - 4) == SYSCALL;
#else
    return false;
#endif
}

bool cpu_state_lacks_first_argument(const struct cpu_state *state)
{
    const struct register_layout *layout = LAYOUT(state->is_compat);
    return layout->at.arguments[0] == layout->at.result;
}

/* AArch64 has forgotten the call's number by now, and /proc shows no arguments without one. */
void cpu_state_show_call(const struct cpu_state *state, bool shown)
{
#ifdef __aarch64__
    int number = shown ? (int)state->word[native.at.number] : NONE;
    struct iovec set = {&number, sizeof number};
    syscall(SYS_ptrace, (long)REQUEST_SETREGSET, (long)state->tid, (long)NOTE_ARM_SYSTEM_CALL,
            &set);
#else
    (void)state;
    (void)shown;
#endif
}

void cpu_state_call_again(struct cpu_state *state, const struct system_call *call)
{
    const struct register_layout *layout = LAYOUT(state->is_compat);
    for (size_t i = 0; i < CALL_ARGUMENTS; i++)
        state->word[layout->at.arguments[i]] = call->arguments[i];
#if defined(__x86_64__) || defined(__i386__)
    state->word[layout->at.result] = (unsigned long)call->number;
#elif defined(__mips__)
    state->word[layout->at.result] = (unsigned long)call->number;
    state->word[AT_FAILED] = call->arguments[3]; /* they share a register */
#else
    state->word[layout->at.number] = (unsigned long)call->number;
    cpu_state_set_result(state, (long)call->arguments[0]); /* they share a register */
#endif
    state->word[layout->at.pc] -= call_instruction_bytes(state);
}

void cpu_state_set_result(struct cpu_state *state, long result)
{
    state->word[LAYOUT(state->is_compat)->at.result] = (unsigned long)result;
#if defined(__powerpc__) && !defined(__powerpc64__)
    state->word[AT_CONDITIONS] &= ~(unsigned long)FAILED;
#endif
}

void cpu_state_ask_restart(struct cpu_state *state)
{
#if defined(__powerpc__) || defined(__mips__)
    state->word[native.at.result] = RESTART_NO_HANDLER;
#else
    cpu_state_set_result(state, -RESTART_NO_HANDLER);
#endif
}

bool cpu_state_is_saved_in(const struct cpu_state *state, const uint8_t *bytes, size_t size)
{
    uint8_t saved[sizeof state->word];
    return memmem(bytes, size, saved, pack(state, LAYOUT(state->is_compat)->saved_words, saved));
}

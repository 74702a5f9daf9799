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
    NONE = -1,
};

/* So many registers from `number` on lie at these places in ptrace's and perf's orders. */
struct register_run {
    int8_t number, count, ptrace, perf;
};

struct layout {
    uint32_t abi;
    struct register_run runs[18]; /* ended by a count of 0 */
};

#define BYTE_ORDER_FLAG (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? ABI_BIG_ENDIAN : 0)
#define WORD_FLAG (__SIZEOF_LONG__ == 8 ? ABI_64_BIT : 0)

/* Where ptrace has the parts of a system call. */
/* clang-format off */
#if defined(__x86_64__)
static const struct layout native = {EM_X86_64 | ABI_64_BIT, {
    {0, 1, 10, 0}, {1, 1, 12, 3}, {2, 1, 11, 2}, {3, 1, 5, 1}, {4, 2, 13, 4}, {6, 1, 4, 6},
    {7, 1, 19, 7}, {8, 1, 9, 16}, {9, 1, 8, 17}, {10, 1, 7, 18}, {11, 1, 6, 19}, {12, 1, 3, 20},
    {13, 1, 2, 21}, {14, 1, 1, 22}, {15, 1, 0, 23}, {COPIED_PC, 1, 16, 8}}};
static const struct layout compat = {EM_386, {
    {0, 1, 10, 0}, {1, 2, 11, 2}, {3, 1, 5, 1}, {4, 1, 19, 7}, {5, 1, 4, 6}, {6, 2, 13, 4},
    {COPIED_PC, 1, 16, 8}}};
enum { AT_PC = 16, AT_NUMBER = 15, AT_RESULT = 10, AT_SEGMENT = 17, SEGMENT_32_BIT = 0x23 };
static const int at_arguments[] = {14, 13, 12, 7};
#elif defined(__i386__)
static const struct layout native = {EM_386, {
    {0, 1, 6, 0}, {1, 2, 1, 2}, {3, 1, 0, 1}, {4, 1, 15, 7}, {5, 1, 5, 6}, {6, 2, 3, 4},
    {COPIED_PC, 1, 12, 8}}};
enum { AT_PC = 12, AT_NUMBER = 11, AT_RESULT = 6, AT_SEGMENT = 13, SEGMENT_64_BIT = 0x33 };
static const int at_arguments[] = {0, 1, 2, 3};
#elif defined(__arm__)
static const struct layout native = {EM_ARM | BYTE_ORDER_FLAG, {
    {0, 15, 0, 0}, {COPIED_PC, 1, 15, 15}, {COPIED_ARM_STATUS, 1, 16, NONE}}};
enum { AT_PC = 15, AT_NUMBER = 7, AT_RESULT = 0, AT_STATUS = 16, THUMB = 0x20 };
static const int at_arguments[] = {17, 1, 2, 3};
#elif defined(__aarch64__)
static const struct layout native = {EM_AARCH64 | ABI_64_BIT | BYTE_ORDER_FLAG, {
    {0, 32, 0, 0}, {COPIED_PC, 1, 32, 32}}};
static const struct layout compat = {EM_ARM | BYTE_ORDER_FLAG, {
    {0, 15, 0, 0}, {COPIED_PC, 1, 15, 32}, {COPIED_ARM_STATUS, 1, 16, NONE}}};
enum { AT_PC = 32, AT_NUMBER = 8, AT_RESULT = 0, STATE_WORDS = 34 };
static const int at_arguments[] = {0, 1, 2, 3};
#elif defined(__powerpc__) && !defined(__powerpc64__)
static const struct layout native = {EM_PPC | BYTE_ORDER_FLAG, {
    {0, 32, 0, 0}, {COPIED_PC, 1, 32, 32}, {COPIED_PPC_LINK, 1, 36, 36}}};
enum { AT_PC = 32, AT_NUMBER = 0, AT_RESULT = 3, AT_CONDITIONS = 38, AT_TRAP = 40 };
enum { FAILED = 0x10000000, TRAP_CALL = 0xc00 };
static const int at_arguments[] = {34, 4, 5, 6};
#elif defined(__mips__)
static const struct layout native = {EM_MIPS | WORD_FLAG | BYTE_ORDER_FLAG, {
    {1, 25, 1, 1}, {28, 4, 28, 28}, {COPIED_PC, 1, 34, 0}}};
/* After a call has failed, the place of register 0 is not 0; since Linux 2.6.36 it has the number. */
enum { AT_PC = 34, AT_NUMBER = 0, AT_RESULT = 2, AT_FAILED = 7 };
static const int at_arguments[] = {4, 5, 6, 26};
#elif defined(__riscv)
static const struct layout native = {MACHINE_RISCV | WORD_FLAG, {{1, 31, 1, 1}, {COPIED_PC, 1, 0, 0}}};
enum { AT_PC = 0, AT_NUMBER = 17, AT_RESULT = 10, STATE_WORDS = 32 };
static const int at_arguments[] = {10, 11, 12, 13};
#else
static const struct layout native = {0, {{0}}};
enum { AT_PC, AT_NUMBER, AT_RESULT };
static const int at_arguments[] = {0, 0, 0, 0};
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

static void set_registers(const struct layout *layout, const uint64_t *words, bool from_perf,
                          struct thread_stack *stack)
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
    struct iovec set = {(void *)state->word, STATE_WORDS * sizeof(long)};
    return syscall(SYS_ptrace, (long)REQUEST_SETREGSET, (long)state->tid, (long)NT_PRSTATUS,
                   &set) == 0;
}
#else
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
#ifdef __mips__ /* writing them all would clear the mark of a failed call */
    return syscall(SYS_ptrace, (long)PTRACE_POKEUSER, (long)state->tid, (long)AT_RESULT,
                   (long)state->word[AT_RESULT]) == 0;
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

#if defined(__arm__)
static unsigned long call_instruction_bytes(const struct cpu_state *state)
{
    return state->word[AT_STATUS] & THUMB ? 2 : 4;
}

/* ARM does not say whether it is in a call, but marks an interrupt with a first argument of -1. */
static bool follows_call_instruction(const struct cpu_state *state)
{
    unsigned long address = state->word[AT_PC] - call_instruction_bytes(state);
    unsigned long word = 0;
    uint16_t halves[2];
    syscall(SYS_ptrace, (long)PTRACE_PEEKTEXT, (long)state->tid, address & ~3UL, &word);
    memcpy(halves, &word, sizeof halves);
    return state->word[AT_STATUS] & THUMB ? halves[address >> 1 & 1] >> 8 == 0xdf
                                          : (word >> 24 & 0xf) == 0xf;
}
#endif

bool cpu_state_call(const struct cpu_state *state, const struct system_call *earlier,
                    struct system_call *call)
{
    call->number = (long)state->word[AT_NUMBER];
    call->result = (long)state->word[AT_RESULT];
    for (size_t i = 0; i < CALL_ARGUMENTS; i++)
        call->arguments[i] = (unsigned long)state->word[at_arguments[i]];
    (void)earlier;
#if defined(__x86_64__) || defined(__i386__)
    if (state->is_compat)
        call->result = (int32_t)call->result;
    return (int32_t)call->number >= 0;
#elif defined(__arm__)
    return (long)call->arguments[0] != -1 && follows_call_instruction(state);
#elif defined(__powerpc__) && !defined(__powerpc64__)
    if (state->word[AT_CONDITIONS] & FAILED)
        call->result = -call->result;
    return (state->word[AT_TRAP] & ~0xfUL) == TRAP_CALL;
#elif defined(__mips__)
    call->result = -call->result;
    return state->word[AT_NUMBER] && state->word[AT_FAILED];
#else
    if (!earlier || state->is_compat || earlier->number != call->number ||
        memcmp(earlier->arguments + 1, call->arguments + 1,
               sizeof call->arguments - sizeof(long)) != 0)
        return false;
    call->arguments[0] = earlier->arguments[0];
    return true;
#endif
}

bool cpu_state_call_again(struct cpu_state *state, const struct system_call *call)
{
#ifdef __mips__
    (void)state;
    (void)call;
    return false;
#else
    if (state->is_compat)
        return false;
    for (size_t i = 0; i < CALL_ARGUMENTS; i++)
        state->word[at_arguments[i]] = call->arguments[i];
#if defined(__x86_64__) || defined(__i386__)
    state->word[AT_RESULT] = (unsigned long)call->number;
    state->word[AT_PC] -= 2;
#else
    state->word[AT_NUMBER] = (unsigned long)call->number;
    cpu_state_set_result(state, (long)call->arguments[0]); /* they share a register */
#ifdef __arm__
    state->word[AT_PC] -= call_instruction_bytes(state);
#else
    state->word[AT_PC] -= 4;
#endif
#endif
    return true;
#endif
}

void cpu_state_set_result(struct cpu_state *state, long result)
{
    state->word[AT_RESULT] = (unsigned long)result;
#if defined(__powerpc__) && !defined(__powerpc64__)
    state->word[AT_CONDITIONS] &= ~(unsigned long)FAILED;
#endif
}

void cpu_state_ask_restart(struct cpu_state *state)
{
#if defined(__powerpc__) || defined(__mips__)
    state->word[AT_RESULT] = RESTART_NO_HANDLER;
#else
    state->word[AT_RESULT] = (unsigned long)-RESTART_NO_HANDLER;
#endif
}

bool cpu_state_is_saved_in(const struct cpu_state *state, const uint8_t *bytes, size_t size)
{
    return memmem(bytes, size, state->word, (AT_PC + 1) * sizeof state->word[0]);
}

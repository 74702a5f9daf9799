/* A target's CPU, and one thread's registers on it. */
#ifndef STINT_SYMBOLS_REGISTERS_H
#define STINT_SYMBOLS_REGISTERS_H

#include <stdbool.h>
#include <stdint.h>

struct abi {
    uint16_t machine; /* EM_386, EM_X86_64, EM_ARM, EM_AARCH64, EM_PPC, EM_MIPS or EM_RISCV */
    uint8_t word_bytes;
    bool big_endian;
};

/*
 * Registers 0 to 31 have their DWARF numbers:
 *
 *   x86      eax ecx edx ebx esp ebp esi edi
 *   x86-64   rax rdx rcx rbx rsi rdi rbp rsp r8..r15
 *   ARM      r0..r12 sp lr
 *   AArch64  x0..x30 sp
 *   others   the 32 general registers in order
 *
 * The few others that unwinding needs are numbered here.
 */
enum {
    REGISTER_PPC_LINK = 32,
    REGISTER_ARM_STATUS = 32,     /* CPSR or a Cortex-M's xPSR: says whether the code is Thumb */
    REGISTER_ARM_PROCESS_SP = 33, /* a Cortex-M's PSP: leads from a handler into the task */
    REGISTER_PC = 34,
    REGISTER_COUNT
};

/* Start from all zeros. Only the PC and the stack pointer are required. */
struct registers {
    uint64_t value[REGISTER_COUNT];
    uint64_t valid; /* bit n: value[n] is known */
};

static inline void registers_set(struct registers *registers, unsigned number, uint64_t value)
{
    registers->value[number] = value;
    registers->valid |= UINT64_C(1) << number;
}

static inline bool registers_has(const struct registers *registers, unsigned number)
{
    return registers->valid >> number & 1;
}

/* Whether stacks of this CPU can be unwound. Names work for any CPU. */
bool abi_can_unwind(struct abi abi);

/* The number of the stack pointer, or -1 for a CPU that cannot be unwound. */
int abi_stack_pointer(struct abi abi);

/*
 * The number of the register that GDB's target descriptions call `name` ("eip", "r13", "sp",
 * "xpsr"), or -1 if unwinding has no use for it.
 */
int abi_register_named(struct abi abi, const char *name);

#endif

/* Which table of system calls the programs on this machine use. */
#ifndef STINT_LINUX_SYSCALL_ABI_H
#define STINT_LINUX_SYSCALL_ABI_H

#include "format/kinds.h"

#include <stdbool.h>
#include <stdint.h>

static inline enum syscall_abi syscall_abi_for(bool is_64_bit)
{
#if defined(__x86_64__) || defined(__i386__)
    return is_64_bit ? ABI_X86_64 : ABI_I386;
#elif defined(__aarch64__) || defined(__arm__)
    return is_64_bit ? ABI_GENERIC : ABI_ARM;
#elif defined(__riscv)
    return is_64_bit ? ABI_GENERIC : ABI_OTHER;
#elif defined(__powerpc__)
    return is_64_bit ? ABI_OTHER : ABI_POWERPC;
#elif defined(__mips__)
    return is_64_bit ? ABI_OTHER : ABI_MIPS_O32;
#else
    (void)is_64_bit;
    return ABI_OTHER;
#endif
}

/* That of a running process, since a 64-bit kernel also runs 32-bit programs. It reads a file. */
enum syscall_abi syscall_abi_of(int32_t pid);

/* Sets of futex operations, as bits: LOCK_PI and LOCK_PI2; and WAIT, WAIT_BITSET, WAIT_REQUEUE_PI.
 */
#define FUTEX_OPERATIONS_THAT_INHERIT (1U << 6 | 1U << 13)
#define FUTEX_OPERATIONS_THAT_WAIT (1U << 0 | 1U << 9 | 1U << 11 | FUTEX_OPERATIONS_THAT_INHERIT)

#endif

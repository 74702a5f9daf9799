/* Which table of system calls the programs on this machine use. */
#ifndef STINT_LINUX_SYSCALL_ABI_H
#define STINT_LINUX_SYSCALL_ABI_H

#include "format/kinds.h"

#include <stdbool.h>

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

#endif

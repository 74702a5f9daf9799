/* What ports need of each CPU: above all masking interrupts, where the kernel has no way that works
 * from any context. That takes the CPU's privileged mode. */
#ifndef STINT_CPU_H
#define STINT_CPU_H

#include "stint_probe.h"

#if STINT_CPU_CORTEX_M

#include "cortex_m.h"

#elif defined(__arm__)

/* Thumb cannot reach the status register before Thumb-2. */
#if defined(__thumb__) && !defined(__thumb2__)
#define STINT_ARM_CODE \
    static __attribute__((target("arm"), noinline, unused, no_instrument_function))
#else
#define STINT_ARM_CODE STINT_PORT_INLINE
#endif

/* FIQ too, so the sampler may be one. */
STINT_ARM_CODE uint32_t stint_port_lock(void)
{
    uint32_t status, masked;
    __asm__ volatile("mrs %0, cpsr\n orr %1, %0, #0xc0\n msr cpsr_c, %1"
                     : "=&r"(status), "=r"(masked)::"memory");
    return status;
}

STINT_ARM_CODE void stint_port_unlock(uint32_t status)
{
    __asm__ volatile("msr cpsr_c, %0" ::"r"(status) : "memory");
}

#elif defined(__powerpc__)

STINT_PORT_INLINE uint32_t stint_port_lock(void)
{
    const uint32_t external_enable = 0x8000;
    uint32_t status;
    __asm__ volatile("mfmsr %0" : "=r"(status));
    __asm__ volatile("mtmsr %0" ::"r"(status & ~external_enable) : "memory");
    return status;
}

STINT_PORT_INLINE void stint_port_unlock(uint32_t status)
{
    __asm__ volatile("mtmsr %0" ::"r"(status) : "memory");
}

#elif defined(__riscv) && __riscv_xlen == 32

/* In machine mode. */
STINT_PORT_INLINE uint32_t stint_port_lock(void)
{
    uint32_t status;
    __asm__ volatile("csrrci %0, mstatus, 8" : "=r"(status)::"memory");
    return status & 8;
}

STINT_PORT_INLINE void stint_port_unlock(uint32_t was_enabled)
{
    __asm__ volatile("csrs mstatus, %0" ::"r"(was_enabled) : "memory");
}

#elif defined(__i386__)

STINT_PORT_INLINE uint32_t stint_port_lock(void)
{
    uint32_t flags;
    __asm__ volatile("pushfl\n popl %0\n cli" : "=r"(flags)::"memory");
    return flags;
}

STINT_PORT_INLINE void stint_port_unlock(uint32_t flags)
{
    __asm__ volatile("pushl %0\n popfl" ::"r"(flags) : "memory", "cc");
}

#elif STINT_PROBE_ON
#error "stint: this CPU needs a port of its own; see docs/firmware.md"
#endif

/* What stint_port_describe() and stint_port_stack_top() can say of interrupts. */
#if STINT_CPU_CORTEX_M
#define stint_cpu_describe(index) stint_cortex_m_describe(index)
#define stint_cpu_handler_stack_top(sp) stint_cortex_m_main_top(sp)
#else
#define stint_cpu_describe(index) 0
#define stint_cpu_handler_stack_top(sp) 0
#endif

#endif

/* What the ports need of a Cortex-M, from the M0 up. */
#ifndef STINT_PROBE_CORTEX_M_H
#define STINT_PROBE_CORTEX_M_H

#include "stint_probe.h"

#define STINT_CORTEX_M_SYSTICK 15U

/* PRIMASK holds off every priority, so the sampler may have the highest. */
STINT_PORT_INLINE uint32_t stint_port_lock(void)
{
    uint32_t was_masked;
    __asm__ volatile("mrs %0, primask\n cpsid i" : "=r"(was_masked)::"memory");
    return was_masked;
}

STINT_PORT_INLINE void stint_port_unlock(uint32_t was_masked)
{
    __asm__ volatile("msr primask, %0" ::"r"(was_masked) : "memory");
}

/* The exception being handled (line n is 16 + n), or 0. */
STINT_PORT_INLINE uint32_t stint_cortex_m_exception(void)
{
    uint32_t number;
    __asm__ volatile("mrs %0, ipsr" : "=r"(number));
    return number;
}

#if STINT_PROBE_ON

/* A clock that every Cortex-M has, and that goes on in WFI: SysTick, with whatever period the
 * application has given it. It counts at SysTick's rate, which is most often the CPU's. */
STINT_PORT_C uint32_t stint_systick_clock(void);

STINT_PORT_C_VARIABLE volatile uint32_t stint_systick_periods;

/* For that clock, the first thing in SysTick's handler. The ports of kernels see to it. */
STINT_PORT_INLINE void stint_systick_count(void)
{
    stint_systick_periods = stint_systick_periods + 1;
}

/* Takes a sample from the frame that the CPU `pushed`, given the handler's return code and the r7
 * that it found, which is Thumb's frame pointer. */
STINT_PORT_INLINE void stint_cortex_m_sample(const uint32_t *pushed, uint32_t return_code,
                                             uint32_t r7)
{
    const uint32_t has_no_floats = 1U << 4, was_realigned = 1U << 9;
    const uint32_t *sp =
        pushed + (return_code & has_no_floats ? 8 : 26) + (pushed[7] & was_realigned ? 1 : 0);
    const struct stint_probe_registers registers = {pushed[6], pushed[5], (uintptr_t)sp, r7};
    stint_probe_sample_stack(&registers);
}

STINT_PORT_INLINE const volatile uint32_t *stint_cortex_m_vectors(void)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    return *(const volatile uint32_t *const volatile *)0xe000ed08;
}

/* Where the main stack ends, if `sp` points into it; else 0. Handlers run on that stack, so all
 * that is on it lies between the caller's own frame and its start at reset. */
STINT_PORT_INLINE uint32_t stint_cortex_m_main_top(uint32_t sp)
{
    uint32_t main_sp;
    __asm__ volatile("mrs %0, msp" : "=r"(main_sp));
    uint32_t top = stint_cortex_m_vectors()[0];
    return sp >= main_sp && sp <= top && top - main_sp < 1U << 20 ? top : 0;
}

/* Defines `handler`, for a timer's place in the vector table. It calls `void rearm(void)`, which
 * must clear the interrupt, and takes a sample from the frame that the CPU pushed. */
#define STINT_PROBE_SAMPLER(handler, rearm)                                          \
    STINT_PORT_C __attribute__((used, no_instrument_function)) void handler##_frame( \
        const uint32_t *pushed, uint32_t return_code, uint32_t r7)                   \
    {                                                                                \
        rearm();                                                                     \
        stint_cortex_m_sample(pushed, return_code, r7);                              \
    }                                                                                \
    STINT_PORT_C __attribute__((naked, no_instrument_function)) void handler(void)   \
    {                                                                                \
        __asm__ volatile(".syntax unified\n"                                         \
                         "mov r1, lr\n"                                              \
                         "mov r2, r7\n"                                              \
                         "lsls r0, r1, #29\n" /* bit 2 says which stack has it */    \
                         "mrs r0, psp\n"                                             \
                         "bmi 1f\n"                                                  \
                         "mov r0, sp\n"                                              \
                         "1: ldr r3, =" #handler "_frame\n"                          \
                         "bx r3\n"                                                   \
                         ".ltorg");                                                  \
    }

/* Names SysTick (index 0) or a line that is enabled, and returns 0 after the last line. */
STINT_PORT_INLINE int stint_cortex_m_describe(unsigned index)
{
#ifdef __ARM_ARCH_6M__
    const unsigned lines = 32, enable_bits = 32;
#else
    const unsigned lines = 240, enable_bits = 256;
#endif
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    const volatile uint32_t *enabled = (const volatile uint32_t *)0xe000e100;
    unsigned number = STINT_CORTEX_M_SYSTICK + index;
    unsigned line = (index - 1) % enable_bits;
    if ((enabled[line / 32] >> line % 32 & 1) | (index == 0))
        stint_probe_irq_handler(number, stint_cortex_m_vectors()[number]);
    return index < lines;
}

#else

#define stint_systick_clock NULL
#define stint_systick_count() ((void)0)
#define STINT_PROBE_SAMPLER(handler, rearm) \
    void handler(void)                      \
    {                                       \
        rearm();                            \
    }

#endif
#endif

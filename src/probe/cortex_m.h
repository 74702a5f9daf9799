/* What the bare-metal and FreeRTOS ports need of a Cortex-M, from the M0 up. */
#ifndef STINT_PROBE_CORTEX_M_H
#define STINT_PROBE_CORTEX_M_H

#include "stint_probe.h"

#define STINT_PORT_INLINE static inline __attribute__((always_inline, no_instrument_function))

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

/* The exception being handled (SysTick is 15, line n is 16 + n), or 0. */
STINT_PORT_INLINE uint32_t stint_cortex_m_exception(void)
{
    uint32_t number;
    __asm__ volatile("mrs %0, ipsr" : "=r"(number));
    return number;
}

#if STINT_PROBE_ON

#ifdef __cplusplus
#define STINT_PORT_C extern "C"
#else
#define STINT_PORT_C
#endif

/* Defines `handler`, for a timer's place in the vector table. It calls `void rearm(void)`, which
 * must clear the interrupt, and takes a sample from the frame that the CPU pushed. */
#define STINT_PROBE_SAMPLER(handler, rearm)                                                   \
    STINT_PORT_C                                                                              \
    __attribute__((used, no_instrument_function)) void handler##_frame(const uint32_t *frame) \
    {                                                                                         \
        rearm();                                                                              \
        stint_probe_sample(frame[6], frame[5]);                                               \
    }                                                                                         \
    STINT_PORT_C __attribute__((naked, no_instrument_function)) void handler(void)            \
    {                                                                                         \
        __asm__ volatile(".syntax unified\n"                                                  \
                         "mov r0, lr\n"                                                       \
                         "lsls r0, r0, #29\n" /* bit 2 says which stack has it */             \
                         "mrs r0, psp\n"                                                      \
                         "bmi 1f\n"                                                           \
                         "mov r0, sp\n"                                                       \
                         "1: ldr r1, =" #handler "_frame\n"                                   \
                         "bx r1\n"                                                            \
                         ".ltorg");                                                           \
    }

/* Names SysTick (index 0) or a line that is enabled, and returns 0 after the last line. */
STINT_PORT_INLINE int stint_cortex_m_describe(unsigned index)
{
#ifdef __ARM_ARCH_6M__
    const unsigned lines = 32, enable_bits = 32;
#else
    const unsigned lines = 240, enable_bits = 256;
#endif
    /* NOLINTBEGIN(performance-no-int-to-ptr) */
    const volatile uint32_t *enabled = (const volatile uint32_t *)0xe000e100;
    uintptr_t vectors = *(const volatile uint32_t *)0xe000ed08;
    unsigned number = 15 + index;
    unsigned line = (index - 1) % enable_bits;
    if ((enabled[line / 32] >> line % 32 & 1) | (index == 0))
        stint_probe_irq_handler(number, *(const volatile uint32_t *)(vectors + 4 * number));
    /* NOLINTEND(performance-no-int-to-ptr) */
    return index < lines;
}

#else

#define STINT_PROBE_SAMPLER(handler, rearm) \
    void handler(void)                      \
    {                                       \
        rearm();                            \
    }

#endif
#endif

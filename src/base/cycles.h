/* The CPU's own counter, where a program can read it in one instruction. */
#ifndef STINT_BASE_CYCLES_H
#define STINT_BASE_CYCLES_H

#include <stdint.h>

/* The counter is steady, and the same on all CPUs, if the kernel has this as its clock source. */
#if defined(__i386__) || defined(__x86_64__)
#define CYCLES_CLOCK_SOURCE "tsc"
#define CYCLES_KIND 1
#elif defined(__aarch64__)
#define CYCLES_CLOCK_SOURCE "arch_sys_counter"
#define CYCLES_KIND 2
#else
#define CYCLES_KIND 0
#endif

static inline uint64_t cycles_now(void)
{
#if defined(__i386__) || defined(__x86_64__)
    uint32_t low;
    uint32_t high;
    __asm__ volatile("rdtsc" : "=a"(low), "=d"(high));
    return (uint64_t)high << 32 | low;
#elif defined(__aarch64__)
    uint64_t cycles;
    __asm__ volatile("isb; mrs %0, cntvct_el0" : "=r"(cycles));
    return cycles;
#else
    return 0;
#endif
}

#endif

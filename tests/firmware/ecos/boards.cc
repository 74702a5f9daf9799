// For each machine but the PC, which the package provides for: a line, and a timer that samples.
#include <cyg/hal/hal_intr.h>
#include <cyg/kernel/kapi.h>
#include <cyg/stint/stint_ecos.h>
#include <pkgconf/stint.h>

#include "load.h"

#define WORD(address) (*(volatile uint32_t *)(address))

#if defined(CYGPKG_HAL_I386)

const uint32_t kernel_rounds_per_ms = 6250;

void board_start_sampler()
{
}

#else

#if defined(CYGPKG_HAL_ARM)

const uint32_t kernel_rounds_per_ms = 6250;
#define UART_DATA WORD(0x16000000)

// On the HAL's board, the kernel's timer needs no bit to interrupt.
static void set_up_timers()
{
    WORD(0x13000208) |= 0x20;
}

// Timer 1 counts microseconds.
static void arm_timer()
{
    WORD(0x1300010c) = 1;
    WORD(0x13000100) = stint_probe_jitter(1000000 / CYGNUM_STINT_SAMPLE_HZ);
    WORD(0x13000108) = 0xe0;
}

#elif defined(CYGPKG_HAL_CORTEXM)

const uint32_t kernel_rounds_per_ms = 6250;
#define UART_DATA WORD(0x4000c000)

static void set_up_timers()
{
    WORD(0x40030004) = 1; // one shot
    WORD(0x40030018) = 1; // with an interrupt
}

static void arm_timer()
{
    WORD(0x40030024) = 1;
    WORD(0x40030028) = stint_probe_jitter(hal_cortexm_systick_clock / CYGNUM_STINT_SAMPLE_HZ);
    WORD(0x4003000c) = 1;
}

#else

const uint32_t kernel_rounds_per_ms = 7350;
#define UART_DATA (*(volatile uint8_t *)0xef600300)

// QEMU has the CPU, but not the rest of the board.
extern "C" void __wrap_hal_platform_init()
{
}

extern "C" void __wrap_hal_if_diag_init()
{
}

extern "C" void __wrap_cyg_io_init()
{
}

extern "C" void __wrap_hal_variant_init()
{
}

#endif

void stint_ecos_write(const uint8_t *bytes, size_t size)
{
    while (size--)
        UART_DATA = *bytes++;
}

#ifdef CYGNUM_STINT_SAMPLE_VECTOR

static cyg_uint32 take_interrupt(cyg_vector_t vector, cyg_addrword_t)
{
    arm_timer();
    cyg_interrupt_acknowledge(vector);
    return CYG_ISR_HANDLED;
}

void board_start_sampler()
{
    static cyg_interrupt interrupt;
    cyg_handle_t handle;
    cyg_interrupt_create(CYGNUM_STINT_SAMPLE_VECTOR, CYGNUM_KERNEL_COUNTERS_CLOCK_ISR_PRIORITY, 0,
                         take_interrupt, NULL, &handle, &interrupt);
    cyg_interrupt_attach(handle);
    set_up_timers();
    arm_timer();
    cyg_interrupt_unmask(CYGNUM_STINT_SAMPLE_VECTOR);
}

#else

// QEMU never starts the 405's second timer, so the tick samples.
void board_start_sampler()
{
}

#endif
#endif

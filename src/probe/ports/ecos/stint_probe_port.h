/* The probe on eCos. Applications include <cyg/stint/stint_ecos.h> instead. */
#ifndef STINT_PROBE_PORT_H
#define STINT_PROBE_PORT_H

#include <cyg/hal/hal_intr.h>
#include <stdint.h>

#define STINT_PORT_MORE_IS_URGENT 0

static inline __attribute__((always_inline, no_instrument_function)) uint32_t stint_port_lock(void)
{
    CYG_INTERRUPT_STATE state;
    HAL_DISABLE_INTERRUPTS(state);
    return state;
}

static inline __attribute__((always_inline, no_instrument_function)) void
stint_port_unlock(uint32_t state)
{
    HAL_RESTORE_INTERRUPTS(state);
}

#endif

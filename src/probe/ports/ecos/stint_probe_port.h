/* The probe on eCos. Applications include <cyg/stint/stint_ecos.h> instead. */
#ifndef STINT_PROBE_PORT_H
#define STINT_PROBE_PORT_H

#include <cyg/hal/hal_intr.h>

#include "stint_probe.h"

#define STINT_PORT_MORE_IS_URGENT 0

/* There the HAL's own way lets the most urgent interrupts through. */
#if STINT_CPU_CORTEX_M
#include "cortex_m.h"
#else

STINT_PORT_INLINE uint32_t stint_port_lock(void)
{
    CYG_INTERRUPT_STATE state;
    HAL_DISABLE_INTERRUPTS(state);
    return state;
}

STINT_PORT_INLINE void stint_port_unlock(uint32_t state)
{
    HAL_RESTORE_INTERRUPTS(state);
}

#endif
#endif

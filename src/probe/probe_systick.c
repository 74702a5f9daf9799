/* A Cortex-M's SysTick as the probe's clock. It only reads the timer, and leaves COUNTFLAG alone,
 * which kernels and delay loops clear and depend on. */
#include "stint_probe.h"

#if STINT_PROBE_ON && STINT_CPU_CORTEX_M

uint32_t stint_systick_clock(void);

volatile uint32_t stint_systick_periods;

/* NOLINTBEGIN(performance-no-int-to-ptr) */
#define SYSTICK_RELOAD (*(const volatile uint32_t *)0xe000e014)
#define SYSTICK_VALUE (*(const volatile uint32_t *)0xe000e018)
#define SYSTICK_IS_PENDING (*(const volatile uint32_t *)0xe000ed04 >> 26 & 1)
/* NOLINTEND(performance-no-int-to-ptr) */

uint32_t stint_systick_clock(void)
{
    static struct {
        uint32_t start, phase; /* of the period, and how far into it the last reading was */
        uint32_t periods;      /* as the handler had counted them then */
        uint32_t is_ahead;     /* `start` has a period that the handler has yet to count */
    } clock;
    uint32_t period = SYSTICK_RELOAD + 1;
    uint32_t left = SYSTICK_VALUE;
    uint32_t is_pending = SYSTICK_IS_PENDING;
    if (is_pending)
        left = SYSTICK_VALUE; /* it may have wrapped in between */
    /* The interrupt comes with the count of 0, before the reload. */
    uint32_t phase = left ? period - left : 0;

    uint32_t wraps = stint_systick_periods - clock.periods;
    clock.periods += wraps;
    if (wraps) {
        wraps -= clock.is_ahead;
        clock.is_ahead = 0;
    }
    if ((is_pending && !clock.is_ahead) || (!wraps && phase < clock.phase)) {
        wraps++;
        clock.is_ahead = 1;
    }
    clock.start += wraps * period;
    clock.phase = phase;
    return clock.start + phase;
}

#endif

/* The probe with no kernel, on any CPU that stint_cpu.h has. */
#ifndef STINT_PROBE_PORT_H
#define STINT_PROBE_PORT_H

#include "stint_cpu.h"

#define STINT_PORT_MORE_IS_URGENT 0

/* A part of the main loop that is to show as a task. Make it static, with only its name set. */
struct stint_job {
    const char *name;
    struct stint_job *earlier;
};

#if STINT_PROBE_ON

/* From now on the main loop works on `job`; NULL says that it is idle. Not for interrupts. */
STINT_PORT_C void stint_probe_run(struct stint_job *job);

#else
#define stint_probe_run(job) STINT_PROBE_NOTHING(job)
#endif

#if STINT_PROBE_ON && STINT_PROBE_STACK_WORDS
/* Says where the main loop's stack lies. A Cortex-M needs this only for a stack other than the one
 * in its vector table. */
STINT_PORT_C void stint_probe_main_stack(const void *lowest, size_t size);
#else
#define stint_probe_main_stack(lowest, size) \
    (STINT_PROBE_NOTHING(lowest), STINT_PROBE_NOTHING(size))
#endif

#if STINT_CPU_CORTEX_M
/* The first and last lines of a handler that is to be timed. */
#define STINT_PROBE_IRQ_ENTER() stint_probe_irq_enter(stint_cortex_m_exception())
#define STINT_PROBE_IRQ_EXIT() stint_probe_irq_exit()
#endif

#endif

/* The probe on a Cortex-M with no kernel. */
#ifndef STINT_PROBE_PORT_H
#define STINT_PROBE_PORT_H

#include "cortex_m.h"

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

/* The first and last lines of a handler that is to be timed. */
#define STINT_PROBE_IRQ_ENTER() stint_probe_irq_enter(stint_cortex_m_exception())
#define STINT_PROBE_IRQ_EXIT() stint_probe_irq_exit()

#endif

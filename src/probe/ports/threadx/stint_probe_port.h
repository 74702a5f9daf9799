/* The probe on ThreadX, on one core. Include this at the end of tx_user.h, and define
 * TX_ENABLE_EXECUTION_CHANGE_NOTIFY for the whole build, the kernel's assembly too. */
#ifndef STINT_PROBE_PORT_H
#define STINT_PROBE_PORT_H
#ifndef __ASSEMBLER__

#include "stint_cpu.h"

#define STINT_PORT_MORE_IS_URGENT 0

#if STINT_PROBE_ON

/* Starts the probe, and a thread of that priority that polls it. Call it from
 * tx_application_define(), or from a thread. Returns 0 if either fails. */
STINT_PORT_C int stint_threadx_start(const struct stint_probe_config *config, unsigned priority);

struct TX_THREAD_STRUCT;
STINT_PORT_C void stint_threadx_created(struct TX_THREAD_STRUCT *thread);
STINT_PORT_C void stint_threadx_changed(struct TX_THREAD_STRUCT *thread, unsigned state);

#define TX_THREAD_CREATE_INTERNAL_EXTENSION(thread) stint_threadx_created(thread);
#define TX_THREAD_STATE_CHANGE(thread, state) stint_threadx_changed(thread, state);

#else
#define stint_threadx_start(config, priority) stint_probe_start(config)
#endif

#endif
#endif

/* The probe on FreeRTOS, on one Cortex-M core. Include this at the end of FreeRTOSConfig.h.
 *
 * The trace macros expand inside the kernel's own files, where its structures are visible. */
#ifndef STINT_PROBE_PORT_H
#define STINT_PROBE_PORT_H
#ifndef __ASSEMBLER__

#include "cortex_m.h"

#define STINT_PORT_MORE_IS_URGENT 1

#if STINT_PROBE_ON

/* Starts the probe, and a task of that priority that polls it. Returns 0 if either fails. Without
 * dynamic allocation, call stint_probe_start(), stint_probe_idle_task() and stint_probe_poll()
 * yourself. */
STINT_PORT_C int stint_freertos_start(const struct stint_probe_config *config, unsigned priority);

STINT_PORT_C void stint_freertos_created(void *task, unsigned priority);
STINT_PORT_C void stint_freertos_deleted(void *task);
#ifdef __cplusplus
extern "C" void *stint_freertos_running;
#else
extern void *stint_freertos_running;
#endif

#define traceTASK_CREATE(task) stint_freertos_created(task, (task)->uxPriority)
#define traceTASK_DELETE(task) stint_freertos_deleted(task)
#define traceTASK_PRIORITY_SET(task, priority) stint_probe_task(task, (task)->pcTaskName, priority)
#define traceMOVED_TASK_TO_READY_STATE(task) \
    stint_probe_ready(task, (task)->uxPriority, stint_cortex_m_exception() != 0)

/* The kernel also comes here when it has chosen the same task again. */
#define traceTASK_SWITCHED_IN()                                                          \
    do {                                                                                 \
        TCB_t *stint_next = pxCurrentTCB;                                                \
        TCB_t *stint_left = (TCB_t *)stint_freertos_running;                             \
        if (stint_left != stint_next) {                                                  \
            UBaseType_t stint_priority = stint_left ? stint_left->uxPriority : 0;        \
            stint_freertos_running = stint_next;                                         \
            stint_probe_switch(                                                          \
                stint_next, stint_next->uxPriority, stint_priority,                      \
                stint_left &&listIS_CONTAINED_WITHIN(&pxReadyTasksLists[stint_priority], \
                                                     &stint_left->xStateListItem));      \
        }                                                                                \
    } while (0)

#define traceISR_ENTER() stint_probe_irq_enter(stint_cortex_m_exception())
#define traceISR_EXIT() stint_probe_irq_exit()
#define traceISR_EXIT_TO_SCHEDULER() stint_probe_irq_exit()

/* Mutexes and semaphores are queues of items without size; a mutex has no storage at all. */
#define STINT_FREERTOS_IS_MUTEX(queue) ((queue)->uxItemSize == 0 && (queue)->pcHead == NULL)
#if defined(configQUEUE_REGISTRY_SIZE) && configQUEUE_REGISTRY_SIZE > 0
#define STINT_FREERTOS_NAME(queue) pcQueueGetName(queue)
#else
#define STINT_FREERTOS_NAME(queue) NULL
#endif

#define traceBLOCKING_ON_QUEUE_RECEIVE(queue)                                                 \
    do {                                                                                      \
        if (STINT_FREERTOS_IS_MUTEX(queue))                                                   \
            stint_probe_wait(queue, STINT_PROBE_INHERITING_MUTEX, STINT_FREERTOS_NAME(queue), \
                             (queue)->u.xSemaphore.xMutexHolder);                             \
        else if ((queue)->uxItemSize == 0)                                                    \
            stint_probe_wait(queue, STINT_PROBE_SEMAPHORE, STINT_FREERTOS_NAME(queue), NULL); \
    } while (0)
#define STINT_FREERTOS_HOLD(change, queue)                                              \
    do {                                                                                \
        if ((queue)->uxItemSize == 0 && (queue)->uxLength == 1)                         \
            change(queue, STINT_FREERTOS_IS_MUTEX(queue) ? STINT_PROBE_INHERITING_MUTEX \
                                                         : STINT_PROBE_SEMAPHORE);      \
    } while (0)
#define traceQUEUE_RECEIVE(queue) STINT_FREERTOS_HOLD(stint_probe_acquire, queue)
#define traceQUEUE_SEND(queue) STINT_FREERTOS_HOLD(stint_probe_release, queue)

#else
#define stint_freertos_start(config, priority) stint_probe_start(config)
#endif

#endif
#endif

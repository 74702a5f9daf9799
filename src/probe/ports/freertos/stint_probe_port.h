/* The probe on FreeRTOS 9 to 11, on one core. Include this at the end of FreeRTOSConfig.h.
 *
 * The trace macros expand inside the kernel's own files, where its structures are visible. */
#ifndef STINT_PROBE_PORT_H
#define STINT_PROBE_PORT_H
#ifndef __ASSEMBLER__

/* For a file that includes this one first: what follows reads and changes the settings. */
#include "FreeRTOSConfig.h"

#include "stint_cpu.h"

#define STINT_PORT_MORE_IS_URGENT 1

#if STINT_PROBE_ON

/* Starts the probe, and a task of that priority that polls it. Returns 0 if either fails. Without
 * dynamic allocation, call stint_probe_start(), stint_probe_idle_task() and stint_probe_poll()
 * yourself. */
STINT_PORT_C int stint_freertos_start(const struct stint_probe_config *config, unsigned priority);

STINT_PORT_C void stint_freertos_created(void *task);
STINT_PORT_C void stint_freertos_deleted(void *task);

/* These change nothing that the kernel does. The first is the only way to a mutex's holder that
 * every version has. */
#undef INCLUDE_xSemaphoreGetMutexHolder
#define INCLUDE_xSemaphoreGetMutexHolder 1
#undef INCLUDE_xTaskGetSchedulerState
#define INCLUDE_xTaskGetSchedulerState 1
#if STINT_PROBE_STACK_WORDS || !STINT_CPU_CORTEX_M
#undef configRECORD_STACK_HIGH_ADDRESS
#define configRECORD_STACK_HIGH_ADDRESS 1
#endif

#if STINT_CPU_CORTEX_M
#define stint_freertos_interrupt() stint_cortex_m_exception()
#else
/* Nonzero in an interrupt's handler; on RISC-V, its cause. */
STINT_PORT_C uint32_t stint_freertos_interrupt(void);
#endif

#ifdef __riscv
/* Takes a sample of the task that was interrupted. Call it from a spare timer's handler. */
STINT_PORT_C void stint_freertos_sample(void);

/* Later, FreeRTOS.h gives this setting a default that its RISC-V port does not go by. */
#if defined(configENABLE_FPU) && configENABLE_FPU && defined(__riscv_flen)
#define STINT_FREERTOS_FLOAT_WORDS (33 * __riscv_flen / 32)
#else
#define STINT_FREERTOS_FLOAT_WORDS 0
#endif
#endif

#define traceTASK_CREATE(task) stint_freertos_created(task)
#define traceTASK_DELETE(task) stint_freertos_deleted(task)
#define traceTASK_PRIORITY_SET(task, priority) stint_probe_task(task, (task)->pcTaskName, priority)

/* A tick that comes while the scheduler is suspended, as in tickless idle, is worked off later by
 * some task, which is not the waker. The compiler settles the comparison. */
#define traceMOVED_TASK_TO_READY_STATE(task)                                   \
    stint_probe_ready(task, (task)->uxPriority,                                \
                      __builtin_strcmp(__func__, "xTaskIncrementTick") == 0 || \
                          stint_freertos_interrupt() != 0)

/* Likewise, a task that an interrupt wakes meanwhile goes on xPendingReadyList, which has no hook.
 * These come just before. uxDummy5 is the priority, for the files that cannot see a task. */
#define STINT_FREERTOS_WAKES(condition, task)                                     \
    do {                                                                          \
        if ((condition) && xTaskGetSchedulerState() == taskSCHEDULER_SUSPENDED)   \
            stint_probe_ready(task, ((const StaticTask_t *)(task))->uxDummy5, 1); \
    } while (0)
#define STINT_FREERTOS_WAKES_FIRST(list) \
    STINT_FREERTOS_WAKES(!listLIST_IS_EMPTY(list), listGET_OWNER_OF_HEAD_ENTRY(list))
#if defined(configUSE_QUEUE_SETS) && configUSE_QUEUE_SETS
#define STINT_FREERTOS_AWAITED(queue) \
    ((queue)->pxQueueSetContainer ? (queue)->pxQueueSetContainer : (queue))
#else
#define STINT_FREERTOS_AWAITED(queue) (queue)
#endif
#define traceQUEUE_SEND_FROM_ISR(queue) \
    STINT_FREERTOS_WAKES_FIRST(&STINT_FREERTOS_AWAITED(queue)->xTasksWaitingToReceive)
#define traceQUEUE_RECEIVE_FROM_ISR(queue) STINT_FREERTOS_WAKES_FIRST(&(queue)->xTasksWaitingToSend)
#define traceTASK_RESUME_FROM_ISR(task) STINT_FREERTOS_WAKES(1, task)
#define traceTASK_NOTIFY_FROM_ISR(...) \
    STINT_FREERTOS_WAKES(ucOriginalNotifyState == taskWAITING_NOTIFICATION, pxTCB)
#define traceTASK_NOTIFY_GIVE_FROM_ISR traceTASK_NOTIFY_FROM_ISR

/* The kernel also comes here when it has chosen the same task again. */
#define traceTASK_SWITCHED_IN()                                                          \
    do {                                                                                 \
        TCB_t *stint_next = pxCurrentTCB;                                                \
        TCB_t *stint_left = (TCB_t *)stint_probe_running();                              \
        if (stint_left != stint_next) {                                                  \
            UBaseType_t stint_priority = stint_left ? stint_left->uxPriority : 0;        \
            stint_probe_switch(                                                          \
                stint_next, stint_next->uxPriority, stint_priority,                      \
                stint_left &&listIS_CONTAINED_WITHIN(&pxReadyTasksLists[stint_priority], \
                                                     &stint_left->xStateListItem));      \
        }                                                                                \
    } while (0)

/* Version 9 has no other hook for its first choice of a task. */
#if !defined(portCONFIGURE_TIMER_FOR_RUN_TIME_STATS) && \
    !(defined(configGENERATE_RUN_TIME_STATS) && configGENERATE_RUN_TIME_STATS)
#define portCONFIGURE_TIMER_FOR_RUN_TIME_STATS() traceTASK_SWITCHED_IN()
#endif

/* The interrupts that are open, a byte each with the innermost lowest. From version 11 on,
 * portYIELD_FROM_ISR() says that an interrupt ends whether or not its handler said that it began.
 */
STINT_PORT_C_VARIABLE uint32_t stint_freertos_open_irqs;

#define traceISR_ENTER()                                                               \
    do {                                                                               \
        uint32_t stint_irq = stint_freertos_interrupt();                               \
        STINT_FREERTOS_COUNT_SYSTICK(tskKERNEL_VERSION_MAJOR >= 11);                   \
        stint_freertos_open_irqs = stint_freertos_open_irqs << 8 | (uint8_t)stint_irq; \
        stint_probe_irq_enter(stint_irq);                                              \
    } while (0)
#define traceISR_EXIT()                                                                 \
    do {                                                                                \
        if (stint_freertos_open_irqs &&                                                 \
            (uint8_t)stint_freertos_open_irqs == (uint8_t)stint_freertos_interrupt()) { \
            stint_freertos_open_irqs >>= 8;                                             \
            stint_probe_irq_exit();                                                     \
        }                                                                               \
    } while (0)
#define traceISR_EXIT_TO_SCHEDULER() traceISR_EXIT()

#if STINT_CPU_CORTEX_M
#define STINT_FREERTOS_COUNT_SYSTICK(is_first_hook)                                  \
    do {                                                                             \
        if ((is_first_hook) && stint_cortex_m_exception() == STINT_CORTEX_M_SYSTICK) \
            stint_systick_count();                                                   \
    } while (0)
#define traceTASK_INCREMENT_TICK(count) STINT_FREERTOS_COUNT_SYSTICK(tskKERNEL_VERSION_MAJOR < 11)
#if defined(configUSE_TICKLESS_IDLE) && configUSE_TICKLESS_IDLE
#define stint_systick_clock tickless_idle_stops_SysTick_so_give_stint_another_clock
#endif
#else
#define STINT_FREERTOS_COUNT_SYSTICK(is_first_hook) ((void)0)
#endif

#if STINT_PROBE_STACK_WORDS
#define traceMALLOC(block, size) stint_probe_alloc(block, size)
#define traceFREE(block, size) stint_probe_free(block)
#endif

/* Mutexes and semaphores are queues of items without size; a mutex has no storage at all. */
#define STINT_FREERTOS_IS_MUTEX(queue) ((queue)->uxItemSize == 0 && (queue)->pcHead == NULL)
#if defined(configUSE_MUTEXES) && configUSE_MUTEXES
#define STINT_FREERTOS_HOLDER(queue) xQueueGetMutexHolder(queue)
#else
#define STINT_FREERTOS_HOLDER(queue) NULL
#endif
#if defined(configQUEUE_REGISTRY_SIZE) && configQUEUE_REGISTRY_SIZE > 0
#define STINT_FREERTOS_NAME(queue) pcQueueGetName(queue)
#else
#define STINT_FREERTOS_NAME(queue) NULL
#endif

#define traceBLOCKING_ON_QUEUE_RECEIVE(queue)                                                 \
    do {                                                                                      \
        if (STINT_FREERTOS_IS_MUTEX(queue))                                                   \
            stint_probe_wait(queue, STINT_PROBE_INHERITING_MUTEX, STINT_FREERTOS_NAME(queue), \
                             STINT_FREERTOS_HOLDER(queue));                                   \
        else if ((queue)->uxItemSize == 0)                                                    \
            stint_probe_wait(queue, STINT_PROBE_SEMAPHORE, STINT_FREERTOS_NAME(queue), NULL); \
    } while (0)
#define STINT_FREERTOS_MAY_BE_LOCK(queue) ((queue)->uxItemSize == 0 && (queue)->uxLength == 1)
#define STINT_FREERTOS_TYPE(queue) \
    (STINT_FREERTOS_IS_MUTEX(queue) ? STINT_PROBE_INHERITING_MUTEX : STINT_PROBE_SEMAPHORE)
#define traceQUEUE_RECEIVE(queue)                                     \
    do {                                                              \
        if (STINT_FREERTOS_MAY_BE_LOCK(queue)) {                      \
            stint_probe_taken_at(queue, __builtin_return_address(0)); \
            stint_probe_acquire(queue, STINT_FREERTOS_TYPE(queue));   \
        }                                                             \
    } while (0)
#define traceQUEUE_SEND(queue)                                      \
    do {                                                            \
        if (STINT_FREERTOS_MAY_BE_LOCK(queue))                      \
            stint_probe_release(queue, STINT_FREERTOS_TYPE(queue)); \
    } while (0)

#else
#define stint_freertos_start(config, priority) stint_probe_start(config)
#define stint_freertos_sample() ((void)0)
#endif

#endif
#endif

#include "stint_probe_port.h"
#include "FreeRTOS.h"
#include "task.h"

#if STINT_PROBE_ON

#if !configUSE_TRACE_FACILITY || !INCLUDE_xTaskGetIdleTaskHandle || !INCLUDE_uxTaskPriorityGet
#error "stint: set configUSE_TRACE_FACILITY, INCLUDE_xTaskGetIdleTaskHandle and \
INCLUDE_uxTaskPriorityGet to 1"
#endif
#if defined(configNUMBER_OF_CORES) && configNUMBER_OF_CORES > 1
#error "stint: the probe records one core"
#endif

#ifndef STINT_FREERTOS_STACK_WORDS
#define STINT_FREERTOS_STACK_WORDS (configMINIMAL_STACK_SIZE + 64)
#endif
#ifndef STINT_FREERTOS_POLL_MS
#define STINT_FREERTOS_POLL_MS 50
#endif

/* Before version 11 an inherited priority cannot be told from the task's own. */
#if tskKERNEL_VERSION_MAJOR >= 11 && configUSE_MUTEXES
#define BASE_PRIORITY uxTaskBasePriorityGet
#else
#define BASE_PRIORITY uxTaskPriorityGet
#endif

void *stint_freertos_running;

/* Every task, newest first, linked through the number that FreeRTOS sets aside for tracers. The
 * kernel creates and deletes inside critical sections. */
static TaskHandle_t tasks;

static TaskHandle_t after(TaskHandle_t task)
{
    return (TaskHandle_t)uxTaskGetTaskNumber(task);
}

static __attribute__((noinline)) void describe(TaskHandle_t task, unsigned priority)
{
    stint_probe_task(task, pcTaskGetName(task), priority);
}

void stint_freertos_created(void *task, unsigned priority)
{
    vTaskSetTaskNumber(task, (UBaseType_t)tasks);
    tasks = task;
    stint_probe_task_start(task);
    describe(task, priority);
}

void stint_freertos_deleted(void *task)
{
    TaskHandle_t next = after(task);
    TaskHandle_t other = tasks;
    if (other == task)
        tasks = next;
    for (TaskHandle_t later; other; other = later)
        if ((later = after(other)) == task)
            vTaskSetTaskNumber(other, (UBaseType_t)next);
    stint_probe_task_exit(task);
}

int stint_port_describe(unsigned index)
{
    taskENTER_CRITICAL();
    TaskHandle_t task = tasks;
    for (; task && index; index--)
        task = after(task);
    if (task)
        describe(task, BASE_PRIORITY(task));
    taskEXIT_CRITICAL();
    return task || stint_cortex_m_describe(index);
}

#if configSUPPORT_DYNAMIC_ALLOCATION
static void send(void *unused)
{
    (void)unused;
    stint_probe_idle_task(xTaskGetIdleTaskHandle());
    for (;;) {
        stint_probe_poll();
        vTaskDelay(pdMS_TO_TICKS(STINT_FREERTOS_POLL_MS));
    }
}

int stint_freertos_start(const struct stint_probe_config *config, unsigned priority)
{
    return stint_probe_start(config) &&
           xTaskCreate(send, "stint", STINT_FREERTOS_STACK_WORDS, NULL, priority, NULL) == pdPASS;
}
#endif

#endif

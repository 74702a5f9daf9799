#include "stint_probe_port.h"
#include "FreeRTOS.h"
#include "task.h"

#if STINT_PROBE_ON

#if !configUSE_TRACE_FACILITY || !INCLUDE_xTaskGetIdleTaskHandle
#error "stint: set configUSE_TRACE_FACILITY and INCLUDE_xTaskGetIdleTaskHandle to 1"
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

#define VERSION (100 * tskKERNEL_VERSION_MAJOR + tskKERNEL_VERSION_MINOR)
#define STACK_FILL 0xa5a5a5a5U

/* Only tasks.c sees a task's members, and few have a function in every version. StaticTask_t has
 * their layout under other names. */
#define MEMBER(task, name) (((StaticTask_t *)(task))->name)
#define SAVED_CONTEXT(task) ((const uint32_t *)MEMBER(task, pxDummy1))
#define STACK_LOWEST(task) ((uint32_t)MEMBER(task, pxDummy6))
#if configUSE_MUTEXES
#define BASE_PRIORITY(task) MEMBER(task, uxDummy12[0])
#else
#define BASE_PRIORITY(task) MEMBER(task, uxDummy5)
#endif

/* Version 9 forgets where a stack ends, so that is kept in place of the task's serial number. */
#if VERSION < 1000
#define STACK_TOP(task) MEMBER(task, uxDummy10[0])
#define FIRST_CONTEXT_WORDS 17 /* and the unused word above it, on a Cortex-M */
#else
#define STACK_TOP(task) ((uint32_t)MEMBER(task, pxDummy8) + sizeof(StackType_t))
#endif

uint32_t stint_freertos_open_irqs;

/* Every task, newest first, linked through the number that FreeRTOS sets aside for tracers. The
 * kernel creates and deletes inside critical sections. */
static TaskHandle_t tasks;

static TaskHandle_t after(TaskHandle_t task)
{
    return (TaskHandle_t)uxTaskGetTaskNumber(task);
}

static __attribute__((noinline)) void describe(TaskHandle_t task)
{
    stint_probe_task(task, pcTaskGetName(task), BASE_PRIORITY(task));
}

void stint_freertos_created(void *task)
{
#if VERSION < 1000 && (STINT_PROBE_STACK_WORDS || !STINT_CPU_CORTEX_M)
    STACK_TOP(task) = (uint32_t)(SAVED_CONTEXT(task) + FIRST_CONTEXT_WORDS);
#endif
    vTaskSetTaskNumber(task, (UBaseType_t)tasks);
    tasks = task;
    stint_probe_task_start(task);
    describe(task);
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
    uint32_t lowest = 0, top = 0;
    taskENTER_CRITICAL();
    TaskHandle_t task = tasks;
    for (; task && index; index--)
        task = after(task);
    if (task)
        describe(task);
#if STINT_PROBE_STACK_WORDS
    lowest = task ? STACK_LOWEST(task) : 0;
    top = task ? STACK_TOP(task) : 0;
#endif
    taskEXIT_CRITICAL();
    if (lowest)
        stint_probe_stack_use(task, (const void *)lowest, top - lowest, STACK_FILL);
    return task || stint_cpu_describe(index);
}

#if STINT_PROBE_STACK_WORDS
uint32_t stint_port_stack_top(uint32_t sp)
{
    const void *task = stint_probe_running();
    return task && sp >= STACK_LOWEST(task) && sp < STACK_TOP(task)
               ? STACK_TOP(task)
               : stint_cpu_handler_stack_top(sp);
}
#endif

#if !STINT_CPU_CORTEX_M
/* These CPUs do not say whether a handler runs, but it has a stack of its own. */
uint32_t stint_freertos_interrupt(void)
{
    const void *task = stint_probe_running();
    uint32_t cause = 1;
    if (!task || (uint32_t)&cause - STACK_LOWEST(task) < STACK_TOP(task) - STACK_LOWEST(task))
        return 0;
#ifdef __riscv
    __asm__ volatile("csrr %0, mcause" : "=r"(cause));
#endif
    return cause & 0xfff;
}
#endif

#ifdef __riscv
/* The chip's portasmADDITIONAL_CONTEXT_SIZE, which only the assembler sees. */
#ifndef STINT_FREERTOS_EXTRA_CONTEXT_WORDS
#define STINT_FREERTOS_EXTRA_CONTEXT_WORDS 0
#endif

/* What the kernel's trap handler saves: the PC, the chip's own registers, x1, and x5 on. From 11.3,
 * mstatus comes before x1, and then the float and vector registers if mstatus calls them dirty. */
enum {
    SAVED_STATUS = STINT_FREERTOS_EXTRA_CONTEXT_WORDS + 1,
    SAVED_X1 = SAVED_STATUS + (VERSION >= 1103),
    SAVED_X8 = SAVED_X1 + 4,
#ifdef __riscv_32e
    SAVED_WORDS = STINT_FREERTOS_EXTRA_CONTEXT_WORDS + 15,
#else
    SAVED_WORDS = STINT_FREERTOS_EXTRA_CONTEXT_WORDS + (VERSION >= 1005 ? 31 : 30),
#endif
    FLOATS_ARE_DIRTY = 3 << 13,
    VECTORS_ARE_DIRTY = 3 << 9,
};

void stint_freertos_sample(void)
{
    const void *task = stint_probe_running();
    if (!task)
        return;
    const uint32_t *saved = SAVED_CONTEXT(task);
    uint32_t pc = saved[0], status = VERSION >= 1103 ? saved[SAVED_STATUS] : 0;
    if ((status & VECTORS_ARE_DIRTY) == VECTORS_ARE_DIRTY) {
        stint_probe_sample(pc, 0);
        return;
    }
    if ((status & FLOATS_ARE_DIRTY) == FLOATS_ARE_DIRTY)
        saved += STINT_FREERTOS_FLOAT_WORDS;
    const struct stint_probe_registers registers = {
        pc, saved[SAVED_X1], (uint32_t)(saved + SAVED_WORDS), saved[SAVED_X8]};
    stint_probe_sample_stack(&registers);
}
#endif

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

/* load.h on FreeRTOS, on the example's board or on virt.c's. */
#include "FreeRTOS.h"
#include "board.h"
#include "load.h"
#include "semphr.h"
#include "stint.h"
#include "task.h"

#ifndef WRITE
#define WRITE board_write
#endif
#if defined(__riscv) || configUSE_TICKLESS_IDLE
#define CLOCK board_clock
#elif !defined(CLOCK)
#define CLOCK stint_systick_clock
#endif
#define STACK_WORDS 256

const uint32_t kernel_rounds_per_ms = 5200;

static SemaphoreHandle_t locks[2];
static TaskHandle_t first_task;
static uint32_t switches;

extern void *volatile pxCurrentTCB;
void __real_vTaskSwitchContext(void);

/* FreeRTOS counts no switches. This does, apart from the trace macros that the probe uses. */
void __wrap_vTaskSwitchContext(void)
{
    const void *before = pxCurrentTCB;
    __real_vTaskSwitchContext();
    switches += pxCurrentTCB != before;
}

void kernel_count(void)
{
    taskENTER_CRITICAL();
    stint_counter("switches", switches);
    taskEXIT_CRITICAL();
    stint_counter("stack", 4 * (STACK_WORDS - uxTaskGetStackHighWaterMark(first_task)));
}

static void run_task(void *entry)
{
    ((void (*)(void))entry)();
    vTaskDelete(NULL);
}

void kernel_spawn(const char *name, int urgency, void (*entry)(void))
{
    xTaskCreate(run_task, name, STACK_WORDS, (void *)entry, 1 + urgency,
                first_task ? NULL : &first_task);
}

void kernel_run_briefly(const char *name, int urgency, void (*entry)(void))
{
    kernel_spawn(name, urgency, entry);
}

void kernel_sleep_until(uint32_t time_ms)
{
    TickType_t zero = 0;
    vTaskDelayUntil(&zero, time_ms);
}

/* FreeRTOS's mutexes always inherit; a binary semaphore used as a lock does not. */
void kernel_lock(int inherits)
{
    xSemaphoreTake(locks[inherits], portMAX_DELAY);
    STAY_ON_STACK();
}

void kernel_unlock(int inherits)
{
    xSemaphoreGive(locks[inherits]);
}

void *kernel_allocate(unsigned size)
{
    return pvPortMalloc(size);
}

void kernel_free(void *block)
{
    vPortFree(block);
}

static void arm_sampler(void)
{
    board_arm_timer(stint_probe_jitter(configCPU_CLOCK_HZ / 1000));
}

#ifdef __riscv
void Timer1_Handler(void)
{
    arm_sampler();
    stint_freertos_sample();
}
#else
STINT_PROBE_SAMPLER(Timer1_Handler, arm_sampler)
#endif

int main(void)
{
    static uint32_t buffer[STINT_PROBE_WORDS(2048)];
    static const struct stint_probe_config config = {
        CLOCK,  configCPU_CLOCK_HZ, 32, 1000, STINT_PROBE_DEFAULT | STINT_PROBE_HEAP, WRITE,
        buffer, sizeof buffer};
    board_start();
    stint_freertos_start(&config, 1);
    if (STINT_PROBE_ON)
        arm_sampler();
    locks[0] = xSemaphoreCreateBinary();
    locks[1] = xSemaphoreCreateMutex();
    xSemaphoreGive(locks[0]);
    vQueueAddToRegistry(locks[0], "config_lock");
    vQueueAddToRegistry(locks[1], "inheriting_lock");
    load_start();
    vTaskStartScheduler();
    return 1;
}

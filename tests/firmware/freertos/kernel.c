/* load.h on FreeRTOS, on the example's board. */
#include "FreeRTOS.h"
#include "board.h"
#include "load.h"
#include "semphr.h"
#include "stint.h"
#include "task.h"

#ifndef WRITE
#define WRITE board_write
#endif

const uint32_t kernel_rounds_per_ms = 5200;

static SemaphoreHandle_t locks[2];
static uint32_t switches;

void kernel_note_choice(const void *task)
{
    static const void *last;
    switches += task != last;
    last = task;
}

void kernel_count_switches(void)
{
    taskENTER_CRITICAL();
    stint_counter("switches", switches);
    taskEXIT_CRITICAL();
}

static void run_task(void *entry)
{
    ((void (*)(void))entry)();
    vTaskDelete(NULL);
}

void kernel_spawn(const char *name, int urgency, void (*entry)(void))
{
    xTaskCreate(run_task, name, 256, (void *)entry, 1 + urgency, NULL);
}

void kernel_run_briefly(const char *name, int urgency, void (*entry)(void))
{
    kernel_spawn(name, urgency, entry);
}

void kernel_sleep_until(uint32_t time_ms)
{
    TickType_t zero = 0;
    xTaskDelayUntil(&zero, time_ms);
}

/* FreeRTOS's mutexes always inherit; a binary semaphore used as a lock does not. */
void kernel_lock(int inherits)
{
    xSemaphoreTake(locks[inherits], portMAX_DELAY);
}

void kernel_unlock(int inherits)
{
    xSemaphoreGive(locks[inherits]);
}

static void arm_sampler(void)
{
    board_arm_timer(stint_probe_jitter(BOARD_HZ / 1000));
}

STINT_PROBE_SAMPLER(Timer1_Handler, arm_sampler)

int main(void)
{
    static uint32_t buffer[STINT_PROBE_WORDS(1024)];
    static const struct stint_probe_config config = {
        board_clock, BOARD_HZ, 32, 1000, STINT_PROBE_DEFAULT, WRITE, buffer, sizeof buffer};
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

/* The kernel needs these two of a C library. */
void *memset(void *to, int byte, size_t size)
{
    for (volatile char *at = to; size--;)
        *at++ = (char)byte;
    return to;
}

void *memcpy(void *to, const void *from, size_t size)
{
    const char *next = from;
    for (volatile char *at = to; size--;)
        *at++ = *next++;
    return to;
}

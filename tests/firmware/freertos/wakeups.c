/* In place of load.cc, for tickless idle. Every 37 ms a slow handler that is traced is interrupted
 * by one that is not, which wakes a task in one of three ways. */
#include "FreeRTOS.h"
#include "board.h"
#include "load.h"
#include "semphr.h"
#include "stint.h"
#include "task.h"

#define WORD(address) (*(volatile uint32_t *)(address))
#define DUAL_TIMER(offset) WORD(0x40002000 + (offset))
#define NVIC_ENABLE WORD(0xe000e100)
#define NVIC_PEND WORD(0xe000e200)
#define NVIC_PRIORITY ((volatile uint8_t *)0xe000e400)
/* This board's code lies in RAM. */
#define VECTOR(line) (*(void (*volatile *)(void))(4 * (16 + (line))))

enum {
    TIMER_LOAD = 0,
    TIMER_CONTROL = 8,
    TIMER_CLEAR = 12,
    TIMER_PERIODIC = 0xe2,
    SLOW_LINE = 10,
    WAKING_LINE = 11,
};

static SemaphoreHandle_t bell;
static TaskHandle_t listener;
static volatile uint32_t way;

static void waking_handler(void)
{
    BaseType_t has_woken = pdFALSE;
    stint_mark("waking");
    if (way == 0) {
        xSemaphoreGiveFromISR(bell, &has_woken);
    } else if (way == 1) {
        vTaskNotifyGiveFromISR(listener, &has_woken);
    } else {
        has_woken = xTaskResumeFromISR(listener);
    }
    portYIELD_FROM_ISR(has_woken);
}

static void slow_handler(void)
{
    traceISR_ENTER();
    DUAL_TIMER(TIMER_CLEAR) = 1;
    NVIC_PEND = 1U << WAKING_LINE;
    for (uint32_t begin = board_clock(); board_clock() - begin < BOARD_HZ / 2000;)
        continue;
    traceISR_EXIT();
}

static void listen(void)
{
    listener = xTaskGetCurrentTaskHandle();
    NVIC_ENABLE = 1U << SLOW_LINE | 1U << WAKING_LINE;
    DUAL_TIMER(TIMER_LOAD) = BOARD_HZ / 1000 * 37;
    DUAL_TIMER(TIMER_CONTROL) = TIMER_PERIODIC;
    for (;; way = (way + 1) % 3) {
        if (way == 0)
            xSemaphoreTake(bell, portMAX_DELAY);
        else if (way == 1)
            ulTaskNotifyTake(pdTRUE, portMAX_DELAY);
        else
            vTaskSuspend(NULL);
    }
}

void load_start(void)
{
    bell = xSemaphoreCreateBinary();
    VECTOR(SLOW_LINE) = slow_handler;
    VECTOR(WAKING_LINE) = waking_handler;
    NVIC_PRIORITY[SLOW_LINE] = 0xc0;
    NVIC_PRIORITY[WAKING_LINE] = 0x80;
    kernel_spawn("listener", 5, listen);
}

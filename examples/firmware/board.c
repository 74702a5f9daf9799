#include "board.h"

struct timer {
    uint32_t control, value, reload, clear;
};

struct uart {
    uint32_t data, state, control, clear, divider;
};

/* NOLINTBEGIN(performance-no-int-to-ptr) */
static volatile struct timer *const timer0 = (struct timer *)0x40000000;
static volatile struct timer *const timer1 = (struct timer *)0x40001000;
static volatile struct uart *const uart0 = (struct uart *)0x40004000;
static volatile uint32_t *const systick = (uint32_t *)0xe000e010;
static volatile uint32_t *const nvic_enable = (uint32_t *)0xe000e100;
static volatile uint32_t *const reset_control = (uint32_t *)0xe000ed0c;
static volatile uint8_t *const systick_priority = (uint8_t *)0xe000ed23;
/* NOLINTEND(performance-no-int-to-ptr) */

enum {
    TIMER_ON = 1,
    TIMER_INTERRUPTS = 8,
    TIMER1_LINE = 9,
    UART_SENDS = 1,
    UART_IS_FULL = 1,
};

void board_start(void)
{
    timer0->reload = UINT32_MAX;
    timer0->control = TIMER_ON;
    uart0->divider = BOARD_HZ / 115200;
    uart0->control = UART_SENDS;
}

uint32_t board_clock(void)
{
    return ~timer0->value;
}

void board_write(const uint8_t *bytes, size_t size)
{
    while (size--) {
        while (uart0->state & UART_IS_FULL)
            continue;
        uart0->data = *bytes++;
    }
}

void board_start_tick(uint32_t hz)
{
    *systick_priority = 0xff;
    systick[1] = BOARD_HZ / hz - 1;
    systick[0] = 7; /* on, with interrupts, from the CPU's clock */
}

void board_arm_timer(uint32_t ticks)
{
    timer1->clear = 1;
    timer1->reload = ticks;
    timer1->control = TIMER_ON | TIMER_INTERRUPTS;
    *nvic_enable = 1U << TIMER1_LINE;
}

void board_reset(void)
{
    *reset_control = 0x05fa0004;
    for (;;)
        continue;
}

/* From board.ld. */
extern uint32_t data_load[], data_start[], data_end[], bss_end[], stack_top[];

int main(void);
void Reset_Handler(void);

__attribute__((no_instrument_function)) void Reset_Handler(void)
{
    const uint32_t *from = data_load;
    for (volatile uint32_t *to = data_start; to != bss_end; to++)
        *to = (uintptr_t)to < (uintptr_t)data_end ? *from++ : 0;
    main();
    for (;;)
        continue;
}

static void unexpected(void)
{
    for (;;)
        continue;
}

#define OPTIONAL __attribute__((weak, alias("unexpected")))
OPTIONAL void SVC_Handler(void);
OPTIONAL void PendSV_Handler(void);
OPTIONAL void SysTick_Handler(void);
OPTIONAL void Timer1_Handler(void);

__attribute__((used, section(".vectors"))) static const struct {
    uint32_t *stack;
    void (*handlers[15 + 32])(void); /* by exception number, less one */
} vectors = {stack_top,
             {Reset_Handler, unexpected, unexpected, [10] = SVC_Handler, [13] = PendSV_Handler,
              SysTick_Handler, [15 + TIMER1_LINE] = Timer1_Handler}};

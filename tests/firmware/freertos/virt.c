/* board.h on QEMU's RISC-V machine `virt`. The spare timer is the alarm of its wall clock. */
#include "board.h"

#define WORD(address) (*(volatile uint32_t *)(address))
#define MTIME WORD(0x200bff8)
#define UART_DATA (*(volatile uint8_t *)0x10000000)
#define RTC(offset) WORD(0x101000 + (offset))
#define PLIC(offset) WORD(0xc000000 + (offset))

enum {
    RTC_TIME = 0,
    RTC_ALARM = 8,
    RTC_INTERRUPTS = 0x10,
    RTC_CLEAR = 0x1c,
    RTC_LINE = 11,
    PLIC_ENABLE = 0x2000,
    PLIC_CLAIM = 0x200004,
    NS_PER_TICK = 100,
};

__attribute__((used, aligned(16))) static uint8_t first_stack[2048];

__asm__(".section .init, \"ax\"\n .globl _start\n .type _start, %function\n"
        "_start: la sp, first_stack + 2048\n"
        "la t0, freertos_risc_v_trap_handler\n csrw mtvec, t0\n"
        "call main\n .size _start, . - _start\n .text");

void board_start(void)
{
    PLIC(4 * RTC_LINE) = 1;
    PLIC(PLIC_ENABLE) = 1U << RTC_LINE;
    RTC(RTC_INTERRUPTS) = 1;
}

uint32_t board_clock(void)
{
    return MTIME;
}

void board_write(const uint8_t *bytes, size_t size)
{
    while (size--)
        UART_DATA = *bytes++;
}

void board_arm_timer(uint32_t ticks)
{
    uint64_t time_ns = RTC(RTC_TIME); /* reading the low half latches the high one */
    time_ns += ((uint64_t)RTC(RTC_TIME + 4) << 32) + ticks * NS_PER_TICK;
    RTC(RTC_CLEAR) = 1;
    RTC(RTC_ALARM + 4) = (uint32_t)(time_ns >> 32);
    RTC(RTC_ALARM) = (uint32_t)time_ns;
}

void freertos_risc_v_application_interrupt_handler(void)
{
    uint32_t line = PLIC(PLIC_CLAIM);
    Timer1_Handler();
    PLIC(PLIC_CLAIM) = line;
}

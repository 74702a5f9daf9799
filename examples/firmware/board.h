/* The little that the example needs of ARM's MPS2 board with the AN385 image (a Cortex-M3). */
#ifndef BOARD_H
#define BOARD_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define BOARD_HZ 25000000U

/* Starts the clock and the serial port. */
void board_start(void);

/* Counts up at BOARD_HZ. */
uint32_t board_clock(void);

void board_write(const uint8_t *bytes, size_t size);

/* Makes SysTick_Handler() run so often. */
void board_start_tick(uint32_t hz);

/* Makes Timer1_Handler() run once, at the highest priority, after so many ticks of the clock. */
void board_arm_timer(uint32_t ticks);

void board_reset(void);

void SVC_Handler(void);
void PendSV_Handler(void);
void SysTick_Handler(void);
void Timer1_Handler(void);

#ifdef __cplusplus
}
#endif
#endif

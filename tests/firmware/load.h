/* What load.cc needs of a kernel. Urgency runs from 1, above the probe's sender, to 7. */
#ifndef LOAD_H
#define LOAD_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Makes the tasks, before the scheduler starts. */
void load_start(void);

void kernel_spawn(const char *name, int urgency, void (*entry)(void));
/* Runs `entry` in a task that then ends; the next such task has the same address. */
void kernel_run_briefly(const char *name, int urgency, void (*entry)(void));
void kernel_sleep_until(uint32_t time_ms);
/* A lock without priority inheritance, and one with. */
void kernel_lock(int inherits);
void kernel_unlock(int inherits);
/* Sends the kernel's own count of switches as the counter "switches", and its own measure of the
 * first task's stack as "stack". */
void kernel_count(void);
void *kernel_allocate(unsigned size);
void kernel_free(void *block);

/* After a call, so that it is not made a jump, and its caller can be told. */
#define STAY_ON_STACK() __asm__ volatile("")

/* Rounds of the load's loop that take about a millisecond. */
extern const uint32_t kernel_rounds_per_ms;

#ifdef __cplusplus
}
#endif
#endif

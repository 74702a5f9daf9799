/* Threads' counters read straight from the kernel's memory, through /dev/mem opened read-only.
 *
 * Nothing is known of the kernel beforehand: kernel_layout.c finds its list of tasks, and the
 * offset of each field by watching two threads of its own. Only RAM is ever read. */
#ifndef STINT_RECORDER_SWITCHES_POLL_KERNEL_MEMORY_H
#define STINT_RECORDER_SWITCHES_POLL_KERNEL_MEMORY_H

#include "base/error.h"
#include "linux/thread_counters.h"

struct kernel_memory;

/* Finds the layout and checks it against /proc; or returns NULL with the reason. */
struct kernel_memory *kernel_memory_open(struct error *error);
/* Takes NULL too. */
void kernel_memory_close(struct kernel_memory *memory);

/* The address of a thread's task, or 0. */
uintptr_t kernel_memory_find(struct kernel_memory *memory, int32_t pid, int32_t tid);

/* False if `tid` is not at `task`. The state is STATE_UNKNOWN unless it is a common one. */
bool kernel_memory_read(struct kernel_memory *memory, uintptr_t task, int32_t tid,
                        struct thread_counters *counters, uint8_t *state);
/* For the thread that opened it. */
bool kernel_memory_read_own(struct kernel_memory *memory, struct thread_counters *counters);

/* Compares the opener's counters, and those of the thread at `task` if that is not 0, with what
 * the kernel reports. False, with the reason, if they differ. */
bool kernel_memory_check(struct kernel_memory *memory, uintptr_t task, struct thread_files *files,
                         struct error *error);

#endif

/* Reading another process's thread from outside, as cheaply as the kernel allows. */
#ifndef STINT_RECORDER_THREAD_VIEW_H
#define STINT_RECORDER_THREAD_VIEW_H

#include "linux/proc.h"
#include "recorder/stacks/cpu_state.h"

enum view_file {
    VIEW_FILE_STAT,
    VIEW_FILE_WCHAN,
    VIEW_FILE_SCHEDSTAT,
    VIEW_FILE_STATUS,
    VIEW_FILE_SYSCALL,
    VIEW_FILE_STACK,
    VIEW_FILE_MEM,
    VIEW_FILES,
};

/* Zeroed but for the ids, it is ready. */
struct thread_view {
    int32_t pid, tid;
    int fds[VIEW_FILES]; /* each plus one; -1 for a file that it does not have */
};

/* Opens the file ahead of its first use, which is as slow as reading it. */
void thread_view_prepare(struct thread_view *view, enum view_file file);

/* False if the thread is gone. */
bool thread_view_stat(struct thread_view *view, struct proc_stat *stat);

/* True only if it is sure that the thread waits. It takes a fraction of the time of `stat`. */
bool thread_view_is_waiting(struct thread_view *view);

/* A number that changes whenever the thread has run. */
uint64_t thread_view_runs(struct thread_view *view, const struct proc_stat *stat);

/* The call that a waiting thread is in. Its stack pointer and PC go to its `stat`, even where the
 * result is false because it is in none. */
bool thread_view_call(struct thread_view *view, struct system_call *call, struct proc_stat *stat);

/* The kernel's functions in which the thread waits, innermost first, each as a line with its name
 * or else its address. Returns the size. */
size_t thread_view_kernel_frames(struct thread_view *view, char *lines, size_t size);

/* Returns how many bytes could be read. Before Linux 2.6.39 the thread must be stopped. */
size_t thread_view_memory(struct thread_view *view, uint64_t address, uint8_t *bytes, size_t size);

void thread_view_close(struct thread_view *view);

#endif

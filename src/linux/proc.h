/* Reading /proc, in the forms that it has had since Linux 2.6. */
#ifndef STINT_LINUX_PROC_H
#define STINT_LINUX_PROC_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Kernel threads' names can be longer than a user thread's 15 bytes. */
#define TASK_NAME_SIZE 40

/* A thread's `stat`. */
struct proc_stat {
    char name[TASK_NAME_SIZE];
    uint8_t state; /* enum thread_state; STATE_READY stands for running too */
    bool is_kernel;
    int32_t parent_pid;
    int exit_signal; /* what its parent is sent when it ends */
    int prio;        /* in force, so raised by inheritance */
    int base_prio;   /* as set */
    unsigned policy;
    unsigned threads;
    int cpu;
    uint64_t minor_faults, major_faults;
    uint64_t start_ticks, cpu_ticks, system_ticks;
    uint64_t virtual_bytes, code_end, stack_start;
    uint64_t stack_pointer, program_counter; /* 0 on today's kernels */
};

/* `text` ends with a NUL. The name may hold anything, brackets and spaces included. */
bool proc_parse_stat(const char *text, struct proc_stat *stat);
bool proc_read_stat(int32_t pid, int32_t tid, struct proc_stat *stat);

/* Reads a decimal number, which may have a minus sign, and returns its end. */
const char *proc_number(const char *at, uint64_t *number);

/* The number after `key` where that starts a line of `text`, as in "Tgid:\t12". */
bool proc_find_number(const char *text, const char *key, uint64_t *number);

/* The process of a thread, or 0 if it is gone. */
int32_t proc_pid_of(int32_t tid);

/* LinuxThreads, in uClibc and in glibc before 2.4, makes a process of each thread. If `stat` is of
 * such a thread, this is the pid of its program's first thread; else 0. */
int32_t proc_linuxthreads_program(const struct proc_stat *stat);

/* The pid by which users know the program that has this thread, or 0 if it is gone. */
int32_t proc_program_of(int32_t tid);

/* Calls `take` with each thread of `pid`; or with each process, if `pid` is 0. The kernel ends a
 * list of threads early if the one that it has come to exits just then. */
void proc_each(int32_t pid, void (*take)(void *context, int32_t id), void *context);

/* The kernel's count of context switches since boot. */
bool proc_switch_count(uint64_t *count);

#endif

/* Where the kernel keeps its tasks, and what is where in one. For kernel_memory.c. */
#ifndef STINT_RECORDER_SWITCHES_POLL_KERNEL_LAYOUT_H
#define STINT_RECORDER_SWITCHES_POLL_KERNEL_LAYOUT_H

#include "base/error.h"

#include <stddef.h>
#include <stdint.h>

#define TASK_MOST_BYTES 8192
#define RAM_RANGES_MOST 16
/* A list that is read while it changes can lead anywhere. */
#define LIST_MOST_STEPS 32768

struct ram_range {
    uint64_t begin, end;
};

struct kernel_layout {
    int fd;
    struct ram_range ram[RAM_RANGES_MOST]; /* physical */
    size_t ram_count;
    uintptr_t virtual_offset; /* of the kernel's linear mapping from physical addresses */
    uintptr_t first_task, own_task;

    /* Offsets in a task. Each list is a pair of pointers, next and previous. */
    size_t name, processes, threads, tid, state, prio;
    size_t left;     /* se.exec_start, which se.sum_exec_runtime follows */
    size_t switches; /* nvcsw, which nivcsw follows */
};

/* Opens /dev/mem and fills in the rest. The caller closes `fd` if it is not -1, even on failure. */
bool kernel_layout_find(struct kernel_layout *layout, struct error *error);

/* False unless all of it is RAM. */
bool kernel_layout_is_ram(const struct kernel_layout *layout, uintptr_t address, size_t size);
bool kernel_layout_read(const struct kernel_layout *layout, uintptr_t address, void *bytes,
                        size_t size);
/* The task before `task` in the list at offset `list`, where the newest is last; or 0. */
uintptr_t kernel_layout_previous(const struct kernel_layout *layout, uintptr_t task, size_t list);

#endif

/* Where a 32-bit kernel keeps its tasks and its run queue, and what is where in them. All of it is
 * found by watching two threads of the recorder's own, with no headers or symbols. */
#ifndef STINT_RECORDER_SWITCHES_POLL_MEM_KERNEL_LAYOUT_H
#define STINT_RECORDER_SWITCHES_POLL_MEM_KERNEL_LAYOUT_H

#include "recorder/switches/poll/mem/kernel_memory.h"

#include <string.h>

#define TASK_NAME_BYTES 16
#define TASK_MOST_WORDS 1024
/* The run queue's two counts lie within so many words of each other. */
#define RUN_QUEUE_MOST_WORDS 256

/* A task_struct, as far as the end of its name. */
struct task_copy {
    uint32_t words[TASK_MOST_WORDS + TASK_NAME_BYTES / 4];
};

struct kernel_layout {
    struct kernel_memory memory;
    uint32_t idle_task; /* init_task, which heads the list of processes */

    /* The run queue's nr_running, and how many words later the low half of nr_switches lies. */
    uint32_t runnable_count, switch_count;

    /* Indexes of words in a task. A list is a pair of pointers, to the next and the previous. */
    uint32_t name, processes, threads, parent, state;
    uint32_t tid;        /* pid, which tgid follows */
    uint32_t prio;       /* which static_prio and normal_prio follow */
    uint32_t updated;    /* se.exec_start, which se.sum_exec_runtime follows */
    uint32_t picked_run; /* se.prev_sum_exec_runtime; 0 if it was not found */
    uint32_t sleeps;     /* nvcsw, which nivcsw follows */
};

/* Fills it in, and checks it against /proc. The caller closes `memory.fd` after a success. */
bool kernel_layout_find(struct kernel_layout *layout, struct error *error);

static inline bool task_copy_read(const struct kernel_layout *layout, uint32_t task,
                                  struct task_copy *copy)
{
    return kernel_memory_read(&layout->memory, task, copy, 4 * layout->name + TASK_NAME_BYTES);
}

static inline uint64_t task_copy_ns(const struct task_copy *copy, uint32_t index)
{
    uint64_t time_ns;
    memcpy(&time_ns, &copy->words[index], sizeof time_ns);
    return time_ns;
}

#endif

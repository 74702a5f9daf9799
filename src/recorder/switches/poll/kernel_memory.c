#include "recorder/switches/poll/kernel_memory.h"

#include "base/memory.h"
#include "format/kinds.h"
#include "linux/proc.h"
#include "recorder/switches/poll/kernel_layout.h"

#include <stdlib.h>
#include <string.h>

/* These bits are the same in every version; the rest have moved. */
#define TASK_RUNNING 0
#define TASK_INTERRUPTIBLE 1
#define TASK_UNINTERRUPTIBLE 2
#define TASK_NOLOAD 0x400 /* with the last, an idle kernel thread */

#define PROCESSES_CHECKED 16

struct kernel_memory {
    struct kernel_layout layout;
    int32_t own_tid;
    uintptr_t last_found; /* a process; it may have ended */
    size_t size;          /* of the part of a task that holds the fields */
    uint8_t task[TASK_MOST_BYTES];
};

static int32_t tid_at(const struct kernel_layout *layout, uintptr_t task)
{
    int32_t tid;
    return kernel_layout_read(layout, task + layout->tid, &tid, sizeof tid) ? tid : -1;
}

static uintptr_t search(const struct kernel_layout *layout, uintptr_t head, size_t list,
                        int32_t tid)
{
    uintptr_t task = head;
    for (int steps = 0; steps < LIST_MOST_STEPS; steps++) {
        task = kernel_layout_previous(layout, task, list);
        if (task && tid_at(layout, task) == tid)
            return task;
        if (!task || task == head)
            break;
    }
    return 0;
}

/* Processes are listed by age, and mostly asked for in that order, or else are among the newest. */
static uintptr_t find_process(struct kernel_memory *memory, int32_t pid)
{
    const struct kernel_layout *layout = &memory->layout;
    uintptr_t task = memory->last_found ? memory->last_found : layout->first_task;
    uintptr_t node;
    for (int steps = 0;
         steps < 3 && kernel_layout_read(layout, task + layout->processes, &node, sizeof node);
         steps++) {
        task = node - layout->processes;
        /* A task that has ended points on still, but nothing points back at it. */
        if (tid_at(layout, task) == pid && kernel_layout_read(layout, node, &node, sizeof node) &&
            kernel_layout_previous(layout, node - layout->processes, layout->processes) == task)
            return memory->last_found = task;
    }
    return memory->last_found = search(layout, layout->first_task, layout->processes, pid);
}

uintptr_t kernel_memory_find(struct kernel_memory *memory, int32_t pid, int32_t tid)
{
    const struct kernel_layout *layout = &memory->layout;
    uintptr_t leader = find_process(memory, pid);
    return !leader || tid == pid ? leader : search(layout, leader, layout->threads, tid);
}

static uint8_t state_of(uint32_t bits)
{
    if (bits == TASK_RUNNING)
        return STATE_READY;
    if (bits & TASK_UNINTERRUPTIBLE)
        return bits & TASK_NOLOAD ? STATE_SLEEPING : STATE_BLOCKED;
    return bits & TASK_INTERRUPTIBLE ? STATE_SLEEPING : STATE_UNKNOWN;
}

/* A mapping would be quicker, but where caches are tagged by virtual address, as on ARM926, it can
 * show stale data. read() goes through the kernel's own mapping. */
bool kernel_memory_read(struct kernel_memory *memory, uintptr_t task, int32_t tid,
                        struct thread_counters *counters, uint8_t *state)
{
    const struct kernel_layout *layout = &memory->layout;
    const uint8_t *bytes = memory->task;
    unsigned long switches[2];
    uint32_t bits;
    if (!task || !kernel_layout_read(layout, task, memory->task, memory->size) ||
        memcmp(bytes + layout->tid, &tid, sizeof tid) != 0)
        return false;
    memcpy(&counters->left_ns, bytes + layout->left, sizeof(uint64_t));
    memcpy(&counters->run_ns, bytes + layout->left + sizeof(uint64_t), sizeof(uint64_t));
    memcpy(&counters->prio, bytes + layout->prio, sizeof(int));
    memcpy(switches, bytes + layout->switches, sizeof switches);
    memcpy(&bits, bytes + layout->state, sizeof bits);
    counters->sleeps = (uint32_t)switches[0];
    counters->preemptions = (uint32_t)switches[1];
    *state = state_of(bits);
    return true;
}

bool kernel_memory_read_own(struct kernel_memory *memory, struct thread_counters *counters)
{
    uint8_t state;
    return kernel_memory_read(memory, memory->layout.own_task, memory->own_tid, counters, &state) &&
           state == STATE_READY;
}

static bool is_between(uint32_t least, uint32_t count, uint32_t most)
{
    return count - least <= most - least;
}

/* The kernel's own report must lie between two readings of memory, and match them if they agree. */
static bool agrees_with_proc(struct kernel_memory *memory, uintptr_t task,
                             struct thread_files *files)
{
    struct thread_counters before;
    struct thread_counters reported;
    struct thread_counters after;
    struct proc_stat stat;
    uint8_t states[2];
    if (!kernel_memory_read(memory, task, files->tid, &before, &states[0]))
        return !thread_exists(files->tid);
    const char *text = thread_files_count(files, FILE_STATUS, &reported)
                           ? thread_files_read(files, FILE_STAT)
                           : NULL;
    if (!text || !proc_parse_stat(text, &stat) ||
        !kernel_memory_read(memory, task, files->tid, &after, &states[1]))
        return true; /* it has just ended */
    bool was_still = states[0] == states[1] && before.prio == after.prio &&
                     before.sleeps == after.sleeps && states[0] > STATE_READY;
    return is_between(before.sleeps, reported.sleeps, after.sleeps) &&
           is_between(before.preemptions, reported.preemptions, after.preemptions) &&
           (!was_still || (stat.state == states[0] && stat.prio == before.prio));
}

bool kernel_memory_check(struct kernel_memory *memory, uintptr_t task, struct thread_files *files,
                         struct error *error)
{
    struct thread_counters own;
    struct thread_counters reported;
    uint64_t before_ns = own_run_ns();
    bool read = kernel_memory_read_own(memory, &own);
    own_switches(&reported);
    /* The field lags the clock by at most a tick. */
    if (!read || own.sleeps != reported.sleeps || own.run_ns > own_run_ns() ||
        own.run_ns + 20 * NS_PER_MS < before_ns)
        return error_set(error, "it disagrees with the kernel about the recorder's own thread");
    if (task && !agrees_with_proc(memory, task, files))
        return error_set(error, "it disagrees with /proc about thread %d", files->tid);
    return true;
}

static bool check_newest(struct kernel_memory *memory, struct error *error)
{
    const struct kernel_layout *layout = &memory->layout;
    uintptr_t task = layout->first_task;
    bool agrees = true;
    for (int i = 0; agrees && i < PROCESSES_CHECKED; i++) {
        struct thread_files files;
        task = kernel_layout_previous(layout, task, layout->processes);
        if (!task || task == layout->first_task)
            break;
        thread_files_init(&files, tid_at(layout, task), tid_at(layout, task));
        agrees = kernel_memory_check(memory, task, &files, error);
        thread_files_close(&files);
    }
    return agrees;
}

struct kernel_memory *kernel_memory_open(struct error *error)
{
    struct kernel_memory *memory = memory_new(1, sizeof *memory);
    const struct kernel_layout *layout = &memory->layout;
    memory->own_tid = getpid();
    if (kernel_layout_find(&memory->layout, error)) {
        const size_t fields[] = {layout->tid, layout->state, layout->prio, layout->left,
                                 layout->switches};
        for (size_t i = 0; i < COUNT_OF(fields); i++)
            memory->size = fields[i] > memory->size ? fields[i] : memory->size;
        memory->size += 2 * sizeof(uint64_t);
        if (check_newest(memory, error))
            return memory;
    }
    kernel_memory_close(memory);
    return NULL;
}

void kernel_memory_close(struct kernel_memory *memory)
{
    if (memory && memory->layout.fd >= 0)
        close(memory->layout.fd);
    free(memory);
}

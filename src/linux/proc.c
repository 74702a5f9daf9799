#include "linux/proc.h"

#include "base/file.h"
#include "format/linux_states.h"

#include <dirent.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#define PF_KTHREAD 0x00200000 /* since Linux 2.6.27 */

/* Fields of `stat`, numbered as in proc(5). */
enum {
    STAT_PARENT = 4,
    STAT_FLAGS = 9,
    STAT_MINOR_FAULTS = 10,
    STAT_MAJOR_FAULTS = 12,
    STAT_USER_TICKS = 14,
    STAT_SYSTEM_TICKS = 15,
    STAT_PRIORITY = 18,
    STAT_NICE = 19,
    STAT_THREADS = 20,
    STAT_START = 22,
    STAT_VIRTUAL_BYTES = 23,
    STAT_CODE_END = 27,
    STAT_STACK_START = 28,
    STAT_STACK_POINTER = 29,
    STAT_PROGRAM_COUNTER = 30,
    STAT_EXIT_SIGNAL = 38,
    STAT_CPU = 39,
    STAT_RT_PRIORITY = 40,
    STAT_POLICY = 41,
};

/* Pollers parse thousands of these a second on slow CPUs, where strtoull() is the larger part. */
const char *proc_number(const char *at, uint64_t *number)
{
    bool negative = *at == '-';
    uint32_t leading = 0; /* most numbers fit, which spares a 32-bit CPU most of the work */
    unsigned digit;
    for (at += negative; (digit = (unsigned)*at - '0') < 10 && leading < UINT32_MAX / 10; at++)
        leading = leading * 10 + digit;
    uint64_t value = leading;
    for (; (digit = (unsigned)*at - '0') < 10; at++)
        value = value * 10 + digit;
    *number = negative ? 0 - value : value;
    return at;
}

bool proc_parse_stat(const char *text, struct proc_stat *stat)
{
    const char *name = strchr(text, '(');
    const char *at = name ? strrchr(name++, ')') : NULL;
    if (!at || at[1] != ' ' || !at[2])
        return false;
    size_t length = (size_t)(at - name) < TASK_NAME_SIZE ? (size_t)(at - name) : TASK_NAME_SIZE - 1;
    memcpy(stat->name, name, length);
    stat->name[length] = '\0';
    stat->state = state_of_letter(at[2]);

    uint64_t field[STAT_POLICY + 1];
    at += 3;
    for (int i = STAT_PARENT; i <= STAT_POLICY; i++) {
        if (*at != ' ')
            return false;
        at = proc_number(at + 1, &field[i]);
    }
    stat->parent_pid = (int32_t)field[STAT_PARENT];
    stat->exit_signal = (int)field[STAT_EXIT_SIGNAL];
    stat->is_kernel = field[STAT_FLAGS] & PF_KTHREAD;
    stat->minor_faults = field[STAT_MINOR_FAULTS];
    stat->major_faults = field[STAT_MAJOR_FAULTS];
    stat->prio = (int16_t)field[STAT_PRIORITY] + PRIO_FIRST_NICE;
    stat->threads = (unsigned)field[STAT_THREADS];
    stat->start_ticks = field[STAT_START];
    stat->cpu_ticks = field[STAT_USER_TICKS] + field[STAT_SYSTEM_TICKS];
    stat->system_ticks = field[STAT_SYSTEM_TICKS];
    stat->virtual_bytes = field[STAT_VIRTUAL_BYTES];
    stat->code_end = field[STAT_CODE_END];
    stat->stack_start = field[STAT_STACK_START];
    stat->stack_pointer = field[STAT_STACK_POINTER];
    stat->program_counter = field[STAT_PROGRAM_COUNTER];
    stat->cpu = (int)(field[STAT_CPU] % CPU_LIMIT);
    stat->policy = (unsigned)field[STAT_POLICY];
    if (stat->policy == POLICY_DEADLINE)
        stat->base_prio = -1;
    else if (stat->policy == POLICY_FIFO || stat->policy == POLICY_RR)
        stat->base_prio = PRIO_FIRST_NICE - 1 - (int16_t)field[STAT_RT_PRIORITY];
    else
        stat->base_prio = PRIO_NORMAL + (int16_t)field[STAT_NICE];
    return true;
}

bool proc_read_stat(int32_t pid, int32_t tid, struct proc_stat *stat)
{
    char path[64];
    char text[1024];
    snprintf(path, sizeof path, "/proc/%d/task/%d/stat", pid, tid);
    return file_read_text(path, text, sizeof text) > 0 && proc_parse_stat(text, stat);
}

bool proc_find_number(const char *text, const char *key, uint64_t *number)
{
    for (const char *at = text; (at = strstr(at, key)); at++) {
        if (at != text && at[-1] != '\n')
            continue;
        at += strlen(key);
        at += strspn(at, " \t:");
        return proc_number(at, number) != at;
    }
    return false;
}

int32_t proc_pid_of(int32_t tid)
{
    char path[64];
    char text[512];
    uint64_t pid;
    snprintf(path, sizeof path, "/proc/%d/status", tid);
    if (file_read_text(path, text, sizeof text) <= 0 || !proc_find_number(text, "Tgid:", &pid))
        return 0;
    return (int32_t)pid;
}

/* Reads the parent of a process that shares its memory. /proc does not say so outright, but then
 * their memory looks alike, and the child's end is not announced as a fork's is. Its size can
 * change between the two readings, and early 2.6.32 gives each thread a stack's start of its own.
 */
static bool read_sharing_parent(const struct proc_stat *stat, struct proc_stat *parent)
{
    return !stat->is_kernel && stat->exit_signal >= 0 && stat->exit_signal != SIGCHLD &&
           stat->stack_start && proc_read_stat(stat->parent_pid, stat->parent_pid, parent) &&
           parent->code_end == stat->code_end &&
           (parent->stack_start == stat->stack_start ||
            parent->virtual_bytes == stat->virtual_bytes);
}

/* The first thread makes a manager, whose end sends no signal, and that makes all the others. */
int32_t proc_linuxthreads_program(const struct proc_stat *stat)
{
    struct proc_stat parent;
    struct proc_stat grandparent;
    if (!read_sharing_parent(stat, &parent))
        return 0;
    if (!stat->exit_signal)
        return stat->parent_pid;
    return !parent.exit_signal && read_sharing_parent(&parent, &grandparent) ? parent.parent_pid
                                                                             : 0;
}

int32_t proc_program_of(int32_t tid)
{
    struct proc_stat stat;
    int32_t pid = proc_pid_of(tid);
    int32_t first = pid && proc_read_stat(pid, pid, &stat) ? proc_linuxthreads_program(&stat) : 0;
    return first ? first : pid;
}

void proc_each(int32_t pid, void (*take)(void *context, int32_t id), void *context)
{
    char path[64] = "/proc";
    if (pid)
        snprintf(path, sizeof path, "/proc/%d/task", pid);
    DIR *directory = opendir(path);
    if (!directory)
        return;
    for (const struct dirent *entry; (entry = readdir(directory));) {
        uint64_t id;
        if (!*proc_number(entry->d_name, &id) && id)
            take(context, (int32_t)id);
    }
    closedir(directory);
}

bool proc_switch_count(uint64_t *count)
{
    struct buffer text = {0};
    bool found =
        file_read_all("/proc/stat", &text) && proc_find_number((char *)text.bytes, "ctxt", count);
    buffer_free(&text);
    return found;
}

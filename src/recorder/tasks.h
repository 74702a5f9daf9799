/* The recorder's list of threads: their names and priorities, and which belong to the program.
 *
 * The source of switches reports what it learns here, and the list emits the THREAD, THREAD_START
 * and THREAD_EXIT records. Other sources can observe those, or look threads up. */
#ifndef STINT_RECORDER_TASKS_H
#define STINT_RECORDER_TASKS_H

#include "base/idmap.h"
#include "linux/proc.h"

struct recorder;

/* A moment on one of the raw clocks. */
struct moment {
    uint64_t time;
    uint8_t clock;
};

struct task {
    int32_t tid, pid;
    int32_t parent_pid;
    int32_t program_pid; /* where LinuxThreads has made it a process; else 0 */
    char name[TASK_NAME_SIZE];
    char inherited_name[TASK_NAME_SIZE]; /* if it began during the recording */
    uint32_t given_name[4];              /* the bytes of the name in the last trace event */
    unsigned policy;
    int prio;       /* as set, not as inherited */
    unsigned flags; /* enum thread_flag */
    uint8_t first_state;
    bool exited;
    bool is_no_manager; /* of LinuxThreads, as found when it first had a child */
    struct moment described, renamed, rescheduled; /* when each last happened */
    int checked_prio;    /* the odd priority for which /proc was last read */
    uint64_t checked_ns; /* when /proc was last read for it, or it exited */
};

/* The pid by which users know the thread's program. */
static inline int32_t task_program(const struct task *task)
{
    return task->program_pid ? task->program_pid : task->pid;
}

/* The inode number of the recorder's pid namespace, or 0 if that is the kernel's first. */
uint32_t pid_namespace(void);

/* Lists every thread that exists, without emitting anything. */
void tasks_scan(struct recorder *recorder);

/* Emits a THREAD for each; the first time, its state too. */
void tasks_snapshot(struct recorder *recorder, uint64_t now_ns, bool first);

/* Forgets the threads that exited a while ago. */
void tasks_sweep(struct recorder *recorder, uint64_t now_ns);

/* NULL if it is not listed. */
struct task *tasks_find(const struct recorder *recorder, int32_t tid);

/* The thread with `tid`, which is looked up in /proc and described if it is new. Never NULL. */
struct task *tasks_get(struct recorder *recorder, int32_t tid, struct moment when);

/* A thread was created, and takes its name and priority from `parent_tid`. `pid` is 0 if the source
 * does not know it. */
struct task *tasks_start(struct recorder *recorder, int32_t tid, int32_t pid, int32_t parent_tid,
                         struct moment when);
/* For a thread of LinuxThreads whose `parent_tid` was the one that asked for it, not the manager.
 */
void tasks_join_program(struct recorder *recorder, struct task *task, int32_t program_pid,
                        struct moment when);
void tasks_exit(struct recorder *recorder, int32_t tid, struct moment when);

/* Each of these emits a THREAD if anything changed, unless a later change is known already. `name`
 * ends at a NUL or after `size` bytes. */
void tasks_rename(struct recorder *recorder, struct task *task, const char *name, size_t size,
                  struct moment when);
void tasks_reschedule(struct recorder *recorder, struct task *task, unsigned policy, int prio,
                      struct moment when);
void tasks_update(struct recorder *recorder, struct task *task, const struct proc_stat *stat,
                  struct moment when);

/* For sources that see a priority but no policy, or neither (PRIO_UNKNOWN): reads /proc again if it
 * may have changed, at a bounded rate. */
void tasks_check_prio(struct recorder *recorder, struct task *task, int prio, struct moment when);

/* Looks in /proc for threads that the program has gained or lost. For use where no source of
 * switches is running to say so. */
void tasks_rescan(struct recorder *recorder, uint64_t now_ns);

#endif

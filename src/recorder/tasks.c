#include "recorder/tasks.h"

#include "base/clock.h"
#include "recorder/recorder.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* Records of an exited thread may still be waiting in another ring for this long. */
#define EXITED_KEPT_NS (2 * NS_PER_S)
#define PRIO_CHECK_PAUSE_NS (500 * NS_PER_MS)

uint32_t pid_namespace(void)
{
    const uint32_t first = 0xeffffffc; /* PROC_PID_INIT_INO */
    struct stat status;
    return stat("/proc/self/ns/pid", &status) == 0 && status.st_ino != first
               ? (uint32_t)status.st_ino
               : 0;
}

struct task *tasks_find(const struct recorder *recorder, int32_t tid)
{
    return idmap_get(&recorder->tasks, (uint32_t)tid);
}

static struct event task_record(enum kind kind, int32_t tid, struct moment when)
{
    struct event record = event_make(kind, when.time, CPU_NONE, tid);
    record.clock = when.clock;
    return record;
}

/* The CPUs' rings are read one after another, so news of a thread that moved comes out of order. */
static bool is_before(struct moment one, struct moment other)
{
    return one.clock == other.clock && one.time < other.time;
}

static void describe(struct recorder *recorder, struct task *task, struct moment when)
{
    /* The fullest description must stay the last. */
    if (is_before(when, task->described))
        when = task->described;
    task->described = when;
    struct event record = task_record(KIND_THREAD, task->tid, when);
    record.as.thread.pid = task->pid;
    record.as.thread.program_pid = task->program_pid;
    record.as.thread.policy = task->policy;
    record.as.thread.prio = task->prio;
    record.as.thread.flags = task->flags;
    event_set_text(&record, task->name);
    recorder_emit(recorder, &record);
}

static struct task *add(struct recorder *recorder, int32_t tid, int32_t pid)
{
    struct task *task = tasks_find(recorder, tid);
    if (!task) {
        task = memory_new(1, sizeof *task);
        idmap_put(&recorder->tasks, (uint32_t)tid, task);
    }
    memset(task, 0, sizeof *task);
    task->tid = tid;
    task->pid = pid ? pid : tid;
    task->policy = POLICY_UNKNOWN;
    task->prio = task->checked_prio = PRIO_UNKNOWN;
    if (recorder_owns(recorder, task->pid))
        task->flags = THREAD_RECORDER;
    return task;
}

static void fill(struct task *task, const struct proc_stat *stat)
{
    memcpy(task->name, stat->name, sizeof task->name);
    task->parent_pid = stat->parent_pid;
    task->policy = stat->policy;
    task->prio = stat->base_prio;
    task->flags |= stat->is_kernel ? THREAD_KERNEL : 0;
    if (!task->program_pid)
        task->program_pid = proc_linuxthreads_program(stat);
}

/* Whether the thread belongs to the named program or descends from it. */
static bool is_traced(const struct recorder *recorder, const struct task *task)
{
    /* The bound is for loops, which pids that were reused during a scan could make. */
    for (int depth = 0; task && depth < 256; depth++) {
        const struct task *leader = tasks_find(recorder, task->pid);
        if (task->pid == recorder->own_pid)
            return false;
        if (task->pid == recorder->program.pid || (leader && leader->flags & THREAD_TRACED))
            return true;
        task = tasks_find(recorder, task->parent_pid);
    }
    return false;
}

struct task_scan {
    struct recorder *recorder;
    int32_t pid;
    struct moment when;
};

static void scan_thread(void *context, int32_t tid)
{
    const struct task_scan *scan = context;
    struct proc_stat stat;
    if (!proc_read_stat(scan->pid, tid, &stat))
        return;
    struct task *task = add(scan->recorder, tid, scan->pid);
    fill(task, &stat);
    task->first_state = stat.state;
}

static void scan_process(void *context, int32_t pid)
{
    ((struct task_scan *)context)->pid = pid;
    proc_each(pid, scan_thread, context);
}

/* A snapshot of one program's stacks need not wait for a list of everybody else. But what seems to
 * have one thread may have more among the other processes, under LinuxThreads. */
static bool needs_only_own_threads(const struct recorder *recorder)
{
    const struct record_settings *settings = recorder->settings;
    const int32_t pid = recorder->program.pid;
    struct proc_stat stat;
    return settings->sampling.snapshots && pid && !settings->all &&
           settings->classes == EVENTS_STACKS && proc_read_stat(pid, pid, &stat) &&
           stat.threads > 1;
}

void tasks_scan(struct recorder *recorder)
{
    struct task_scan scan = {recorder, 0, {0, 0}};
    struct task *task;
    if (needs_only_own_threads(recorder))
        scan_process(&scan, recorder->program.pid);
    else
        proc_each(0, scan_process, &scan);
    IDMAP_EACH (&recorder->tasks, task)
        task->flags |= is_traced(recorder, task) ? THREAD_TRACED : 0;
}

void tasks_snapshot(struct recorder *recorder, uint64_t now_ns, bool first)
{
    const struct moment now = {now_ns, RAW_CLOCK_MONOTONIC};
    struct task *task;
    IDMAP_EACH (&recorder->tasks, task) {
        if (!task->exited)
            describe(recorder, task, now);
        /* /proc does not tell running from ready. */
        if (first && task->first_state > STATE_READY) {
            struct event record = task_record(KIND_THREAD_STATE, task->tid, now);
            record.as.thread_state.state = task->first_state;
            record.as.thread_state.prio = task->prio;
            recorder_emit(recorder, &record);
        }
    }
}

static int drop_if_long_gone(void *value, void *now_ns)
{
    struct task *task = value;
    if (!task->exited || task->checked_ns + EXITED_KEPT_NS > *(uint64_t *)now_ns)
        return 0;
    free(task);
    return 1;
}

void tasks_sweep(struct recorder *recorder, uint64_t now_ns)
{
    idmap_remove_if(&recorder->tasks, drop_if_long_gone, &now_ns);
}

struct task *tasks_get(struct recorder *recorder, int32_t tid, struct moment when)
{
    struct task *task = tasks_find(recorder, tid);
    struct proc_stat stat;
    if (task)
        return task;
    task = add(recorder, tid, tid > 0 ? proc_pid_of(tid) : 0);
    task->checked_ns = recorder->now_ns;
    if (tid > 0 && proc_read_stat(task->pid, tid, &stat)) {
        fill(task, &stat);
        task->flags |= is_traced(recorder, task) ? THREAD_TRACED : 0;
        describe(recorder, task, when);
    } else {
        task->exited = true;
    }
    return task;
}

static int32_t read_linuxthreads_program(int32_t pid)
{
    struct proc_stat stat;
    return proc_read_stat(pid, pid, &stat) ? proc_linuxthreads_program(&stat) : 0;
}

/* LinuxThreads has a manager make each thread. Asking that once of every parent costs much less
 * than asking of every child, and a manager has its first child as soon as it exists. */
static bool may_be_manager(struct recorder *recorder, struct task *parent, struct moment when)
{
    if (!parent->program_pid && !parent->is_no_manager && parent->tid == parent->pid &&
        (parent->program_pid = read_linuxthreads_program(parent->pid)))
        describe(recorder, parent, when);
    parent->is_no_manager = !parent->program_pid;
    return parent->program_pid;
}

struct task *tasks_start(struct recorder *recorder, int32_t tid, int32_t pid, int32_t parent_tid,
                         struct moment when)
{
    const struct task parent = *tasks_get(recorder, parent_tid, when);
    struct task *task = add(recorder, tid, pid ? pid : proc_pid_of(tid));
    memcpy(task->name, parent.name, sizeof task->name);
    memcpy(task->inherited_name, parent.name, sizeof task->name);
    task->parent_pid = task->pid == parent.pid ? parent.parent_pid : parent.pid;
    task->policy = parent.policy;
    task->prio = parent.prio;
    task->flags |= parent.flags;
    if (task->pid == tid && may_be_manager(recorder, tasks_find(recorder, parent_tid), when))
        task->program_pid = read_linuxthreads_program(tid);

    struct event record = task_record(KIND_THREAD_START, tid, when);
    record.as.thread_start.pid = task->pid;
    record.as.thread_start.program_pid = task->program_pid;
    record.as.thread_start.parent_tid = parent_tid;
    recorder_emit(recorder, &record);
    describe(recorder, task, when);
    return task;
}

void tasks_join_program(struct recorder *recorder, struct task *task, int32_t program_pid,
                        struct moment when)
{
    struct proc_stat stat;
    task->program_pid = program_pid;
    describe(recorder, task, when);
    if (proc_read_stat(task->pid, task->pid, &stat))
        may_be_manager(recorder, tasks_get(recorder, stat.parent_pid, when), when);
}

void tasks_exit(struct recorder *recorder, int32_t tid, struct moment when)
{
    struct task *task = tasks_get(recorder, tid, when);
    struct event record = task_record(KIND_THREAD_EXIT, tid, when);
    task->exited = true;
    task->checked_ns = recorder->now_ns;
    recorder_emit(recorder, &record);
}

void tasks_rename(struct recorder *recorder, struct task *task, const char *name, size_t size,
                  struct moment when)
{
    size_t length = strnlen(name, size < TASK_NAME_SIZE ? size : TASK_NAME_SIZE - 1);
    if (task->tid <= 0 || (memcmp(task->name, name, length) == 0 && !task->name[length]) ||
        is_before(when, task->renamed))
        return;
    /* The kernel's own field holds only the start of a kernel thread's long name. */
    if (task->flags & THREAD_KERNEL && length == 15 && memcmp(task->name, name, length) == 0)
        return;
    memcpy(task->name, name, length);
    task->name[length] = '\0';
    task->renamed = when;
    describe(recorder, task, when);
}

void tasks_reschedule(struct recorder *recorder, struct task *task, unsigned policy, int prio,
                      struct moment when)
{
    if (task->tid <= 0 || (task->policy == policy && task->prio == prio) ||
        is_before(when, task->rescheduled))
        return;
    task->rescheduled = when;
    task->policy = policy;
    task->prio = prio;
    describe(recorder, task, when);
}

void tasks_update(struct recorder *recorder, struct task *task, const struct proc_stat *stat,
                  struct moment when)
{
    bool changed = task->policy != stat->policy || task->prio != stat->base_prio ||
                   strcmp(task->name, stat->name) != 0;
    fill(task, stat);
    if (changed)
        describe(recorder, task, when);
}

void tasks_check_prio(struct recorder *recorder, struct task *task, int prio, struct moment when)
{
    struct proc_stat stat;
    if (prio == task->prio || task->tid <= 0)
        return;
    if (prio != PRIO_UNKNOWN && prio >= PRIO_FIRST_NICE && task->prio >= PRIO_FIRST_NICE) {
        tasks_reschedule(recorder, task, task->policy, prio, when);
        return;
    }
    /* A real-time priority may only be inherited, and come back again and again. */
    if (prio == task->checked_prio && recorder->now_ns < task->checked_ns + PRIO_CHECK_PAUSE_NS)
        return;
    task->checked_ns = recorder->now_ns;
    task->checked_prio = prio;
    if (!task->exited && proc_read_stat(task->pid, task->tid, &stat))
        tasks_reschedule(recorder, task, stat.policy, stat.base_prio, when);
    else if (prio != PRIO_UNKNOWN)
        tasks_reschedule(recorder, task, prio < PRIO_FIRST_NICE ? POLICY_UNKNOWN : POLICY_OTHER,
                         prio, when);
}

static void rescan_thread(void *context, int32_t tid)
{
    const struct task_scan *scan = context;
    tasks_get(scan->recorder, tid, scan->when);
}

static void rescan_process(void *context, int32_t pid)
{
    const struct task_scan *scan = context;
    if (tasks_get(scan->recorder, pid, scan->when)->flags & THREAD_TRACED)
        proc_each(pid, rescan_thread, context);
}

void tasks_rescan(struct recorder *recorder, uint64_t now_ns)
{
    struct task_scan scan = {recorder, 0, {now_ns, RAW_CLOCK_MONOTONIC}};
    struct task *task;
    struct proc_stat stat;
    proc_each(0, rescan_process, &scan);
    IDMAP_EACH (&recorder->tasks, task) {
        if (task->exited || !(task->flags & THREAD_TRACED))
            continue;
        if (proc_read_stat(task->pid, task->tid, &stat))
            tasks_update(recorder, task, &stat, scan.when);
        else
            tasks_exit(recorder, task->tid, scan.when);
    }
}

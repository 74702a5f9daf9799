/* Which threads and processes exist, and which of them are worth reading at every poll. */
#include "recorder/switches/poll/proc/proc_poller.h"

#include <stdlib.h>
#include <string.h>

/* Beyond so many new ids, listing /proc is quicker than trying each. */
#define MOST_NEWBORN 256
#define AWAITING_NS (200 * NS_PER_MS)
/* So few are cheap to read at every poll, so they may be quiet for longer. */
#define FEW_ACTIVE 10
#define FEW_ACTIVE_NS (60 * NS_PER_S)

void list_add(struct list *list, void *item)
{
    if (list->count == list->capacity) {
        list->capacity = 2 * list->capacity + 2;
        list->items = memory_resize(list->items, list->capacity, sizeof(void *));
    }
    list->items[list->count++] = item;
}

static unsigned list_find(const struct list *list, const void *item)
{
    unsigned at = 0;
    while (at < list->count && list->items[at] != item)
        at++;
    return at;
}

void list_remove(struct list *list, const void *item)
{
    unsigned at = list_find(list, item);
    if (at < list->count)
        memmove(list->items + at, list->items + at + 1, (--list->count - at) * sizeof(void *));
}

static void list_put_first(struct list *list, void *item)
{
    unsigned at = list_find(list, item);
    if (at == list->count)
        list_add(list, item);
    for (; at > 0; at--)
        list->items[at] = list->items[at - 1];
    list->items[0] = item;
}

void roster_activate(struct proc_poller *proc, struct polled_process *process)
{
    process->active = true;
    process->active_ns = proc->poller->now_ns;
    list_put_first(&proc->active, process);
}

void roster_activate_thread(struct proc_poller *proc, struct polled_thread *thread)
{
    thread->active_ns = proc->poller->now_ns;
    list_put_first(&thread->process->threads, thread);
    roster_activate(proc, thread->process);
}

void roster_cool(struct proc_poller *proc)
{
    struct list *active = &proc->active;
    while (active->count) {
        struct polled_process *process = active->items[active->count - 1];
        if (process->active_ns + (active->count > FEW_ACTIVE ? ACTIVE_NS / 3 : FEW_ACTIVE_NS) >
            proc->poller->now_ns)
            break;
        process->active = false;
        active->count--;
    }
}

static struct polled_process *get_process(struct proc_poller *proc, int32_t pid)
{
    struct polled_process *process = idmap_get(&proc->processes_by_pid, (uint32_t)pid);
    if (process)
        return process;
    process = memory_new(1, sizeof *process);
    process->pid = pid;
    process->read_ns = proc->census.greeted_ns;
    idmap_put(&proc->processes_by_pid, (uint32_t)pid, process);
    list_add(&proc->processes, process);
    return process;
}

static struct polled_thread *add_thread(struct proc_poller *proc, int32_t pid, int32_t tid)
{
    struct polled_thread *thread = memory_new(1, sizeof *thread);
    thread_files_init(&thread->watched.files, pid, tid);
    thread->process = get_process(proc, pid);
    thread->watched.state = STATE_SLEEPING;
    thread->watched.has_wchan = proc->poller->abilities.has_wchan;
    thread->prio = PRIO_UNKNOWN;
    list_add(&thread->process->threads, thread);
    list_add(&proc->threads, thread);
    idmap_put(&proc->threads_by_tid, (uint32_t)tid, thread);
    return thread;
}

/* It began at some time since the last look, and so did all that the kernel has counted for it. */
static void add_newborn(struct proc_poller *proc, int32_t pid, int32_t tid)
{
    struct poller *poller = proc->poller;
    struct polled_thread *thread = add_thread(proc, pid, tid);
    const char *text = thread_files_read(&thread->watched.files, FILE_STAT);
    struct proc_stat stat;
    uint64_t born_ns = thread->counted_ns = proc->census.greeted_ns;
    thread->began_ns = poller->now_ns;
    thread->is_yet_to_run = true;
    if (!text || !proc_parse_stat(text, &stat)) {
        proc->flags |= POLL_STRANGERS;
        roster_remove(proc, thread);
        return;
    }
    int32_t parent_tid = pid == tid ? stat.parent_pid : pid;
    const struct polled_thread *parent = idmap_get(&proc->threads_by_tid, (uint32_t)parent_tid);

    thread->watched.is_traced = parent && parent->watched.is_traced;
    thread->process->changed_poll = poller->number;
    poller_send_birth(poller, &thread->watched.files, parent_tid, born_ns);
    thread_take_stat(proc, thread, &stat, born_ns);
    roster_activate_thread(proc, thread);
}

static void add_elder(struct proc_poller *proc, const struct task *task)
{
    if (task->exited || task->first_state == STATE_DEAD || task->tid <= 0 ||
        task->tid == proc->poller->own_tid)
        return;
    struct polled_thread *thread = add_thread(proc, task->pid, task->tid);
    thread->watched.is_traced = task->flags & THREAD_TRACED;
    thread->is_kernel = task->flags & THREAD_KERNEL;
    thread->prio = task->prio;
    /* A command that the recorder starts has yet to exec. */
    thread->is_yet_to_run = task->tid == proc->poller->recorder->program.pid;
    thread->began_ns = thread->is_yet_to_run ? proc->poller->now_ns : 0;
    if (task->first_state > STATE_READY)
        thread->watched.state = task->first_state;
    if (thread->watched.state == STATE_BLOCKED)
        waits_note(proc->poller, &thread->watched);
}

static int by_tid(const void *one, const void *other)
{
    return (*(struct task *const *)one)->tid - (*(struct task *const *)other)->tid;
}

/* The named program is watched closely from the start; if it is large, its newest part. */
static void activate_traced(struct proc_poller *proc)
{
    for (unsigned i = proc->threads.count; i-- > 0 && proc->active.count < FEW_ACTIVE / 2;) {
        struct polled_thread *thread = proc->threads.items[i];
        if (thread->watched.is_traced)
            roster_activate(proc, thread->process);
    }
}

void roster_begin(struct proc_poller *proc)
{
    struct list tasks = {NULL, 0, 0};
    struct task *task;
    int32_t last_tid = proc->census.load.last_tid;
    int32_t newest_tid = 0;
    IDMAP_EACH (&proc->poller->recorder->tasks, task) {
        list_add(&tasks, task);
        if (task->tid > newest_tid && task->tid <= last_tid)
            newest_tid = task->tid;
    }
    if (tasks.count)
        qsort(tasks.items, tasks.count, sizeof(void *), by_tid);
    for (unsigned i = 0; i < tasks.count; i++)
        add_elder(proc, tasks.items[i]);
    free(tasks.items);
    activate_traced(proc);
    proc->census.greeted_tid = newest_tid;
    roster_add_newborn(proc);
}

struct proc_listing {
    struct proc_poller *proc;
    int32_t pid;
};

static void scan_thread(void *context, int32_t tid)
{
    const struct proc_listing *scan = context;
    struct proc_poller *proc = scan->proc;

    if (tid == proc->poller->own_tid || idmap_get(&proc->threads_by_tid, (uint32_t)tid))
        return;
    struct proc_stat stat;
    if (proc_read_stat(scan->pid, tid, &stat) && stat.state != STATE_DEAD) /* else a zombie */
        add_newborn(proc, scan->pid, tid);
}

static void scan_process(void *context, int32_t pid)
{
    ((struct proc_listing *)context)->pid = pid;
    proc_each(pid, scan_thread, context);
}

/* It has either ended already, or not quite begun. */
static void await(struct proc_poller *proc, int32_t tid)
{
    struct census *census = &proc->census;
    size_t slot = (uint32_t)tid % COUNT_OF(census->awaited);
    census->awaited[slot].tid = tid;
    census->awaited[slot].until_ns = proc->poller->now_ns + AWAITING_NS;
    proc->flags |= POLL_STRANGERS;
}

/* A new thread's process has just run, so a signal of 0 to each of the latest usually finds it. */
static int32_t find_process_of(const struct proc_poller *proc, int32_t tid)
{
    for (unsigned i = 0; i < proc->active.count && i < FEW_ACTIVE; i++) {
        const struct polled_process *process = proc->active.items[i];
        if (syscall(SYS_tgkill, process->pid, tid, 0) == 0)
            return process->pid;
    }
    return proc_pid_of(tid);
}

static void greet(struct proc_poller *proc, int32_t tid)
{
    uint64_t run_ns;
    if (tid == proc->poller->own_tid || idmap_get(&proc->threads_by_tid, (uint32_t)tid))
        return;
    /* Only a process has a clock, and asking for that is far cheaper than `status`. */
    int32_t pid = !thread_exists(tid)            ? 0
                  : process_run_ns(tid, &run_ns) ? tid
                                                 : find_process_of(proc, tid);
    if (pid)
        add_newborn(proc, pid, tid);
    else
        await(proc, tid);
}

void roster_add_newborn(struct proc_poller *proc)
{
    struct census *census = &proc->census;
    if ((uint32_t)(census->load.last_tid - census->greeted_tid) > MOST_NEWBORN) {
        struct proc_listing listing = {proc, 0};
        proc_each(0, scan_process, &listing);
        census->greeted_tid = census->load.last_tid;
    }
    while (census->greeted_tid != census->load.last_tid && proc_has_time(proc))
        greet(proc, ++census->greeted_tid);
    if (census->greeted_tid == census->load.last_tid)
        census->greeted_ns = proc->poller->now_ns;
}

void roster_add_awaited(struct proc_poller *proc)
{
    struct census *census = &proc->census;
    for (size_t i = 0; i < COUNT_OF(census->awaited); i++) {
        int32_t tid = census->awaited[i].tid;
        if (proc->poller->now_ns < census->awaited[i].until_ns && thread_exists(tid)) {
            census->awaited[i].until_ns = 0;
            greet(proc, tid);
        }
    }
}

void roster_remove(struct proc_poller *proc, struct polled_thread *thread)
{
    struct polled_process *process = thread->process;
    list_remove(&process->threads, thread);
    list_remove(&proc->threads, thread);
    waits_forget(proc->poller, &thread->watched);
    free(idmap_remove(&proc->threads_by_tid, (uint32_t)thread->watched.files.tid));
    if (process->threads.count)
        return;
    list_remove(&proc->processes, process);
    list_remove(&proc->active, process);
    free(process->threads.items);
    free(idmap_remove(&proc->processes_by_pid, (uint32_t)process->pid));
}

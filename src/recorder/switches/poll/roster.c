/* Which threads and processes exist, and which of them are worth reading at every poll. */
#include "recorder/switches/poll/poller.h"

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

void roster_activate(struct poller *poller, struct polled_process *process)
{
    process->active = true;
    process->active_ns = poller->now_ns;
    list_put_first(&poller->active, process);
}

void roster_activate_thread(struct poller *poller, struct polled_thread *thread)
{
    thread->active_ns = poller->now_ns;
    list_put_first(&thread->process->threads, thread);
    roster_activate(poller, thread->process);
}

void roster_cool(struct poller *poller)
{
    struct list *active = &poller->active;
    while (active->count) {
        struct polled_process *process = active->items[active->count - 1];
        if (process->active_ns + (active->count > FEW_ACTIVE ? ACTIVE_NS / 3 : FEW_ACTIVE_NS) >
            poller->now_ns)
            break;
        process->active = false;
        active->count--;
    }
}

static struct polled_process *get_process(struct poller *poller, int32_t pid)
{
    struct polled_process *process = idmap_get(&poller->processes_by_pid, (uint32_t)pid);
    if (process)
        return process;
    process = memory_new(1, sizeof *process);
    process->pid = pid;
    process->read_ns = poller->census.loaded_ns;
    if (pid == poller->own.pid && process_run_ns(pid, &process->run_ns))
        process->run_ns -= own_run_ns();
    idmap_put(&poller->processes_by_pid, (uint32_t)pid, process);
    list_add(&poller->processes, process);
    return process;
}

static struct polled_thread *add_thread(struct poller *poller, int32_t pid, int32_t tid)
{
    struct polled_thread *thread = memory_new(1, sizeof *thread);
    thread_files_init(&thread->files, pid, tid);
    thread->process = get_process(poller, pid);
    thread->state = STATE_SLEEPING;
    thread->wchan = poller->abilities.has_wchan ? WCHAN_UNTESTED : WCHAN_USELESS;
    thread->prio = PRIO_UNKNOWN;
    list_add(&thread->process->threads, thread);
    list_add(&poller->threads, thread);
    idmap_put(&poller->threads_by_tid, (uint32_t)tid, thread);
    return thread;
}

/* It began at some time since the last look, and so did all that the kernel has counted for it. */
static void add_newborn(struct poller *poller, int32_t pid, int32_t tid)
{
    const struct moment born = {poller->census.loaded_ns, RAW_CLOCK_MONOTONIC};
    struct polled_thread *thread = add_thread(poller, pid, tid);
    const char *text = thread_files_read(&thread->files, FILE_STAT);
    struct proc_stat stat;
    thread->born_ns = thread->counted_ns = born.time;
    if (!text || !proc_parse_stat(text, &stat)) {
        poller->flags |= POLL_STRANGERS;
        roster_remove(poller, thread);
        return;
    }
    /* The preload library may have told of it first, under its parent's name and at a later time.
     */
    const struct moment now = {poller->now_ns, RAW_CLOCK_MONOTONIC};
    struct task *task = tasks_find(poller->recorder, tid);
    bool known = task && !task->exited && task->pid == pid;
    if (!known)
        task = tasks_start(poller->recorder, tid, pid, pid == tid ? stat.parent_pid : pid, born);
    tasks_update(poller->recorder, task, &stat, known ? now : born);
    thread->traced = task->flags & THREAD_TRACED;
    thread->is_kernel = stat.is_kernel;
    thread->prio = stat.prio;
    thread->cpu = stat.cpu;
    thread->state_poll = poller->number;
    thread->described_ns = poller->now_ns;
    thread->descriptions_due = 2;
    thread->process->changed_poll = poller->number;
    thread_set_state(poller, thread, stat.state);
    roster_activate_thread(poller, thread);
}

static void add_elder(struct poller *poller, const struct task *task)
{
    if (task->exited || task->first_state == STATE_DEAD || task->tid <= 0 ||
        task->tid == poller->own.tid)
        return;
    struct polled_thread *thread = add_thread(poller, task->pid, task->tid);
    thread->traced = task->flags & THREAD_TRACED;
    thread->is_kernel = task->flags & THREAD_KERNEL;
    thread->prio = task->prio;
    if (task->first_state > STATE_READY)
        thread->state = task->first_state;
}

static int by_tid(const void *one, const void *other)
{
    return (*(struct task *const *)one)->tid - (*(struct task *const *)other)->tid;
}

/* The named program is watched closely from the start; if it is large, its newest part. */
static void activate_traced(struct poller *poller)
{
    for (unsigned i = poller->threads.count; i-- > 0 && poller->active.count < FEW_ACTIVE / 2;) {
        struct polled_thread *thread = poller->threads.items[i];
        if (thread->traced)
            roster_activate(poller, thread->process);
    }
}

void roster_begin(struct poller *poller)
{
    struct list tasks = {NULL, 0, 0};
    struct task *task;
    int32_t last_tid = poller->census.load.last_tid;
    int32_t newest_tid = 0;
    IDMAP_EACH (&poller->recorder->tasks, task) {
        list_add(&tasks, task);
        if (task->tid > newest_tid && task->tid <= last_tid)
            newest_tid = task->tid;
    }
    if (tasks.count)
        qsort(tasks.items, tasks.count, sizeof(void *), by_tid);
    for (unsigned i = 0; i < tasks.count; i++)
        add_elder(poller, tasks.items[i]);
    free(tasks.items);
    activate_traced(poller);
    roster_add_newborn(poller, newest_tid, last_tid);
}

struct scan {
    struct poller *poller;
    int32_t pid;
};

static void scan_thread(void *context, int32_t tid)
{
    const struct scan *scan = context;
    struct poller *poller = scan->poller;
    const struct task *task = tasks_find(poller->recorder, tid);
    if (tid == poller->own.tid || idmap_get(&poller->threads_by_tid, (uint32_t)tid))
        return;
    if (!task || (!task->exited && task->first_state != STATE_DEAD)) /* else it is a zombie */
        add_newborn(poller, scan->pid, tid);
}

static void scan_process(void *context, int32_t pid)
{
    ((struct scan *)context)->pid = pid;
    proc_each(pid, scan_thread, context);
}

/* It has either ended already, or not quite begun. */
static void await(struct poller *poller, int32_t tid)
{
    struct census *census = &poller->census;
    size_t slot = (uint32_t)tid % COUNT_OF(census->awaited);
    census->awaited[slot].tid = tid;
    census->awaited[slot].until_ns = poller->now_ns + AWAITING_NS;
    poller->flags |= POLL_STRANGERS;
}

void roster_add_newborn(struct poller *poller, int32_t former_tid, int32_t last_tid)
{
    uint64_t run_ns;
    if (last_tid < former_tid || last_tid - former_tid > MOST_NEWBORN) {
        struct scan scan = {poller, 0};
        proc_each(0, scan_process, &scan);
        return;
    }
    for (int32_t tid = former_tid + 1; tid <= last_tid; tid++) {
        if (idmap_get(&poller->threads_by_tid, (uint32_t)tid))
            continue;
        /* Only a process has a clock, and asking for that is far cheaper than `status`. */
        int32_t pid = !thread_exists(tid)            ? 0
                      : process_run_ns(tid, &run_ns) ? tid
                                                     : proc_pid_of(tid);
        if (pid)
            add_newborn(poller, pid, tid);
        else
            await(poller, tid);
    }
}

void roster_add_awaited(struct poller *poller)
{
    struct census *census = &poller->census;
    for (size_t i = 0; i < COUNT_OF(census->awaited); i++) {
        int32_t tid = census->awaited[i].tid;
        if (poller->now_ns < census->awaited[i].until_ns && thread_exists(tid)) {
            census->awaited[i].until_ns = 0;
            roster_add_newborn(poller, tid - 1, tid);
        }
    }
}

static void free_thread(void *thread)
{
    thread_files_close(&((struct polled_thread *)thread)->files);
    free(thread);
}

static void free_process(void *process)
{
    free(((struct polled_process *)process)->threads.items);
    free(process);
}

void roster_remove(struct poller *poller, struct polled_thread *thread)
{
    struct polled_process *process = thread->process;
    list_remove(&process->threads, thread);
    list_remove(&poller->threads, thread);
    free_thread(idmap_remove(&poller->threads_by_tid, (uint32_t)thread->files.tid));
    if (process->threads.count)
        return;
    list_remove(&poller->processes, process);
    list_remove(&poller->active, process);
    free_process(idmap_remove(&poller->processes_by_pid, (uint32_t)process->pid));
}

void roster_free(struct poller *poller)
{
    struct list *lists[] = {&poller->threads, &poller->processes, &poller->active,
                            &poller->ready,   &poller->grown,     &poller->sighted};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        free(lists[i]->items);
    idmap_free(&poller->threads_by_tid, free_thread);
    idmap_free(&poller->processes_by_pid, free_process);
}

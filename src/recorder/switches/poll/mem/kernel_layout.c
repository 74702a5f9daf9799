/* The idle task is named "swapper" and lies in the kernel's image. Its empty lists point to
 * themselves, which gives the distance from physical to virtual addresses, and it is its own
 * parent, which gives its start. One of its lists leads to a thread that has just named itself, and
 * that thread's fields are found by their known values. A real-time thread is linked into the run
 * queue, which shows where that is. */
#include "recorder/switches/poll/mem/kernel_layout.h"

#include "base/memory.h"
#include "format/kinds.h"
#include "linux/proc.h"
#include "linux/thread_counters.h"
#include "recorder/switches/poll/priority.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>

#define NOT_FOUND UINT32_MAX
/* Reading this much takes about 50 us, for which a kernel without preemption holds the CPU. */
#define SCAN_WORDS 4096
/* A list that is read while it changes can lead anywhere. */
#define LIST_MOST_STEPS 32768
/* It marks the helper's priority out, and has it run soon on a busy board. */
#define HELPER_NICE (-19)
/* The pointers to the running and the idle task lie within so many words after the run queue's list
 * for the highest priority: some 200 words of other lists come between. */
#define CURRENT_MOST_WORDS 400
#define RUN_QUEUE_ROUNDS 6
#define PROCESSES_CHECKED 4
/* The kernel does not stand still for a search: a process that ends under it breaks the list that
 * is being followed. A storm of forks spoils one search in twenty. */
#define SEARCHES_MOST 6

/* The two threads whose fields are known: the caller's, and a helper that mostly sleeps. */
struct specimens {
    struct kernel_layout *layout;
    uint32_t own_task, helper_task;
    struct task_copy own, helper;
    pthread_t thread;
    int gate[2]; /* a byte makes the helper run once, and closing it makes it end */
    volatile int32_t helper_tid;
};

static const char helper_name[] = "stint-helper";

static void nap(void)
{
    const struct timespec length = clock_timespec(100 * NS_PER_US);
    nanosleep(&length, NULL);
}

static uint32_t field_of(const struct kernel_layout *layout, uint32_t task, uint32_t index)
{
    return kernel_memory_word(&layout->memory, task + 4 * index);
}

static uint32_t previous_task(const struct kernel_layout *layout, uint32_t task, uint32_t list)
{
    return field_of(layout, task, list + 1) - 4 * list;
}

/* Takes the name at `physical` for the idle task's, if what comes before it looks right. */
static bool try_idle_task(struct kernel_layout *layout, uint32_t physical, uint32_t *before)
{
    enum {
        LEAST_PARENT = 32 /* the scheduler's fields come first, and take more words than this */
    };
    uint32_t base = physical - 4 * TASK_MOST_WORDS;
    if (!kernel_memory_read(&layout->memory, base, before, (size_t)4 * TASK_MOST_WORDS))
        return false;
    for (uint32_t list = TASK_MOST_WORDS - 2; list > 0; list--) {
        uint32_t offset = before[list] - (base + 4 * list);
        if (!before[list] || before[list] != before[list + 1] || offset % 4096)
            continue;
        /* real_parent and parent are neighbours. */
        for (uint32_t parent = TASK_MOST_WORDS - 2; parent > LEAST_PARENT; parent--) {
            uint32_t task = before[parent];
            uint32_t start = (task - offset - base) / 4;
            if (task == before[parent + 1] && task % 4 == 0 && start < parent - LEAST_PARENT) {
                layout->memory.virtual_offset = offset;
                layout->idle_task = task;
                layout->name = TASK_MOST_WORDS - start;
                layout->parent = parent - start;
                return true;
            }
        }
    }
    return false;
}

/* Finds the list of `from` that leads backwards to a task called `name`. */
static uint32_t follow_lists(const struct kernel_layout *layout, uint32_t from, const char *name,
                             int most_steps, uint32_t *list)
{
    char found[TASK_NAME_BYTES];
    for (*list = 0; *list < layout->name; ++*list) {
        uint32_t task = from;
        /* A kernel stack points back to its task too, and may still hold the name of a dead one. */
        if (field_of(layout, field_of(layout, from, *list), 1) != from + 4 * *list)
            continue;
        for (int steps = 0; steps < most_steps; steps++) {
            uint32_t previous = previous_task(layout, task, *list);
            if (previous == from || field_of(layout, previous, *list) != task + 4 * *list)
                break;
            task = previous;
            if (kernel_memory_read(&layout->memory, task + 4 * layout->name, found, sizeof found) &&
                strncmp(found, name, sizeof found) == 0)
                return task;
        }
    }
    return 0;
}

static void scan_image(struct specimens *specimens, const char *own_name)
{
    struct kernel_layout *layout = specimens->layout;
    struct kernel_memory *memory = &layout->memory;
    uint32_t *words = memory_new(SCAN_WORDS + 1, sizeof *words);
    uint32_t swap;
    memcpy(&swap, "swap", sizeof swap);
    for (uint32_t at = (uint32_t)memory->image.begin & ~3U;
         at < memory->image.end && !specimens->own_task &&
         kernel_memory_read(memory, at, words, sizeof *words * (SCAN_WORDS + 1));
         at += 4 * SCAN_WORDS) {
        for (uint32_t i = 0; i < SCAN_WORDS; i++) {
            if (words[i] != swap || memcmp(&words[i + 1], "per", 3) != 0 ||
                !try_idle_task(layout, at + 4 * i, specimens->own.words))
                continue;
            specimens->own_task = follow_lists(layout, layout->idle_task, own_name, LIST_MOST_STEPS,
                                               &layout->processes);
            if (specimens->own_task)
                break;
            memory->virtual_offset = 0;
        }
    }
    free(words);
}

static bool find_own_task(struct specimens *specimens)
{
    char former_name[TASK_NAME_BYTES + 1] = "";
    char name[TASK_NAME_BYTES];
    snprintf(name, sizeof name, "stint-%08x", (unsigned)clock_now_ns());
    prctl(PR_GET_NAME, former_name);
    prctl(PR_SET_NAME, name);
    scan_image(specimens, name);
    prctl(PR_SET_NAME, former_name);
    return specimens->own_task;
}

static void *help(void *context)
{
    struct specimens *specimens = context;
    const int no_priority = 0;
    char byte;
    prctl(PR_SET_NAME, helper_name);
    syscall(SYS_sched_setscheduler, 0, POLICY_OTHER, &no_priority);
    syscall(SYS_setpriority, 0, 0, HELPER_NICE);
    specimens->helper_tid = (int32_t)syscall(SYS_gettid);
    while (read(specimens->gate[0], &byte, 1) > 0)
        continue;
    return NULL;
}

static bool start_helper(struct specimens *specimens)
{
    sigset_t all;
    sigset_t former;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &former);
    bool started = pthread_create(&specimens->thread, NULL, help, specimens) == 0;
    pthread_sigmask(SIG_SETMASK, &former, NULL);
    return started;
}

static void await_helper_asleep(const struct specimens *specimens)
{
    struct proc_stat stat;
    while (!specimens->helper_tid ||
           (proc_read_stat(getpid(), specimens->helper_tid, &stat) && stat.state != STATE_SLEEPING))
        nap();
}

static bool wake_helper(const struct specimens *specimens)
{
    return write(specimens->gate[1], "", 1) == 1;
}

/* The first index, `from` or later, at which the two tasks hold these values. */
static uint32_t find_field(const struct specimens *specimens, uint32_t from, const void *own,
                           const void *helper, size_t size)
{
    for (uint32_t at = from; at < specimens->layout->name; at++)
        if (memcmp(&specimens->own.words[at], own, size) == 0 &&
            memcmp(&specimens->helper.words[at], helper, size) == 0)
            return at;
    return NOT_FOUND;
}

/* The state is 0 in a running thread and 1 in a sleeping one, as other fields are by chance; but
 * only it has the address of the kernel stack close behind. */
static uint32_t find_state(const struct specimens *specimens)
{
    const uint32_t states[2] = {0, 1};
    for (uint32_t at = 0;
         (at = find_field(specimens, at, &states[0], &states[1], sizeof *states)) != NOT_FOUND;
         at++) {
        for (uint32_t next = at + 1; next <= at + 2; next++) {
            uint32_t stack = specimens->own.words[next];
            if (stack && stack % 4096 == 0 && stack != specimens->helper.words[next])
                return at;
        }
    }
    return NOT_FOUND;
}

/* Run time is the first 64-bit field that a reading of the CPU clock before and after brackets. */
static uint32_t find_update_time(struct specimens *specimens)
{
    while (!own_run_ns())
        continue; /* where accounting is coarse, until the first tick */
    uint64_t least_ns = own_run_ns();
    nap(); /* a switch brings the field up to date */
    task_copy_read(specimens->layout, specimens->own_task, &specimens->own);
    uint64_t most_ns = own_run_ns();
    for (uint32_t at = 0; at + 4 <= specimens->layout->name; at++) {
        uint64_t run_ns = task_copy_ns(&specimens->own, at + 2);
        if (run_ns >= least_ns && run_ns <= most_ns)
            return at;
    }
    return NOT_FOUND;
}

/* When the fair scheduler picks a thread, it copies its run time into one of the next two fields.
 */
static uint32_t find_picked_run(struct specimens *specimens)
{
    const struct kernel_layout *layout = specimens->layout;
    for (int tries = 0; tries < 3 && wake_helper(specimens); tries++) {
        uint64_t run_ns = task_copy_ns(&specimens->helper, layout->updated + 2);
        await_helper_asleep(specimens);
        task_copy_read(layout, specimens->helper_task, &specimens->helper);
        for (uint32_t at = layout->updated + 4; run_ns && at <= layout->updated + 6; at += 2)
            if (task_copy_ns(&specimens->helper, at) == run_ns)
                return at;
    }
    return 0;
}

/* It can fail if the thread is switched out meanwhile. */
static bool find_fields(struct specimens *specimens)
{
    struct kernel_layout *layout = specimens->layout;
    struct thread_files files;
    struct thread_counters own;
    struct thread_counters helper;
    struct proc_stat stat;
    int32_t pid = getpid();
    layout->updated = find_update_time(specimens);
    thread_files_init(&files, pid, specimens->helper_tid);
    bool read = thread_files_count(&files, FILE_STATUS, &helper) && proc_read_stat(pid, pid, &stat);
    thread_files_close(&files);
    own_switches(&own);
    if (!read || !task_copy_read(layout, specimens->own_task, &specimens->own) ||
        !task_copy_read(layout, specimens->helper_task, &specimens->helper))
        return false;

    const int32_t ids[2][2] = {{pid, pid}, {specimens->helper_tid, pid}};
    const uint32_t counts[2][2] = {{own.sleeps, own.preemptions},
                                   {helper.sleeps, helper.preemptions}};
    const int prios[2] = {stat.prio, PRIO_NORMAL + HELPER_NICE};
    layout->tid = find_field(specimens, 0, ids[0], ids[1], sizeof ids[0]);
    layout->sleeps = find_field(specimens, 0, counts[0], counts[1], sizeof counts[0]);
    layout->prio = find_field(specimens, 0, &prios[0], &prios[1], sizeof *prios);
    layout->state = find_state(specimens);
    /* The pair that gave the idle task's start may have been a later one. */
    for (uint32_t at = layout->parent; layout->tid != NOT_FOUND && at > layout->tid + 1; at--)
        if (field_of(layout, specimens->own.words[at], layout->tid + 1) == (uint32_t)getppid())
            layout->parent = at;
    return layout->updated != NOT_FOUND && layout->tid != NOT_FOUND &&
           layout->sleeps != NOT_FOUND && layout->sleeps > layout->threads &&
           layout->state != NOT_FOUND && layout->prio != NOT_FOUND &&
           specimens->helper.words[layout->prio + 2] == (uint32_t)prios[1];
}

/* The head of the list that holds this real-time thread alone; or 0. */
static uint32_t find_run_list(struct specimens *specimens)
{
    const struct kernel_layout *layout = specimens->layout;
    const uint32_t *own = specimens->own.words;
    uint32_t after[CURRENT_MOST_WORDS];
    task_copy_read(layout, specimens->own_task, &specimens->own);
    for (uint32_t at = layout->updated; at < layout->processes; at++) {
        if (own[at] != own[at + 1] || own[at] == specimens->own_task + 4 * at ||
            !kernel_memory_read(&layout->memory, own[at], after, sizeof after))
            continue;
        for (uint32_t i = 0; i + 1 < CURRENT_MOST_WORDS; i++)
            if (after[i] == specimens->own_task && after[i + 1] == layout->idle_task)
                return own[at];
    }
    return 0;
}

/* Both counts come before the lists. In each round, a word is ruled out as the count of runnable
 * threads if /proc/loadavg differs, and as that of switches unless a nap adds a few to it. */
static bool find_counts(struct specimens *specimens, uint32_t first, int loadavg)
{
    struct kernel_layout *layout = specimens->layout;
    bool is_not_runnable[RUN_QUEUE_MOST_WORDS] = {0};
    bool is_not_switches[RUN_QUEUE_MOST_WORDS] = {0};
    uint32_t before[RUN_QUEUE_MOST_WORDS];
    uint32_t after[RUN_QUEUE_MOST_WORDS];
    for (int round = 0; round < RUN_QUEUE_ROUNDS; round++) {
        struct load load;
        struct load load_after;
        uint64_t began_ns = clock_now_ns();
        if ((round % 2 && !wake_helper(specimens)) || !load_read(loadavg, &load) ||
            !kernel_memory_read(&layout->memory, first, before, sizeof before) ||
            !load_read(loadavg, &load_after))
            return false;
        nap();
        kernel_memory_read(&layout->memory, first, after, sizeof after);
        uint32_t most_switches = 4 + (uint32_t)((clock_now_ns() - began_ns) / NS_PER_US);
        for (uint32_t i = 0; i < RUN_QUEUE_MOST_WORDS; i++) {
            /* An interrupt can wake a thread meanwhile, but none can go to sleep. */
            is_not_runnable[i] |= before[i] < load.runnable || before[i] > load_after.runnable;
            is_not_switches[i] |= after[i] - before[i] < 2 || after[i] - before[i] > most_switches;
        }
    }
    for (uint32_t i = 0; i < RUN_QUEUE_MOST_WORDS; i++) {
        if (!is_not_runnable[i]) {
            layout->runnable_count = first + 4 * i;
        } else if (!is_not_switches[i] && layout->runnable_count) {
            layout->switch_count = (first + 4 * i - layout->runnable_count) / 4;
            return true;
        }
    }
    return false;
}

static bool find_run_queue(struct specimens *specimens, struct error *error)
{
    struct former_priority former;
    if (!priority_borrow(&former))
        return error_set_errno(error, "it needs real-time priority");
    int loadavg = open("/proc/loadavg", O_RDONLY | O_CLOEXEC);
    nap();
    uint32_t list = find_run_list(specimens);
    bool found = list && find_counts(specimens, list - 4 * RUN_QUEUE_MOST_WORDS, loadavg);
    priority_give_back(&former);
    close(loadavg);
    return found || error_set(error, "the run queue could not be found");
}

static bool find_with_helper(struct specimens *specimens, struct error *error)
{
    struct kernel_layout *layout = specimens->layout;
    bool found = false;
    await_helper_asleep(specimens);
    /* In the ring of threads the newest is one step from the first. Other lists reach it too, by
     * way of a head that is no task: up to Linux 2.6.32, that of the parent's children. */
    specimens->helper_task =
        follow_lists(layout, specimens->own_task, helper_name, 1, &layout->threads);
    for (int tries = 0; specimens->helper_task && !found && tries < 8; tries++)
        found = find_fields(specimens);
    if (!found)
        return error_set(error, "the fields of a task could not be found");
    layout->picked_run = find_picked_run(specimens);
    return find_run_queue(specimens, error);
}

/* What /proc says of a process's sleeps must lie between two readings of its task. */
static bool agrees_with_proc(const struct kernel_layout *layout, struct error *error)
{
    uint32_t task = layout->idle_task;
    for (int i = 0; i < PROCESSES_CHECKED; i++) {
        struct thread_files files;
        struct thread_counters reported;
        task = field_of(layout, task, layout->processes) - 4 * layout->processes;
        int32_t pid = (int32_t)field_of(layout, task, layout->tid);
        uint32_t before = field_of(layout, task, layout->sleeps);
        thread_files_init(&files, pid, pid);
        bool read = thread_files_count(&files, FILE_STATUS, &reported);
        thread_files_close(&files);
        if (read && reported.sleeps - before > field_of(layout, task, layout->sleeps) - before)
            return error_set(error, "it disagrees with /proc about process %d", pid);
    }
    return true;
}

static bool find_all(struct specimens *specimens, struct error *error)
{
    if (!find_own_task(specimens))
        return error_set(error, "the kernel's tasks are not to be found in /dev/mem; it may have "
                                "STRICT_DEVMEM");
    if (pipe2(specimens->gate, O_CLOEXEC) != 0)
        return error_set_errno(error, "cannot make a pipe");
    bool started = start_helper(specimens) || error_set(error, "cannot start a thread");
    bool found = started && find_with_helper(specimens, error);
    close(specimens->gate[1]);
    if (started)
        pthread_join(specimens->thread, NULL);
    close(specimens->gate[0]);
    return found && agrees_with_proc(specimens->layout, error);
}

bool kernel_layout_find(struct kernel_layout *layout, struct error *error)
{
    bool found = false;
    for (int searches = 0; searches < SEARCHES_MOST && !found; searches++) {
        memset(layout, 0, sizeof *layout);
        if (!kernel_memory_open(&layout->memory, error))
            return false;
        struct specimens *specimens = memory_new(1, sizeof *specimens);
        specimens->layout = layout;
        found = find_all(specimens, error);
        free(specimens);
        if (!found)
            close(layout->memory.fd);
    }
    return found;
}

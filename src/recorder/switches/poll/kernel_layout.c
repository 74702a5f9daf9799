/* Finds the kernel's tasks in RAM, with no headers or symbols.
 *
 * The first task is named "swapper" and lies in the kernel's image. Its empty lists point to
 * themselves, which gives the distance from physical to virtual addresses, and it is its own
 * parent, which gives its start. One of its lists leads to a thread that has just named itself,
 * and that thread's fields are found by their known values. */
#include "recorder/switches/poll/kernel_layout.h"

#include "base/file.h"
#include "format/kinds.h"
#include "linux/proc.h"
#include "linux/thread_counters.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/sysinfo.h>

#define WORD sizeof(uintptr_t)
#define NAME_BYTES 16
#define NOT_FOUND SIZE_MAX
#define IMAGE_MOST_BYTES (UINT64_C(64) << 20)
#define SCAN_BYTES 65536
/* Raising the nice value needs no privilege, and cannot be undone without; so the helper does it.
 */
#define HELPER_NICE 19

/* A thread that sleeps while it is looked at. */
struct helper {
    pthread_t thread;
    int gate[2];
    volatile int32_t tid;
    char name[NAME_BYTES];
};

struct task_copy {
    uint8_t bytes[TASK_MOST_BYTES];
};

bool kernel_layout_is_ram(const struct kernel_layout *layout, uintptr_t address, size_t size)
{
    uint64_t physical = (uintptr_t)(address - layout->virtual_offset);
    for (size_t i = 0; i < layout->ram_count; i++)
        if (physical >= layout->ram[i].begin && physical < layout->ram[i].end &&
            size <= layout->ram[i].end - physical)
            return true;
    return false;
}

bool kernel_layout_read(const struct kernel_layout *layout, uintptr_t address, void *bytes,
                        size_t size)
{
    return kernel_layout_is_ram(layout, address, size) &&
           pread(layout->fd, bytes, size, (off_t)(uintptr_t)(address - layout->virtual_offset)) ==
               (ssize_t)size;
}

uintptr_t kernel_layout_previous(const struct kernel_layout *layout, uintptr_t task, size_t list)
{
    uintptr_t node;
    return kernel_layout_read(layout, task + list + WORD, &node, WORD) ? node - list : 0;
}

/* Lists RAM, and returns where in it to look for the first task. */
static struct ram_range find_ram(struct kernel_layout *layout)
{
    struct buffer text = {0};
    struct ram_range data = {0, 0};
    struct sysinfo system;
    char *rest = NULL;
    for (char *line =
             file_read_all("/proc/iomem", &text) ? strtok_r((char *)text.bytes, "\n", &rest) : NULL;
         line; line = strtok_r(NULL, "\n", &rest)) {
        struct ram_range range;
        range.begin = strtoull(line, &line, 16);
        range.end = *line == '-' ? strtoull(line + 1, &line, 16) + 1 : 0;
        if (strcmp(line, " : Kernel data") == 0)
            data = range;
        else if (strcmp(line, " : System RAM") == 0 && layout->ram_count < RAM_RANGES_MOST)
            layout->ram[layout->ram_count++] = range;
    }
    buffer_free(&text);
#ifdef __powerpc__
    /* Older kernels list no RAM there. It starts at 0, and read() refuses to go past its end. */
    if (!layout->ram_count && sysinfo(&system) == 0) {
        layout->ram[0].end = (uint64_t)system.totalram * system.mem_unit / 8 * 9;
        layout->ram_count = 1;
    }
#endif
    (void)system;
    if (!data.end) {
        data = layout->ram[0];
        data.end =
            data.end - data.begin > IMAGE_MOST_BYTES ? data.begin + IMAGE_MOST_BYTES : data.end;
    }
    return data;
}

static uintptr_t word_at(const uint8_t *bytes, size_t offset)
{
    uintptr_t word;
    memcpy(&word, bytes + offset, WORD);
    return word;
}

/* Takes the name at `physical` for the first task's, if what surrounds it looks right. */
static bool try_first_task(struct kernel_layout *layout, uintptr_t physical)
{
    uint8_t before[TASK_MOST_BYTES / 2];
    uintptr_t base = physical - sizeof before;
    layout->virtual_offset = 0;
    if (!kernel_layout_read(layout, base, before, sizeof before))
        return false;
    for (size_t at = sizeof before - 2 * WORD; at > 0; at -= WORD) {
        uintptr_t offset = word_at(before, at) - (base + at);
        if (word_at(before, at) != word_at(before, at + WORD) || offset % 4096 ||
            !word_at(before, at))
            continue;
        /* real_parent and parent are neighbours. */
        for (size_t parent = sizeof before - 2 * WORD; parent > 128; parent -= WORD) {
            uintptr_t task = word_at(before, parent);
            if (task == word_at(before, parent + WORD) && task - offset - base < parent - 128 &&
                task % WORD == 0) {
                layout->virtual_offset = offset;
                layout->first_task = task;
                layout->name = physical + offset - task;
                return true;
            }
        }
    }
    return false;
}

static bool has_name(const struct kernel_layout *layout, uintptr_t task, const char *name)
{
    char found[NAME_BYTES];
    return kernel_layout_read(layout, task + layout->name, found, sizeof found) &&
           strncmp(found, name, sizeof found) == 0;
}

/* Finds the list of `from` that leads to a task called `name` without leaving whole tasks. */
static uintptr_t follow_lists(const struct kernel_layout *layout, uintptr_t from, const char *name,
                              size_t *list)
{
    for (*list = 0; *list < layout->name; *list += WORD) {
        uintptr_t task = from;
        for (int steps = 0; steps < LIST_MOST_STEPS; steps++) {
            uintptr_t previous = kernel_layout_previous(layout, task, *list);
            uintptr_t next;
            if (previous == from || !kernel_layout_read(layout, previous + *list, &next, WORD) ||
                next != task + *list)
                break;
            task = previous;
            if (has_name(layout, task, name))
                return task;
        }
    }
    return 0;
}

static bool find_own_task(struct kernel_layout *layout, const char *name)
{
    struct ram_range data = find_ram(layout);
    uint32_t *words = memory_new(SCAN_BYTES + NAME_BYTES, 1);
    uint32_t swap;
    memcpy(&swap, "swap", sizeof swap);
    for (uint64_t at = data.begin & ~UINT64_C(7); at < data.end && !layout->own_task;
         at += SCAN_BYTES) {
        size_t size = data.end - at < SCAN_BYTES + 8 ? (size_t)(data.end - at) : SCAN_BYTES + 8;
        layout->virtual_offset = 0;
        if (!kernel_layout_read(layout, (uintptr_t)at, words, size))
            break;
        for (size_t i = 0; i < SCAN_BYTES / 4 && !layout->own_task; i++)
            if (words[i] == swap && memcmp(&words[i], "swapper", 7) == 0 &&
                try_first_task(layout, (uintptr_t)at + 4 * i))
                layout->own_task =
                    follow_lists(layout, layout->first_task, name, &layout->processes);
    }
    free(words);
    return layout->own_task != 0;
}

static void *help(void *context)
{
    struct helper *helper = context;
    char byte;
    int32_t tid = (int32_t)syscall(SYS_gettid);
    const int no_priority = 0;
    prctl(PR_SET_NAME, helper->name);
    syscall(SYS_sched_setscheduler, 0, POLICY_OTHER, &no_priority);
    syscall(SYS_setpriority, 0, tid, HELPER_NICE);
    helper->tid = tid;
    return read(helper->gate[0], &byte, 1) < 0 ? NULL : context;
}

static bool start_helper(struct helper *helper)
{
    const struct timespec nap = clock_timespec(200 * NS_PER_US);
    struct proc_stat stat;
    sigset_t all;
    sigset_t former;
    if (pipe(helper->gate) != 0)
        return false;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &former);
    bool started = pthread_create(&helper->thread, NULL, help, helper) == 0;
    pthread_sigmask(SIG_SETMASK, &former, NULL);
    if (!started) {
        close(helper->gate[0]);
        close(helper->gate[1]);
    }
    while (started && (!helper->tid || (proc_read_stat(getpid(), helper->tid, &stat) &&
                                        stat.state != STATE_SLEEPING)))
        nanosleep(&nap, NULL);
    return started;
}

static void stop_helper(struct helper *helper)
{
    close(helper->gate[1]);
    pthread_join(helper->thread, NULL);
    close(helper->gate[0]);
}

static bool copy_task(const struct kernel_layout *layout, uintptr_t task, struct task_copy *copy)
{
    return kernel_layout_read(layout, task, copy->bytes, layout->name);
}

/* The first offset, `from` or later, at which the two tasks hold these values. */
static size_t find_field(const struct kernel_layout *layout, const struct task_copy *tasks,
                         size_t from, const void *own, const void *helper, size_t size)
{
    for (size_t at = from; at + size <= layout->name; at += sizeof(uint32_t))
        if (memcmp(tasks[0].bytes + at, own, size) == 0 &&
            memcmp(tasks[1].bytes + at, helper, size) == 0)
            return at;
    return NOT_FOUND;
}

/* The state is 0 in a running thread and 1 in a sleeping one, as other fields are by chance; but
 * only it has the address of the kernel stack close behind. */
static size_t find_state(const struct kernel_layout *layout, const struct task_copy *tasks)
{
    const uint32_t states[2] = {0, 1};
    size_t at = 0;
    while ((at = find_field(layout, tasks, at, &states[0], &states[1], sizeof states[0])) <
           layout->name - 3 * WORD) {
        for (size_t next = at + WORD; next <= at + 2 * WORD; next += WORD) {
            uintptr_t stack = word_at(tasks[0].bytes, next);
            if (stack && stack % 4096 == 0 && stack != word_at(tasks[1].bytes, next))
                return at;
        }
        at += sizeof states[0];
    }
    return NOT_FOUND;
}

/* Run time is the first 64-bit field that a reading of the CPU clock before and after brackets. */
static size_t find_run_time(const struct kernel_layout *layout, struct task_copy *own)
{
    const struct timespec nap = clock_timespec(NS_PER_US);
    while (!own_run_ns())
        continue; /* where accounting is coarse, until the first tick */
    uint64_t least_ns = own_run_ns();
    nanosleep(&nap, NULL); /* a switch brings the field up to date */
    if (!copy_task(layout, layout->own_task, own))
        return NOT_FOUND;
    uint64_t most_ns = own_run_ns();
    for (size_t at = sizeof(uint64_t); at + sizeof(uint64_t) <= layout->name;
         at += sizeof(uint32_t)) {
        uint64_t run_ns;
        memcpy(&run_ns, own->bytes + at, sizeof run_ns);
        if (run_ns >= least_ns && run_ns <= most_ns)
            return at - sizeof(uint64_t);
    }
    return NOT_FOUND;
}

/* `tasks` has room for two. It can fail if the thread is switched out meanwhile. */
static bool find_fields(struct kernel_layout *layout, const struct helper *helper,
                        uintptr_t helper_task, struct task_copy *tasks)
{
    struct thread_files files;
    struct thread_counters own;
    struct thread_counters other;
    struct proc_stat stat;
    int32_t pid = getpid();
    layout->left = find_run_time(layout, &tasks[0]);
    thread_files_init(&files, pid, helper->tid);
    bool read = thread_files_count(&files, FILE_STATUS, &other) && proc_read_stat(pid, pid, &stat);
    thread_files_close(&files);
    own_switches(&own);
    if (!read || !copy_task(layout, layout->own_task, &tasks[0]) ||
        !copy_task(layout, helper_task, &tasks[1]))
        return false;

    const int32_t ids[2][2] = {{pid, pid}, {helper->tid, pid}};
    const unsigned long switches[2][2] = {{own.sleeps, own.preemptions},
                                          {other.sleeps, other.preemptions}};
    const int prios[2] = {stat.prio, PRIO_NORMAL + HELPER_NICE};

    layout->tid = find_field(layout, tasks, 0, ids[0], ids[1], sizeof ids[0]);
    layout->switches = find_field(layout, tasks, 0, switches[0], switches[1], sizeof switches[0]);
    layout->prio = find_field(layout, tasks, 0, &prios[0], &prios[1], sizeof prios[0]);
    layout->state = find_state(layout, tasks);
    return layout->left != NOT_FOUND && layout->tid != NOT_FOUND && layout->switches != NOT_FOUND &&
           layout->prio != NOT_FOUND && layout->state != NOT_FOUND;
}

static bool find_with_helper(struct kernel_layout *layout, struct error *error)
{
    struct helper helper;
    bool found = false;
    memset(&helper, 0, sizeof helper);
    strcpy(helper.name, "stint-helper");
    if (!start_helper(&helper))
        return error_set(error, "cannot start a thread");
    struct task_copy *tasks = memory_new(2, sizeof *tasks);
    uintptr_t helper_task = follow_lists(layout, layout->own_task, helper.name, &layout->threads);
    for (int tries = 0; helper_task && !found && tries < 5; tries++)
        found = find_fields(layout, &helper, helper_task, tasks);
    free(tasks);
    stop_helper(&helper);
    return found || error_set(error, "the fields of a task could not be found");
}

bool kernel_layout_find(struct kernel_layout *layout, struct error *error)
{
    char former_name[NAME_BYTES + 1] = "";
    char name[NAME_BYTES];
    memset(layout, 0, sizeof *layout);
    layout->fd = open("/dev/mem", O_RDONLY | O_CLOEXEC);
    if (layout->fd < 0)
        return error_set_errno(error, "cannot read /dev/mem");
    snprintf(name, sizeof name, "stint-%08x", (unsigned)clock_now_ns());
    prctl(PR_GET_NAME, former_name);
    prctl(PR_SET_NAME, name);
    bool found = find_own_task(layout, name);
    prctl(PR_SET_NAME, former_name);
    if (!found)
        return error_set(error, "the kernel's tasks are not to be found in /dev/mem; it may have "
                                "STRICT_DEVMEM, or be a 64-bit kernel");
    return find_with_helper(layout, error);
}

/* Counters that tell one cause of a stall from another: the page faults of the program's threads,
 * the throttling of their cgroups, and the kernel's limit on real-time threads. */
#include "base/clock.h"
#include "base/file.h"
#include "linux/thread_counters.h"
#include "recorder/recorder.h"

#include <stdlib.h>
#include <string.h>

/* Each thread is read this often, or less often if that would take over 1/600 of a CPU, in bursts
 * that are too short to be a stall themselves. */
#define ROUND_NS (100 * NS_PER_MS)
#define LONGEST_ROUND_NS NS_PER_S
#define BURST_NS (300 * NS_PER_US)
#define ROUND_FOR_EACH_BUSY 600
#define REST_IN_ROUND 60
/* A process that has used less than this has only been forked, so its counts start from 0. */
#define NEWBORN_NS NS_PER_MS

struct faults {
    uint64_t minor, major, system_ticks;
};

struct counted {
    struct faults own;
    /* The rest is for a main thread, and is of its process. */
    uint64_t read_ns, earlier_read_ns, run_ns;
    struct faults all;
    uint64_t throttled_ns;
    bool has_no_quota;
    bool had_threads; /* besides this one; until then the process's faults are its own */
    unsigned rounds;
    uint32_t polled_runs; /* for exchange_shows_rest() */
};

struct causes {
    struct recorder *recorder;
    struct idmap threads; /* tid to struct counted */
    struct buffer left;   /* what this round has still to read: tids, and pids negated */
    uint64_t due_ns, round_ns;
    uint64_t busy_ns; /* in this round */
    uint64_t tick_ns;
    bool has_cgroups;
};

/* Adds up how long a cgroup and those above it have been throttled. False if none has a quota. */
static bool sum_throttled(char *folder, size_t root_length, uint64_t *sum_ns)
{
    bool has_quota = false;
    for (char *end = folder + strlen(folder); end && end >= folder + root_length;
         end = strrchr(folder, '/')) {
        char text[1024];
        uint64_t number;
        strcpy(end, "/cpu.stat"); /* NOLINT(clang-analyzer-security.insecureAPI.strcpy) */
        if (file_read_text(folder, text, sizeof text) <= 0)
            text[0] = '\0';
        if (proc_find_number(text, "throttled_usec", &number))
            *sum_ns += number * NS_PER_US;
        else if (proc_find_number(text, "throttled_time", &number))
            *sum_ns += number;
        has_quota = has_quota || (proc_find_number(text, "nr_periods", &number) && number);
        *end = '\0';
    }
    return has_quota;
}

/* The first version of cgroups has a line for the CPU controller; the second has one for all. */
static bool read_throttled(int32_t pid, uint64_t *sum_ns)
{
    static const char *const ways[][2] = {{":cpu,cpuacct:", "/sys/fs/cgroup/cpu"},
                                          {":cpu:", "/sys/fs/cgroup/cpu"},
                                          {"0::", "/sys/fs/cgroup"}};
    char text[2048];
    char path[600];
    snprintf(path, sizeof path, "/proc/%d/cgroup", (int)pid);
    if (file_read_text(path, text, sizeof text) <= 0)
        return false;
    for (size_t i = 0; i < COUNT_OF(ways); i++) {
        const char *group = strstr(text, ways[i][0]);
        if (!group)
            continue;
        group += strlen(ways[i][0]);
        snprintf(path, sizeof path - sizeof "/cpu.stat", "%s%.*s", ways[i][1],
                 (int)strcspn(group, "\n"), group);
        return sum_throttled(path, strlen(ways[i][1]), sum_ns);
    }
    return false;
}

static void count_throttling(struct causes *causes, struct counted *counted, int32_t pid,
                             uint64_t now_ns)
{
    enum {
        ROUNDS_BETWEEN_LOOKS = 5
    };
    uint64_t sum_ns = 0;
    bool first = counted->rounds++ == 0;
    if (counted->has_no_quota && counted->rounds % ROUNDS_BETWEEN_LOOKS)
        return;
    bool had_none = counted->has_no_quota;
    counted->has_no_quota = !read_throttled(pid, &sum_ns);
    if (!first && !had_none && sum_ns > counted->throttled_ns) {
        struct event record = event_make(KIND_THROTTLED, now_ns, CPU_NONE, pid);
        record.as.throttled.throttled_ns = sum_ns - counted->throttled_ns;
        record.as.throttled.interval_ns = now_ns - counted->read_ns;
        recorder_emit(causes->recorder, &record);
    }
    counted->throttled_ns = sum_ns;
}

static struct counted *counted_of(struct causes *causes, int32_t tid)
{
    struct counted *counted = idmap_get(&causes->threads, (uint32_t)tid);
    if (!counted) {
        counted = memory_new(1, sizeof *counted);
        idmap_put(&causes->threads, (uint32_t)tid, counted);
    }
    return counted;
}

static struct faults faults_in(const struct proc_stat *stat)
{
    return (struct faults){stat->minor_faults, stat->major_faults, stat->system_ticks};
}

static bool have_grown(struct faults now, struct faults before)
{
    return now.minor >= before.minor && now.major >= before.major &&
           now.minor + now.major > before.minor + before.major;
}

/* The first reading of a process only says where its counts start. */
static void emit_faults(struct causes *causes, const struct counted *process, int32_t tid,
                        struct faults now, struct faults before, uint64_t now_ns)
{
    struct event record = event_make(KIND_FAULTS, now_ns, CPU_NONE, tid);
    record.as.faults.minor = now.minor - before.minor;
    record.as.faults.major = now.major - before.major;
    record.as.faults.system_ns = (now.system_ticks - before.system_ticks) * causes->tick_ns;
    record.as.faults.interval_ns = now_ns - process->earlier_read_ns;
    if (process->earlier_read_ns && have_grown(now, before))
        recorder_emit(causes->recorder, &record);
}

static void count_thread(struct causes *causes, const struct task *task, uint64_t now_ns)
{
    const struct counted *process = idmap_get(&causes->threads, (uint32_t)task->pid);
    struct proc_stat stat;
    if (!process || task->exited || !proc_read_stat(task->pid, task->tid, &stat))
        return;
    struct counted *counted = counted_of(causes, task->tid);
    emit_faults(causes, process, task->tid, faults_in(&stat), counted->own, now_ns);
    counted->own = faults_in(&stat);
}

static void add_chore(struct causes *causes, int32_t id)
{
    buffer_append(&causes->left, &id, sizeof id);
}

/* A program that has settled down takes no faults, and then this one read is all that it costs. */
static void count_process(struct causes *causes, int32_t pid, uint64_t now_ns)
{
    char path[32];
    char text[1024];
    struct proc_stat stat;
    snprintf(path, sizeof path, "/proc/%d/stat", (int)pid);
    if (file_read_text(path, text, sizeof text) <= 0 || !proc_parse_stat(text, &stat))
        return;
    struct counted *process = counted_of(causes, pid);
    const struct task *task;
    if (causes->has_cgroups)
        count_throttling(causes, process, pid, now_ns);
    process->had_threads |= stat.threads > 1;
    process->earlier_read_ns = process->read_ns;
    process->read_ns = now_ns;
    if (!have_grown(faults_in(&stat), process->all))
        return;
    if (!process->had_threads) {
        emit_faults(causes, process, pid, faults_in(&stat), process->all, now_ns);
        process->own = process->all = faults_in(&stat);
        return;
    }
    IDMAP_EACH (&causes->recorder->tasks, task) {
        /* A thread that has just ended cannot be read, and may have taken all of them. */
        if (task->pid == pid && task->exited && task->checked_ns > process->earlier_read_ns)
            emit_faults(causes, process, task->tid, faults_in(&stat), process->all, now_ns);
        else if (task->pid == pid && !task->exited)
            add_chore(causes, task->tid);
    }
    process->all = faults_in(&stat);
}

/* Its CPU clock costs a fiftieth of its `stat`, and a process that has not run has nothing new. */
static bool has_run(struct causes *causes, int32_t pid, uint64_t now_ns)
{
    struct counted *process = counted_of(causes, pid);
    uint64_t former_ns = process->run_ns;
    if (!exchange_shows_rest(causes->recorder->exchange, pid, &process->polled_runs)) {
        if (!process_run_ns(pid, &process->run_ns))
            return true;
        if (process->read_ns ? process->run_ns != former_ns : process->run_ns >= NEWBORN_NS)
            return true;
    }
    process->read_ns = now_ns;
    return false;
}

static void begin_round(struct causes *causes, uint64_t now_ns)
{
    const struct task *task;
    causes->round_ns = now_ns;
    causes->busy_ns = 0;
    IDMAP_EACH (&causes->recorder->tasks, task)
        if (task->flags & THREAD_TRACED && task->tid == task->pid && !task->exited &&
            has_run(causes, task->pid, now_ns))
            add_chore(causes, -task->pid);
}

static uint64_t step(void *self, uint64_t now_ns)
{
    struct causes *causes = self;
    if (now_ns < causes->due_ns)
        return causes->due_ns;
    uint64_t begin_ns = clock_now_ns();
    if (!causes->left.size)
        begin_round(causes, now_ns);
    for (now_ns = begin_ns; causes->left.size && now_ns < begin_ns + BURST_NS;
         now_ns = clock_now_ns()) {
        int32_t tid;
        causes->left.size -= sizeof tid;
        memcpy(&tid, causes->left.bytes + causes->left.size, sizeof tid);
        const struct task *task = tasks_find(causes->recorder, tid < 0 ? -tid : tid);
        if (task && !task->exited && tid < 0)
            count_process(causes, -tid, now_ns);
        else if (task)
            count_thread(causes, task, now_ns);
    }
    /* A burst that took longer was preempted, not busy. */
    uint64_t busy_ns = now_ns - begin_ns < BURST_NS ? now_ns - begin_ns : BURST_NS;
    causes->busy_ns += busy_ns;
    uint64_t round_ns =
        exchange_weigh(causes->recorder->exchange, causes->busy_ns) * ROUND_FOR_EACH_BUSY;
    round_ns = round_ns < ROUND_NS           ? ROUND_NS
               : round_ns < LONGEST_ROUND_NS ? round_ns
                                             : LONGEST_ROUND_NS;
    causes->due_ns = now_ns + busy_ns * REST_IN_ROUND;
    if (!causes->left.size && causes->due_ns < causes->round_ns + round_ns)
        causes->due_ns = causes->round_ns + round_ns;
    return causes->due_ns;
}

static void observe(void *self, const struct event *record)
{
    struct causes *causes = self;
    if (record->kind != KIND_THREAD_EXIT)
        return;
    const struct task *task = tasks_find(causes->recorder, record->tid);
    struct counted *process = task ? idmap_get(&causes->threads, (uint32_t)task->pid) : NULL;
    if (process)
        process->had_threads = true;
    free(idmap_remove(&causes->threads, (uint32_t)record->tid));
}

static bool wanted(const struct recorder *recorder)
{
    return recorder->settings->classes & EVENTS_SWITCHES;
}

static void note_limit(struct recorder *recorder, const char *name)
{
    char path[64];
    char text[32];
    snprintf(path, sizeof path, "/proc/sys/kernel/sched_%s", name);
    if (file_read_text(path, text, sizeof text) > 0)
        recorder_fact(recorder, "%s=%ld", name, strtol(text, NULL, 10));
}

static void *open_causes(struct recorder *recorder, struct error *error)
{
    struct causes *causes = memory_new(1, sizeof *causes);
    (void)error;
    causes->recorder = recorder;
    causes->tick_ns = NS_PER_S / (uint64_t)sysconf(_SC_CLK_TCK);
    causes->has_cgroups = access("/proc/self/cgroup", R_OK) == 0;
    causes->due_ns = recorder->program.pid ? 0 : NEVER_NS;
    note_limit(recorder, "rt_period_us");
    note_limit(recorder, "rt_runtime_us");
    return causes;
}

static void close_causes(void *self)
{
    struct causes *causes = self;
    idmap_free(&causes->threads, free);
    buffer_free(&causes->left);
    free(causes);
}

const struct source source_causes = {
    .name = "causes",
    .wanted = wanted,
    .open = open_causes,
    .close = close_causes,
    .step = step,
    .observe = observe,
};

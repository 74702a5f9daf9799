#include "recorder/poll/readings.h"

#include "format/kinds.h"
#include "recorder/proc.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

/* Each open file holds a page of the kernel's memory, and other sources need descriptors too. */
#define MOST_KEPT_FD 512
#define SPARE_FDS 64

void own_switches(struct thread_counters *counters)
{
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    counters->sleeps = (uint32_t)usage.ru_nvcsw;
    counters->preemptions = (uint32_t)usage.ru_nivcsw;
}

void thread_files_init(struct thread_files *files, int32_t pid, int32_t tid)
{
    files->pid = pid;
    files->tid = tid;
    for (int i = 0; i < THREAD_FILE_COUNT; i++)
        files->fds[i] = -1;
}

void thread_files_close(struct thread_files *files)
{
    for (int i = 0; i < THREAD_FILE_COUNT; i++)
        if (files->fds[i] >= 0)
            close(files->fds[i]);
    thread_files_init(files, files->pid, files->tid);
}

static bool may_keep(int fd)
{
    static int limit;
    struct rlimit allowed;
    if (!limit && getrlimit(RLIMIT_NOFILE, &allowed) == 0)
        limit = allowed.rlim_cur < MOST_KEPT_FD + SPARE_FDS ? (int)allowed.rlim_cur - SPARE_FDS
                                                            : MOST_KEPT_FD;
    return fd < limit;
}

const char *thread_files_read(struct thread_files *files, enum thread_file file)
{
    static const char *const names[] = {"wchan", "stat", "syscall", "sched", "schedstat", "status"};
    static char text[4096];
    int fd = files->fds[file];
    if (fd < 0) {
        snprintf(text, sizeof text, "/proc/%d/task/%d/%s", files->pid, files->tid, names[file]);
        fd = open(text, O_RDONLY | O_CLOEXEC);
        if (fd < 0)
            return NULL;
        if (may_keep(fd))
            files->fds[file] = fd;
    }
    ssize_t size = pread(fd, text, sizeof text - 1, 0);
    if (files->fds[file] < 0)
        close(fd);
    if (size < 0)
        return NULL;
    text[size] = '\0';
    return text;
}

/* The number at the end of a line. `sched` writes nanoseconds as milliseconds with six decimals. */
static uint64_t last_number(const char *line, const char *end)
{
    const char *at = end;
    uint64_t whole;
    uint64_t decimals;
    while (at > line && at[-1] > ' ' && at[-1] != ':')
        at--;
    at = proc_number(at, &whole);
    if (*at != '.')
        return whole;
    proc_number(at + 1, &decimals);
    return whole * NS_PER_MS + decimals;
}

#define STARTS(line, key) ((line)[0] == (key)[0] && strncmp(line, key, sizeof(key) - 1) == 0)

/* A thread's name can imitate a line, but it comes first, so the true line overrides it. */
void counters_parse(const char *text, struct thread_counters *counters)
{
    for (const char *line = text, *end; (end = strchr(line, '\n')); line = end + 1) {
        if (STARTS(line, "se.exec_start"))
            counters->left_ns = last_number(line, end);
        else if (STARTS(line, "se.sum_exec_runtime"))
            counters->run_ns = last_number(line, end);
        else if (STARTS(line, "nr_voluntary_") || STARTS(line, "voluntary_ctxt"))
            counters->sleeps = (uint32_t)last_number(line, end);
        else if (STARTS(line, "nr_involuntary_") || STARTS(line, "nonvoluntary_ctxt"))
            counters->preemptions = (uint32_t)last_number(line, end);
        else if (STARTS(line, "prio "))
            counters->prio = (int16_t)last_number(line, end);
    }
}

bool thread_files_count(struct thread_files *files, enum thread_file file,
                        struct thread_counters *counters)
{
    const struct thread_counters none = {0, 0, 0, 0, PRIO_UNKNOWN};
    const char *text = thread_files_read(files, file);
    *counters = none;
    if (text && file == FILE_SCHEDSTAT)
        proc_number(text, &counters->run_ns);
    else if (text)
        counters_parse(text, counters);
    return text != NULL;
}

bool load_read(int fd, struct load *load)
{
    char text[96];
    uint64_t number;
    ssize_t size = pread(fd, text, sizeof text - 1, 0);
    text[size > 0 ? size : 0] = '\0';
    const char *slash = strchr(text, '/');
    if (!slash || !strchr(slash, ' '))
        return false;
    load->runnable = (unsigned)last_number(text, slash);
    proc_number(strchr(slash, ' ') + 1, &number);
    load->last_tid = (int32_t)number;
    return true;
}

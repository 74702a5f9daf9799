#include "linux/thread_counters.h"

#include "format/kinds.h"
#include "linux/proc.h"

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

static const char *read_file(struct thread_files *files, enum thread_file file, size_t *length)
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
    *length = (size_t)size;
    return text;
}

const char *thread_files_read(struct thread_files *files, enum thread_file file)
{
    size_t length;
    return read_file(files, file, &length);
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

static const struct {
    const char *text;
    size_t size;
} keys[] = {
#define KEY(text)              \
    {                          \
        text, sizeof(text) - 1 \
    }
    [KEY_LEFT] = KEY("se.exec_start"), [KEY_RUN] = KEY("se.sum_exec"),
    [KEY_SLEEPS] = KEY("nr_vol"),      [KEY_PREEMPTIONS] = KEY("nr_invol"),
    [KEY_PRIO] = KEY("prio "),         [KEY_MIGRATIONS] = KEY("se.nr_migrations "),
#undef KEY
};

static bool has_key(const char *line, enum sched_key key)
{
    return line[0] == keys[key].text[0] && memcmp(line, keys[key].text, keys[key].size) == 0;
}

/* A thread's name can imitate a line, but it comes first, so the true line overrides it. */
static bool find_lines(const char *text, size_t size, struct sched_lines *lines)
{
    unsigned found = 1U << KEY_MIGRATIONS;
    lines->begin[KEY_MIGRATIONS] = 0;
    for (const char *line = text, *end; (end = strchr(line, '\n')); line = end + 1) {
        for (enum sched_key key = 0; key < SCHED_KEYS; key++) {
            if (strncmp(line, keys[key].text, keys[key].size) == 0) {
                lines->begin[key] = size - (size_t)(line - text);
                lines->end[key] = size - (size_t)(end - text);
                found |= 1U << key;
            }
        }
    }
    return found == (1U << SCHED_KEYS) - 1;
}

static enum sched_key keys_in(const struct sched_lines *lines)
{
    return lines->begin[KEY_MIGRATIONS] ? SCHED_KEYS : KEY_MIGRATIONS;
}

static bool are_in_place(const char *text, size_t size, const struct sched_lines *lines)
{
    for (enum sched_key key = 0; key < keys_in(lines); key++)
        if (lines->begin[key] < keys[key].size || lines->begin[key] > size ||
            *(text + size - lines->end[key]) != '\n' ||
            !has_key(text + size - lines->begin[key], key))
            return false;
    return true;
}

bool sched_parse(const char *text, size_t size, struct sched_lines *lines,
                 struct thread_counters *counters)
{
    uint64_t values[SCHED_KEYS];
    if (!are_in_place(text, size, lines) && !find_lines(text, size, lines))
        return false;
    values[KEY_MIGRATIONS] = UINT32_MAX;
    for (enum sched_key key = 0; key < keys_in(lines); key++)
        values[key] = last_number(text + size - lines->begin[key], text + size - lines->end[key]);
    counters->left_ns = values[KEY_LEFT];
    counters->run_ns = values[KEY_RUN];
    counters->sleeps = (uint32_t)values[KEY_SLEEPS];
    counters->preemptions = (uint32_t)values[KEY_PREEMPTIONS];
    counters->cpus = (uint32_t)values[KEY_MIGRATIONS] + 1;
    counters->prio = (int16_t)values[KEY_PRIO];
    return true;
}

/* The two counts are the last lines, or nearly. */
bool status_parse(const char *text, size_t size, struct thread_counters *counters)
{
    static const char key[] = "nonvoluntary_ctxt_switches:\t";
    uint64_t preemptions;
    for (const char *end = text + size; (end = memrchr(text, '\n', (size_t)(end - text)));) {
        if (strncmp(end + 1, key, sizeof key - 1) == 0) {
            proc_number(end + sizeof key, &preemptions);
            counters->preemptions = (uint32_t)preemptions;
            counters->sleeps = (uint32_t)last_number(text, end);
            return true;
        }
    }
    return false;
}

bool thread_files_count(struct thread_files *files, enum thread_file file,
                        struct thread_counters *counters)
{
    static struct sched_lines lines;
    const struct thread_counters none = {0, 0, 0, 0, 0, PRIO_UNKNOWN};
    size_t size;
    const char *text = read_file(files, file, &size);
    *counters = none;
    if (!text)
        return false;
    if (file == FILE_SCHED)
        sched_parse(text, size, &lines, counters);
    else if (file == FILE_STATUS)
        status_parse(text, size, counters);
    else
        proc_number(text, &counters->run_ns);
    return true;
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

#include "recorder/switches/ftrace/control.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

struct text {
    char text[256];
};

static struct text get(const struct ftrace_control *control, const char *file)
{
    struct text value = {""};
    int fd = openat(control->directory, file, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return value;
    ssize_t size = read(fd, value.text, sizeof value.text - 1);
    value.text[size > 0 ? size : 0] = '\0';
    close(fd);
    return value;
}

bool ftrace_control_set(const struct ftrace_control *control, const char *file, const char *text)
{
    int fd = openat(control->directory, file, O_WRONLY | O_TRUNC | O_CLOEXEC);
    if (fd < 0)
        return false;
    bool written = !*text || write(fd, text, strlen(text)) > 0;
    int cause = errno;
    close(fd);
    errno = cause;
    return written;
}

uint64_t ftrace_control_count(const struct ftrace_control *control, int cpu, const char *key)
{
    char file[40];
    uint64_t count = 0;
    snprintf(file, sizeof file, "per_cpu/cpu%d/stats", cpu);
    proc_find_number(get(control, file).text, key, &count);
    return count;
}

/* A setting reads as "1", "[local] global" or "7 (expanded: 1408)". The last is a ring that will
 * grow on first use, which cannot be had back; the size that it would have grown to is kept. */
static void save(struct ftrace_control *control, const char *file)
{
    struct text value = get(control, file);
    const char *mark = strpbrk(value.text, "[:");
    const char *word = mark ? mark + 1 + (mark[1] == ' ') : value.text;
    control->saved[control->saved_count].file = file;
    snprintf(control->saved[control->saved_count++].text, sizeof control->saved->text, "%.*s",
             (int)strcspn(word, "]) \n"), word);
}

/* The restorer runs this after a fork from a threaded program, so it only makes system calls. A
 * recorder that was killed may not have closed all of its files yet, so some steps are retried. */
static void restore(const struct ftrace_control *control)
{
    enum {
        ATTEMPTS = 100
    };
    const struct timespec pause = clock_timespec(10 * NS_PER_MS);
    ftrace_control_set(control, "set_event", "");
    if (*control->instance) {
        close(control->directory);
        for (int i = 0; i < ATTEMPTS; i++, nanosleep(&pause, NULL))
            if (unlinkat(control->tracefs, control->instance, AT_REMOVEDIR) == 0 || errno != EBUSY)
                break;
        return;
    }
    if (control->takes_functions) {
        for (int i = 0; i < ATTEMPTS && !ftrace_control_set(control, "current_tracer", "nop"); i++)
            nanosleep(&pause, NULL);
        ftrace_control_set(control, "set_ftrace_filter", "");
    }
    ftrace_control_set(control, "trace", "");
    for (size_t i = 0; i < control->saved_count; i++)
        if (*control->saved[i].text)
            ftrace_control_set(control, control->saved[i].file, control->saved[i].text);
    close(control->directory);
}

static void restore_if_orphaned(void *context)
{
    const struct ftrace_control *control = context;
    helper_await_parents_death(&control->restorer);
    restore(control);
}

static bool start_restorer(struct ftrace_control *control)
{
    const int kept[] = {control->tracefs, control->directory, -1};
    return helper_start(&control->restorer, "stint-restore", kept, restore_if_orphaned, control);
}

static bool is_in_use(const struct ftrace_control *control, int cpus)
{
    bool holds_records = false;
    for (int cpu = 0; cpu < cpus; cpu++)
        holds_records |= ftrace_control_count(control, cpu, "entries:") != 0;
    return holds_records || flock(control->directory, LOCK_EX | LOCK_NB) != 0 ||
           strcmp(get(control, "current_tracer").text, "nop\n") != 0 ||
           *get(control, "set_event").text ||
           (control->takes_functions && (*get(control, "set_ftrace_filter").text != '#' ||
                                         *get(control, "set_graph_function").text != '#'));
}

/* The restorer comes first, since making an instance is slow enough for a kill to fall into. */
static bool take_instance(struct ftrace_control *control, struct error *error)
{
    snprintf(control->instance, sizeof control->instance, "instances/stint-%d", (int)getpid());
    if (!start_restorer(control) || mkdirat(control->tracefs, control->instance, 0700) != 0) {
        error_format_errno(error, "cannot make a tracing instance");
        helper_dismiss(&control->restorer);
        return false;
    }
    control->directory =
        openat(control->tracefs, control->instance, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return true;
}

static bool take_only_tracer(struct ftrace_control *control, int cpus, struct error *error)
{
    control->directory = openat(control->tracefs, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (is_in_use(control, cpus)) {
        close(control->directory);
        return error_set(error, "the kernel's one tracer is in use, or holds unread records");
    }
    save(control, "tracing_on");
    save(control, "tracing_enabled");
    save(control, "trace_clock");
    save(control, "buffer_size_kb");
    if (start_restorer(control))
        return true;
    error_format_errno(error, "cannot set the kernel's tracer up");
    close(control->directory);
    return false;
}

/* Switch records carry the names, so the kernel need not keep its own list of them, which is
 * two fifths of its work. The option is the instance's own since that has `options` (Linux 4.4),
 * but to clear it also stops the list for every event that anybody has enabled at that moment. */
static void spare_name_list(const struct ftrace_control *control)
{
    struct buffer events = {0};
    int fd = openat(control->tracefs, "instances", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *instances = fd < 0 ? NULL : fdopendir(fd);
    unsigned entries = 0; /* ours, "." and ".." */
    if (!instances)
        return;
    while (readdir(instances))
        entries++;
    closedir(instances);
    if (entries == 3 && faccessat(control->directory, "options", F_OK, 0) == 0 &&
        tracefs_read(control->tracefs, "set_event", &events) && !events.size)
        ftrace_control_set(control, "trace_options", "norecord-cmd");
    buffer_free(&events);
}

bool ftrace_control_take(struct ftrace_control *control, int tracefs, unsigned ring_kb, int cpus,
                         bool takes_functions, struct error *error)
{
    char size[16];
    memset(control, 0, sizeof *control);
    control->tracefs = tracefs;
    control->directory = -1;
    control->takes_functions = takes_functions;
    snprintf(size, sizeof size, "%u", ring_kb);
    bool has_instances = !takes_functions && faccessat(tracefs, "instances", F_OK, 0) == 0;
    if (!(has_instances ? take_instance(control, error) : take_only_tracer(control, cpus, error)))
        return false;
    if (!ftrace_control_set(control, "buffer_size_kb", size) ||
        !ftrace_control_set(control, "tracing_on", "1")) {
        error_format_errno(error, "cannot set the kernel's tracer up");
        ftrace_control_give_back(control);
        return false;
    }
    ftrace_control_set(control, "tracing_enabled", "1"); /* a second switch, until Linux 3.8 */
    /* "mono" came in Linux 3.17. Of the older clocks, only "global" agrees between CPUs. */
    control->clock_is_monotonic = ftrace_control_set(control, "trace_clock", "mono");
    if (!control->clock_is_monotonic)
        ftrace_control_set(control, "trace_clock", cpus > 1 ? "global" : "local");
    if (*control->instance)
        spare_name_list(control);
    return true;
}

bool ftrace_control_enable(const struct ftrace_control *control, const struct tracepoint *point,
                           struct error *error)
{
    char file[96];
    snprintf(file, sizeof file, "events/%s/filter", point->path);
    struct text filter = get(control, file);
    if (*filter.text && strcmp(filter.text, "none\n") != 0)
        return error_set(error, "somebody has set a filter on %s", point->path);
    snprintf(file, sizeof file, "events/%s/enable", point->path);
    return ftrace_control_set(control, file, "1") ||
           error_set_errno(error, "cannot enable %s", point->path);
}

void ftrace_control_switch(const struct ftrace_control *control, bool on)
{
    ftrace_control_set(control, "tracing_on", on ? "1" : "0");
}

void ftrace_control_give_back(struct ftrace_control *control)
{
    restore(control);
    helper_dismiss(&control->restorer);
}

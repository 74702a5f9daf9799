#include "recorder/preload/absences.h"

#include "base/memory.h"
#include "linux/maps.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>

/* A program that ends sooner than this may have been killed while it was being loaded. */
#define LOADING_LEAST_NS (100 * NS_PER_MS)
/* By this age the loader has mapped the library, and by the next the library has started. */
#define MAPPED_NS (2 * NS_PER_S)
#define STARTED_NS (30 * NS_PER_S)
/* The source of switches can tell of a process for this long after it has gone. */
#define GONE_KEPT_NS (3 * NS_PER_S)
#define SWEEP_PERIOD_NS NS_PER_S
#define NAMED_MOST 32

enum expectation {
    EXPECTS_NOTHING,
    EXPECTS_IF_UNMAPPED, /* it may be a copy of its parent, which starts only when it is called */
    EXPECTS_BY_NAME,     /* it has taken a new name, as exec gives it */
    EXPECTS_BY_NEWS,
};

struct process {
    int32_t pid;
    enum expectation expectation; /* why the library should start in it */
    enum absence absence;
    bool has_started;
    uint64_t since_ns, alive_ns; /* when that arose, and when the process was last seen alive */
    uint64_t gone_ns;            /* or 0 */
    char name[TASK_NAME_SIZE];
    char *path; /* of its program, or NULL */
};

static void free_process(void *process)
{
    free(((struct process *)process)->path);
    free(process);
}

static void expect(const struct absences *absences, struct process *process,
                   enum expectation expectation)
{
    process->expectation = expectation;
    process->since_ns = process->alive_ns = absences->recorder->now_ns;
    process->gone_ns = 0;
}

static struct process *process_of(struct absences *absences, int32_t pid)
{
    struct process *process = idmap_get(&absences->processes, (uint32_t)pid);
    if (!process) {
        idmap_put(&absences->processes, (uint32_t)pid, process = memory_new(1, sizeof *process));
        process->pid = pid;
        expect(absences, process, EXPECTS_IF_UNMAPPED);
    }
    return process;
}

/* The loader takes no library from the environment into a program that gains privileges. */
static bool is_privileged(const char *path)
{
    struct stat status;
    return path && stat(path, &status) == 0 &&
           (status.st_mode & (S_ISUID | S_ISGID) ||
            getxattr(path, "security.capability", NULL, 0) > 0);
}

static bool is_named(const struct absences *absences, const char *name)
{
    const char *names = (const char *)absences->named.bytes;
    for (size_t at = 0; at < absences->named.size; at += strlen(names + at) + 1)
        if (strcmp(names + at, name) == 0)
            return true;
    return false;
}

static void report(struct absences *absences, const struct process *process, enum absence absence)
{
    static const char *const reasons[ABSENCE_COUNT] = {
        [ABSENCE_UNKNOWN] = "the library did not start in it",
        [ABSENCE_STATIC] = "it is statically linked",
        [ABSENCE_OTHER_CPU] = "it is for another CPU or word size than its parent",
        [ABSENCE_NO_LIBRARY_FILE] = "it could not read the library's file",
        [ABSENCE_OPTED_OUT] = "LD_PRELOAD was taken out of its environment",
        [ABSENCE_NO_AREA] = "its descriptors were closed, and it may not open the recorder's",
        [ABSENCE_FORBIDDEN] = "its seccomp filter leaves the library no clock",
        [ABSENCE_PRIVILEGED] = "it is setuid or setgid, or has file capabilities",
        [ABSENCE_UNREAD_FILTER] = "it may be under a seccomp filter that the library has not read",
    };
    const char *slash = process->path ? strrchr(process->path, '/') : NULL;
    const char *reason = reasons[absence];
    char name[TASK_NAME_SIZE];
    snprintf(name, sizeof name, "%s",
             slash           ? slash + 1
             : process->path ? process->path
                             : process->name);
    for (char *equals; (equals = strchr(name, '='));)
        *equals = '?'; /* it is part of a fact's key */
    if (!is_named(absences, name) && absences->named_count >= NAMED_MOST) {
        strcpy(name, "others");
        reason = "they are too many to name";
    }
    if (is_named(absences, name))
        return;
    absences->named_count++;
    buffer_append(&absences->named, name, strlen(name) + 1);
    recorder_fact(absences->recorder, UNSEEN_FACT "%s=%s", name, reason);
    recorder_notice(absences->recorder, UNSEEN_NOTICE, name, reason);
}

void absences_take_news(struct absences *absences, int32_t pid, enum program_news news,
                        enum absence absence, const char *path)
{
    if (news == PROGRAM_KEPT_OUT)
        report(absences, &(struct process){.path = (char *)path}, absence);
    if (news == PROGRAM_KEPT_OUT || pid <= 0)
        return;
    struct process *process = process_of(absences, pid);
    if (news == PROGRAM_LEFT) {
        process->expectation = EXPECTS_NOTHING;
        report(absences, process, absence);
    } else if (news == PROGRAM_FAILED) {
        process->expectation = EXPECTS_NOTHING;
    } else if (news == PROGRAM_COMING || !process->has_started) {
        expect(absences, process, EXPECTS_BY_NEWS);
        process->absence = absence;
        free(process->path);
        process->path = memory_copy_text(path);
    }
}

void absences_take_start(struct absences *absences, int32_t pid, bool is_forked)
{
    struct process *process = process_of(absences, pid);
    /* The library is in a later program, which the static one has run. */
    if (!is_forked && process->expectation == EXPECTS_BY_NEWS && process->absence == ABSENCE_STATIC)
        report(absences, process, ABSENCE_STATIC);
    expect(absences, process, EXPECTS_NOTHING);
    process->has_started = true;
}

void absences_observe(struct absences *absences, const struct event *record)
{
    if (record->kind != KIND_THREAD || record->tid != record->as.thread.pid || record->tid <= 0 ||
        record->as.thread.program_pid || !(record->as.thread.flags & THREAD_TRACED))
        return;
    struct process *process = process_of(absences, record->tid);
    char name[TASK_NAME_SIZE];
    snprintf(name, sizeof name, "%.*s", (int)record->size, (const char *)record->data);
    if (*process->name && strcmp(name, process->name) != 0 && !process->has_started &&
        !process->path)
        expect(absences, process, EXPECTS_BY_NAME);
    memcpy(process->name, name, sizeof name);
}

static void look_for_library(void *is_found, const struct maps_line *line)
{
    *(bool *)is_found |= strstr(line->path, "/stint-preload") != NULL;
}

/* False if that cannot be told, as of another user's process or one that has just ended. */
static bool lacks_library(int32_t pid)
{
    bool is_found = false;
    struct proc_stat stat;
    return maps_each(pid, look_for_library, &is_found) && !is_found &&
           proc_read_stat(pid, pid, &stat) && stat.virtual_bytes;
}

/* Whether it is certain by now that the process runs, or ran, without the library. */
static bool is_absent(struct process *process, bool is_over, uint64_t now_ns)
{
    const uint64_t age_ns = process->alive_ns - process->since_ns;
    const bool is_mapped_by_now = age_ns >= (is_over ? LOADING_LEAST_NS : MAPPED_NS);
    if (process->expectation == EXPECTS_IF_UNMAPPED) {
        if (!is_mapped_by_now)
            return false;
        process->expectation = EXPECTS_NOTHING;
        return !process->gone_ns && lacks_library(process->pid);
    }
    if (!is_over && !is_mapped_by_now)
        return false;
    if (!process->absence && is_privileged(process->path))
        process->absence = ABSENCE_PRIVILEGED;
    if (process->absence || now_ns - process->since_ns >= STARTED_NS)
        return true;
    if (process->gone_ns)
        return process->expectation == EXPECTS_BY_NAME || is_mapped_by_now;
    return is_over && is_mapped_by_now && (age_ns >= MAPPED_NS || lacks_library(process->pid));
}

struct settling {
    struct absences *absences;
    uint64_t now_ns;
    bool is_final, sweeps;
};

static bool is_gone(const struct absences *absences, int32_t pid)
{
    const struct task *task = tasks_find(absences->recorder, pid);
    return (task && task->exited) || (kill(pid, 0) != 0 && errno == ESRCH);
}

/* A forked child that still has its parent's name runs its parent's program. */
static bool is_copy(const struct absences *absences, const struct process *process)
{
    const struct task *task = tasks_find(absences->recorder, process->pid);
    const struct process *parent =
        task ? idmap_get(&absences->processes, (uint32_t)task->parent_pid) : NULL;
    return parent && parent->has_started && strcmp(parent->name, process->name) == 0;
}

static int settle_process(void *value, void *context)
{
    const struct settling *settling = context;
    struct process *process = value;
    if (process->expectation == EXPECTS_IF_UNMAPPED && is_copy(settling->absences, process))
        process->expectation = EXPECTS_NOTHING;
    /* One that is found gone now may have written since its pages were read. */
    bool is_over = process->gone_ns || settling->is_final;
    if (!process->gone_ns && (process->expectation || settling->sweeps))
        *(is_gone(settling->absences, process->pid) ? &process->gone_ns : &process->alive_ns) =
            settling->now_ns;
    if (process->expectation && is_absent(process, is_over, settling->now_ns)) {
        process->expectation = EXPECTS_NOTHING;
        report(settling->absences, process, process->absence);
    }
    if (is_over && process->gone_ns)
        process->expectation = EXPECTS_NOTHING;
    if (!process->gone_ns || settling->now_ns < process->gone_ns + GONE_KEPT_NS)
        return 0;
    free_process(process);
    return 1;
}

void absences_settle(struct absences *absences, uint64_t now_ns, bool is_final)
{
    struct settling settling = {absences, now_ns, is_final,
                                now_ns >= absences->swept_ns + SWEEP_PERIOD_NS};
    if (settling.sweeps)
        absences->swept_ns = now_ns;
    idmap_remove_if(&absences->processes, settle_process, &settling);
}

void absences_free(struct absences *absences)
{
    idmap_free(&absences->processes, free_process);
    buffer_free(&absences->named);
}

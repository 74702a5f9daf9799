#include "recorder/preload/newcomers.h"

#include "base/clock.h"

#include <stdio.h>
#include <string.h>

struct newcomer {
    int32_t tid, pid, parent_tid, program_pid;
    struct moment started, named;
    char name[TASK_NAME_SIZE];
    bool has_ended;
};

/* Sources that see every switch also see every thread begin, change its name and end. */
static bool threads_can_be_missed(const struct recorder *recorder)
{
    const char *source = recorder->switch_source;
    return !source || strcmp(source, "poll") == 0 || strcmp(source, "mem") == 0;
}

static struct newcomer *find(const struct newcomers *newcomers, int32_t tid)
{
    uintptr_t place = (uintptr_t)idmap_get(&newcomers->places, (uint32_t)tid);
    return place ? (struct newcomer *)newcomers->waiting.bytes + place - 1 : NULL;
}

/* The library tells a new process's inherited name, and another source may already have seen a
 * later one. */
static void rename_task(struct recorder *recorder, struct task *task, const char *name, size_t size,
                        struct moment when)
{
    size_t length = strnlen(name, size);
    if (length != strlen(task->inherited_name) || memcmp(name, task->inherited_name, length) != 0)
        tasks_rename(recorder, task, name, size, when);
}

void newcomers_take(struct newcomers *newcomers, struct recorder *recorder,
                    const struct event *record)
{
    if (!threads_can_be_missed(recorder))
        return;
    const struct moment when = {record->time_ns, record->clock};
    struct task *task = tasks_find(recorder, record->tid);
    struct newcomer *waiting = find(newcomers, record->tid);
    if (record->kind == KIND_THREAD && waiting) {
        snprintf(waiting->name, sizeof waiting->name, "%.*s", (int)record->size,
                 (const char *)record->data);
        waiting->named = when;
    } else if (record->kind == KIND_THREAD && task) {
        rename_task(recorder, task, (const char *)record->data, record->size, when);
    } else if (record->kind == KIND_THREAD_START && !task && !waiting) {
        struct newcomer fresh = {record->tid, (int32_t)record->as.thread_start.pid,
                                 (int32_t)record->as.thread_start.parent_tid,
                                 (int32_t)record->as.thread_start.program_pid, when};
        buffer_append(&newcomers->waiting, &fresh, sizeof fresh);
        idmap_put(&newcomers->places, (uint32_t)record->tid,
                  (void *)(newcomers->waiting.size / sizeof fresh));
    }
}

static void end_listed(struct newcomers *newcomers, struct recorder *recorder, int32_t tid)
{
    /* Not the time of this step: the thread may have written its last records since. */
    const struct moment now = {clock_now_ns(), RAW_CLOCK_MONOTONIC};
    const struct task *task = tasks_find(recorder, tid);
    if (idmap_remove(&newcomers->listed, (uint32_t)tid) && task && !task->exited)
        tasks_exit(recorder, tid, now);
}

void newcomers_end(struct newcomers *newcomers, struct recorder *recorder, int32_t tid)
{
    struct newcomer *waiting = find(newcomers, tid);
    if (waiting)
        waiting->has_ended = true;
    else
        end_listed(newcomers, recorder, tid);
}

void newcomers_settle(struct newcomers *newcomers, struct recorder *recorder)
{
    const struct newcomer *all = (const struct newcomer *)newcomers->waiting.bytes;
    for (size_t i = 0; i < newcomers->waiting.size / sizeof *all; i++) {
        const struct newcomer *one = &all[i];
        struct task *task = tasks_find(recorder, one->tid);
        if (!task) {
            int32_t parent_tid = one->parent_tid > 0 ? one->parent_tid : recorder->program.pid;
            task = tasks_start(recorder, one->tid, one->pid, parent_tid, one->started);
            task->flags |= THREAD_TRACED;
            if (one->program_pid)
                tasks_join_program(recorder, task, one->program_pid, one->started);
            idmap_put(&newcomers->listed, (uint32_t)one->tid, newcomers);
        }
        if (*one->name)
            rename_task(recorder, task, one->name, sizeof one->name, one->named);
        if (one->has_ended)
            end_listed(newcomers, recorder, one->tid);
    }
    newcomers->waiting.size = 0;
    idmap_free(&newcomers->places, NULL);
}

void newcomers_free(struct newcomers *newcomers)
{
    buffer_free(&newcomers->waiting);
    idmap_free(&newcomers->places, NULL);
    idmap_free(&newcomers->listed, NULL);
}

/* Makes one program of the processes that LinuxThreads makes of its threads.
 *
 * The recorder and the solver keep to the kernel's view, since each of those processes has its own
 * folder in /proc and its own CPU clock. From here on, `pid` is that of the program's first thread.
 */
#include "base/idmap.h"
#include "resolve/stage.h"

struct linuxthread {
    int32_t program_pid;
    uint64_t start_ns;
};

struct linuxthreads {
    struct stage stage;
    struct idmap by_tid;
};

static struct linuxthread *find(const struct linuxthreads *threads, int32_t tid)
{
    return idmap_get(&threads->by_tid, (uint32_t)tid);
}

static void move_to_program(struct linuxthreads *threads, const struct event *event, int64_t *pid,
                            int64_t *program_pid)
{
    struct linuxthread *thread = find(threads, event->tid);
    if (*program_pid) {
        if (!thread)
            idmap_put(&threads->by_tid, (uint32_t)event->tid,
                      thread = g_new0(struct linuxthread, 1));
        thread->program_pid = (int32_t)*program_pid;
        if (event->kind == KIND_THREAD_START)
            thread->start_ns = event->time_ns;
    }
    if (thread && *pid)
        *pid = thread->program_pid;
    *program_pid = 0;
}

static void push(struct stage *stage, struct event *event)
{
    struct linuxthreads *threads = (struct linuxthreads *)stage;
    const struct linuxthread *known = find(threads, event->tid);
    if (event->kind == KIND_THREAD_START) {
        /* Of a thread that was gone before the recorder could look, only the preload library knows
         * the program. The recorder then repeats the library's start, with the same time. */
        if (known && known->start_ns != event->time_ns)
            g_free(idmap_remove(&threads->by_tid, (uint32_t)event->tid));
        move_to_program(threads, event, &event->as.thread_start.pid,
                        &event->as.thread_start.program_pid);
    } else if (event->kind == KIND_THREAD) {
        move_to_program(threads, event, &event->as.thread.pid, &event->as.thread.program_pid);
    } else if (known) {
        return; /* The program's mappings neither begin nor end with one of its threads. */
    }
    stage_pass(stage, event);
}

static void free_threads(struct stage *stage)
{
    idmap_free(&((struct linuxthreads *)stage)->by_tid, g_free);
}

const struct stage_type stage_linuxthreads = {
    .size = sizeof(struct linuxthreads),
    .kinds = (const uint8_t[]){KIND_THREAD, KIND_THREAD_START, KIND_NEW_SPACE, KIND_UNMAPPING, 0},
    .push = push,
    .free = free_threads,
};

/* Makes a WAIT_BEGIN and a WAIT_END of each wait on a futex that was found from outside, so that it
 * gets a name and is read like the waits that a program reports itself. */
#include "resolve/stage.h"

/* A BLOCKED_AT, and the sleep that it was in. */
struct seen_sleep {
    uint64_t since_ns;
    uint32_t stack;
};

struct futex_thread {
    uint64_t off_since_ns; /* when it last left a CPU; 0 while it runs, or if that is unknown */
    struct seen_sleep last, before;
    uint64_t futex;        /* of the wait that was begun here and is still open, or 0 */
    bool in_reported_wait; /* another source tells of this one, and tells more */
};

struct futexes {
    struct stage stage;
    bool has_begun_any;
    struct idmap threads; /* tid to struct futex_thread, for the traced and any seen waiting */
};

static struct futex_thread *find(const struct futexes *futexes, int64_t tid)
{
    return idmap_get(&futexes->threads, (uint32_t)tid);
}

static struct futex_thread *find_or_add(struct futexes *futexes, int32_t tid)
{
    struct futex_thread *thread = find(futexes, tid);
    if (!thread)
        idmap_put(&futexes->threads, (uint32_t)tid, thread = g_new0(struct futex_thread, 1));
    return thread;
}

static void end_wait(struct futexes *futexes, int64_t tid, uint64_t time_ns, int32_t waker_tid)
{
    struct futex_thread *thread = find(futexes, tid);
    if (!thread || !thread->futex)
        return;
    struct event end = event_make(KIND_WAIT_END, time_ns, CPU_NONE, (int32_t)tid);
    end.as.wait_end.lock = thread->futex;
    end.as.wait_end.waker_tid = waker_tid;
    thread->futex = 0;
    stage_pass(&futexes->stage, &end);
}

static void begin_wait(struct futexes *futexes, const struct event *seen)
{
    struct futex_thread *thread = find_or_add(futexes, seen->tid);
    if (thread->in_reported_wait || thread->futex == seen->as.futex_seen.lock)
        return;
    end_wait(futexes, seen->tid, seen->time_ns, 0);
    uint64_t since_ns = (seen->as.futex_seen.after_stop ? thread->before : thread->last).since_ns;
    struct event begin = event_make(KIND_WAIT_BEGIN, seen->time_ns, CPU_NONE, seen->tid);
    begin.as.wait_begin.lock = thread->futex = seen->as.futex_seen.lock;
    begin.as.wait_begin.type = seen->as.futex_seen.holder_tid ? LOCK_MUTEX : LOCK_FUTEX;
    begin.as.wait_begin.stack = thread->last.stack;
    begin.as.wait_begin.holder_tid = seen->as.futex_seen.holder_tid;
    begin.as.wait_begin.flags = seen->as.futex_seen.flags | LOCK_GLIMPSED;
    begin.as.wait_begin.age_ns = since_ns ? seen->time_ns - MIN(since_ns, seen->time_ns) : 0;
    if (!futexes->has_begun_any)
        catalog_set_fact(resolver_catalog(futexes->stage.resolver), "glimpsed_waits", "1");
    futexes->has_begun_any = true;
    stage_pass(&futexes->stage, &begin);
}

static void take_switch(struct futexes *futexes, const struct event *event)
{
    int64_t next_tid = event->as.sched_switch.next_tid;
    struct futex_thread *leaving = find(futexes, event->tid);
    struct futex_thread *coming = find(futexes, next_tid);
    if (leaving)
        leaving->off_since_ns = event->time_ns;
    if (coming) {
        coming->off_since_ns = 0;
        end_wait(futexes, next_tid, event->time_ns, 0);
    }
}

/* An end follows the event that shows it, so that readers see the whole sleep inside the wait. */
static void push(struct stage *stage, struct event *event)
{
    struct futexes *futexes = (struct futexes *)stage;
    const struct event taken = *event;
    if (event->kind == KIND_FUTEX_SEEN) {
        begin_wait(futexes, event);
        return;
    }
    if (event->kind == KIND_WAIT_BEGIN || event->kind == KIND_THREAD_EXIT)
        end_wait(futexes, event->tid, event->time_ns, 0);
    stage_pass(stage, event);
    if (taken.kind == KIND_SWITCH) {
        take_switch(futexes, &taken);
    } else if (taken.kind == KIND_WAKEUP) {
        end_wait(futexes, taken.as.wakeup.woken_tid, taken.time_ns,
                 taken.as.wakeup.flags & WAKEUP_FROM_IRQ ? 0 : taken.tid);
    } else if (taken.kind == KIND_BLOCKED_AT) {
        struct futex_thread *thread = find_or_add(futexes, taken.tid);
        thread->before = thread->last;
        thread->last =
            (struct seen_sleep){thread->off_since_ns, (uint32_t)taken.as.blocked_at.stack};
    } else if (taken.kind == KIND_THREAD_EXIT) {
        g_free(idmap_remove(&futexes->threads, (uint32_t)taken.tid));
    } else if (taken.kind != KIND_THREAD || taken.as.thread.flags & THREAD_TRACED) {
        struct futex_thread *thread = find_or_add(futexes, taken.tid);
        if (taken.kind != KIND_THREAD)
            thread->in_reported_wait = taken.kind == KIND_WAIT_BEGIN;
    }
}

static void free_futexes(struct stage *stage)
{
    idmap_free(&((struct futexes *)stage)->threads, g_free);
}

const struct stage_type stage_futexes = {
    .size = sizeof(struct futexes),
    .kinds = (const uint8_t[]){KIND_FUTEX_SEEN, KIND_BLOCKED_AT, KIND_SWITCH, KIND_WAKEUP,
                               KIND_THREAD, KIND_WAIT_BEGIN, KIND_WAIT_END, KIND_THREAD_EXIT, 0},
    .push = push,
    .free = free_futexes,
};

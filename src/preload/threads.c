/* The library's list of threads, and following each from its creation to its end. */
#include "preload/internal.h"

#include <errno.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#define THREADS_MOST 65536
#define HANDLE_HINT_BITS 12
#define KERNEL_NAME_SIZE 16
/* Other destructors may still unlock things, so ours lets them go first. libc runs four rounds. */
#define LAST_DESTRUCTOR_ROUND 3

PRELOAD_TLS struct preload_thread *preload_self;

static struct preload_thread *threads[THREADS_MOST];
static uint32_t thread_count, reusable_count, reuse_from;
static struct preload_thread *by_handle[1 << HANDLE_HINT_BITS];
static int32_t own_pid;

enum {
    KEY_NONE,
    KEY_COMING,
    KEY_READY
};
static uint32_t key_state;
static unsigned end_key;

uint32_t threads_count(void)
{
    uint32_t count = SHARED(thread_count);
    return count < THREADS_MOST ? count : THREADS_MOST;
}

struct preload_thread *threads_at(uint32_t index)
{
    return SHARED(threads[index]);
}

static struct preload_thread **hint_for(uintptr_t handle)
{
    return &by_handle[(uint32_t)(handle >> 4) * 0x9e3779b1U >> (32 - HANDLE_HINT_BITS)];
}

static void set_handle(struct preload_thread *thread, uintptr_t handle)
{
    SHARED(thread->handle) = handle;
    SHARED(*hint_for(handle)) = thread;
}

static bool has_handle(const struct preload_thread *thread, uintptr_t handle)
{
    return thread && SHARED(thread->handle) == handle;
}

struct preload_thread *threads_find_handle(uintptr_t handle)
{
    struct preload_thread *hinted = SHARED(*hint_for(handle));
    if (has_handle(hinted, handle))
        return hinted;
    for (uint32_t i = threads_count(); i-- > 0;)
        if (has_handle(threads_at(i), handle) && SHARED(threads_at(i)->life) == LIFE_RUNNING)
            return threads_at(i);
    return NULL;
}

static bool try_to_reuse(struct preload_thread *thread)
{
    uint32_t life = thread ? shared_read(&thread->life) : LIFE_RUNNING;
    int32_t tid = life == LIFE_ENDED ? thread->own_tid : 0;
    if (life < LIFE_ENDED || (tid && preload_syscall(SYS_tgkill, own_pid, tid, 0, 0) != -ESRCH) ||
        !shared_replace(&thread->life, life, LIFE_RESERVED))
        return false;
    if (tid && SHARED(thread->own_tid) != tid) { /* it has had another life since we looked */
        SHARED(thread->life) = life;
        return false;
    }
    shared_add(&reusable_count, (uint32_t)-1);
    thread->handle = 0;
    thread->tid = 0;
    thread->held_count = thread->held_beyond = thread->span_depth = 0;
    thread->waits_for = NULL;
    thread->stack_top = 0;
    return true;
}

static struct preload_thread *reserve(void)
{
    uint32_t count = threads_count();
    uint32_t at = SHARED(reuse_from);
    for (uint32_t tried = 0; tried < count && SHARED(reusable_count); tried++) {
        at = at + 1 < count ? at + 1 : 0;
        if (try_to_reuse(threads_at(at))) {
            SHARED(reuse_from) = at;
            return threads_at(at);
        }
    }
    at = count < THREADS_MOST ? shared_add(&thread_count, 1) - 1 : THREADS_MOST;
    struct preload_thread *thread = at < THREADS_MOST ? preload_map(sizeof *thread) : NULL;
    if (thread)
        SHARED(threads[at]) = thread;
    return thread;
}

static void retire(struct preload_thread *thread, enum thread_life life)
{
    shared_add(&reusable_count, 1);
    shared_publish(&thread->life, life);
}

static void put_name(struct preload_thread *thread)
{
    char name[KERNEL_NAME_SIZE + 1] = "";
    preload_syscall(SYS_prctl, PR_GET_NAME, (long)name, 0, 0);
    struct event event = preload_event(thread, KIND_THREAD);
    event_set_text(&event, name);
    preload_put_watched(thread, &event);
}

static void put_life(struct preload_thread *thread, uintptr_t handle, enum lock_change change)
{
    struct event event = preload_event(thread, KIND_LOCK_LIFE);
    event.as.lock_life.lock = handle;
    event.as.lock_life.change = change;
    event.as.lock_life.type = LOCK_JOIN;
    preload_put(thread, &event);
}

static void set_round(uintptr_t round)
{
    PRELOAD_REAL_NAMED(int (*)(unsigned, void *), "pthread_setspecific")(end_key, (void *)round);
}

static void on_thread_end(void *round)
{
    if ((uintptr_t)round < LAST_DESTRUCTOR_ROUND) {
        set_round((uintptr_t)round + 1);
        return;
    }
    struct preload_thread *thread = preload_enter(EVENTS_PRELOADED);
    if (!thread)
        return;
    locks_thread_ends(thread);
    put_name(thread);
    page_add_flags(thread->page, PAGE_ENDING);
    page_add_flags(thread->counts_page, PAGE_ENDING);
    retire(thread, LIFE_ENDED);
    preload_leave(thread);
}

/* Before glibc 2.34 a program may have no libpthread, or load it later. */
static void watch_for_end(void)
{
    if (shared_replace(&key_state, KEY_NONE, KEY_COMING)) {
        int (*create)(unsigned *, void (*)(void *)) = preload_find("pthread_key_create");
        bool created = create && create(&end_key, on_thread_end) == 0;
        shared_publish(&key_state, created ? KEY_READY : KEY_NONE);
    }
    if (shared_read(&key_state) == KEY_READY)
        set_round(1);
}

static bool ask_for_ids(struct preload_thread *thread)
{
    struct page *page = page_take(thread, PAGE_QUESTION);
    if (!page)
        return false;
    memcpy(page->as.question.pid_namespace, preload_process.pid_namespace, AREA_NAMESPACE_SIZE);
    page->as.question.tid = thread->own_tid;
    page->as.question.pid = own_pid;
    page_publish(page);
    for (uint64_t until_ns = 0; !shared_read(&page->used) && !system_is_out_of_patience(&until_ns);)
        system_pause();
    bool answered = shared_read(&page->used);
    if (answered && page->tid) {
        thread->tid = page->tid;
        preload_process.pid = page->pid;
    } else if (!answered) {
        SHARED(preload_process.area->stalled) = 1;
    }
    page_add_flags(page, PAGE_CLOSED);
    return thread->tid != 0;
}

static void take_counts_page(struct preload_thread *thread, bool first)
{
    struct page *page = thread->counts_page = page_take(thread, PAGE_COUNTS);
    thread->tallies = page ? page->as.tallies : thread->spare_tallies;
    memset(thread->tallies, 0, sizeof thread->spare_tallies);
    if (!page) {
        pages_note_loss(EVENTS_WAITS);
        return;
    }
    page->flags = first ? PAGE_NEW_IMAGE : 0;
    page_publish(page);
}

/* If it fails the thread stays busy, and so is never recorded. */
static bool begin(struct preload_thread *thread, bool first)
{
    thread->busy = 1;
    preload_self = thread;
    thread->page = NULL;
    thread->at = thread->end = NULL;
    thread->last_module = NULL;
    thread->maps_rest_until_ns = 0;
    thread->own_tid = (int32_t)preload_syscall(SYS_gettid, 0, 0, 0, 0);
    thread->tid = preload_process.in_namespace ? 0 : thread->own_tid;
    shared_publish(&thread->life, LIFE_RUNNING);
    if (preload_process.in_namespace && !ask_for_ids(thread)) {
        pages_note_loss(0);
        return false;
    }
    set_handle(thread, PRELOAD_REAL_NAMED(uintptr_t(*)(void), "pthread_self")());
    take_counts_page(thread, first);
    struct event event = preload_event(thread, KIND_THREAD_START);
    event.as.thread_start.pid = preload_process.pid;
    event.as.thread_start.parent_tid = thread->parent_tid;
    preload_put_watched(thread, &event);
    if (first) {
        put_name(thread);
        put_life(thread, 0, LOCK_ALL_GONE);
    }
    put_life(thread, thread->handle, LOCK_CREATED);
    watch_for_end();
    return true;
}

/* A forked child has only the thread that forked. */
static void forget_other_threads(void)
{
    reusable_count = 0;
    for (uint32_t i = 0; i < threads_count(); i++) {
        if (threads[i] && threads[i] != preload_self) {
            threads[i]->held_count = 0;
            retire(threads[i], LIFE_FREE);
        }
    }
}

struct preload_thread *threads_adopt_caller(bool first)
{
    if (first) {
        preload_process.pid = own_pid = (int32_t)preload_syscall(SYS_getpid, 0, 0, 0, 0);
        forget_other_threads();
    }
    struct preload_thread *thread = preload_self ? preload_self : reserve();
    if (!thread) {
        pages_note_loss(0);
        return NULL;
    }
    thread->parent_tid = thread->tid;
    if (!thread->parent_tid && !preload_process.in_namespace)
        thread->parent_tid = first ? (int32_t)preload_syscall(SYS_getppid, 0, 0, 0, 0) : own_pid;
    return begin(thread, first) ? thread : NULL;
}

/* Returns the thread's start function. */
static __attribute__((noinline)) void *begin_created(struct preload_thread *thread)
{
    void *start = thread->start;
    thread->stack_top = (uintptr_t)__builtin_frame_address(0);
    if (begin(thread, false))
        preload_leave(thread);
    return start;
}

/* These end in a jump, so no frame of theirs shows in the thread's stacks. */
static void *run_posix_thread(void *thread)
{
    void *argument = ((struct preload_thread *)thread)->argument;
    return ((void *(*)(void *))begin_created(thread))(argument);
}

static int run_c11_thread(void *thread)
{
    void *argument = ((struct preload_thread *)thread)->argument;
    return ((int (*)(void *))begin_created(thread))(argument);
}

/* NULL if the new thread is not to be recorded from its start. */
static struct preload_thread *prepare_child(void *start, void *argument)
{
    struct preload_thread *parent = preload_enter(EVENTS_PRELOADED);
    if (!parent)
        return NULL;
    struct preload_thread *child = reserve();
    if (child) {
        child->start = start;
        child->argument = argument;
        child->parent_tid = parent->tid;
    }
    preload_leave(parent);
    return child;
}

/* The child notes its own handle: by now it may have freed the place where libc stored it. */
static int finish_creating(struct preload_thread *child, int result)
{
    if (result != 0)
        retire(child, LIFE_FREE);
    return result;
}

PRELOAD_EXPORT int pthread_create(uintptr_t *handle, const void *attributes, void *start,
                                  void *argument)
{
    __typeof__(&pthread_create) real = PRELOAD_REAL(pthread_create);
    struct preload_thread *child = prepare_child(start, argument);
    if (!child)
        return real(handle, attributes, start, argument);
    return finish_creating(child, real(handle, attributes, run_posix_thread, child));
}

PRELOAD_EXPORT int thrd_create(uintptr_t *handle, void *start, void *argument)
{
    struct preload_thread *child = prepare_child(start, argument);
    if (!child)
        return PRELOAD_REAL(thrd_create)(handle, start, argument);
    return finish_creating(child, PRELOAD_REAL(thrd_create)(handle, run_c11_thread, child));
}

/* A name that another thread gives is read from /proc, or when the thread ends. */
PRELOAD_EXPORT int pthread_setname_np(uintptr_t handle, const char *name)
{
    int result = PRELOAD_REAL(pthread_setname_np)(handle, name);
    struct preload_thread *thread = preload_enter(EVENTS_PRELOADED);
    if (thread) {
        if (result == 0 && handle == thread->handle)
            put_name(thread);
        preload_leave(thread);
    }
    return result;
}

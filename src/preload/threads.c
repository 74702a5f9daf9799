/* The library's list of threads, and following each from its creation to its end. */
#include "preload/checks.h"
#include "preload/heap.h"
#include "preload/internal.h"

#include <errno.h>
#include <string.h>

#define KERNEL_NAME_SIZE 16
/* Other destructors may still unlock things, so ours lets them go first. libc runs four rounds. */
#define LAST_DESTRUCTOR_ROUND 3
/* Of the threads that ended last, so many are asked whether they are gone, to take their place. */
#define REUSE_TRIES 4

/* Threads are found by their handles in tables of rising size, each taken when the one before is
 * crowded. */
#define HANDLE_TABLES 8
#define HANDLE_TABLE_SIZE(table) (32U << 2 * (table))
#define HANDLE_PROBES 4
/* That of a program's one thread, until it has loaded libpthread. */
#define HANDLE_WITHOUT_PTHREADS 1

struct preload_thread preload_nobody = {.busy = 1};
#if PRELOAD_HAS_TLS
__thread struct preload_thread *preload_self __attribute__((tls_model("initial-exec")));
#endif

static struct shelf threads;
/* The last that became idle, as its index plus one, in the low half; `next_idle` has the others.
 * The high half counts changes, so that a list that has changed and changed back is noticed. */
static uint32_t idle_list;
static struct preload_thread **handle_tables[HANDLE_TABLES];
static uintptr_t (*real_pthread_self)(void);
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
    return SHARED(threads.count);
}

struct preload_thread *threads_at(uint32_t index)
{
    return shelf_at(&threads, sizeof(struct preload_thread), index);
}

/* Handles. */

static uintptr_t no_handle(void)
{
    return 0;
}

static void find_pthread_self(void)
{
    void *found = preload_find("pthread_self");
    SHARED(real_pthread_self) = found ? found : (void *)no_handle;
}

uintptr_t threads_own_handle(void)
{
    if (UNLIKELY(!SHARED(real_pthread_self)))
        find_pthread_self();
    uintptr_t handle = real_pthread_self();
    return handle ? handle : HANDLE_WITHOUT_PTHREADS;
}

static struct preload_thread **handle_place(unsigned table, unsigned probe, uintptr_t handle)
{
    uint32_t hash = (uint32_t)((uint64_t)handle >> 32 ^ handle) * 0x9e3779b1U;
    return &handle_tables[table][((hash ^ hash >> 15) + probe) % HANDLE_TABLE_SIZE(table)];
}

/* The place of the thread with this handle, which is put in `*thread`; or NULL. */
static struct preload_thread **find_place(uintptr_t handle, struct preload_thread **thread)
{
    for (unsigned table = 0; table < HANDLE_TABLES && SHARED(handle_tables[table]); table++)
        for (unsigned probe = 0; probe < HANDLE_PROBES; probe++) {
            struct preload_thread **place = handle_place(table, probe, handle);
            if ((*thread = SHARED(*place)) && SHARED((*thread)->handle) == handle)
                return place;
        }
    return NULL;
}

struct preload_thread *threads_find_handle(uintptr_t handle)
{
    struct preload_thread *thread;
    return find_place(handle, &thread) ? thread : NULL;
}

/* libc gives an ended thread's handle out again, and then the new thread takes its place. */
static void set_handle(struct preload_thread *thread, uintptr_t handle)
{
    struct preload_thread *old;
    struct preload_thread **place = find_place(handle, &old);
    SHARED(thread->handle) = handle;
    if (place && shared_replace_pointer(place, old, thread)) {
        shared_replace(&old->life, LIFE_ENDED, LIFE_FREE);
        return;
    }
    for (unsigned table = 0; table < HANDLE_TABLES; table++) {
        if (!memory_take_once(&handle_tables[table], HANDLE_TABLE_SIZE(table) * sizeof(void *)))
            return;
        for (unsigned probe = 0; probe < HANDLE_PROBES; probe++)
            if (shared_replace_pointer(handle_place(table, probe, handle), NULL, thread))
                return;
    }
}

static void drop_handle(struct preload_thread *thread)
{
    struct preload_thread *found;
    struct preload_thread **place = thread->handle ? find_place(thread->handle, &found) : NULL;
    if (place)
        shared_replace_pointer(place, thread, NULL);
    SHARED(thread->handle) = 0;
}

#if !PRELOAD_HAS_TLS
struct preload_thread *threads_find_caller(void)
{
    if (!SHARED(handle_tables[0]))
        return NULL;
    const uintptr_t handle = threads_own_handle();
    struct preload_thread *thread = threads_find_handle(handle);
    if (LIKELY(thread && SHARED(thread->life) == LIFE_RUNNING && SHARED(thread->handle) == handle))
        return thread;
    /* The caller is ending, or has just been given a handle, or has an ended thread's. */
    if (!thread)
        thread = threads_find_handle(HANDLE_WITHOUT_PTHREADS);
    if (!thread || SHARED(thread->own_tid) != system_tid())
        return NULL;
    if (thread->handle != handle) {
        drop_handle(thread);
        set_handle(thread, handle);
    }
    return thread;
}
#endif

/* Using one again. */

static void retire(struct preload_thread *thread, enum thread_life life)
{
    uint32_t list;
    shared_publish(&thread->life, life);
    do {
        list = SHARED(idle_list);
        SHARED(thread->next_idle) = list & 0xffff;
    } while (!shared_replace(&idle_list, list, (list | 0xffff) + 1 + thread->index + 1));
}

static struct preload_thread *take_idle(void)
{
    for (uint32_t list; (list = shared_read(&idle_list)) & 0xffff;) {
        struct preload_thread *thread = threads_at((list & 0xffff) - 1);
        if (shared_replace(&idle_list, list, (list | 0xffff) + 1 + SHARED(thread->next_idle)))
            return thread;
    }
    return NULL;
}

static bool is_gone(const struct preload_thread *thread)
{
    return thread->life == LIFE_FREE || system_call(CALL_TKILL, thread->own_tid, 0, 0) == -ESRCH;
}

static struct preload_thread *take_gone(void)
{
    struct preload_thread *lingering[REUSE_TRIES];
    struct preload_thread *thread = NULL;
    unsigned count = 0;
    while (count < REUSE_TRIES && (thread = take_idle()) && !is_gone(thread)) {
        lingering[count++] = thread;
        thread = NULL;
    }
    for (unsigned i = 0; i < count; i++)
        retire(lingering[i], LIFE_ENDED);
    return thread;
}

static struct preload_thread *reserve(void)
{
    uint32_t index;
    struct preload_thread *thread = take_gone();
    if (thread) {
        drop_handle(thread);
        SHARED(thread->life) = LIFE_RESERVED;
        thread->tid = 0;
        thread->held_count = thread->held_beyond = thread->span_depth = thread->walks = 0;
        thread->heap_nesting = 0;
        thread->waits_for = NULL;
        leaks_note_old_stack(thread->stack_top);
        thread->stack_top = thread->readable_low = thread->readable_high = 0;
    } else if ((thread = shelf_add(&threads, sizeof *thread, &index))) {
        thread->index = index;
        thread->held = thread->first_held;
        thread->held_room = HELD_FIRST;
        thread->tallies = locks_no_tallies;
    }
    return thread;
}

/* Beginning and ending. */

void threads_put_name(struct preload_thread *thread)
{
    char name[KERNEL_NAME_SIZE + 1] = "";
    if (system_call(CALL_GET_NAME, (long)name, 0, 0) != 0)
        return;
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
    checks_thread_ends(thread);
    threads_put_name(thread);
    struct event event = preload_event(thread, KIND_THREAD_EXIT);
    preload_put_watched(thread, &event);
    preload_leave(thread);
#if PRELOAD_HAS_TLS
    /* Where nobody may ask whether it is gone, it lets go now, and its last steps are not seen. */
    if (!system_allows(CALL_TKILL))
        preload_self = &preload_nobody;
#endif
    retire(thread, preload_own_thread() == thread ? LIFE_ENDED : LIFE_FREE);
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

/* The link reads "PID/task/TID". The program may have closed it. */
static bool read_ids(struct preload_thread *thread)
{
    char text[32] = "";
    const char *at = text;
    const int link = (int)preload_process.area->thread_link;
    if (!link || system_read_link(link, "", text, sizeof text - 1) <= 0)
        return false;
    const int32_t pid = (int32_t)text_take_number(&at, "/task/");
    thread->tid = (int32_t)text_take_number(&at, "");
    if (thread->tid)
        preload_process.pid = pid;
    return thread->tid != 0;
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
    for (uint64_t until_ns = 0; !shared_read(&page->used) && system_wait_a_little(&until_ns);)
        ;
    bool answered = shared_read(&page->used);
    if (answered && page->tid) {
        thread->tid = page->tid;
        preload_process.pid = page->pid;
    } else if (!answered) {
        SHARED(preload_process.area->shortage) = SHORTAGE_TOTAL;
    }
    page_add_flags(page, PAGE_CLOSED);
    return thread->tid != 0;
}

/* If it fails the thread stays busy, and so is never recorded. */
static bool begin(struct preload_thread *thread, unsigned page_flags)
{
    thread->busy = 1;
#if PRELOAD_HAS_TLS
    preload_self = thread;
#endif
    thread->own_tid = system_tid();
    thread->tid = preload_process.in_namespace ? 0 : thread->own_tid;
    shared_publish(&thread->life, LIFE_RUNNING);
    set_handle(thread, threads_own_handle());
    if (!thread->own_tid ||
        (preload_process.in_namespace && !read_ids(thread) && !ask_for_ids(thread))) {
        pages_note_loss(0);
        return false;
    }
    if (page_flags || thread->clock != preload_process.clock) {
        thread->clock = preload_process.clock;
        pages_turn(thread, page_flags);
    }
    if (thread->page)
        thread->page->last_tid = thread->tid;
    struct event event = preload_event(thread, KIND_THREAD_START);
    event.as.thread_start.pid = preload_process.pid;
    if (preload_process.has_linuxthreads && thread->tid != preload_process.pid) {
        event.as.thread_start.pid = thread->tid;
        event.as.thread_start.program_pid = preload_process.pid;
    }
    event.as.thread_start.parent_tid = thread->parent_tid;
    preload_put_watched(thread, &event);
    if (page_flags) {
        threads_put_name(thread);
        put_life(thread, 0, LOCK_ALL_GONE);
    }
    put_life(thread, thread->handle, LOCK_CREATED);
    locks_report_counts(thread); /* those that the last thread made as it was ending */
    checks_thread_begins(thread, page_flags);
    watch_for_end();
    return true;
}

/* A forked child has only the thread that forked. */
static void forget_other_threads(void)
{
    idle_list = 0;
    for (uint32_t i = 0; i < threads_count(); i++) {
        struct preload_thread *thread = threads_at(i);
        pages_forget(thread);
        if (thread != preload_own_thread()) {
            thread->index = i;
            thread->held = thread->first_held;
            thread->held_room = HELD_FIRST;
            thread->held_count = 0;
            retire(thread, LIFE_FREE);
        }
    }
}

struct preload_thread *threads_adopt_caller(unsigned page_flags)
{
    if (page_flags) {
        long pid = system_call(CALL_GETPID, 0, 0, 0);
        preload_process.pid = own_pid = pid > 0 ? (int32_t)pid : system_tid();
        forget_other_threads();
    }
    struct preload_thread *thread = preload_own_thread() ? preload_own_thread() : reserve();
    if (!thread) {
        pages_note_loss(0);
        return NULL;
    }
    thread->parent_tid = thread->tid;
    if (!thread->parent_tid && !preload_process.in_namespace)
        thread->parent_tid = page_flags ? (int32_t)system_call(CALL_GETPPID, 0, 0, 0) : own_pid;
    return begin(thread, page_flags) ? thread : NULL;
}

/* Returns the thread's start function. */
static __attribute__((noinline)) void *begin_created(struct preload_thread *thread)
{
    void *start = thread->start;
    thread->stack_top = (uintptr_t)__builtin_frame_address(0);
    if (begin(thread, 0))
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
static struct preload_thread *prepare_child(const void *attributes, void *start, void *argument)
{
    if (SHARED(real_pthread_self) == no_handle) /* a plug-in has brought libpthread along */
        find_pthread_self();
    struct preload_thread *parent = preload_enter(EVENTS_PRELOADED);
    if (!parent)
        return NULL;
    struct preload_thread *child = reserve();
    if (child) {
        child->start = start;
        child->argument = argument;
        child->parent_tid = parent->tid;
        checks_thread_comes(parent, child, attributes);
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
    struct preload_thread *child = prepare_child(attributes, start, argument);
    if (!child)
        return real(handle, attributes, start, argument);
    return finish_creating(child, real(handle, attributes, run_posix_thread, child));
}

PRELOAD_EXPORT int thrd_create(uintptr_t *handle, void *start, void *argument)
{
    struct preload_thread *child = prepare_child(NULL, start, argument);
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
            threads_put_name(thread);
        preload_leave(thread);
    }
    return result;
}

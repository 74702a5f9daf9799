/* The core of the preload library, for the files that interpose functions.
 *
 *     PRELOAD_EXPORT void *valloc(size_t size)
 *     {
 *         void *block = PRELOAD_REAL(valloc)(size);
 *         struct preload_thread *thread = preload_enter(EVENTS_HEAP);
 *         if (thread) {
 *             uint32_t stack = preload_stack(thread, PRELOAD_SITE());
 *             struct event event = preload_event(thread, KIND_ALLOC);
 *             ...
 *             preload_put(thread, &event);
 *             preload_leave(thread);
 *         }
 *         return block;
 *     }
 *
 * One file serves glibc, musl and uClibc, because it is linked with none of them. So code here may
 * call only bytes.c, system.h and what it looks up with preload_find(). Nothing here prints,
 * allocates from the heap, changes errno or is a cancellation point. */
#ifndef STINT_PRELOAD_PRELOAD_H
#define STINT_PRELOAD_PRELOAD_H

#include "base/atomic.h"
#include "base/cycles.h"
#include "format/area.h"

#pragma GCC visibility push(hidden)

#define PRELOAD_EXPORT __attribute__((visibility("default")))
#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

/* In an exported function: where the program called it. */
#define PRELOAD_SITE() ((uintptr_t)__builtin_return_address(0))

/* The most data that one record can have. */
#define PRELOAD_DATA_MOST 2048

/* A thread has room to list so many locks that it holds; at first, and once it has needed more. */
#define HELD_FIRST 4
#define HELD_MOST 64

struct held_lock {
    void *lock; /* NULL if another thread unlocked it */
    uintptr_t site;
    uint8_t type, flags, slot;
    uint8_t mark;   /* enum lock_mark */
    bool suspended; /* given up for a wait on a condition */
};

/* One executable segment of the program or a library. */
struct module {
    uintptr_t start, end;
    uintptr_t eh_frame_header;
    uintptr_t exidx, exidx_size;
    uint32_t epoch; /* in which it was seen and reported */
    bool is_ours;
};

/* All that the library keeps for a thread. These are never unmapped, so one thread may look at
 * another's. Once its thread is gone, one passes to a new thread, with its pages and caches. */
struct preload_thread {
    uint32_t busy;        /* it is inside the library, so what it calls is not recorded */
    int32_t tid;          /* as the recorder knows it */
    uint8_t clock;        /* enum raw_clock */
    uint8_t heap_nesting; /* enum heap_nesting */
    bool has_had_page;
    uint8_t *at, *end; /* the room left in `page` */
    struct page *page;
    struct lock_tally *tallies; /* in `counts`; while that is NULL, ones that match no lock */
    struct held_lock *held;
    uint32_t held_count, held_room;
    uint32_t held_beyond; /* those that `held` had no room for */
    uint32_t span_depth;
    void *waits_for;
    struct coder coder;
    bool is_slot_filled[BLOCK_SLOTS]; /* in `page`, with the tally of the same number */
    struct held_lock first_held[HELD_FIRST];
    struct lock_counts *counts;
    struct lock_tally spare_tally; /* for when there is no page to be had */

    struct open_calls *calls;
    struct checker *checker; /* only in the checkers' library */
    struct deferred_operations *deferred;
    struct stack_memos *memos;
    uint32_t walks;
    uintptr_t stack_top;                   /* a walk that gets this far is whole */
    uintptr_t readable_low, readable_high; /* the part of its stack that is known to be there */
    struct module last_module;
    uint64_t search_rest_until_ns; /* it does not search for an unknown module before then */

    uint32_t life; /* enum thread_life */
    uint32_t index, next_idle;
    int32_t own_tid, parent_tid;
    uintptr_t handle; /* its pthread_t */
    void *start, *argument;
} __attribute__((aligned(64)));

/* The classes for which the library follows every block of the heap. */
#define EVENTS_OF_BLOCKS (EVENTS_HEAP | PRELOAD_CHECKED)
#ifdef PRELOAD_CHECKS
#define PRELOAD_CHECKED EVENTS_CHECKS
#else
#define PRELOAD_CHECKED 0
#endif

/* In `classes`, beside the enum event_class bits. */
#define PRELOAD_STARTED (1U << 31)

/* A page of its own, which the kernel zeroes in a forked child where it can. */
extern union preload_switch {
    uint32_t classes; /* what is being recorded; 0 until the library has started in this process */
    char page[4096];
} preload_switch;

extern struct preload_process {
    struct area *area;
    uint32_t classes;  /* that were being recorded when the program began */
    uint8_t clock;     /* enum raw_clock, for new threads */
    int32_t pid;       /* as the recorder knows it */
    bool in_namespace; /* its own ids are not the recorder's */
    bool has_linuxthreads;
    char pid_namespace[AREA_NAMESPACE_SIZE];
    uint32_t own_epoch; /* rises when addresses or stack ids change their meaning */
} preload_process;

/* The C libraries of 32-bit systems may have no thread-local storage (uClibc with LinuxThreads, and
 * Android's before 10), and their loaders refuse a library that has any. There a thread is looked
 * up by its pthread_t. */
#define PRELOAD_HAS_TLS (__SIZEOF_POINTER__ == 8)

#if PRELOAD_HAS_TLS
extern __thread __attribute__((tls_model("initial-exec"))) struct preload_thread *preload_self;
#else
struct preload_thread *threads_find_caller(void);
#endif

/* NULL until the library has met the calling thread. */
static inline struct preload_thread *preload_own_thread(void)
{
#if PRELOAD_HAS_TLS
    return preload_self;
#else
    return threads_find_caller();
#endif
}

/* Stands for any thread that is not recorded. It is always busy. */
extern struct preload_thread preload_nobody;

struct preload_thread *preload_enter_slowly(unsigned classes);

/* Returns the calling thread, marked busy; or NULL if none of the classes is being recorded, or the
 * thread is busy already. Leave before calling anything that can block or run the program's code.
 */
static inline struct preload_thread *preload_enter(unsigned classes)
{
    uint32_t recorded = SHARED(preload_switch.classes);
    if (!(recorded & classes))
        return LIKELY(recorded) ? NULL : preload_enter_slowly(classes);
    struct preload_thread *thread = preload_own_thread();
    if (UNLIKELY(!thread))
        return preload_enter_slowly(classes);
    if (UNLIKELY(thread->busy))
        return NULL;
    thread->busy = 1;
    __asm__ volatile("" ::: "memory"); /* for signal handlers */
    return thread;
}

static inline void preload_leave(struct preload_thread *thread)
{
    __asm__ volatile("" ::: "memory");
    thread->busy = 0;
}

/* Whether the classes are known not to be recorded: a test that needs no stack frame. */
static inline bool preload_ignores(unsigned classes)
{
    return (SHARED(preload_switch.classes) & (classes | PRELOAD_STARTED)) == PRELOAD_STARTED;
}

uint64_t preload_monotonic_ns(void);

static inline uint64_t preload_now(const struct preload_thread *thread)
{
    return CYCLES_KIND && thread->clock == RAW_CLOCK_CYCLES ? cycles_now() : preload_monotonic_ns();
}

/* An event of this thread, timed now. Get any stack first, so that its definition is earlier. */
struct event preload_event(const struct preload_thread *thread, enum kind kind);

/* Writes a record of this thread; false if the buffer is full, and it was counted as lost. Only
 * where every lock operation, allocation or call was asked for does it first wait for room. */
bool preload_put(struct preload_thread *thread, const struct event *event);

/* The same, for a record that the recorder must see for itself: one that can trigger the flight
 * recorder, or is about threads or mappings. Other records may pass through it undecoded. */
bool preload_put_watched(struct preload_thread *thread, const struct event *event);

/* For a record that was written by hand at `thread->at`, in step with `thread->coder`. */
static inline void preload_commit(struct preload_thread *thread, uint8_t *end)
{
    thread->at = end;
    shared_publish(&thread->page->used, (uint32_t)(end - thread->page->as.records));
}

/* The id, for a field of type S, of the caller's stack from `site` outwards; 0 if it was lost. */
uint32_t preload_stack(struct preload_thread *thread, uintptr_t site);

/* Call it before an address first goes into a field of type P, so that the host knows the module.
 */
void preload_note_code(struct preload_thread *thread, uintptr_t address);

/* The function or variable that the program would have had without this library, in its default
 * version; or NULL. It does not allocate, and works before any constructor has run. */
void *preload_find(const char *name);

/* The same, remembered in `*found`. In place of NULL it gives a function that returns ENOSYS. */
void *preload_find_once(void **found, const char *name);

#define PRELOAD_REAL_BY(find_once, type, name)                   \
    __extension__({                                              \
        static void *found;                                      \
        void *known = SHARED(found);                             \
        (type)(LIKELY(known) ? known : find_once(&found, name)); \
    })
#define PRELOAD_REAL_NAMED(type, name) PRELOAD_REAL_BY(preload_find_once, type, name)
#define PRELOAD_REAL(function) PRELOAD_REAL_NAMED(__typeof__(&function), #function)

#pragma GCC visibility pop

#endif

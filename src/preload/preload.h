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
 * call only what all three export with one meaning (syscall, the mem* and str* functions), or what
 * it looks up with preload_find(). Nothing here prints,
 * allocates from the heap, changes errno or is a cancellation point. */
#ifndef STINT_PRELOAD_PRELOAD_H
#define STINT_PRELOAD_PRELOAD_H

#include "base/atomic.h"
#include "base/cycles.h"
#include "format/area.h"

#pragma GCC visibility push(hidden)

#define PRELOAD_EXPORT __attribute__((visibility("default")))
#define PRELOAD_TLS __thread __attribute__((tls_model("initial-exec")))
#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

/* In an exported function: where the program called it. */
#define PRELOAD_SITE() ((uintptr_t)__builtin_return_address(0))

/* The most data that one record can have. */
#define PRELOAD_DATA_MOST 2048

#define HELD_MOST 64

struct held_lock {
    void *lock; /* NULL if another thread unlocked it */
    uintptr_t site;
    uint8_t type, flags, slot;
    uint8_t mark;   /* enum lock_mark */
    bool suspended; /* given up for a wait on a condition */
};

/* These are never unmapped, so one thread may look at another's. They are used again once their
 * thread is gone; keep anything else that a thread needs in a PRELOAD_TLS variable. */
struct preload_thread {
    uint32_t busy;     /* it is inside the library, so what it calls is not recorded */
    int32_t tid;       /* as the recorder knows it */
    uint8_t *at, *end; /* the room left in `page` */
    struct page *page;
    uint32_t page_sequence;
    struct lock_tally *tallies;
    struct coder coder;

    uint32_t held_count, held_beyond; /* the second counts those that `held` had no room for */
    struct held_lock held[HELD_MOST];
    void *waits_for;
    uint32_t span_depth;

    struct stack_cache *stack_cache;
    uintptr_t stack_top; /* a walk that gets this far is whole */
    const struct module *last_module;
    uint64_t maps_rest_until_ns; /* it does not read /proc/self/maps before then */

    uint32_t life; /* enum thread_life */
    int32_t own_tid, parent_tid;
    uintptr_t handle; /* its pthread_t */
    void *start, *argument;
    struct page *counts_page;
    struct lock_tally spare_tallies[BLOCK_SLOTS]; /* for when there is no page to be had */
};

/* In `classes`, beside the enum event_class bits. */
#define PRELOAD_STARTED (1U << 31)

/* A page of its own, which the kernel zeroes in a forked child where it can. */
extern union preload_switch {
    uint32_t classes; /* what is being recorded; 0 until the library has started in this process */
    char page[4096];
} preload_switch;

extern struct preload_process {
    struct area *area;
    uint8_t clock;     /* enum raw_clock */
    int32_t pid;       /* as the recorder knows it */
    bool in_namespace; /* its own ids are not the recorder's */
    char pid_namespace[AREA_NAMESPACE_SIZE];
    uint32_t own_epoch; /* rises when addresses or stack ids change their meaning */
} preload_process;

extern PRELOAD_TLS struct preload_thread *preload_self;

struct preload_thread *preload_enter_slowly(unsigned classes);

/* Returns the calling thread, marked busy; or NULL if none of the classes is being recorded, or the
 * thread is busy already. Leave before calling anything that can block or run the program's code.
 */
static inline struct preload_thread *preload_enter(unsigned classes)
{
    uint32_t recorded = SHARED(preload_switch.classes);
    if (!(recorded & classes))
        return LIKELY(recorded) ? NULL : preload_enter_slowly(classes);
    struct preload_thread *thread = preload_self;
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

static inline uint64_t preload_now(void)
{
    return CYCLES_KIND && preload_process.clock == RAW_CLOCK_CYCLES ? cycles_now()
                                                                    : preload_monotonic_ns();
}

/* An event of this thread, timed now. Get any stack first, so that its definition is earlier. */
static inline struct event preload_event(const struct preload_thread *thread, enum kind kind)
{
    struct event event = event_make(kind, preload_now(), CPU_NONE, thread->tid);
    event.clock = preload_process.clock;
    return event;
}

/* Writes a record of this thread. If every page is full it waits for the recorder, but not for one
 * that has stopped: then the record is counted as lost, and the result is false. */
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

#define PRELOAD_REAL_NAMED(type, name)                                   \
    __extension__({                                                      \
        static void *found;                                              \
        void *known = SHARED(found);                                     \
        (type)(LIKELY(known) ? known : preload_find_once(&found, name)); \
    })
#define PRELOAD_REAL(function) PRELOAD_REAL_NAMED(__typeof__(&function), #function)

/* The value of an environment variable; empty if it is not set. */
const char *preload_variable(const char *name);

/* Takes the next of the decimal numbers that colons separate; 0 if there is none. */
uint64_t preload_read_number(const char **at);

/* A system call that leaves errno alone, and returns a failure as its negative. */
long preload_syscall(long number, long a, long b, long c, long d);

/* Zeroed private memory that costs nothing until it is touched, or NULL. */
void *preload_map(size_t size);

#pragma GCC visibility pop

#endif

/* Each thread's stack of open calls, which both kinds of hook keep: those of -finstrument-functions
 * (hooks.c), and those of patched functions (returns.c).
 *
 * The program never depends on it, so it can only be wrong about times. Calls are told apart by
 * their stack pointers. Those that a thread leaves for another stack are parked, and go on in
 * whichever thread comes back to them. */
#ifndef STINT_PRELOAD_CALLS_CALLS_H
#define STINT_PRELOAD_CALLS_CALLS_H

#include "preload/internal.h"
#include "preload/quick.h"

#pragma GCC visibility push(hidden)

/* Stack pointers that are further apart may be on different stacks. */
#define NEAR_BYTES 4096
/* So much of its arguments a function may take off the stack as it returns. */
#ifdef __i386__
#define POPPED_BYTES_MOST 256
#else
#define POPPED_BYTES_MOST 0
#endif

/* In `busy`. A call that comes then is a signal handler's, and is written afterwards. */
#define BUSY_WITH_CALLS 0x100

/* What lies before a patched function's copied instructions. */
struct patched {
    uint64_t deadline_ns;
    const char *name; /* only with a deadline */
    uintptr_t function;
    uintptr_t copy;  /* where to go on */
    uint32_t family; /* see plan_family() */
    uint16_t slot_bytes, copy_bytes;
    uintptr_t glue;
} __attribute__((aligned(8)));

struct call {
    uintptr_t function;
    uintptr_t returns_to; /* for an inlined function, that of the one around it */
    uintptr_t hook_site;  /* 0 if it is patched */
    uintptr_t sp;         /* if it is patched, its caller's; else its own */
    const struct patched *patched;
};

struct open_call {
    struct call call;
    uint64_t begin_ticks;
    uint64_t begin_ns; /* only with a least duration */
    uint32_t family;
    uint32_t span_level; /* if it has a deadline, its span's depth plus one */
    bool starts_stack, is_resumed;
};

struct open_calls {
    uint32_t count, room;
    uint32_t written; /* so many of them, from the outermost, are in the trace */
    uint32_t beyond;  /* more that there was no room for */
    int32_t tid;
    bool is_switching; /* the next call may be the first on a new stack */
    struct open_call *calls;
    uint32_t deferred_count;
    struct deferred_call *deferred;
};

extern struct call_limits {
    uint32_t most_depth;
    uint64_t least_ns;
} call_limits;

/* open_calls.c */

struct preload_thread *calls_enter_slowly(void);
void calls_write_deferred(struct preload_thread *thread);

/* As preload_enter(), and the thread then has its `calls`. */
static inline struct preload_thread *calls_enter(void)
{
    struct preload_thread *thread =
        LIKELY(SHARED(preload_switch.classes) & EVENTS_CALLS) ? preload_own_thread() : NULL;
    if (UNLIKELY(!thread || thread->busy || !thread->calls || thread->calls->tid != thread->tid))
        return calls_enter_slowly();
    thread->busy = BUSY_WITH_CALLS;
    __asm__ volatile("" ::: "memory");
    if (UNLIKELY(thread->calls->deferred_count))
        calls_write_deferred(thread);
    return thread;
}

static inline void calls_leave(struct preload_thread *thread)
{
    if (UNLIKELY(SHARED(thread->calls->deferred_count)))
        calls_write_deferred(thread);
    preload_leave(thread);
}

/* Where calls_enter() has refused: the thread, if this is a signal handler that has interrupted one
 * of its hooks; else NULL. */
struct preload_thread *calls_interrupted_thread(void);
/* Keeps such a handler's call or return for later. False if there is no room. */
bool calls_defer(struct preload_thread *thread, const struct call *call, bool returns);

/* The general cases of calls_begin() and calls_end(). `is_tail` says that the function was jumped
 * to, and will return in its caller's place. */
void calls_begin_slowly(struct preload_thread *thread, const struct call *call, bool is_tail,
                        uint64_t ticks);
void calls_end_slowly(struct preload_thread *thread, const struct call *call, uint64_t ticks);

/* `call` is of setjmp() or the like, and calls_end() will be told of it each time that it returns.
 */
void calls_expect_landing(struct preload_thread *thread, const struct call *call);
/* An exception has been caught by the caller of `call`. */
void calls_catch(struct preload_thread *thread, const struct call *call);

static inline bool calls_are_near(uintptr_t sp, uintptr_t other_sp)
{
    return sp - other_sp + NEAR_BYTES <= 2 * NEAR_BYTES;
}

/* hooks.c. Whether `call` was made inside `outer`, if neither is patched. */
bool hooks_is_inside(const struct call *call, const struct call *outer);

/* Whether `returning`, as its hook sees it, is the end of `call`. */
static inline bool call_is_ended_by(const struct call *call, const struct call *returning)
{
    if (returning->hook_site)
        return call->function == returning->function && calls_are_near(call->sp, returning->sp);
    return !call->hook_site && call->returns_to == returning->returns_to &&
           returning->sp - call->sp <= POPPED_BYTES_MOST;
}

/* For a call that has no deadline or family to mind, and lies inside the innermost one. False if
 * it is a case for calls_begin_slowly() after all. */
static inline __attribute__((always_inline)) bool
calls_begin(struct preload_thread *thread, const struct call *call, uint32_t family, uint64_t ticks)
{
    struct open_calls *open = thread->calls;
    const uint32_t depth = open->count;
    if (UNLIKELY(depth >= open->room || depth >= call_limits.most_depth || call_limits.least_ns ||
                 open->is_switching))
        return false;
    struct open_call *opened = &open->calls[depth];
    opened->call = *call;
    opened->family = family;
    opened->span_level = 0;
    opened->starts_stack = false;
    open->count = open->written = depth + 1;
    quick_put(thread, KIND_SHORT_CALL, ticks, ADDRESS_SECOND, depth, PLACE_OF(call->function), 0,
              0);
    return true;
}

static inline __attribute__((always_inline)) void
calls_end(struct preload_thread *thread, const struct call *returning, uint64_t ticks)
{
    struct open_calls *open = thread->calls;
    const uint32_t depth = open->count - 1;
    const struct open_call *top = open->calls + open->count - 1;
    if (LIKELY(open->count && open->written > depth && !open->beyond && !open->is_switching &&
               !top->span_level && call_is_ended_by(&top->call, returning) &&
               (returning->hook_site || !depth || !call_is_ended_by(&top[-1].call, returning)))) {
        open->count = open->written = depth;
        quick_put(thread, KIND_CALL_EXIT, ticks, ADDRESS_NOWHERE, depth, 0, 0, 0);
    } else {
        const struct call copy = *returning;
        calls_end_slowly(thread, &copy, ticks);
    }
}

/* parked.c: the process's calls that no thread is in. Old ones give way to new ones. */

struct parked_call {
    struct call call;                   /* with no function, it is a landing */
    uintptr_t outer_sp, outer_function; /* of the call that it was inside, or 0 */
    bool starts_stack, may_resume_unseen;
};

void parked_add(const struct parked_call *parked);
/* Whether any has ever had `may_resume_unseen`. */
extern bool parked_any_unseen;
/* Copies the first for which `fits` holds, of those with a stack pointer from `low_sp` to
 * `high_sp`. A call is taken out; a landing stays, since it can be used again. */
bool parked_take(uintptr_t low_sp, uintptr_t high_sp,
                 bool (*fits)(const struct parked_call *parked, const struct call *wanted),
                 const struct call *wanted, struct parked_call *found);

/* returns.c */

/* The function's caller gets control back through a stub, and calls_end() is told. False if that
 * cannot be. */
bool returns_divert_landing(struct preload_thread *thread, uintptr_t *return_address);
bool returns_is_stub(uintptr_t address);
/* Writes a MOVED_CODE record. */
void returns_put_moved(struct preload_thread *thread, uintptr_t address, size_t size,
                       uintptr_t origin, size_t copy_size);

/* detours.c. What glue.S calls for the library's own setjmp() and the like; returns where to go on.
 */
uintptr_t detours_enter(uintptr_t link, uintptr_t *return_address, uintptr_t sp);

/* patch.c */

/* Patches the objects that have been loaded since the last time. */
void patch_new_objects(void);
/* Tells the host again of all copied instructions. */
void patch_put_all_moved(struct preload_thread *thread);
/* Whether functions were named, so that the compiler's hooks are not wanted. */
extern bool patch_has_patterns;

#pragma GCC visibility pop

#endif

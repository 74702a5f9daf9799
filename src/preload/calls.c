/* The hooks that -finstrument-functions calls around every function.
 *
 * Each thread keeps a stack of its open calls. longjmp(), and exceptions under Clang, leave calls
 * without telling the hook; those are found out and closed at the thread's next call or return. */
#include "preload/internal.h"
#include "preload/quick.h"

#include <string.h>

#define CALLS_FIRST 32
#define CALLS_MOST 65536
/* Where the last open call is further up the stack than this, it is taken to be still open. */
#define SCAN_MOST_BYTES 2048
/* The recorder waits for late records a little longer than this. */
#define BACKDATED_MOST_NS 20000000
/* The highest place of a callee's return address, from its caller's stack pointer. */
#ifdef __powerpc__
#define RETURN_SLOT_MOST sizeof(uintptr_t)
#else
#define RETURN_SLOT_MOST (-sizeof(uintptr_t))
#endif
/* On x86 the hook's arguments, one of them that return address, are on the stack. */
#ifdef __i386__
#define HOOK_ARGUMENT_BYTES 8
#else
#define HOOK_ARGUMENT_BYTES 0
#endif

struct call_entry {
    uintptr_t function;
    uintptr_t returns_to; /* for an inlined function, that of the one around it */
    uintptr_t hook_site, sp;
};

struct open_call {
    struct call_entry entry;
    uint64_t begin_ticks;
    uint64_t begin_ns; /* only with a least duration */
};

struct open_calls {
    uint32_t count;
    uint32_t written; /* so many of them, from the outermost, are in the trace */
    uint32_t beyond;  /* more that there was no room for */
    int32_t tid;
    uint32_t room;
    struct open_call calls[];
};

static uint32_t most_depth;
static uint64_t least_ns;

/* Gives the thread room for twice as many calls; or returns NULL. */
static __attribute__((noinline)) struct open_calls *grow_calls(struct preload_thread *thread)
{
    const struct open_calls *old = thread->calls;
    uint32_t room = old ? 2 * old->room : CALLS_FIRST;
    struct open_calls *open =
        room <= CALLS_MOST ? memory_take(sizeof *open + room * sizeof *open->calls) : NULL;
    if (!open)
        return NULL;
    if (old)
        memcpy(open, old, sizeof *old + old->count * sizeof *old->calls);
    open->room = room;
    return thread->calls = open;
}

/* A new thread or a forked child starts with no calls of its own. */
static __attribute__((noinline)) struct open_calls *adopt_calls(struct preload_thread *thread)
{
    const struct area *area = preload_process.area;
    least_ns = area->call_least_ns;
    most_depth = area->call_depth ? area->call_depth : CALLS_MOST;
    struct open_calls *open = thread->calls ? thread->calls : grow_calls(thread);
    if (!open) {
        pages_note_loss(EVENTS_CALLS);
        return NULL;
    }
    open->count = open->written = open->beyond = 0;
    open->tid = thread->tid;
    return open;
}

static inline __attribute__((always_inline)) void
put_enter(struct preload_thread *thread, struct open_calls *open, uint64_t ticks, uint64_t age_ns)
{
    /* The host names a place by the byte before it, as it does a return address. */
    uint32_t depth = open->written++;
    quick_put(thread, KIND_CALL_ENTER, ticks, false, depth, open->calls[depth].entry.function + 2,
              age_ns, 0);
}

/* On 32-bit PowerPC, the compiler's own would bring along more code than the whole library has. */
static uint64_t divide(uint64_t number, uint64_t divisor)
{
    uint64_t quotient = 0, rest = 0;
    for (int bits = 64; bits > 0; bits--, number <<= 1) {
        rest = rest << 1 | number >> 63;
        quotient = quotient << 1 | (rest >= divisor);
        rest -= rest >= divisor ? divisor : 0;
    }
    return quotient;
}

/* Writes the open calls that have by now lasted long enough, each dated as far back towards its
 * beginning as may be. Returns the time. */
static __attribute__((noinline)) uint64_t write_lasting(struct preload_thread *thread,
                                                        struct open_calls *open)
{
    uint64_t now_ns = preload_monotonic_ns(), now_ticks = 0, last_ticks = 0;
    while (open->written < open->count && open->written < most_depth) {
        const struct open_call *call = &open->calls[open->written];
        uint64_t age_ns = now_ns - call->begin_ns, ticks = call->begin_ticks;
        if (age_ns < least_ns)
            break;
        now_ticks = now_ticks ? now_ticks : preload_now(thread);
        if (age_ns > BACKDATED_MOST_NS)
            ticks =
                now_ticks - divide((now_ticks - ticks) * (BACKDATED_MOST_NS >> 10), age_ns >> 10);
        last_ticks = ticks > last_ticks ? ticks : last_ticks;
        put_enter(thread, open, last_ticks,
                  age_ns > BACKDATED_MOST_NS ? age_ns - BACKDATED_MOST_NS : 0);
    }
    return now_ns;
}

/* Closes the calls from `depth` on. */
static inline __attribute__((always_inline)) void
close_calls(struct preload_thread *thread, struct open_calls *open, uint32_t depth)
{
    open->count = depth;
    while (open->written > depth)
        quick_put(thread, KIND_CALL_EXIT, preload_now(thread), false, --open->written, 0, 0, 0);
}

static inline bool is_same_address(uintptr_t saved, uintptr_t address)
{
#ifdef __aarch64__
    return (saved ^ address) << 16 == 0; /* pointer authentication */
#else
    return saved == address;
#endif
}

/*
 * Whether `call` was made inside `outer`. Being lower on the stack is not enough: after a longjmp,
 * a call with a larger frame is that too. But its return address is then above `outer`'s frame.
 */
static inline bool is_inside(struct call_entry call, const struct call_entry *outer)
{
    if (call.sp > outer->sp + SCAN_MOST_BYTES)
        return false;
    if (call.returns_to == outer->returns_to && call.hook_site != outer->hook_site &&
        call.function != outer->function && call.sp >= outer->sp - SCAN_MOST_BYTES)
        return true; /* inlined into it */
    if (call.sp >= outer->sp)
        return call.returns_to == outer->returns_to && call.hook_site != outer->hook_site;
    if (outer->sp - call.sp > SCAN_MOST_BYTES)
        return true;
    for (uintptr_t at = outer->sp + RETURN_SLOT_MOST; at >= call.sp + HOOK_ARGUMENT_BYTES;
         at -= sizeof at)
        if (is_same_address(*(const uintptr_t *)at, call.returns_to))
            return true;
    return false;
}

static inline struct open_calls *calls_of(struct preload_thread *thread)
{
    struct open_calls *open = thread->calls;
    return LIKELY(open && open->tid == thread->tid) ? open : adopt_calls(thread);
}

static inline __attribute__((always_inline)) void
open_call(struct preload_thread *thread, struct open_calls *open, struct call_entry entry)
{
    preload_note_code(thread, entry.function);
    uint64_t now_ns = least_ns ? write_lasting(thread, open) : 0;
    while (open->count && UNLIKELY(!is_inside(entry, &open->calls[open->count - 1].entry))) {
        close_calls(thread, open, open->count - 1);
        open->beyond = 0;
    }
    if (UNLIKELY(open->count == open->room)) {
        if (open->beyond || !grow_calls(thread)) {
            open->beyond++;
            if (open->count < most_depth || !preload_process.area->call_depth)
                pages_note_loss(EVENTS_CALLS);
            return;
        }
        open = thread->calls;
    }
    struct open_call *call = &open->calls[open->count++];
    call->entry = entry;
    if (open->count > most_depth)
        return;
    call->begin_ns = now_ns;
    call->begin_ticks = preload_now(thread);
    if (!least_ns)
        put_enter(thread, open, call->begin_ticks, 0);
}

static __attribute__((noinline)) void enter(void *function, void *returns_to, uintptr_t hook_site,
                                            uintptr_t sp)
{
    struct preload_thread *thread = preload_enter(EVENTS_CALLS);
    if (!thread)
        return;
    struct open_calls *open = calls_of(thread);
    if (LIKELY(open))
        open_call(thread, open,
                  (struct call_entry){(uintptr_t)function, (uintptr_t)returns_to, hook_site, sp});
    preload_leave(thread);
}

/* Kept apart, so that its frame holds nothing but the link to its caller's. */
PRELOAD_EXPORT void __cyg_profile_func_enter(void *function, void *returns_to)
{
#if defined(__clang__) && (defined(__arm__) || defined(__aarch64__))
    /* There Clang's __builtin_dwarf_cfa() gives the frame pointer. */
    uintptr_t sp = (uintptr_t)__builtin_frame_address(0) + 2 * sizeof sp;
#else
    uintptr_t sp = (uintptr_t)__builtin_dwarf_cfa();
#endif
    enter(function, returns_to, PRELOAD_SITE(), sp);
}

PRELOAD_EXPORT void __cyg_profile_func_exit(void *function, void *returns_to)
{
    struct preload_thread *thread = preload_enter(EVENTS_CALLS);
    if (!thread)
        return;
    struct open_calls *open = calls_of(thread);
    if (UNLIKELY(open && open->beyond)) {
        open->beyond--;
    } else if (LIKELY(open)) {
        uint32_t count = open->count;
        while (count && UNLIKELY(open->calls[count - 1].entry.function != (uintptr_t)function))
            count--;
        if (least_ns)
            write_lasting(thread, open);
        if (count)
            close_calls(thread, open, count - 1);
    }
    (void)returns_to; /* differs from that at the entry in a function's split-off part */
    preload_leave(thread);
}

/* The calls that led to an exec never return, and this program may make none of its own. */
__attribute__((constructor)) static void close_calls_of_last_program(void)
{
    struct preload_thread *thread = preload_enter(EVENTS_CALLS);
    if (!thread)
        return;
    if (!thread->calls)
        quick_put(thread, KIND_CALL_EXIT, preload_now(thread), false, 0, 0, 0, 0);
    preload_leave(thread);
}

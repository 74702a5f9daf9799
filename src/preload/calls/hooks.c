/* The hooks that -finstrument-functions calls around every function. */
#include "preload/calls/calls.h"

/* Where the last open call is further up the stack than this, it is taken to be still open. */
#define SCAN_MOST_BYTES 2048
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

#if defined(__clang__) && (defined(__arm__) || defined(__aarch64__))
/* There Clang's __builtin_dwarf_cfa() gives the frame pointer. */
#define CALLERS_SP() ((uintptr_t)__builtin_frame_address(0) + 2 * sizeof(uintptr_t))
#else
#define CALLERS_SP() ((uintptr_t)__builtin_dwarf_cfa())
#endif

static inline bool is_same_address(uintptr_t saved, uintptr_t address)
{
#ifdef __aarch64__
    return (saved ^ address) << 16 == 0; /* pointer authentication */
#else
    return saved == address;
#endif
}

/*
 * Being lower on the stack is not enough: after a jump that was not seen, a call with a larger
 * frame is that too. But its return address is then above `outer`'s frame.
 */
bool hooks_is_inside(const struct call *call, const struct call *outer)
{
    if (call->sp > outer->sp + SCAN_MOST_BYTES)
        return false;
    if (call->returns_to == outer->returns_to && call->hook_site != outer->hook_site &&
        call->function != outer->function && call->sp >= outer->sp - SCAN_MOST_BYTES)
        return true; /* inlined into it */
    if (call->sp >= outer->sp)
        return call->returns_to == outer->returns_to && call->hook_site != outer->hook_site;
    if (outer->sp - call->sp > SCAN_MOST_BYTES)
        return true;
    for (uintptr_t at = outer->sp + RETURN_SLOT_MOST; at >= call->sp + HOOK_ARGUMENT_BYTES;
         at -= sizeof at)
        if (is_same_address(*(const uintptr_t *)at, call->returns_to))
            return true;
    return false;
}

static __attribute__((noinline)) void defer(struct call call, bool returns)
{
    struct preload_thread *thread = patch_has_patterns ? NULL : calls_interrupted_thread();
    if (thread)
        calls_defer(thread, &call, returns);
}

static __attribute__((noinline)) void enter(void *function, void *returns_to, uintptr_t hook_site,
                                            uintptr_t sp)
{
    const struct call call = {(uintptr_t)function, (uintptr_t)returns_to, hook_site, sp, NULL};
    struct preload_thread *thread = patch_has_patterns ? NULL : calls_enter();
    if (UNLIKELY(!thread)) {
        defer(call, false);
        return;
    }
    preload_note_code(thread, call.function);
    const uint64_t ticks = preload_now(thread);
    const struct open_calls *open = thread->calls;
    const struct call *outer = open->count ? &open->calls[open->count - 1].call : NULL;
    if (UNLIKELY(!outer || !outer->hook_site || !calls_are_near(sp, outer->sp) ||
                 !hooks_is_inside(&call, outer) || !calls_begin(thread, &call, 0, ticks)))
        calls_begin_slowly(thread, &call, false, ticks);
    calls_leave(thread);
}

static __attribute__((noinline)) void leave(void *function, uintptr_t hook_site, uintptr_t sp)
{
    const struct call call = {(uintptr_t)function, 0, hook_site, sp, NULL};
    struct preload_thread *thread = patch_has_patterns ? NULL : calls_enter();
    if (UNLIKELY(!thread)) {
        defer(call, true);
        return;
    }
    calls_end(thread, &call, preload_now(thread));
    calls_leave(thread);
}

/* Both are kept apart, so that their frames hold nothing but the link to their caller's. */
PRELOAD_EXPORT void __cyg_profile_func_enter(void *function, void *returns_to)
{
    enter(function, returns_to, PRELOAD_SITE(), CALLERS_SP());
}

PRELOAD_EXPORT void __cyg_profile_func_exit(void *function, void *returns_to)
{
    (void)returns_to; /* differs from that at the entry in a function's split-off part */
    leave(function, PRELOAD_SITE(), CALLERS_SP());
}

/* The heap and function calls. */
#ifndef STINT_FORMAT_KINDS_HEAP_H
#define STINT_FORMAT_KINDS_HEAP_H

/* clang-format off */
#define KINDS_HEAP(K) \
    /* Timed after the allocator has returned, and the next kind before it is called, so that the \
     * events of one address are in order across threads. */ \
    K(ALLOC, alloc, 64, HEAP, NONE, A(address) U(size) S(stack) U(family)) \
    K(FREE, free, 65, HEAP, NONE, A(address) S(stack) U(family)) \
    /* `depth` counts the thread's calls that are already open; `function` is an address in it. \
     * The call began age_ns ago. Either kind ends any call that is open at `depth` or deeper. \
     * When a thread leaves a coroutine's stack, each call on it ends with a number in `suspends`. \
     * It goes on, and is no new call, where a thread of the process `resumes` that number. */ \
    K(CALL_ENTER, call_enter, 66, CALLS, OPEN, U(depth) P(function) U(age_ns) U(resumes)) \
    K(CALL_EXIT, call_exit, 67, CALLS, NONE, U(depth) U(suspends)) \
    /* The process of `tid` has a new heap, all of whose events follow. */ \
    K(HEAP_BEGIN, heap_begin, 68, HEAP, NONE, U(flags)) \
    /* realloc() failed, so the thread's last FREE did not happen. */ \
    K(FREE_UNDONE, free_undone, 69, HEAP, NONE, A(address)) \
    /* More flags for the process's HEAP_BEGIN, which were not known then. */ \
    K(HEAP_DOUBT, heap_doubt, 70, HEAP, NONE, U(flags)) \
    /* In the process of `tid`, the `size` bytes at `address` stand for the instruction at \
     * `origin`, and their last `copy_size` for those that follow it. With `is_return`, they stand \
     * for a return to there. With no origin, they no longer stand for anything. */ \
    K(MOVED_CODE, moved_code, 71, CALLS, NONE, \
      A(address) U(size) U(origin) U(is_return) U(copy_size)) \
    /* The function was to be traced, and was left alone: `refusal` is an enum patch_refusal. */ \
    K(UNPATCHED, unpatched, 72, CALLS, NONE, P(function) U(refusal)) \
    /* So many functions are traced in the module of this one. */ \
    K(PATCHED, patched, 73, CALLS, NONE, P(function) U(count)) \
    /* The kernel has seen a function entered or left: one of the program, or else one of its own, \
     * which a KERNEL_SYMBOL names. */ \
    K(TRAP, trap, 74, CALLS, RAW, U(flags) U(kernel_function) P(function)) \
    /* Only in a block, where it stands for a CALL_ENTER in fewer bytes. */ \
    K(SHORT_CALL, short_call, 75, CALLS, RAW, U(depth) A(function))
/* clang-format on */

/* A function's place, from its address. The host names a place by the byte before it, once it has
 * cleared ARM's mark for Thumb; and on x86 a function may have only one. */
#ifdef __arm__
#define PLACE_OF(function) ((function) + 2)
#else
#define PLACE_OF(function) ((function) + 1)
#endif

/* The kernel's calls have this depth or more, and so lie inside any of the program's. */
#define CALL_FIRST_KERNEL_DEPTH 65536

enum trap_flag {
    TRAP_RETURNS = 1 << 0,
    TRAP_ALONE = 1 << 1, /* an entry whose return will not be seen */
};

enum patch_refusal {
    PATCH_POSSIBLE,
    PATCH_TOO_SHORT,
    PATCH_BRANCH_INTO,
    PATCH_UNMOVABLE,
    PATCH_UNUSUAL_CALL,
    PATCH_NO_SIZE,
    PATCH_INDIRECT,
    PATCH_OUT_OF_REACH,
    PATCH_READ_ONLY,
    PATCH_GO,
    PATCH_REFUSAL_COUNT,
};

/* A block must be freed by the family that allocated it. */
enum heap_family {
    FAMILY_MALLOC,
    FAMILY_NEW,
    FAMILY_NEW_ARRAY,
    FAMILY_ANY, /* only of a free */
    FAMILY_COUNT,
};

enum heap_flag {
    HEAP_FORKED = 1 << 0,      /* it also has its parent's blocks */
    HEAP_OWN_MALLOC = 1 << 1,  /* the program defines malloc(), so its use is not seen */
    HEAP_OWN_NEW = 1 << 2,     /* it defines operator new, so only its use of malloc() is seen */
    HEAP_OTHER_CALLS = 1 << 3, /* it also allocates or frees through calls that are not seen */
};

#endif

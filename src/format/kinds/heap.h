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
     * The call began age_ns ago. Either kind ends any call that is open at `depth` or deeper. */ \
    K(CALL_ENTER, call_enter, 66, CALLS, OPEN, U(depth) P(function) U(age_ns)) \
    K(CALL_EXIT, call_exit, 67, CALLS, NONE, U(depth)) \
    /* The process of `tid` has a new heap, all of whose events follow. */ \
    K(HEAP_BEGIN, heap_begin, 68, HEAP, NONE, U(flags)) \
    /* realloc() failed, so the thread's last FREE did not happen. */ \
    K(FREE_UNDONE, free_undone, 69, HEAP, NONE, A(address)) \
    /* More flags for the process's HEAP_BEGIN, which were not known then. */ \
    K(HEAP_DOUBT, heap_doubt, 70, HEAP, NONE, U(flags))
/* clang-format on */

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

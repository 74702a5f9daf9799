/* Kinds 64 to 79: the heap and function calls. */
#ifndef STINT_FORMAT_KINDS_HEAP_H
#define STINT_FORMAT_KINDS_HEAP_H

/* clang-format off */
#define KINDS_HEAP(K) \
    K(ALLOC, alloc, 64, NONE, A(address) U(size) S(stack) U(family)) \
    K(FREE, free, 65, NONE, A(address) S(stack) U(family)) \
    /* `depth` counts the thread's calls that are already open; `function` is an address in it. */ \
    K(CALL_ENTER, call_enter, 66, OPEN, U(depth) P(function)) \
    K(CALL_EXIT, call_exit, 67, NONE, U(depth))
/* clang-format on */

#endif

/* The C++ operators new and delete. They call the real ones, which know how to throw. */
#include "preload/heap.h"

/* A program that defines some of the operators may pair them with the others in its own way. */
static inline bool is_left_alone(void)
{
    return preload_ignores(EVENTS_OF_BLOCKS) || heap_own_allocators();
}

#define OPERATOR_NEW(function, symbol, family, parameters, arguments)                \
    PRELOAD_EXPORT void *function parameters __asm__(symbol);                        \
    void *function parameters                                                        \
    {                                                                                \
        __typeof__(&function) real = HEAP_REAL_NAMED(__typeof__(&function), symbol); \
        if (is_left_alone())                                                         \
            return real arguments;                                                   \
        struct preload_thread *thread = heap_thread();                               \
        enum heap_nesting outer = heap_nest(thread, NESTING_IN_NEW);                 \
        void *block = real arguments;                                                \
        heap_unnest(thread, outer);                                                  \
        if (!outer)                                                                  \
            heap_record_alloc(block, size, family, PRELOAD_SITE());                  \
        return block;                                                                \
    }

#define OPERATOR_DELETE(function, symbol, family, parameters, arguments)             \
    PRELOAD_EXPORT void function parameters __asm__(symbol);                         \
    void function parameters                                                         \
    {                                                                                \
        __typeof__(&function) real = HEAP_REAL_NAMED(__typeof__(&function), symbol); \
        if (is_left_alone())                                                         \
            real arguments;                                                          \
        else                                                                         \
            FREE_RECORDED(real arguments, block, family);                            \
    }

#define ALIGNED "St11align_val_t"
#define NOTHROW "RKSt9nothrow_t"

/* Each form of the operators for one object ("nw", "dl") or for an array ("na", "da"). */
/* clang-format off */
#define OPERATORS(name, new, delete, family) \
    OPERATOR_NEW(name##_new, "_Z" new MANGLED_SIZE, family, (size_t size), (size)) \
    OPERATOR_NEW(name##_new_nothrow, "_Z" new MANGLED_SIZE NOTHROW, family, \
                 (size_t size, const void *tag), (size, tag)) \
    OPERATOR_NEW(name##_new_aligned, "_Z" new MANGLED_SIZE ALIGNED, family, \
                 (size_t size, size_t alignment), (size, alignment)) \
    OPERATOR_NEW(name##_new_aligned_nothrow, "_Z" new MANGLED_SIZE ALIGNED NOTHROW, family, \
                 (size_t size, size_t alignment, const void *tag), (size, alignment, tag)) \
    OPERATOR_DELETE(name##_delete, "_Z" delete "Pv", family, (void *block), (block)) \
    OPERATOR_DELETE(name##_delete_sized, "_Z" delete "Pv" MANGLED_SIZE, family, \
                    (void *block, size_t size), (block, size)) \
    OPERATOR_DELETE(name##_delete_nothrow, "_Z" delete "Pv" NOTHROW, family, \
                    (void *block, const void *tag), (block, tag)) \
    OPERATOR_DELETE(name##_delete_aligned, "_Z" delete "Pv" ALIGNED, family, \
                    (void *block, size_t alignment), (block, alignment)) \
    OPERATOR_DELETE(name##_delete_sized_aligned, "_Z" delete "Pv" MANGLED_SIZE ALIGNED, family, \
                    (void *block, size_t size, size_t alignment), (block, size, alignment)) \
    OPERATOR_DELETE(name##_delete_aligned_nothrow, "_Z" delete "Pv" ALIGNED NOTHROW, family, \
                    (void *block, size_t alignment, const void *tag), (block, alignment, tag))

OPERATORS(object, "nw", "dl", FAMILY_NEW)
OPERATORS(array, "na", "da", FAMILY_NEW_ARRAY)
/* clang-format on */

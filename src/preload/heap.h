/* What the wrappers of the C and the C++ allocators share. */
#ifndef STINT_PRELOAD_HEAP_H
#define STINT_PRELOAD_HEAP_H

#include "preload/preload.h"

#pragma GCC visibility push(hidden)

/* Allocators are built on one another: only the outermost call is recorded. */
enum heap_nesting {
    NESTING_NONE,
    NESTING_INSIDE,
    /* Ends with the first allocation inside, after which operator new may throw. */
    NESTING_IN_NEW,
};

extern PRELOAD_TLS uint8_t heap_nesting;

/* Put these around the call of a real allocator. The first returns what to give the second. */
static inline enum heap_nesting heap_nest(enum heap_nesting nesting)
{
    enum heap_nesting outer = (enum heap_nesting)heap_nesting;
    heap_nesting = (uint8_t)nesting;
    return outer;
}

static inline void heap_unnest(enum heap_nesting outer)
{
    heap_nesting = outer == NESTING_INSIDE ? NESTING_INSIDE : NESTING_NONE;
}

/* Each does nothing for NULL. */
void heap_record_alloc(void *block, size_t size, enum heap_family family, uintptr_t site);
void heap_record_free(void *block, enum heap_family family, uintptr_t site);
void heap_record_undone_free(void *block);

/* HEAP_OWN_MALLOC and HEAP_OWN_NEW. */
unsigned heap_own_allocators(void);

#if __SIZEOF_SIZE_T__ == 8
#define MANGLED_SIZE "m"
#else
#define MANGLED_SIZE "j"
#endif

#pragma GCC visibility pop

#endif

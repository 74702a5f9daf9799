/* malloc() and its family. */
#include "preload/heap.h"

#include <malloc.h>
#include <stdlib.h>

/* Not every libc declares these. */
void *aligned_alloc(size_t alignment, size_t size);
void *pvalloc(size_t size);

/* The rest of a wrapper that returns a new block. */
#define RETURN_RECORDED(call, size)                                        \
    do {                                                                   \
        if (preload_ignores(EVENTS_HEAP))                                  \
            return call;                                                   \
        enum heap_nesting outer = heap_nest(NESTING_INSIDE);               \
        void *block = call;                                                \
        heap_unnest(outer);                                                \
        if (!outer)                                                        \
            heap_record_alloc(block, size, FAMILY_MALLOC, PRELOAD_SITE()); \
        return block;                                                      \
    } while (0)

PRELOAD_EXPORT void *malloc(size_t size)
{
    RETURN_RECORDED(PRELOAD_REAL(malloc)(size), size);
}

PRELOAD_EXPORT void *calloc(size_t count, size_t size)
{
    RETURN_RECORDED(PRELOAD_REAL(calloc)(count, size), count * size);
}

PRELOAD_EXPORT void *memalign(size_t alignment, size_t size)
{
    RETURN_RECORDED(PRELOAD_REAL(memalign)(alignment, size), size);
}

PRELOAD_EXPORT void *aligned_alloc(size_t alignment, size_t size)
{
    RETURN_RECORDED(PRELOAD_REAL(aligned_alloc)(alignment, size), size);
}

PRELOAD_EXPORT void *valloc(size_t size)
{
    RETURN_RECORDED(PRELOAD_REAL(valloc)(size), size);
}

PRELOAD_EXPORT void *pvalloc(size_t size)
{
    RETURN_RECORDED(PRELOAD_REAL(pvalloc)(size), size);
}

PRELOAD_EXPORT int posix_memalign(void **block, size_t alignment, size_t size)
{
    enum heap_nesting outer = heap_nest(NESTING_INSIDE);
    int failure = PRELOAD_REAL(posix_memalign)(block, alignment, size);
    heap_unnest(outer);
    if (!outer && !failure && !preload_ignores(EVENTS_HEAP))
        heap_record_alloc(*block, size, FAMILY_MALLOC, PRELOAD_SITE());
    return failure;
}

/* The record comes first, so that it is there when the allocator aborts on a bad pointer. */
PRELOAD_EXPORT void free(void *block)
{
    if (preload_ignores(EVENTS_HEAP) || heap_nesting) {
        PRELOAD_REAL(free)(block);
        return;
    }
    heap_record_free(block, FAMILY_MALLOC, PRELOAD_SITE());
    PRELOAD_REAL(free)(block);
}

PRELOAD_EXPORT void *realloc(void *old, size_t size)
{
    if (preload_ignores(EVENTS_HEAP) || heap_nesting)
        return PRELOAD_REAL(realloc)(old, size);
    heap_record_free(old, FAMILY_MALLOC, PRELOAD_SITE());
    heap_nesting = NESTING_INSIDE;
    void *block = PRELOAD_REAL(realloc)(old, size);
    heap_nesting = NESTING_NONE;
    if (!block && size)
        heap_record_undone_free(old);
    heap_record_alloc(block, size, FAMILY_MALLOC, PRELOAD_SITE());
    return block;
}

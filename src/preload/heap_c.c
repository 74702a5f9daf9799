/* malloc() and its family. */
#include "preload/heap.h"

#include <malloc.h>
#include <stdlib.h>

/* Not every libc declares these. */
void *aligned_alloc(size_t alignment, size_t size);
void *pvalloc(size_t size);

PRELOAD_EXPORT void *malloc(size_t size)
{
    RETURN_RECORDED(HEAP_REAL(malloc)(size), size);
}

PRELOAD_EXPORT void *calloc(size_t count, size_t size)
{
    RETURN_RECORDED(HEAP_REAL(calloc)(count, size), count * size);
}

PRELOAD_EXPORT void *memalign(size_t alignment, size_t size)
{
    RETURN_RECORDED(HEAP_REAL(memalign)(alignment, size), size);
}

PRELOAD_EXPORT void *aligned_alloc(size_t alignment, size_t size)
{
    RETURN_RECORDED(HEAP_REAL(aligned_alloc)(alignment, size), size);
}

PRELOAD_EXPORT void *valloc(size_t size)
{
    RETURN_RECORDED(HEAP_REAL(valloc)(size), size);
}

PRELOAD_EXPORT void *pvalloc(size_t size)
{
    RETURN_RECORDED(HEAP_REAL(pvalloc)(size), size);
}

PRELOAD_EXPORT int posix_memalign(void **block, size_t alignment, size_t size)
{
    if (preload_ignores(EVENTS_OF_BLOCKS))
        return HEAP_REAL(posix_memalign)(block, alignment, size);
    struct preload_thread *thread = heap_thread();
    enum heap_nesting outer = heap_nest(thread, NESTING_INSIDE);
    int failure = HEAP_REAL(posix_memalign)(block, alignment, size);
    heap_unnest(thread, outer);
    if (!outer && !failure)
        heap_record_alloc(*block, size, FAMILY_MALLOC, PRELOAD_SITE());
    return failure;
}

PRELOAD_EXPORT void free(void *block)
{
    if (preload_ignores(EVENTS_OF_BLOCKS))
        HEAP_REAL(free)(block);
    else
        FREE_RECORDED(HEAP_REAL(free)(block), block, FAMILY_MALLOC);
}

PRELOAD_EXPORT void *realloc(void *old, size_t size)
{
    RETURN_MOVED(HEAP_REAL(realloc)(old, size), old, size);
}

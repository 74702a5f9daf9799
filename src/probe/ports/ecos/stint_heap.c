/* Records eCos's heap. The linker's --wrap leads the allocator's calls here, and C++'s with them.
 */
#include <cyg/kernel/kapi.h>

#include "stint_probe.h"

void *__real_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *block, size_t size);
void __real_free(void *block);

void *__wrap_malloc(size_t size)
{
    void *block = __real_malloc(size);
    stint_probe_alloc(block, size);
    return block;
}

void *__wrap_calloc(size_t count, size_t size)
{
    void *block = __real_calloc(count, size);
    stint_probe_alloc(block, count * size);
    return block;
}

/* Only afterwards is it known whether the old block is free, and no thread may get it before that
 * is noted. The allocator takes the same lock. */
void *__wrap_realloc(void *old, size_t size)
{
    cyg_scheduler_lock();
    void *block = __real_realloc(old, size);
    if (block || !size)
        stint_probe_free(old);
    stint_probe_alloc(block, size);
    cyg_scheduler_unlock();
    return block;
}

void __wrap_free(void *block)
{
    stint_probe_free(block);
    __real_free(block);
}

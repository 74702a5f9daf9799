/* A library that is at work before the preloaded one has started: its malloc() takes a lock, and
 * its constructor starts a thread and registers fork handlers. */
#include "planted.h"

static pthread_mutex_t heap_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t early_lock = PTHREAD_MUTEX_INITIALIZER;
static char heap[16 << 20] __attribute__((aligned(16)));
static size_t used;

void *malloc(size_t size)
{
    pthread_mutex_lock(&heap_lock);
    char *block = heap + used;
    used += (size + 31) / 16 * 16;
    pthread_mutex_unlock(&heap_lock);
    return block;
}

void *calloc(size_t count, size_t size)
{
    return malloc(count * size);
}

void *realloc(void *old, size_t size)
{
    void *block = malloc(size);
    return old ? memmove(block, old, size) : block;
}

void free(void *block)
{
    (void)block;
}

static void lock_heap(void)
{
    pthread_mutex_lock(&heap_lock);
}

static void unlock_heap(void)
{
    pthread_mutex_unlock(&heap_lock);
}

static void take_early(void)
{
    pthread_mutex_lock(&early_lock);
    CHECK(pthread_mutex_unlock(&early_lock) == 0);
}

__attribute__((constructor)) static void set_up(void)
{
    pthread_atfork(lock_heap, unlock_heap, unlock_heap);
    take_early();
    run_alone("early", take_early);
}

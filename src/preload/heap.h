/* What the wrappers of the C and the C++ allocators share. */
#ifndef STINT_PRELOAD_HEAP_H
#define STINT_PRELOAD_HEAP_H

#include "preload/preload.h"

#pragma GCC visibility push(hidden)

struct object;

/* Allocators are built on one another: only the outermost call is recorded. */
enum heap_nesting {
    NESTING_NONE,
    NESTING_INSIDE,
    /* Ends with the first allocation inside, after which operator new may throw. */
    NESTING_IN_NEW,
};

/* As PRELOAD_REAL(), for the functions whose symbols heap_detours.c may have changed. */
void *heap_find_once(void **found, const char *name);
/* The same, past the guards of `-e accesses` too. */
void *heap_find_unguarded(void **found, const char *name);
#define HEAP_REAL_NAMED(type, name) PRELOAD_REAL_BY(heap_find_once, type, name)
#define HEAP_REAL(function) HEAP_REAL_NAMED(__typeof__(&function), #function)

/* Call it once, as the program starts. False if the program can reach its allocator in a way that
 * is not recorded. */
bool heap_add_detours(bool records);

/* The first object after the library that defines malloc(); or NULL. */
const struct object *heap_allocator(void);
/* Whether that is the C library. */
bool heap_allocator_is_libc(void);

/* leaks.c: reports the blocks that are lost. The caller's stack is in use from `sp` up. */
void leaks_seek(uintptr_t sp);
/* Meanwhile, no block may be given back to the allocator. */
extern uint32_t leaks_are_sought;
/* For the stack of an ended thread, as its place in the library's list goes to another. */
void leaks_note_old_stack(uintptr_t top);

struct preload_thread *heap_meet_thread(void);

/* The calling thread, or `preload_nobody`. */
static inline struct preload_thread *heap_thread(void)
{
    struct preload_thread *thread = preload_own_thread();
    return LIKELY(thread) ? thread : heap_meet_thread();
}

/* Put these around the call of a real allocator. The first returns what to give the second. */
static inline enum heap_nesting heap_nest(struct preload_thread *thread, enum heap_nesting nesting)
{
    enum heap_nesting outer = (enum heap_nesting)thread->heap_nesting;
    thread->heap_nesting = (uint8_t)nesting;
    return outer;
}

static inline void heap_unnest(struct preload_thread *thread, enum heap_nesting outer)
{
    thread->heap_nesting = outer == NESTING_INSIDE ? NESTING_INSIDE : NESTING_NONE;
}

/* Each does nothing for NULL. */
void heap_record_alloc(void *block, size_t size, enum heap_family family, uintptr_t site);
void heap_record_free(void *block, enum heap_family family, uintptr_t site);
void heap_record_undone_free(void *block);

/* The rest of a wrapper that returns a new block. */
#define RETURN_RECORDED(call, size)                                        \
    do {                                                                   \
        if (preload_ignores(EVENTS_OF_BLOCKS))                             \
            return call;                                                   \
        struct preload_thread *thread = heap_thread();                     \
        enum heap_nesting outer = heap_nest(thread, NESTING_INSIDE);       \
        void *block = call;                                                \
        heap_unnest(thread, outer);                                        \
        if (!outer)                                                        \
            heap_record_alloc(block, size, FAMILY_MALLOC, PRELOAD_SITE()); \
        return block;                                                      \
    } while (0)

/* The rest of one that frees a block. The record comes first, so that it is there when the
 * allocator aborts on a bad pointer. */
#define FREE_RECORDED(call, block, family)                           \
    do {                                                             \
        struct preload_thread *thread = heap_thread();               \
        if (!thread->heap_nesting)                                   \
            heap_record_free(block, family, PRELOAD_SITE());         \
        enum heap_nesting outer = heap_nest(thread, NESTING_INSIDE); \
        call;                                                        \
        thread->heap_nesting = (uint8_t)outer;                       \
    } while (0)

/* And of one that moves the block `old`. */
#define RETURN_MOVED(call, old, size)                                         \
    do {                                                                      \
        if (preload_ignores(EVENTS_OF_BLOCKS) || heap_thread()->heap_nesting) \
            return call;                                                      \
        heap_record_free(old, FAMILY_MALLOC, PRELOAD_SITE());                 \
        struct preload_thread *thread = heap_thread();                        \
        thread->heap_nesting = NESTING_INSIDE;                                \
        void *block = call;                                                   \
        thread->heap_nesting = NESTING_NONE;                                  \
        if (!block && (size))                                                 \
            heap_record_undone_free(old);                                     \
        heap_record_alloc(block, size, FAMILY_MALLOC, PRELOAD_SITE());        \
        return block;                                                         \
    } while (0)

/* HEAP_OWN_MALLOC and HEAP_OWN_NEW. */
unsigned heap_own_allocators(void);

#if __SIZEOF_SIZE_T__ == 8
#define MANGLED_SIZE "m"
#else
#define MANGLED_SIZE "j"
#endif

#pragma GCC visibility pop

#endif

/* Writes the records of the heap. */
#include "preload/heap.h"

#include "preload/blocks.h"
#include "preload/checks.h"
#include "preload/internal.h"
#include "preload/quick.h"

#define DEFERRED_MOST 100
#define FLAGS_KNOWN (1U << 31)

/* What happened while the thread could not write: before libc was ready, or in a fork handler.
 * Without these, a later free would seem to be of something that was never allocated. */
struct deferred_operations {
    uint32_t count;
    struct operation {
        void *block;
        size_t size;
        uint8_t kind, family;
    } operations[DEFERRED_MOST];
};

static int32_t announced_pid;
static unsigned doubts; /* enum heap_flag */

struct preload_thread *heap_meet_thread(void)
{
    struct preload_thread *thread = preload_enter(EVENTS_OF_BLOCKS);
    if (!thread)
        return &preload_nobody;
    preload_leave(thread);
    return thread;
}

unsigned heap_own_allocators(void)
{
    static unsigned flags;
    if (UNLIKELY(!SHARED(flags))) {
        bool has_new = find_is_replaced("_Znw" MANGLED_SIZE) ||
                       find_is_replaced("_Zna" MANGLED_SIZE) || find_is_replaced("_ZdlPv") ||
                       find_is_replaced("_ZdaPv");
        SHARED(flags) = FLAGS_KNOWN | (find_is_replaced("malloc") ? HEAP_OWN_MALLOC : 0) |
                        (has_new ? HEAP_OWN_NEW : 0);
    }
    return SHARED(flags) & ~FLAGS_KNOWN;
}

static inline __attribute__((always_inline)) void put(struct preload_thread *thread, enum kind kind,
                                                      void *block, size_t size, unsigned family,
                                                      uint32_t stack)
{
    if (kind == KIND_ALLOC)
        quick_put(thread, kind, preload_now(thread), ADDRESS_FIRST, (uintptr_t)block, size, stack,
                  family);
    else
        quick_put(thread, kind, preload_now(thread), ADDRESS_FIRST, (uintptr_t)block, stack, family,
                  0);
}

/* Keeps blocks.h up to date, and tells the checkers. */
static inline __attribute__((always_inline)) void
follow(enum kind kind, uintptr_t start, size_t size, uint32_t stack, uintptr_t site)
{
    struct block block;
    if (kind == KIND_ALLOC) {
        if (!PRELOAD_CHECKED || !blocks_at(start, &block) || !(block.flags & BLOCK_GUARDED))
            blocks_add(&(struct block){start, size, 0});
        checks_after_alloc(start, size, stack);
    } else if (kind == KIND_FREE_UNDONE) {
        blocks_undo_remove(start);
    } else if (blocks_at(start, &block) && !(block.flags & BLOCK_FREED)) {
        checks_before_free(start, block.size, stack, site);
        if (!(block.flags & BLOCK_GUARDED))
            blocks_remove(&block);
        while (UNLIKELY(SHARED(leaks_are_sought)) && system_wait_a_little(&(uint64_t){0}))
            ;
    }
}

/* Before any other block, so that those of the time before the library could start are known. */
void heap_start(void)
{
    const struct deferred_operations *early = preload_nobody.deferred;
    if (preload_process.classes & EVENTS_OF_BLOCKS)
        blocks_open();
    for (uint32_t i = 0; blocks_are_kept() && early && i < early->count; i++) {
        if (i == DEFERRED_MOST)
            blocks_are_missing = true;
        else
            follow((enum kind)early->operations[i].kind, (uintptr_t)early->operations[i].block,
                   early->operations[i].size, 0, 0);
    }
}

static void put_deferred(struct preload_thread *thread, struct deferred_operations *deferred)
{
    if (!deferred)
        return;
    for (uint32_t i = 0; i < deferred->count && i < DEFERRED_MOST; i++) {
        const struct operation *late = &deferred->operations[i];
        put(thread, (enum kind)late->kind, late->block, late->size, late->family, 0);
    }
    if (deferred->count > DEFERRED_MOST)
        pages_note_loss(EVENTS_HEAP);
    deferred->count = 0;
}

static __attribute__((noinline)) void catch_up(struct preload_thread *thread)
{
    if (announced_pid != preload_process.pid) {
        struct event event = preload_event(thread, KIND_HEAP_BEGIN);
        event.as.heap_begin.flags =
            heap_own_allocators() | doubts | (announced_pid ? HEAP_FORKED : 0);
        announced_pid = preload_process.pid;
        preload_put(thread, &event);
        put_deferred(thread, preload_nobody.deferred);
    }
    put_deferred(thread, thread->deferred);
}

static __attribute__((noinline)) void defer(enum kind kind, void *block, size_t size,
                                            unsigned family)
{
    if (preload_process.area && !(preload_process.classes & EVENTS_HEAP))
        return;
    struct preload_thread *thread = preload_own_thread() ? preload_own_thread() : &preload_nobody;
    /* Before the first announcement there is one thread. After it, nobody would write these. */
    struct deferred_operations *deferred =
        thread == &preload_nobody && announced_pid
            ? NULL
            : memory_take_once(&thread->deferred, sizeof *deferred);
    if (!deferred) {
        if (preload_process.area)
            pages_note_loss(EVENTS_HEAP);
        return;
    }
    if (deferred->count < DEFERRED_MOST)
        deferred->operations[deferred->count] =
            (struct operation){block, size, (uint8_t)kind, (uint8_t)family};
    deferred->count += deferred->count <= DEFERRED_MOST;
}

static inline __attribute__((always_inline)) void record(enum kind kind, void *block, size_t size,
                                                         unsigned family, uintptr_t site)
{
    if (!block)
        return;
    struct preload_thread *thread = preload_enter(EVENTS_OF_BLOCKS);
    uint32_t stack = 0;
    if (UNLIKELY(!thread)) {
        defer(kind, block, size, family);
    } else if (PRELOAD_CHECKED && !(preload_process.classes & EVENTS_HEAP)) {
        stack = kind == KIND_ALLOC ? preload_stack(thread, site) : 0;
    } else {
        if (UNLIKELY((thread->deferred && thread->deferred->count) ||
                     announced_pid != preload_process.pid))
            catch_up(thread);
        stack = kind == KIND_FREE_UNDONE ? 0 : preload_stack(thread, site);
        put(thread, kind, block, size, family, stack);
    }
    if (LIKELY(thread))
        preload_leave(thread);
    if (LIKELY(blocks_are_kept()))
        follow(kind, (uintptr_t)block, size, stack, site);
}

void heap_record_alloc(void *block, size_t size, enum heap_family family, uintptr_t site)
{
    record(KIND_ALLOC, block, size, family, site);
}

void heap_record_free(void *block, enum heap_family family, uintptr_t site)
{
    record(KIND_FREE, block, 0, family, site);
}

void heap_record_undone_free(void *block)
{
    record(KIND_FREE_UNDONE, block, 0, FAMILY_MALLOC, 0);
}

/* A program with its own malloc() would never come here otherwise. */
__attribute__((constructor)) static void announce(void)
{
    struct preload_thread *thread = preload_enter(EVENTS_OF_BLOCKS);
    bool follows_all = heap_add_detours(thread != NULL);
    if (!thread)
        return;
    if (preload_process.classes & EVENTS_HEAP)
        catch_up(thread);
    blocks_are_missing |= !follows_all;
    if (!follows_all && preload_process.classes & EVENTS_HEAP) {
        struct event event = preload_event(thread, KIND_HEAP_DOUBT);
        event.as.heap_doubt.flags = doubts = HEAP_OTHER_CALLS;
        preload_put(thread, &event);
    }
    preload_leave(thread);
}

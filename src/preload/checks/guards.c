/* For `-e accesses`, each block is cut from a larger one of the real allocator's:
 *
 *     padding for alignment | stack, pattern | the program's block | pattern
 *
 * A freed block waits in a quarantine, with its contents as they were. Code that was not rebuilt is
 * found out by what it has changed in the guards, or in a block that waits. */
#include "preload/checks/accesses.h"
#include "preload/heap.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>

#define GUARD_LEAST 16
#define GUARD_MOST 256
/* So much of a block is filled with the pattern: the rest may never take memory. */
#define FILLED_MOST ((size_t)1 << 20)
#define FORBIDDEN_MOST ((size_t)16 << 20)
#define SUMMED_MOST 4096
#define QUARANTINE_BLOCKS 16384
#define QUARANTINE_BYTES ((size_t)3 << 19)
#define SOUGHT_MOST ((size_t)1 << 30)

/* In the guard's bytes of blocks.h, which the program cannot damage. */
#define PADDING_BITS(start) (*blocks_byte((start)-BLOCK_ALIGNMENT))
#define IS_EXCUSED(start) (*blocks_byte((start)-2 * BLOCK_ALIGNMENT))

/* At the far end of the guard before a block. */
struct label {
    uint32_t stack, check;
};

struct inmate {
    uintptr_t start;
    uint32_t freed_at, sum;
};

static struct {
    uint32_t latch;
    uint32_t oldest, count;
    size_t bytes;
    struct inmate *ring;
} quarantine;

static bool is_guarding;

#define REAL(Type, name) PRELOAD_REAL_BY(heap_find_unguarded, Type, name)
#define REAL_MALLOC REAL(void *(*)(size_t), "malloc")
#define REAL_CALLOC REAL(void *(*)(size_t, size_t), "calloc")
#define REAL_MEMALIGN REAL(void *(*)(size_t, size_t), "memalign")
#define REAL_FREE REAL(void (*)(void *), "free")

/* Another allocator has further functions, which would be given our blocks. */
bool guards_start(void)
{
    is_guarding = heap_allocator_is_libc() && !(heap_own_allocators() & HEAP_OWN_MALLOC) &&
                  blocks_are_kept() &&
                  (quarantine.ring = memory_take(QUARANTINE_BLOCKS * sizeof *quarantine.ring));
    return is_guarding;
}

void guards_begin_child(void)
{
    quarantine.latch = 0;
}

/* The layout. */

static size_t guard_bytes(size_t size)
{
    size_t guard = GUARD_LEAST;
    while (guard < GUARD_MOST && guard * 32 <= size)
        guard *= 2;
    return guard;
}

static uintptr_t guard_end(const struct block *block)
{
    return ((block->start + block->size + BLOCK_ALIGNMENT - 1) & -(uintptr_t)BLOCK_ALIGNMENT) +
           guard_bytes(block->size);
}

static struct label *label_of(const struct block *block)
{
    return (struct label *)(block->start - guard_bytes(block->size));
}

static size_t least(size_t one, size_t other)
{
    return one < other ? one : other;
}

/* `to` is aligned. */
static void fill(uintptr_t from, uintptr_t to)
{
    for (; from % sizeof accesses_pattern; from++)
        *(uint8_t *)from = accesses_pattern.bytes[from % sizeof accesses_pattern];
    for (; from < to; from += sizeof accesses_pattern)
        *(uint32_t *)from = accesses_pattern.word;
}

static uintptr_t first_damaged(uintptr_t from, uintptr_t to)
{
    while (from < to)
        if (from % sizeof accesses_pattern == 0 && *(const uint32_t *)from == accesses_pattern.word)
            from += sizeof accesses_pattern;
        else if (*(const uint8_t *)from == accesses_pattern.bytes[from % sizeof accesses_pattern])
            from++;
        else
            return from;
    return 0;
}

static uint32_t sum_of(const struct block *block)
{
    uint32_t sum = 0;
    for (size_t at = 0; at < least(block->size, SUMMED_MOST); at += sizeof sum)
        sum = (sum << 5 | sum >> 27) + *(const uint32_t *)(block->start + at);
    return sum;
}

static bool is_guarded(const void *start, struct block *block)
{
    return is_guarding && blocks_at((uintptr_t)start, block) && block->flags & BLOCK_GUARDED;
}

/* What findings need. */

void guards_note_stack(uintptr_t start, uint32_t stack)
{
    struct block block;
    if (is_guarded((void *)start, &block))
        *label_of(&block) = (struct label){stack, stack ^ accesses_pattern.word};
}

static bool has_label(const struct block *block)
{
    return (label_of(block)->stack ^ label_of(block)->check) == accesses_pattern.word;
}

uint32_t guards_allocated_at(const struct block *block)
{
    return has_label(block) ? label_of(block)->stack : 0;
}

uint32_t guards_freed_at(const struct block *block)
{
    for (uint32_t i = 0; block->flags & BLOCK_FREED && i < quarantine.count; i++) {
        const struct inmate *inmate =
            &quarantine.ring[(quarantine.oldest + quarantine.count - 1 - i) % QUARANTINE_BLOCKS];
        if (inmate->start == block->start)
            return inmate->freed_at;
    }
    return 0;
}

bool guards_find(uintptr_t address, struct block *block)
{
    /* A loop that goes wrong in a large block would otherwise search for its start each time. */
    static uintptr_t last;
    if (!is_guarded((void *)SHARED(last), block) || address < block->start ||
        address >= guard_end(block)) {
        const bool is_before = blocks_after(address, GUARD_MOST + 1, block) &&
                               block->start - address <= guard_bytes(block->size) &&
                               block->flags & BLOCK_GUARDED;
        if (!is_before && !(blocks_before(address, SOUGHT_MOST, block) &&
                            address < guard_end(block) && block->flags & BLOCK_GUARDED))
            return false;
    }
    SHARED(last) = block->start;
    return true;
}

void guards_excuse(const struct block *block)
{
    IS_EXCUSED(block->start) = true;
}

/* Damage. `site` is where it is found, or 0 at exit. */

static void report_damage(const struct block *block, uintptr_t address, enum access_fault fault,
                          uintptr_t site)
{
    guards_excuse(block);
    accesses_report((struct access){address, 0, site, NULL, USE_WRITE}, address, fault,
                    ACCESS_FOUND_LATE, block);
}

static void check_guards(const struct block *block, uintptr_t site)
{
    const struct label *label = label_of(block);
    uintptr_t damaged = first_damaged(block->start + block->size, guard_end(block));
    if (!damaged)
        damaged = first_damaged((uintptr_t)(label + 1), block->start);
    if (!damaged && !has_label(block))
        damaged = (uintptr_t)label;
    if (UNLIKELY(damaged) && !IS_EXCUSED(block->start))
        report_damage(block, damaged, ACCESS_OVERRUN, site);
}

static bool is_changed(const struct inmate *inmate, struct block *block)
{
    return is_guarded((void *)inmate->start, block) && sum_of(block) != inmate->sum &&
           !IS_EXCUSED(block->start);
}

/* The latch keeps other threads from giving blocks back meanwhile. */
void guards_check_all(struct checker *checker)
{
    struct block block = {0, 0, 0};
    if (!is_guarding || checker->thread->busy || checker->is_in_allocator)
        return;
    checker->is_in_allocator = true;
    latch_take(&quarantine.latch);
    while (blocks_after(block.start + block.size + !block.size, SIZE_MAX, &block))
        if (block.flags == BLOCK_GUARDED)
            check_guards(&block, 0);
    for (uint32_t i = 0; i < quarantine.count; i++)
        if (is_changed(&quarantine.ring[(quarantine.oldest + i) % QUARANTINE_BLOCKS], &block))
            report_damage(&block, block.start, ACCESS_AFTER_FREE, 0);
    latch_give(&quarantine.latch);
    checker->is_in_allocator = false;
}

/* Allocating. */

/* The calling thread, if its new blocks get guards. The real allocator may call these wrappers, and
 * must then get its own blocks. */
static struct checker *guarding_thread(void)
{
    struct checker *checker = is_guarding ? checker_own() : NULL;
    return checker && !checker->is_in_allocator ? checker : NULL;
}

static void *take_real(size_t alignment, size_t size, bool is_zeroed)
{
    return alignment   ? REAL_MEMALIGN(alignment, size)
           : is_zeroed ? REAL_CALLOC(1, size)
                       : REAL_MALLOC(size);
}

static bool dress(uintptr_t base, size_t padding, size_t size, bool is_zeroed)
{
    const struct block block = {base + padding, size, BLOCK_GUARDED};
    const uintptr_t first = (uintptr_t)label_of(&block);
    const uintptr_t end = block.start + size;
    const size_t filled = is_zeroed ? 0 : least(size, FILLED_MOST);
    if (base % BLOCK_ALIGNMENT || !shadow_make(&blocks_shadow, first) ||
        !shadow_make(&blocks_shadow, block.start - 1))
        return false;
    PADDING_BITS(block.start) = (uint8_t)__builtin_ctzl(padding);
    IS_EXCUSED(block.start) = false;
    fill(first, block.start + (filled & -sizeof accesses_pattern));
    fill(filled == size ? end & -sizeof accesses_pattern : end, guard_end(&block));
    *label_of(&block) = (struct label){0, accesses_pattern.word};
    if (!blocks_add(&block))
        return false;
    accesses_set(first, block.start - first, BYTE_FORBIDDEN);
    accesses_set(block.start, filled, BYTE_UNWRITTEN);
    accesses_set(end, guard_end(&block) - end, BYTE_FORBIDDEN);
    return true;
}

/* `alignment` is a power of two, or 0 for the usual. At the limit of memory it has no guards. */
static void *take(struct checker *checker, size_t alignment, size_t size, bool is_zeroed)
{
    const size_t guard = guard_bytes(size);
    const size_t padding = alignment > guard ? alignment : guard;
    const size_t whole =
        padding + ((size + BLOCK_ALIGNMENT - 1) & -(size_t)BLOCK_ALIGNMENT) + guard;
    checker->is_in_allocator = true;
    char *base = size < SIZE_MAX / 2 && padding < SIZE_MAX / 4
                     ? take_real(alignment, whole, is_zeroed)
                     : NULL;
    const bool is_dressed = base && dress((uintptr_t)base, padding, size, is_zeroed);
    if (base && !is_dressed)
        REAL_FREE(base);
    void *block = is_dressed ? base + padding : take_real(alignment, size, is_zeroed);
    checker->is_in_allocator = false;
    return block;
}

/* Freeing. */

/* What a block costs while it waits. The pages of a large one are given back to the kernel. */
static size_t weight_of(const struct block *block)
{
    return block->size < BLOCK_LARGE_BYTES ? block->size + 2 * guard_bytes(block->size)
                                           : least(block->size, FORBIDDEN_MOST) / STATES_IN_BYTE;
}

static void forbid(struct block *block)
{
    block->flags |= BLOCK_FREED;
    blocks_add(block);
    IS_EXCUSED(block->start) = false;
    accesses_set(block->start, least(block->size, FORBIDDEN_MOST), BYTE_FORBIDDEN);
    if (block->size >= BLOCK_LARGE_BYTES) {
        const uintptr_t page = system_page_size();
        const uintptr_t from = (block->start + SUMMED_MOST + page) & -page;
        const uintptr_t to = (block->start + block->size) & -page;
        system_call(CALL_MADVISE, (long)from, (long)(to - from), MADV_DONTNEED);
    }
}

/* With the latch held. */
static void release_oldest(void)
{
    const struct inmate *inmate = &quarantine.ring[quarantine.oldest];
    struct block block = {0, 0, 0};
    if (UNLIKELY(is_changed(inmate, &block)))
        report_damage(&block, block.start, ACCESS_AFTER_FREE, 0);
    quarantine.oldest = (quarantine.oldest + 1) % QUARANTINE_BLOCKS;
    quarantine.count--;
    if (!(block.flags & BLOCK_GUARDED)) /* two threads have freed it at once */
        return;
    quarantine.bytes -= weight_of(&block);
    const uintptr_t first = (uintptr_t)label_of(&block);
    const uintptr_t base = block.start - ((uintptr_t)1 << PADDING_BITS(block.start));
    accesses_set(first, guard_end(&block) - first, BYTE_PLAIN);
    blocks_remove(&block);
    REAL_FREE((void *)base);
}

/* A thread that may already have the latch, as in a signal handler, leaves the block for ever. */
static void give(struct block block, uintptr_t site)
{
    struct checker *checker = guarding_thread();
    if (checker) {
        accesses_settle(checker);
        check_guards(&block, site);
    }
    forbid(&block);
    struct preload_thread *thread = checker ? checker->thread : preload_own_thread();
    if (!thread || thread->busy ||
        (!checker && thread->checker && thread->checker->is_in_allocator))
        return;
    const struct inmate inmate = {block.start, checker ? checker->freed_at : 0, sum_of(&block)};
    if (checker)
        checker->is_in_allocator = true;
    latch_take(&quarantine.latch);
    quarantine.bytes += weight_of(&block);
    while (quarantine.count == QUARANTINE_BLOCKS ||
           (quarantine.count && quarantine.bytes > QUARANTINE_BYTES && !SHARED(leaks_are_sought)))
        release_oldest();
    quarantine.ring[(quarantine.oldest + quarantine.count) % QUARANTINE_BLOCKS] = inmate;
    quarantine.count++;
    latch_give(&quarantine.latch);
    if (checker)
        checker->is_in_allocator = false;
}

/* The host reports such a free, which the real allocator would abort on. */
static bool is_plainly_no_block(const void *pointer)
{
    const uintptr_t address = (uintptr_t)pointer;
    const struct checker *checker = guarding_thread();
    struct block block;
    if (!checker)
        return false;
    for (uint32_t i = 0; i < objects_count(); i++)
        if (object_has(objects_at(i), address))
            return true;
    return (address >= (uintptr_t)&block && address < checker->stack_high &&
            (uintptr_t)&block >= checker->stack_low) ||
           (blocks_before(address, FILLED_MOST, &block) && block.flags & BLOCK_GUARDED &&
            address < guard_end(&block)) ||
           accesses_is_forbidden(address);
}

/* What the wrappers call in place of the real functions. */

static void *guarded_malloc(size_t size)
{
    struct checker *checker = guarding_thread();
    return checker ? take(checker, 0, size, false) : REAL_MALLOC(size);
}

static void *guarded_calloc(size_t count, size_t size)
{
    struct checker *checker = guarding_thread();
    size_t bytes;
    if (!checker || __builtin_mul_overflow(count, size, &bytes))
        return REAL_CALLOC(count, size);
    return take(checker, 0, bytes, true);
}

static struct checker *guarding_thread_for(size_t alignment)
{
    return alignment && !(alignment & (alignment - 1)) ? guarding_thread() : NULL;
}

static void *guarded_memalign(size_t alignment, size_t size)
{
    struct checker *checker = guarding_thread_for(alignment);
    return checker ? take(checker, alignment, size, false) : REAL_MEMALIGN(alignment, size);
}

/* musl's memalign() calls this one. */
static void *guarded_aligned_alloc(size_t alignment, size_t size)
{
    struct checker *checker = guarding_thread_for(alignment);
    return checker ? take(checker, alignment, size, false)
                   : REAL(void *(*)(size_t, size_t), "aligned_alloc")(alignment, size);
}

static void *guarded_valloc(size_t size)
{
    return guarded_memalign(system_page_size(), size);
}

static int guarded_posix_memalign(void **block, size_t alignment, size_t size)
{
    if (alignment < sizeof(void *) || !guarding_thread_for(alignment))
        return REAL(int (*)(void **, size_t, size_t), "posix_memalign")(block, alignment, size);
    void *taken = guarded_memalign(alignment, size);
    if (!taken)
        return ENOMEM;
    *block = taken;
    return 0;
}

static void guarded_free(void *start)
{
    struct block block;
    if (!is_guarded(start, &block)) {
        if (start && !is_plainly_no_block(start))
            REAL_FREE(start);
    } else if (!(block.flags & BLOCK_FREED)) {
        give(block, PRELOAD_SITE());
    }
}

static void *realloc_unguarded(void *old, size_t size)
{
    struct checker *checker = guarding_thread();
    if (checker)
        checker->is_in_allocator = true;
    void *moved = REAL(void *(*)(void *, size_t), "realloc")(old, size);
    if (checker)
        checker->is_in_allocator = false;
    return moved;
}

/* The block always moves, so that a pointer to the old one is found out. */
static void *guarded_realloc(void *old, size_t size)
{
    struct block block;
    if (!old)
        return guarded_malloc(size);
    if (!is_guarded(old, &block))
        return realloc_unguarded(old, size);
    void *moved = size ? guarded_malloc(size) : NULL;
    if (moved) {
        const size_t kept = least(size, block.size);
        accesses_set((uintptr_t)moved, kept, BYTE_PLAIN);
        accesses_copy((uintptr_t)moved, block.start, kept);
        memcpy(moved, old, kept);
    }
    if ((moved || !size) && !(block.flags & BLOCK_FREED))
        give(block, PRELOAD_SITE());
    return moved;
}

WRAPPER(size_t, malloc_usable_size, void *start)
{
    struct block block;
    if (is_guarded(start, &block))
        return block.size;
    return PRELOAD_REAL_NAMED(size_t(*)(void *), "malloc_usable_size")(start);
}

void *checks_allocator(const char *name)
{
    static const struct {
        const char *name;
        void *function;
    } functions[] = {
        {"malloc", guarded_malloc},     {"calloc", guarded_calloc},
        {"realloc", guarded_realloc},   {"free", guarded_free},
        {"memalign", guarded_memalign}, {"aligned_alloc", guarded_aligned_alloc},
        {"valloc", guarded_valloc},     {"posix_memalign", guarded_posix_memalign},
    };
    for (size_t i = 0; i < sizeof functions / sizeof *functions; i++)
        if (strcmp(functions[i].name, name) == 0)
            return functions[i].function;
    return NULL;
}

#include "preload/checks/races.h"

#include "preload/blocks.h"
#include "preload/checks/owners.h"

#include <sys/mman.h>

#define SITES (1U << (32 - CELL_SITE_SHIFT))
#define SITE_PROBES 64
#define CELL_KIND (CELL_WRITES | CELL_ATOMIC)
/* Of a block that is freed, so much is marked as written, and the rest is only checked. */
#define FREED_MARKED_BYTES 1024
#define BLOCK_SOUGHT_BYTES ((size_t)1 << 30)

struct shadow races_shadow;

/* No cell stands for an access that runs on into the next granule. */
#define COMPARED(kind, size, offset)   \
    ((offset) + (size) > GRANULE_BYTES \
         ? UINT64_MAX                  \
         : CELL_EPOCH | CELL_ATOMIC | (kind) | ((1U << (size)) - 1) << (offset))
#define AT_OFFSETS(...)                                                                   \
    {                                                                                     \
        COMPARED(__VA_ARGS__, 0), COMPARED(__VA_ARGS__, 1), COMPARED(__VA_ARGS__, 2),     \
            COMPARED(__VA_ARGS__, 3), COMPARED(__VA_ARGS__, 4), COMPARED(__VA_ARGS__, 5), \
            COMPARED(__VA_ARGS__, 6), COMPARED(__VA_ARGS__, 7)                            \
    }

const uint64_t races_compared[2][4][GRANULE_BYTES] = {
    {AT_OFFSETS(0, 1), AT_OFFSETS(0, 2), AT_OFFSETS(0, 4), AT_OFFSETS(0, 8)},
    {AT_OFFSETS(CELL_WRITES, 1), AT_OFFSETS(CELL_WRITES, 2), AT_OFFSETS(CELL_WRITES, 4),
     AT_OFFSETS(CELL_WRITES, 8)},
};

/* By the index that a cell has; the first is never used. Neighbours stay neighbours, so only as
 * much is touched as the program has code. */
static uintptr_t *sites;
/* A bit for each: whether it is a call that frees. */
static uint32_t freeing_sites[SITES / 32];

bool races_start(void)
{
    return (sites = memory_take(SITES * sizeof *sites)) && clocks_start() &&
           shadow_open(&races_shadow, SPAN_BYTES / GRANULE_BYTES * sizeof(struct granule));
}

NEVER_INLINE uint32_t find_site(uintptr_t site, uint32_t index)
{
    for (unsigned probe = 0; probe < SITE_PROBES; probe++, index = (index + 1) % SITES) {
        if (index && !SHARED(sites[index]))
            shared_replace_pointer(&sites[index], NULL, (void *)site);
        if (SHARED(sites[index]) == site)
            return index;
    }
    return 0;
}

/* 0 if there is no room for it. */
ALWAYS_INLINE uint32_t site_index(uintptr_t site)
{
    const uint32_t index = site / 4 % SITES;
    return LIKELY(sites[index] == site) ? index : find_site(site, index);
}

/* Cells. */

ALWAYS_INLINE uint32_t epoch_of(uint64_t cell)
{
    return (uint32_t)(cell >> 32);
}

ALWAYS_INLINE uint32_t site_of(uint64_t cell)
{
    return (uint32_t)cell >> CELL_SITE_SHIFT;
}

/* With its epoch last, so that a thread's new epoch never goes with its old bytes. */
ALWAYS_INLINE void store(uint64_t *place, uint64_t cell)
{
#if __SIZEOF_POINTER__ == 8
    SHARED(*place) = cell;
#else
    const bool is_high_first = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__;
    ((volatile uint32_t *)place)[is_high_first] = (uint32_t)cell;
    ((volatile uint32_t *)place)[!is_high_first] = epoch_of(cell);
#endif
}

static bool is_whole(uint64_t cell)
{
    const uint32_t check = ((1U << CELL_CHECK_BITS) - 1) << CELL_CHECK_SHIFT;
    return ((uint32_t)cell & check) == cell_marks(epoch_of(cell), 0);
}

ALWAYS_INLINE bool conflict(uint64_t one, uint64_t other)
{
    return one & other & CELL_BYTES && (one | other) & CELL_WRITES && !(one & other & CELL_ATOMIC);
}

/* Whether all that would race with the older access, which comes before `mine`, races with that. */
ALWAYS_INLINE bool supersedes(uint64_t mine, uint64_t older)
{
    return !((older ^ CELL_ATOMIC) & ~(mine ^ CELL_ATOMIC) & (CELL_BYTES | CELL_KIND)) || !older;
}

ALWAYS_INLINE bool differ_only_in(uint64_t one, uint64_t other, uint64_t bits)
{
    return !((one ^ other) & ~(bits | CELL_NEARBY));
}

ALWAYS_INLINE bool can_be_one(uint64_t one, uint64_t other)
{
    return differ_only_in(one, other, CELL_BYTES | (uint32_t)(UINT32_MAX << CELL_SITE_SHIFT));
}

/* Reports. */

static uint64_t how_of(uint64_t cell)
{
    const bool frees = freeing_sites[site_of(cell) / 32] >> site_of(cell) % 32 & 1;
    return ACCESS_HOW(0, (cell & CELL_WRITES ? ACCESS_WRITES : 0) |
                             (cell & CELL_ATOMIC ? ACCESS_ATOMIC : 0) |
                             (cell & CELL_NEARBY ? ACCESS_NEARBY : 0) | (frees ? ACCESS_FREES : 0));
}

static void put_holds(struct preload_thread *thread, const struct hold *holds, int count,
                      bool is_earlier)
{
    for (int i = 0; i < count; i++) {
        preload_note_code(thread, holds[i].site);
        struct event event = preload_event(thread, KIND_RACE_LOCK);
        event.as.race_lock.lock = holds[i].lock;
        event.as.race_lock.site = holds[i].site;
        event.as.race_lock.type = holds[i].type;
        event.as.race_lock.is_earlier = is_earlier;
        preload_put(thread, &event);
    }
}

static void put_place(struct event *event, uintptr_t address)
{
    struct block block;
    const struct checker *owner = checker_with_stack(address);
    if (blocks_before(address, BLOCK_SOUGHT_BYTES, &block) && address - block.start < block.size) {
        event->as.race.block = block.start;
        event->as.race.block_size = block.size;
        event->as.race.allocated_at = owner_stack(owners_at(block.start));
    } else if (owner) {
        event->as.race.stack_tid = owner->thread->tid;
    }
}

static void put_race(struct checker *checker, uintptr_t granule_address, uint64_t mine,
                     uintptr_t site, uint64_t earlier)
{
    struct preload_thread *thread = checker->thread;
    struct hold holds[HOLDS_MOST];
    const uintptr_t address =
        granule_address + (unsigned)__builtin_ctz((uint32_t)(mine & earlier) & CELL_BYTES);
    const unsigned held = (uint32_t)earlier >> CELL_HELD_SHIFT & CELL_HELD_MOST;
    const int hold_count =
        held ? clocks_holds_at(epoch_of(earlier), held, held == CELL_HELD_MOST, holds) : 0;
    const uint32_t stack = preload_stack(thread, site);
    if (site_of(earlier))
        preload_note_code(thread, sites[site_of(earlier)]);
    put_holds(thread, holds, hold_count, true);
    put_holds(thread, checker->clocks->holds, (int)checker->clocks->hold_count, false);
    struct event event = preload_event(thread, KIND_RACE);
    event.as.race.address = address;
    event.as.race.stack = stack;
    event.as.race.how = how_of(mine);
    event.as.race.earlier_site = sites[site_of(earlier)];
    event.as.race.earlier_tid = clocks_tid_of(epoch_of(earlier));
    event.as.race.earlier_how = how_of(earlier) | (hold_count < 0 ? ACCESS_LOCKS_UNKNOWN : 0);
    put_place(&event, address);
    preload_put(thread, &event);
}

/* Each pair of sites is reported once, whichever came first. */
NEVER_INLINE void suspect(struct checker *checker, uintptr_t address, uint64_t mine, uintptr_t site,
                          const uint64_t *cell, uint64_t earlier)
{
    const uintptr_t other = sites[site_of(earlier)];
    const uintptr_t low = site < other ? site : other;
    const uintptr_t high = site < other ? other : site;
    /* Read in two steps, it may have changed between them. */
    if (!is_whole(earlier) || (CELL_CHECK_BITS && epoch_of(SHARED(*cell)) != epoch_of(earlier)) ||
        checks_is_old_finding(low, high) || !preload_enter(EVENTS_RACES))
        return;
    clocks_catch_up(checker);
    if (!clocks_know(checker->clocks, epoch_of(earlier)) && checks_is_new_finding(low, high))
        put_race(checker, address & -(uintptr_t)GRANULE_BYTES, mine, site, earlier);
    preload_leave(checker->thread);
}

/* Checking. */

/* How little is lost with a cell that `mine` takes the place of; 0 if it is better to lose `mine`.
 * Least is lost with what is ordered before it, and with a read. */
ALWAYS_INLINE unsigned dispensability(uint64_t cell, bool is_known, uint64_t mine)
{
    const bool is_present = epoch_of(cell) == epoch_of(mine);
    if (is_known && !is_present)
        return !(cell & CELL_WRITES)      ? 6
               : mine & CELL_WRITES       ? 5
               : cell & mine & CELL_BYTES ? 4
                                          : 3;
    if (mine & CELL_WRITES)
        return cell & CELL_WRITES ? 1 : 2;
    return 0;
}

/* Both cells are in use. A line that is only near the right one is better than a lost write. */
ALWAYS_INLINE void make_room(struct granule *granule, const uint64_t cells[2],
                             const bool is_known[2], uint64_t mine)
{
    const unsigned first = dispensability(cells[0], is_known[0], mine);
    const unsigned second = dispensability(cells[1], is_known[1], mine);
    const bool is_costly = first < 5 && second < 5;
    const unsigned mate = can_be_one(cells[1], mine);
    if (is_costly && can_be_one(cells[mate], mine)) {
        store(&granule->cells[mate], cells[mate] | (mine & CELL_BYTES) | CELL_NEARBY);
    } else if (is_costly && can_be_one(cells[0], cells[1])) {
        store(&granule->cells[0], cells[0] | (cells[1] & CELL_BYTES) | CELL_NEARBY);
        store(&granule->cells[1], mine);
    } else if (first || second) {
        store(&granule->cells[second > first], mine);
    }
}

ALWAYS_INLINE void check(struct checker *checker, struct granule *granule, uintptr_t address,
                         uint64_t mine, uintptr_t site, bool remembers)
{
    /* The first write to a page of cells faults. Were that to come between reading the cells and
     * writing one, it would wipe out whatever another thread had put there meanwhile. */
    if (remembers && !SHARED(granule->cells[0]))
        store(&granule->cells[1], 0);
    const uint64_t cells[2] = {SHARED(granule->cells[0]), SHARED(granule->cells[1])};
    const bool is_known[2] = {clocks_know(checker->clocks, epoch_of(cells[0])),
                              clocks_know(checker->clocks, epoch_of(cells[1]))};
    for (unsigned i = 0; i < 2; i++)
        if (UNLIKELY(!is_known[i] && conflict(cells[i], mine)))
            suspect(checker, address, mine, site, &granule->cells[i], cells[i]);
    if (!remembers)
        return;
    if (differ_only_in(cells[0], mine, CELL_BYTES))
        store(&granule->cells[0], cells[0] | mine);
    else if (differ_only_in(cells[1], mine, CELL_BYTES))
        store(&granule->cells[1], cells[1] | mine);
    else if (is_known[0] && supersedes(mine, cells[0]))
        store(&granule->cells[0], mine);
    else if (is_known[1] && supersedes(mine, cells[1]))
        store(&granule->cells[1], mine);
    else
        make_room(granule, cells, is_known, mine);
}

ALWAYS_INLINE uint64_t cell_for(const struct checker *checker, uint32_t detail, uintptr_t site)
{
    return (uint64_t)checker->epoch << 32 | site_index(site) << CELL_SITE_SHIFT | checker->marks |
           detail;
}

NEVER_INLINE void check_granule(uintptr_t address, uintptr_t site, struct checker *checker,
                                struct granule *granule, uint64_t mine)
{
    check(checker, granule, address, mine, site, true);
}

/* Most often a cell has just these bytes, from before, and the other has none of them. Which of the
 * two it is cannot be foreseen, so that is found without a branch. */
void races_check_granule(uintptr_t address, uintptr_t site, struct checker *checker,
                         struct granule *granule, size_t size, uint32_t kind)
{
    const uint32_t bytes = ((1U << size) - 1) << address % GRANULE_BYTES;
    if (UNLIKELY(bytes > CELL_BYTES || !checker->epoch)) {
        races_check_range(checker, address, size, kind, site);
        return;
    }
    const uint64_t mine = cell_for(checker, bytes | kind, site);
    const unsigned index = (SHARED(granule->cells[1]) & bytes) != 0;
    const uint64_t cell = SHARED(granule->cells[index]);
    const uint64_t other = SHARED(granule->cells[!index]);
    /* A read takes the place of a write only if the other cell has one too. */
    const uint64_t objections = ((cell ^ mine) & (CELL_BYTES | CELL_ATOMIC)) | (other & bytes) |
                                (cell & ~mine & ~other & CELL_WRITES);
    if (!objections && clocks_know(checker->clocks, epoch_of(cell)))
        store(&granule->cells[index], mine);
    else
        check_granule(address, site, checker, granule, mine);
}

ALWAYS_INLINE void check_range(struct checker *checker, uintptr_t address, size_t size,
                               uint32_t kind, uintptr_t site, bool remembers)
{
    const uint64_t base = cell_for(checker, kind, site);
    for (size_t part; size; address += part, size -= part) {
        part = span_part(address, size);
        struct granule *granule =
            remembers ? shadow_make(&races_shadow, address) : shadow_find(&races_shadow, address);
        if (!granule)
            continue;
        granule += SPAN_OFFSET(address) / GRANULE_BYTES;
        unsigned offset = address % GRANULE_BYTES;
        for (size_t left = part + offset; left; granule++, offset = 0) {
            const unsigned end = left < GRANULE_BYTES ? (unsigned)left : GRANULE_BYTES;
            check(checker, granule, address + part - left, base | ((1U << end) - (1U << offset)),
                  site, remembers);
            left -= end;
        }
    }
}

void races_check_range(struct checker *checker, uintptr_t address, size_t size, uint32_t kind,
                       uintptr_t site)
{
    if (checker->epoch)
        check_range(checker, address, size, kind, site, true);
}

void races_check_slowly(uintptr_t address, uintptr_t site, size_t size, uint32_t kind)
{
    struct checker *checker = checker_own();
    if (checker)
        races_check_range(checker, address, size, kind, site);
}

/* Memory that comes and goes. */

void races_forget(uintptr_t address, size_t size)
{
    for (size_t part; size; address += part, size -= part) {
        part = span_part(address, size);
        struct granule *chunk = shadow_find(&races_shadow, address);
        if (!chunk ||
            (part == SPAN_BYTES &&
             system_call(CALL_MADVISE, (long)chunk, races_shadow.chunk_bytes, MADV_DONTNEED) == 0))
            continue;
        /* Reading a page that was never written takes no memory. */
        struct granule *last = &chunk[SPAN_OFFSET(address + part - 1) / GRANULE_BYTES];
        for (struct granule *at = &chunk[SPAN_OFFSET(address) / GRANULE_BYTES]; at <= last; at++)
            if (at->cells[0] | at->cells[1])
                at->cells[0] = at->cells[1] = 0;
    }
}

/* A library that was not rebuilt may count references in ways that are not seen. */
void races_free(struct checker *checker, uintptr_t start, size_t size, uintptr_t site)
{
    if (checker->epoch && checks_is_rebuilt(site)) {
        const uint32_t index = site_index(site);
        const size_t marked = size < FREED_MARKED_BYTES ? size : FREED_MARKED_BYTES;
        if (index && !(freeing_sites[index / 32] >> index % 32 & 1))
            shared_change_bits(&freeing_sites[index / 32], 0, 1U << index % 32);
        races_check_range(checker, start, marked, CELL_WRITES, site);
        check_range(checker, start + marked, size - marked, CELL_WRITES, site, false);
    }
    if (size >= BLOCK_LARGE_BYTES)
        races_forget(start, size);
    clocks_forget(start, size);
}

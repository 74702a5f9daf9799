#include "preload/checks/cache.h"

#include "preload/checks/owners.h"

#include <string.h>

#define SITES_FIRST 256
#define REPORT_PERIOD_NS 200000000U
/* Reports take no more than one part in so many of a thread's time. */
#define REPORT_SHARE 30
#define STATIC_BYTES 64
#define STATIC_RANGES_MOST 64
#define OWNERS (OWNER_UNKNOWN + 1)

/* The misses in STATIC_BYTES of variables, and where in them the last was. */
struct static_counts {
    uint32_t first;
    uint32_t last : 26;
    uint32_t offset : 6;
};

static struct cache_shape shapes[CACHE_LEVELS];
static enum cache_origin origin;

/* Threads use all of these with no lock, and so may now and then lose a count. */
static struct cache last_level;
static struct shadow statics;
static struct misses *by_owner;
static uint32_t owner_limit;

static struct {
    uintptr_t start, size;
} static_ranges[STATIC_RANGES_MOST];
static uint32_t static_range_count;

static uint32_t is_reporting_data;
static uint64_t data_due_ns;

/* Caches. */

static bool make_cache(struct cache *cache, struct cache_shape shape)
{
    const size_t bytes = cache_shape_sets(shape) * shape.ways * sizeof *cache->lines;
    if (cache->lines)
        memset(cache->lines, 0, bytes);
    else
        cache->lines = shadow_take(bytes);
    cache->set_mask = cache_shape_sets(shape) - 1;
    cache->ways = shape.ways;
    cache->line_bits = (uint32_t)__builtin_ctz(shape.line_bytes);
    return cache->lines;
}

ALWAYS_INLINE bool misses(const struct cache *cache, uintptr_t address)
{
    const uint32_t line = (uint32_t)(address >> cache->line_bits);
    uint32_t *set = cache_set(cache, line);
    uint32_t moving = line;
    for (uint32_t way = 0, ways = cache->ways; way < ways; way++) {
        const uint32_t there = set[way];
        set[way] = moving;
        if (there == line)
            return false;
        moving = there;
    }
    return true;
}

/* A library that is opened later counts as other memory. */
static void find_static_ranges(void)
{
    for (uint32_t i = 0; i < objects_count() && static_range_count < STATIC_RANGES_MOST; i++) {
        const struct object *object = objects_at(i);
        uintptr_t start = UINTPTR_MAX;
        uintptr_t end = 0;
        for (unsigned n = 0; n < object->segment_count; n++) {
            const ElfW(Phdr) *segment = &object->segments[n];
            if (segment->p_type == PT_LOAD) {
                start = start < segment->p_vaddr ? start : segment->p_vaddr;
                end = segment->p_vaddr + segment->p_memsz;
            }
        }
        static_ranges[static_range_count].start = object->bias + start;
        static_ranges[static_range_count++].size = end ? end - start : 0;
    }
}

unsigned cache_start(void)
{
    char given[CACHE_TEXT_SIZE] = "";
    memcpy(given, preload_process.area->cache, sizeof given - 1);
    if (!*given)
        origin = cache_find_own(shapes);
    else if (!cache_shapes_parse(given, shapes))
        return CHECK_BAD_CACHE;
    find_static_ranges();
    const bool has_memory =
        (!shapes[CACHE_LAST].bytes || make_cache(&last_level, shapes[CACHE_LAST])) &&
        (by_owner = memory_take(OWNERS * sizeof *by_owner)) &&
        shadow_open(&statics, SPAN_BYTES / STATIC_BYTES * sizeof(struct static_counts));
    return has_memory ? 0 : CHECK_OUT_OF_MEMORY;
}

void cache_put_shapes(struct preload_thread *thread)
{
    for (unsigned level = 0; level < CACHE_LEVELS; level++) {
        struct event event = preload_event(thread, KIND_CACHE_SHAPE);
        event.as.cache_shape.level = level;
        event.as.cache_shape.bytes = shapes[level].bytes;
        event.as.cache_shape.ways = shapes[level].ways;
        event.as.cache_shape.line_bytes = shapes[level].line_bytes;
        event.as.cache_shape.origin = origin;
        preload_put(thread, &event);
    }
}

/* Counting. */

static struct static_counts *static_counts_at(uintptr_t address)
{
    for (uint32_t i = 0; i < static_range_count; i++) {
        if (address - static_ranges[i].start < static_ranges[i].size) {
            struct static_counts *chunk = shadow_make(&statics, address);
            return chunk ? &chunk[SPAN_OFFSET(address) / STATIC_BYTES] : NULL;
        }
    }
    return NULL;
}

ALWAYS_INLINE void count_miss(struct misses *counts, bool misses_last)
{
    counts->first++;
    counts->last += misses_last;
}

static void hand_in(struct owner_counts *counts)
{
    if (!counts->misses.first)
        return;
    shared_add(&by_owner[counts->owner].first, counts->misses.first);
    shared_add(&by_owner[counts->owner].last, counts->misses.last);
    counts->misses = (struct misses){0, 0};
    if (counts->owner >= owner_limit)
        owner_limit = counts->owner + 1;
}

ALWAYS_INLINE void finish_miss(struct checker *checker, struct miss miss)
{
    const uintptr_t address = miss.address;
    const bool misses_last = last_level.lines && misses(&last_level, address);
    struct static_counts *counts;
    count_miss(&miss.site->misses, misses_last);
    if (miss.owner) {
        struct owner_counts *own = &checker->cache->owners[miss.owner % OWNERS_AT_HAND];
        if (UNLIKELY(own->owner != miss.owner))
            hand_in(own);
        own->owner = miss.owner;
        count_miss(&own->misses, misses_last);
    } else if (address >= checker->stack_low && address < checker->stack_high) {
        count_miss(&checker->cache->stack, misses_last);
    } else if ((counts = static_counts_at(address))) {
        counts->first++;
        counts->last += misses_last;
        counts->offset = address % STATIC_BYTES;
    } else {
        count_miss(&checker->cache->other, misses_last);
    }
}

/* The set in the last level is often in another core's cache, so a miss waits while that is
 * fetched.
 */
NEVER_INLINE void take_miss(uintptr_t address, struct checker *checker, struct site_counts *site)
{
    struct cache_thread *own = checker->cache;
    struct miss *place = &own->waiting[own->miss_count++ % MISSES_WAITING];
    const struct miss oldest = *place;
    if (last_level.lines)
        __builtin_prefetch(cache_set(&last_level, (uint32_t)(address >> last_level.line_bits)), 1);
    *place = (struct miss){address, site, owners_at(address)};
    if (oldest.site)
        finish_miss(checker, oldest);
}

static void finish_misses(struct checker *checker)
{
    struct cache_thread *own = checker->cache;
    for (uint32_t i = 0; i < MISSES_WAITING; i++) {
        struct miss *place = &own->waiting[(own->miss_count + i) % MISSES_WAITING];
        const struct miss miss = *place;
        place->site = NULL;
        if (miss.site)
            finish_miss(checker, miss);
    }
}

void cache_touch_line(uintptr_t address, struct checker *checker, struct site_counts *site)
{
    if (misses(&checker->cache->data, address))
        take_miss(address, checker, site);
}

static struct site_counts *place_for(const struct cache_thread *own, uintptr_t key)
{
    struct site_counts *site = cache_site_hint(own, key);
    while (site->key && site->key != key)
        site = site == &own->sites[own->site_mask] ? own->sites : site + 1;
    return site;
}

static bool grow_sites(struct cache_thread *own)
{
    const struct site_counts *old = own->sites;
    const uint32_t old_room = old ? own->site_mask + 1 : 0;
    const uint32_t room = old ? 4 * old_room : SITES_FIRST;
    struct site_counts *sites = shadow_take(room * sizeof *sites);
    if (!sites)
        return false;
    own->sites = sites;
    shared_publish(&own->site_mask, room - 1);
    for (uint32_t i = 0; i < old_room; i++)
        if (old[i].key)
            *place_for(own, old[i].key) = old[i];
    return true;
}

static struct site_counts *find_site(struct checker *checker, uintptr_t address, bool writes)
{
    struct cache_thread *own = checker->cache;
    const uintptr_t key = address + writes;
    struct site_counts *site = place_for(own, key);
    if (!site->key) {
        struct preload_thread *thread = preload_enter(EVENTS_CACHE);
        if (!thread)
            return NULL;
        preload_note_code(thread, address);
        finish_misses(checker); /* their sites may move */
        const bool has_room = own->site_count < own->site_mask / 2 || grow_sites(own);
        if (has_room) {
            const uint32_t line = (uint32_t)(address >> own->instructions.line_bits);
            site = place_for(own, key);
            *site = (struct site_counts){key, cache_set(&own->instructions, line), line,
                                         .writes = writes};
            own->site_count++;
        }
        preload_leave(thread);
        if (!has_room)
            return NULL;
    }
    return site;
}

/* Each line of a range counts as one access. */
void cache_touch_range(struct checker *checker, struct access access)
{
    struct cache_thread *own = checker->cache;
    struct site_counts *site =
        own ? find_site(checker, access.site, access.use == USE_WRITE) : NULL;
    if (!site)
        return;
    if (misses(&own->instructions, access.site)) {
        site->fetch_misses++;
        if (last_level.lines) {
            finish_misses(checker);
            misses(&last_level, access.site);
        }
    }
    const uintptr_t line_mask = ((uintptr_t)1 << own->data.line_bits) - 1;
    const uint32_t looks = site->accesses / ACCESSES_BETWEEN_LOOKS;
    for (uintptr_t at = access.address; at - access.address < access.size;
         at = (at | line_mask) + 1) {
        site->accesses++;
        cache_touch_line(at, checker, site);
    }
    if (site->accesses / ACCESSES_BETWEEN_LOOKS != looks)
        cache_report_if_due(checker);
}

void cache_touch_slowly(uintptr_t address, uintptr_t site, size_t size, enum use use)
{
    struct checker *checker = checker_own();
    if (checker)
        cache_touch_range(checker, (struct access){address, size, site, NULL, use});
}

/* Reports. Each takes the counts away; with no thread to write them, it only does that. */

static void report_data(struct preload_thread *thread, int32_t tid, enum data_place place,
                        uint32_t stack, struct misses *counts)
{
    if (thread && counts->first) {
        struct event event = preload_event(thread, KIND_CACHE_DATA);
        event.tid = tid;
        event.as.cache_data.place = place;
        event.as.cache_data.allocated_at = stack;
        event.as.cache_data.misses = counts->first;
        event.as.cache_data.last_misses = counts->last;
        preload_put(thread, &event);
    }
    if (counts->first)
        *counts = (struct misses){0, 0};
}

static void report_thread(struct preload_thread *thread, struct checker *checker)
{
    struct cache_thread *own = checker->cache;
    const uint32_t mask = shared_read(&own->site_mask);
    const int32_t tid = checker->thread->tid;
    finish_misses(checker);
    for (uint32_t i = 0; i < OWNERS_AT_HAND; i++)
        hand_in(&own->owners[i]);
    for (uint32_t i = 0; i <= mask; i++) {
        struct site_counts *site = &own->sites[i];
        if (!site->accesses)
            continue;
        if (thread) {
            struct event event = preload_event(thread, KIND_CACHE_SITE);
            event.tid = tid;
            event.as.cache_site.site = site->key - site->writes;
            event.as.cache_site.is_write = site->writes;
            event.as.cache_site.accesses = site->accesses;
            event.as.cache_site.misses = site->misses.first;
            event.as.cache_site.last_misses = site->misses.last;
            event.as.cache_site.fetch_misses = site->fetch_misses;
            preload_put(thread, &event);
        }
        site->accesses = site->fetch_misses = site->misses.first = site->misses.last = 0;
    }
    report_data(thread, tid, DATA_STACK, 0, &own->stack);
    report_data(thread, tid, DATA_OTHER, 0, &own->other);
}

static void report_statics(struct preload_thread *thread, uintptr_t span,
                           struct static_counts *counts)
{
    /* Only one thread reports at a time, and its stack may be small. */
    static uint8_t data[PRELOAD_DATA_MOST];
    for (size_t i = 0; i < SPAN_BYTES / STATIC_BYTES;) {
        uint8_t *end = data;
        uintptr_t before = span;
        for (; i < SPAN_BYTES / STATIC_BYTES && end + 3 * VARINT_MOST <= data + sizeof data; i++) {
            if (!counts[i].first)
                continue;
            const uintptr_t address = span + i * STATIC_BYTES + counts[i].offset;
            end = varint_put(varint_put(varint_put(end, address - before), counts[i].first),
                             counts[i].last);
            counts[i] = (struct static_counts){0, 0, 0};
            before = address;
        }
        if (thread && end != data) {
            struct event event = preload_event(thread, KIND_CACHE_STATICS);
            event.as.cache_statics.address = span;
            event_set_data(&event, data, (size_t)(end - data));
            preload_put(thread, &event);
        }
    }
}

static void report_shared(struct preload_thread *thread)
{
    for (uint32_t owner = 1; owner < SHARED(owner_limit); owner++)
        report_data(thread, thread ? thread->tid : 0, DATA_HEAP, owner_stack(owner),
                    &by_owner[owner]);
    for (uint32_t i = 0; i < static_range_count; i++) {
        const uintptr_t end = static_ranges[i].start + static_ranges[i].size;
        for (uintptr_t span = static_ranges[i].start & -SPAN_BYTES; span < end; span += SPAN_BYTES)
            if (shadow_find(&statics, span))
                report_statics(thread, span, shadow_find(&statics, span));
    }
}

static uint64_t next_due_ns(uint64_t began_ns)
{
    return began_ns + REPORT_PERIOD_NS + (preload_monotonic_ns() - began_ns) * REPORT_SHARE;
}

void cache_report_if_due(struct checker *checker)
{
    const uint64_t now_ns = preload_monotonic_ns();
    struct preload_thread *thread =
        checker->cache && now_ns >= checker->cache->due_ns ? preload_enter(EVENTS_CACHE) : NULL;
    if (!thread)
        return;
    report_thread(thread, checker);
    checker->cache->due_ns = next_due_ns(now_ns);
    if (shared_replace(&is_reporting_data, 0, 1)) {
        if (now_ns >= data_due_ns) {
            report_shared(thread);
            data_due_ns = next_due_ns(now_ns);
        }
        latch_give(&is_reporting_data);
    }
    preload_leave(thread);
}

static void report_process(struct preload_thread *thread)
{
    for (uint32_t i = 0; i < threads_count(); i++) {
        struct checker *checker = threads_at(i) ? SHARED(threads_at(i)->checker) : NULL;
        if (checker && SHARED(checker->cache))
            report_thread(thread, checker);
    }
    latch_take(&is_reporting_data);
    report_shared(thread);
    latch_give(&is_reporting_data);
}

void cache_report_all(void)
{
    struct preload_thread *thread = preload_enter(EVENTS_CACHE);
    if (thread) {
        report_process(thread);
        preload_leave(thread);
    }
}

/* Threads. */

void cache_begin_thread(struct checker *checker)
{
    struct cache_thread *own = checker->cache ? checker->cache : shadow_take(sizeof *own);
    if (own && make_cache(&own->data, shapes[CACHE_FIRST_DATA]) &&
        make_cache(&own->instructions, shapes[CACHE_INSTRUCTIONS]) &&
        (own->sites || grow_sites(own))) {
        shared_fence();
        checker->cache = own;
    }
}

void cache_end_thread(struct checker *checker)
{
    if (checker->cache)
        report_thread(checker->thread, checker);
}

/* What was counted before the fork is the parent's to report. */
void cache_begin_child(void)
{
    is_reporting_data = 0;
    report_process(NULL);
}

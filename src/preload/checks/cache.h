/* Simulates the caches as Cachegrind does: a line is brought in by a read or a write, and the one
 * that was used longest ago makes room.
 *
 * Each thread has its own first level, as if it had a core to itself, and all share the last. An
 * instruction is fetched only where there is a hook. */
#ifndef STINT_PRELOAD_CHECKS_CACHE_H
#define STINT_PRELOAD_CHECKS_CACHE_H

#include "preload/checks/checker.h"

#pragma GCC visibility push(hidden)

/* Whenever a site has made so many accesses, the thread sees whether a report is due. */
#define ACCESSES_BETWEEN_LOOKS (1U << 18)
#define MISSES_WAITING 8
#define OWNERS_AT_HAND 64

/* Each set has its lines' numbers, the one that was used last first. */
struct cache {
    uint32_t *lines;
    uint32_t set_mask, ways, line_bits;
};

struct misses {
    uint32_t first, last;
};

/* Since the last report. */
struct site_counts {
    uintptr_t key;           /* the site, plus one for writes; 0 if this one is not in use */
    const uint32_t *fetched; /* the first of its set in the instruction cache */
    uint32_t fetch_line;
    uint32_t accesses, fetch_misses;
    uint32_t writes;
    struct misses misses;
};

/* One in the first level that has not been counted yet. */
struct miss {
    uintptr_t address;
    struct site_counts *site; /* NULL for none */
    uint32_t owner;
};

/* What a thread has not yet added to the counts that all share. */
struct owner_counts {
    uint32_t owner;
    struct misses misses;
};

struct cache_thread {
    struct cache data, instructions;
    struct site_counts *sites;
    uint32_t site_mask, site_count;
    struct misses stack, other;
    uint64_t due_ns;
    uint32_t miss_count;
    struct miss waiting[MISSES_WAITING];
    struct owner_counts owners[OWNERS_AT_HAND];
};

/* Returns the enum check_note that says why it cannot; or 0. */
unsigned cache_start(void);
/* cache_own.c: the target's own caches. */
enum cache_origin cache_find_own(struct cache_shape shapes[CACHE_LEVELS]);

/* These are called while the thread is busy. */
void cache_put_shapes(struct preload_thread *thread);
void cache_begin_thread(struct checker *checker);
void cache_end_thread(struct checker *checker);
void cache_begin_child(void);

/* These are called while it is not. */
void cache_report_if_due(struct checker *checker);
void cache_report_all(void);

void cache_touch_range(struct checker *checker, struct access access);
void cache_touch_slowly(uintptr_t address, uintptr_t site, size_t size, enum use use);
/* For a line that is not the first of its set. */
void cache_touch_line(uintptr_t address, struct checker *checker, struct site_counts *site);

ALWAYS_INLINE uint32_t *cache_set(const struct cache *cache, uint32_t line)
{
    return &cache->lines[(line & cache->set_mask) * cache->ways];
}

ALWAYS_INLINE struct site_counts *cache_site_hint(const struct cache_thread *own, uintptr_t key)
{
    return &own->sites[key / 4 & own->site_mask];
}

/* No line is shorter than the longest access, so one that is aligned is within a line. */
ALWAYS_INLINE void cache_touch(uintptr_t address, size_t size, enum use use, uintptr_t site)
{
    __builtin_prefetch((const void *)address); /* the program need not wait for it afterwards */
    struct checker *checker = checker_at_hand();
    const struct cache_thread *own = LIKELY(checker) ? checker->cache : NULL;
    const uintptr_t key = site + (use == USE_WRITE);
    struct site_counts *counts = LIKELY(own) ? cache_site_hint(own, key) : NULL;
    if (UNLIKELY(!own || counts->key != key || *counts->fetched != counts->fetch_line ||
                 address % size || (counts->accesses + 1) % ACCESSES_BETWEEN_LOOKS == 0)) {
        cache_touch_slowly(address, site, size, use);
        return;
    }
    counts->accesses++;
    const uint32_t line = (uint32_t)(address >> own->data.line_bits);
    if (*cache_set(&own->data, line) != line)
        cache_touch_line(address, checker, counts);
}

#pragma GCC visibility pop

#endif

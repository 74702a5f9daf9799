/* What rebuilt code calls, through rebuilt/hook_table.h. Each checker has hooks of its own, so that
 * an access pays only for what was asked. */
#include "preload/checks/accesses.h"
#include "preload/checks/cache.h"
#include "preload/checks/races.h"
#include "preload/rebuilt/hook_table.h"

typedef void hook(unsigned long address, unsigned long site);

ALWAYS_INLINE void check(uint32_t classes, uintptr_t address, size_t size, enum use use,
                         uintptr_t site)
{
    const uint32_t kind = use == USE_WRITE ? CELL_WRITES : 0;
    if (classes & EVENTS_ACCESSES)
        accesses_check_plain(address, size, use, site);
    if (classes & EVENTS_RACES && size > GRANULE_BYTES) {
        races_check(address, GRANULE_BYTES, kind, site);
        races_check(address + GRANULE_BYTES, GRANULE_BYTES, kind, site);
    } else if (classes & EVENTS_RACES) {
        races_check(address, size, kind, site);
    }
    if (classes & EVENTS_CACHE)
        cache_touch(address, size, use, site);
}

#define HOOK(name, size, use, classes)                          \
    static void name(unsigned long address, unsigned long site) \
    {                                                           \
        check(classes, address, size, use, site);               \
    }

/* For several checkers at once. */
#define SHARED_HOOK(name, index, writes)                        \
    static void name(unsigned long address, unsigned long site) \
    {                                                           \
        if (checks_classes & EVENTS_ACCESSES)                   \
            accesses_hooks[writes][index](address, site);       \
        if (checks_classes & EVENTS_RACES)                      \
            races_hooks[writes][index](address, site);          \
        if (checks_classes & EVENTS_CACHE)                      \
            cache_hooks[writes][index](address, site);          \
    }

/* clang-format off */
#define HOOKS(name, classes) \
    HOOK(name##_read_1, 1, USE_READ, classes) HOOK(name##_write_1, 1, USE_WRITE, classes) \
    HOOK(name##_read_2, 2, USE_READ, classes) HOOK(name##_write_2, 2, USE_WRITE, classes) \
    HOOK(name##_read_4, 4, USE_READ, classes) HOOK(name##_write_4, 4, USE_WRITE, classes) \
    HOOK(name##_read_8, 8, USE_READ, classes) HOOK(name##_write_8, 8, USE_WRITE, classes) \
    HOOK(name##_read_16, 16, USE_READ, classes) HOOK(name##_write_16, 16, USE_WRITE, classes) \
    TABLE(name)
#define TABLE(name) \
    static hook *const name##_hooks[2][HOOK_SIZES] = { \
        {name##_read_1, name##_read_2, name##_read_4, name##_read_8, name##_read_16}, \
        {name##_write_1, name##_write_2, name##_write_4, name##_write_8, name##_write_16}};

HOOKS(races, EVENTS_RACES)
HOOKS(accesses, EVENTS_ACCESSES)
HOOKS(cache, EVENTS_CACHE)

SHARED_HOOK(shared_read_1, 0, 0) SHARED_HOOK(shared_write_1, 0, 1)
SHARED_HOOK(shared_read_2, 1, 0) SHARED_HOOK(shared_write_2, 1, 1)
SHARED_HOOK(shared_read_4, 2, 0) SHARED_HOOK(shared_write_4, 2, 1)
SHARED_HOOK(shared_read_8, 3, 0) SHARED_HOOK(shared_write_8, 3, 1)
SHARED_HOOK(shared_read_16, 4, 0) SHARED_HOOK(shared_write_16, 4, 1)
TABLE(shared)
    /* clang-format on */

    static void on_range(unsigned long address, unsigned long size, int writes, unsigned long site)
{
    const bool is_value = size <= sizeof(uint64_t); /* that is only not aligned */
    const struct access access = {address, size, site, NULL,
                                  writes     ? USE_WRITE
                                  : is_value ? USE_READ
                                             : USE_COPY};
    checks_access(access);
    if (!is_value && checks_classes & EVENTS_ACCESSES && checker_own())
        accesses_pair_ranges(checker_own(), access);
}

static void check_atomic(struct checker *checker, uintptr_t address, size_t size, bool writes,
                         uintptr_t site)
{
    const struct access access = {address, size, site, NULL, writes ? USE_WRITE : USE_READ};
    if (checks_classes & EVENTS_ACCESSES)
        accesses_check(checker, access);
    if (checks_classes & EVENTS_RACES)
        races_check_range(checker, address, size, CELL_ATOMIC | (writes ? CELL_WRITES : 0), site);
    if (checks_classes & EVENTS_CACHE)
        cache_touch_range(checker, access);
}

/* The release comes before the store and the acquire after the load, so whoever sees a value finds
 * its order there already. */
static void on_atomic_store(unsigned long address, unsigned long size, int order,
                            unsigned long site)
{
    struct checker *checker = checker_own();
    if (checker && size)
        check_atomic(checker, address, size, true, site);
    if (checker && checks_classes & EVENTS_RACES)
        clocks_store(checker, address, order);
}

static void on_atomic_load(unsigned long address, unsigned long size, int order, unsigned long site)
{
    struct checker *checker = checker_own();
    if (checker && checks_classes & EVENTS_RACES)
        clocks_load(checker, address, order);
    if (checker && size)
        check_atomic(checker, address, size, false, site);
}

static void on_fence(int order)
{
    struct checker *checker = checks_classes & EVENTS_RACES ? checker_own() : NULL;
    if (checker)
        clocks_fence(checker, order);
}

static void attach(struct hook_table *table, unsigned long code)
{
    checks_note_rebuilt(code);
    if (!checks_classes)
        return;
    hook *const(*hooks)[HOOK_SIZES] = checks_classes == EVENTS_RACES      ? races_hooks
                                      : checks_classes == EVENTS_ACCESSES ? accesses_hooks
                                      : checks_classes == EVENTS_CACHE    ? cache_hooks
                                                                          : shared_hooks;
    for (unsigned i = 0; i < HOOK_SIZES; i++) {
        table->read[i] = hooks[0][i];
        table->write[i] = hooks[1][i];
    }
    table->range = on_range;
    table->atomic_store = on_atomic_store;
    table->atomic_load = on_atomic_load;
    table->fence = on_fence;
}

long checks_answer(int name)
{
    return name == HOOKS_HANDSHAKE ? (long)attach : 0;
}

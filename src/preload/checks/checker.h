/* What the three checkers share: a thread's state, and the way from an access to each of them.
 *
 *   hooks.c     what rebuilt code calls at each access      races.h     -e races, on clocks.h
 *   strings.c   memcpy() and its kin                        accesses.h  -e accesses, with guards.c
 *   files.c     read(), write(), mmap() and theirs          cache.h     -e cache
 *   formats.c   printf() and its kin
 *   handoffs.c  once-only code, GLib and OpenMP             owners.h    whose heap block it is
 *
 * An access takes no lock and does not mark the thread busy, until there is something to report. */
#ifndef STINT_PRELOAD_CHECKS_CHECKER_H
#define STINT_PRELOAD_CHECKS_CHECKER_H

#include "preload/checks.h"
#include "preload/internal.h"
#include "preload/shadow.h"

#pragma GCC visibility push(hidden)

#define ALWAYS_INLINE static inline __attribute__((always_inline))
#define NEVER_INLINE static __attribute__((noinline))

#define STACK_PAGE_BITS 12
#define STACK_PAGES_KNOWN 8
#define STACK_HINTS 256

/* A thread's. Like its struct preload_thread, it passes to a new thread once its own is gone. */
struct checker {
    uint64_t present; /* see cell_present() in races.h */
    uint32_t epoch;   /* see clocks.h; 0 while its accesses are not checked for races */
    uint32_t
        marks; /* the bits of a race cell that are the same for each access that it makes now */
    struct clocks *clocks;
    struct cache_thread *cache;
    struct copies *copies;
    uintptr_t stored_at, store_site; /* its last store, for accesses.c */
    struct preload_thread *thread;
    uintptr_t stack_pages[STACK_PAGES_KNOWN]; /* some on which it has run */
    uintptr_t stack_low, stack_high;
    size_t stack_bytes; /* as its creator asked; 0 if that is not known */
    void (*once_routine)(void);
    void *once;
    uint32_t freed_at; /* the stack of the free() that is under way */
    bool is_in_allocator;
};

/* Of EVENTS_CHECKS, those that were asked for as the program began. */
extern uint32_t checks_classes;

struct checker *checker_meet(void);

#if PRELOAD_HAS_TLS
extern __thread __attribute__((tls_model("initial-exec"))) struct checker *checker_self;
#else
/* Without thread-local storage, the quickest way to tell threads apart is by their stacks. */
extern struct checker *checker_hints[STACK_HINTS];

ALWAYS_INLINE uintptr_t checker_stack_page(void)
{
    char here;
    return (uintptr_t)&here >> STACK_PAGE_BITS;
}

ALWAYS_INLINE struct checker **checker_hint(uintptr_t page)
{
    return &checker_hints[(page ^ page >> 8) % STACK_HINTS];
}
#endif

/* The calling thread's, if it is at hand; else NULL. */
ALWAYS_INLINE struct checker *checker_at_hand(void)
{
#if PRELOAD_HAS_TLS
    return checker_self;
#else
    const uintptr_t page = checker_stack_page();
    struct checker *checker = *checker_hint(page);
    return checker && checker->stack_pages[page % STACK_PAGES_KNOWN] == page ? checker : NULL;
#endif
}

/* The calling thread's; or NULL if it is not recorded. */
ALWAYS_INLINE struct checker *checker_own(void)
{
    struct checker *checker = checker_at_hand();
    return LIKELY(checker) ? checker : checker_meet();
}

/* The running thread that has this address in its stack; or NULL. */
const struct checker *checker_with_stack(uintptr_t address);

enum use {
    USE_READ,
    USE_COPY, /* a read whose values do not matter */
    USE_WRITE,
};

struct access {
    uintptr_t address;
    size_t size;
    uintptr_t site;
    const char *routine; /* the C library's function that makes it; or NULL */
    enum use use;
};

/* Gives an access of any size to each checker that is on. */
void checks_access(struct access access);

/* Whether a call of a wrapper from `site` is the program's, and something is being checked. */
bool checks_want(uintptr_t site);

/* Whether code was built by `stint cc`. Only there are all of its threads' orderings seen. */
bool checks_is_rebuilt(uintptr_t code);
void checks_note_rebuilt(uintptr_t code);

/* True only the first time for a pair, so that each finding is reported once. */
bool checks_is_new_finding(uintptr_t one, uintptr_t other);
bool checks_is_old_finding(uintptr_t one, uintptr_t other);

/* A lock for a few instructions. Its holder must be busy, which keeps signal handlers out. */
void latch_wait(uint32_t *latch);

static inline void latch_take(uint32_t *latch)
{
    if (UNLIKELY(!shared_replace(latch, 0, 1)))
        latch_wait(latch);
}

static inline void latch_give(uint32_t *latch)
{
    shared_publish(latch, 0);
}

/* For a wrapper that passes its arguments on as words, whatever their types. */
#define WORDS long a, long b, long c, long d, long e, long f
#define CALL_WITH_WORDS(name) PRELOAD_REAL_NAMED(long (*)(WORDS), #name)(a, b, c, d, e, f)
/* Begins the definition of an exported function, which headers may have declared otherwise. */
#define WRAPPER(Result, name, ...)                                \
    PRELOAD_EXPORT Result own_##name(__VA_ARGS__) __asm__(#name); \
    Result own_##name(__VA_ARGS__)

#pragma GCC visibility pop

#endif

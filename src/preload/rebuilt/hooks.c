/* What the compiler's -fsanitize=thread calls. `stint cc` compiles this with the user's compiler,
 * into each program and library that it links, so it may need no header and next to no libc.
 *
 * Each hook passes on to the checkers' library if that has been preloaded, and else does nothing.
 */
#include "hook_table.h"

/* Each program or library has its own, which it calls directly. */
#define HOOK __attribute__((weak, visibility("hidden")))
#define SITE ((unsigned long)__builtin_return_address(0))

long fpathconf(int fd, int name);
int *__errno_location(void) __attribute__((weak));

static void skip_access(unsigned long address, unsigned long site)
{
    (void)address, (void)site;
}

static void skip_range(unsigned long address, unsigned long size, int how, unsigned long site)
{
    (void)address, (void)size, (void)how, (void)site;
}

static void skip_fence(int order)
{
    (void)order;
}

static struct hook_table hooks = {
    {skip_access, skip_access, skip_access, skip_access, skip_access},
    {skip_access, skip_access, skip_access, skip_access, skip_access},
    skip_range,
    skip_range,
    skip_range,
    skip_fence,
};

/* Each file's first constructor calls it. */
HOOK void __tsan_init(void)
{
    static int has_asked;
    if (has_asked)
        return;
    has_asked = 1;
    int saved_errno = __errno_location ? *__errno_location() : 0;
    long attach = fpathconf(-1, HOOKS_HANDSHAKE);
    if (attach && attach != -1)
        ((hooks_attach *)attach)(&hooks, (unsigned long)skip_access);
    if (__errno_location)
        *__errno_location() = saved_errno;
}

/* Plain accesses. */

#define ACCESS(name, hook)                       \
    HOOK void __tsan_##name(unsigned long where) \
    {                                            \
        hooks.hook(where, SITE);                 \
    }
#define ACCESSES(size, index)                 \
    ACCESS(read##size, read[index])           \
    ACCESS(write##size, write[index])         \
    ACCESS(unaligned_read##size, read[index]) \
    ACCESS(unaligned_write##size, write[index])

ACCESSES(1, 0)
ACCESSES(2, 1)
ACCESSES(4, 2)
ACCESSES(8, 3)
ACCESSES(16, 4)

#define POINTER_INDEX (sizeof(void *) == 8 ? 3 : 2)

ACCESS(vptr_read, read[POINTER_INDEX])

/* A destructor stores the pointer that is there already, while others may still be using it. */
HOOK void __tsan_vptr_update(void **place, void *value)
{
    if (*place != value)
        hooks.write[POINTER_INDEX]((unsigned long)place, SITE);
}

HOOK void __tsan_read_range(unsigned long where, unsigned long size)
{
    hooks.range(where, size, 0, SITE);
}

HOOK void __tsan_write_range(unsigned long where, unsigned long size)
{
    hooks.range(where, size, 1, SITE);
}

/* Clang calls these from version 16. */
#define ROUTINE(name, Source)                                           \
    void *name(void *to, Source from, __SIZE_TYPE__ size);              \
    HOOK void *__tsan_##name(void *to, Source from, __SIZE_TYPE__ size) \
    {                                                                   \
        return name(to, from, size);                                    \
    }

ROUTINE(memcpy, const void *)
ROUTINE(memmove, const void *)
ROUTINE(memset, int)

/* Atomic operations, which the hooks must also carry out. */

#define BEFORE(size, order) hooks.atomic_store((unsigned long)place, size, order, SITE)
#define AFTER(size, order) hooks.atomic_load((unsigned long)place, size, order, SITE)

#define CHANGE(bits, Word, name, operation)                                            \
    HOOK Word __tsan_atomic##bits##_##name(volatile Word *place, Word with, int order) \
    {                                                                                  \
        BEFORE(sizeof with, order);                                                    \
        Word old = operation(place, with, __ATOMIC_SEQ_CST);                           \
        AFTER(0, order);                                                               \
        return old;                                                                    \
    }

#define COMPARE(bits, Word, strength)                                                             \
    HOOK int __tsan_atomic##bits##_compare_exchange_##strength(                                   \
        volatile Word *place, Word *expected, Word value, int order, int failure_order)           \
    {                                                                                             \
        BEFORE(sizeof value, order);                                                              \
        int has_stored = __atomic_compare_exchange_n(place, expected, value, 0, __ATOMIC_SEQ_CST, \
                                                     __ATOMIC_SEQ_CST);                           \
        AFTER(0, has_stored ? order : failure_order);                                             \
        return has_stored;                                                                        \
    }

#define ATOMICS(bits, Word)                                                                        \
    HOOK Word __tsan_atomic##bits##_load(volatile Word *place, int order)                          \
    {                                                                                              \
        Word value = __atomic_load_n(place, __ATOMIC_SEQ_CST);                                     \
        AFTER(sizeof value, order);                                                                \
        return value;                                                                              \
    }                                                                                              \
    HOOK void __tsan_atomic##bits##_store(volatile Word *place, Word value, int order)             \
    {                                                                                              \
        BEFORE(sizeof value, order);                                                               \
        __atomic_store_n(place, value, __ATOMIC_SEQ_CST);                                          \
    }                                                                                              \
    HOOK Word __tsan_atomic##bits##_compare_exchange_val(volatile Word *place, Word expected,      \
                                                         Word value, int order, int failure_order) \
    {                                                                                              \
        BEFORE(sizeof value, order);                                                               \
        int has_stored = __atomic_compare_exchange_n(place, &expected, value, 0, __ATOMIC_SEQ_CST, \
                                                     __ATOMIC_SEQ_CST);                            \
        AFTER(0, has_stored ? order : failure_order);                                              \
        return expected;                                                                           \
    }                                                                                              \
    COMPARE(bits, Word, strong)                                                                    \
    COMPARE(bits, Word, weak)                                                                      \
    CHANGE(bits, Word, exchange, __atomic_exchange_n)                                              \
    CHANGE(bits, Word, fetch_add, __atomic_fetch_add)                                              \
    CHANGE(bits, Word, fetch_sub, __atomic_fetch_sub)                                              \
    CHANGE(bits, Word, fetch_and, __atomic_fetch_and)                                              \
    CHANGE(bits, Word, fetch_or, __atomic_fetch_or)                                                \
    CHANGE(bits, Word, fetch_xor, __atomic_fetch_xor)                                              \
    CHANGE(bits, Word, fetch_nand, __atomic_fetch_nand)

/* A size that takes libatomic on this CPU is left out unless the program links with that, as it
 * would have to if it used the size. GCC's own library has ARMv5's. */
#if defined(WITH_LIBATOMIC) || __GCC_ATOMIC_INT_LOCK_FREE == 2 || \
    (defined(__arm__) && !defined(__clang__))
ATOMICS(32, unsigned)
#if defined(WITH_LIBATOMIC) || !defined(__riscv) || __GCC_ATOMIC_CHAR_LOCK_FREE == 2
ATOMICS(8, unsigned char)
ATOMICS(16, unsigned short)
#endif
#endif
#if defined(WITH_LIBATOMIC) || __GCC_ATOMIC_LLONG_LOCK_FREE == 2
/* Or i386 would align it to 4, and Clang call libatomic for it. */
typedef unsigned long long wide_word __attribute__((aligned(8)));
ATOMICS(64, wide_word)
#endif
#if defined(WITH_LIBATOMIC) && defined(__SIZEOF_INT128__)
ATOMICS(128, unsigned __int128)
#endif

HOOK void __tsan_atomic_thread_fence(int order)
{
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    hooks.fence(order);
}

/* What code that knows of ThreadSanitizer says to it. */

#define TRY_FAILED (1 << 5)

HOOK void __tsan_release(void *place)
{
    BEFORE(0, __ATOMIC_RELEASE);
}

HOOK void __tsan_acquire(void *place)
{
    AFTER(0, __ATOMIC_ACQUIRE);
}

HOOK void AnnotateHappensBefore(const char *file, int line, void *place)
{
    (void)file, (void)line;
    __tsan_release(place);
}

HOOK void AnnotateHappensAfter(const char *file, int line, void *place)
{
    (void)file, (void)line;
    __tsan_acquire(place);
}

HOOK int __tsan_mutex_pre_unlock(void *place)
{
    __tsan_release(place);
    return 0;
}

HOOK void __tsan_mutex_post_lock(void *place, unsigned flags)
{
    if (!(flags & TRY_FAILED))
        __tsan_acquire(place);
}

/* The checkers have no use for these. */
#define IGNORED(name)    \
    HOOK void name(void) \
    {                    \
    }

IGNORED(__tsan_func_entry)
IGNORED(__tsan_func_exit)
IGNORED(__tsan_atomic_signal_fence)
IGNORED(__tsan_mutex_create)
IGNORED(__tsan_mutex_destroy)
IGNORED(__tsan_mutex_pre_lock)
IGNORED(__tsan_mutex_post_unlock)
IGNORED(__tsan_mutex_pre_signal)
IGNORED(__tsan_mutex_post_signal)
IGNORED(__tsan_mutex_pre_divert)
IGNORED(__tsan_mutex_post_divert)
IGNORED(AnnotateBenignRace)
IGNORED(AnnotateBenignRaceSized)
IGNORED(AnnotateIgnoreReadsBegin)
IGNORED(AnnotateIgnoreReadsEnd)
IGNORED(AnnotateIgnoreWritesBegin)
IGNORED(AnnotateIgnoreWritesEnd)
IGNORED(AnnotateRWLockCreate)
IGNORED(AnnotateRWLockDestroy)
IGNORED(AnnotateThreadName)

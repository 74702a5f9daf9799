/* Words shared between threads or processes or with the kernel, on every CPU and without libatomic
 * or libgcc. */
#ifndef STINT_BASE_ATOMIC_H
#define STINT_BASE_ATOMIC_H

#include <stdbool.h>
#include <stdint.h>

/* One access, in no particular order with others. For words and pointers. */
#define SHARED(word) (*(volatile __typeof__(word) *)&(word))

#ifdef __arm__
/* Whichever way this CPU has; see atomic_arm.c. The second returns 0 if it has stored. */
extern void (*arm_fence)(void) __attribute__((visibility("hidden")));
extern int (*arm_replace)(uint32_t expected, uint32_t value, uint32_t *word)
    __attribute__((visibility("hidden")));
/* The digit in "v7l" or "armv7l"; a 64-bit kernel's "aarch64" counts as ARMv8. */
char arm_architecture(void) __attribute__((visibility("hidden")));
#endif

/* Orders all memory accesses before it against all after it. */
static inline void memory_fence(void)
{
#if defined(__arm__)
    arm_fence();
#elif defined(__i386__)
    __asm__ volatile("lock; addl $0, (%%esp)" ::: "memory", "cc");
#else
    __sync_synchronize();
#endif
}

/* Keeps loads in order with loads, and stores with stores. */
static inline void shared_fence(void)
{
#if defined(__i386__) || defined(__x86_64__)
    __asm__ volatile("" ::: "memory");
#else
    memory_fence();
#endif
}

/* Stores `value` if the word is `expected`, and says whether it was. */
static inline bool shared_replace(uint32_t *word, uint32_t expected, uint32_t value)
{
#ifdef __arm__
    /* It may fail although the word was as expected. */
    while (arm_replace(expected, value, word) != 0)
        if (SHARED(*word) != expected)
            return false;
    return true;
#else
    return __sync_bool_compare_and_swap(word, expected, value);
#endif
}

/* The same, for the pointer at `place`. */
static inline bool shared_replace_pointer(void *place, const void *expected, const void *value)
{
#ifdef __arm__
    return shared_replace(place, (uintptr_t)expected, (uintptr_t)value);
#else
    return __sync_bool_compare_and_swap((const void **)place, expected, value);
#endif
}

/* Whoever reads the value with shared_read() also sees all that was written before it. */
static inline void shared_publish(uint32_t *word, uint32_t value)
{
    shared_fence();
    SHARED(*word) = value;
}

static inline uint32_t shared_read(const uint32_t *word)
{
    uint32_t value = SHARED(*word);
    shared_fence();
    return value;
}

/* Returns the new value. */
static inline uint32_t shared_add(uint32_t *word, uint32_t more)
{
    for (;;) {
        uint32_t old = SHARED(*word);
        if (shared_replace(word, old, old + more))
            return old + more;
    }
}

/* Clears some bits and sets others, and returns the old value. */
static inline uint32_t shared_change_bits(uint32_t *word, uint32_t clear, uint32_t set)
{
    for (;;) {
        uint32_t old = SHARED(*word);
        if (shared_replace(word, old, (old & ~clear) | set))
            return old;
    }
}

#endif

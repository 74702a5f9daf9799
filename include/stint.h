/* stint.h: put your program's own marks, counters and spans on a stint timeline.
 *
 * Copy this one file into your project; there is nothing to link. It is C89 and C++.
 *
 *     stint_begin_deadline("frame", 40 * STINT_MS);
 *     stint_counter("queue", length);
 *     if (dropped)
 *         stint_mark("dropped a frame");
 *     stint_end();
 *
 * Under `stint record -- PROGRAM` each call is recorded. Otherwise it costs a load and a branch.
 * Names are copied, up to STINT_NAME_MOST bytes. Spans nest, and each thread has its own. Every
 * call is safe in any thread, and leaves errno alone.
 *
 * Define STINT_PROBE in firmware that links stint's probe, or STINT_DISABLE to compile the calls
 * away.
 *
 * SPDX-License-Identifier: MIT */
#ifndef STINT_H
#define STINT_H

#include <stdint.h>

#define STINT_NAME_MOST 200

/* For deadlines, which are in nanoseconds. */
#define STINT_US ((int64_t)1000)
#define STINT_MS (1000 * STINT_US)

#if defined(__GNUC__)
#define STINT_INLINE static __inline__ __attribute__((unused))
#else
#define STINT_INLINE static inline
#endif

/* These numbers are how programs and recorders of any version understand each other. */
enum stint_annotation {
    STINT_MARK = 1,
    STINT_COUNTER = 2,
    STINT_BEGIN = 3,
    STINT_END = 4
};
#define STINT_HANDSHAKE 0x5354494e

#if defined(STINT_PROBE) && !defined(STINT_DISABLE)

#ifdef __cplusplus
extern "C"
#endif
    void
    stint_probe_annotate(int what, const char *name, int64_t value);
#define stint_annotate stint_probe_annotate

#elif defined(__linux__) && defined(__GNUC__) && !defined(STINT_DISABLE)

#include <errno.h>
#include <unistd.h>

#ifdef __ATOMIC_RELAXED
#define STINT_LOAD(word) __atomic_load_n(&(word), __ATOMIC_RELAXED)
#define STINT_STORE(word, value) __atomic_store_n(&(word), value, __ATOMIC_RELAXED)
#else
#define STINT_LOAD(word) (word)
#define STINT_STORE(word, value) ((word) = (value))
#endif

/* The recorder's library answers a question that libc refuses with -1. A weak symbol would not do:
 * the linker makes it null in a program that is not position-independent. */
static __attribute__((noinline, unused)) long stint_find_recorder(void)
{
    int saved_errno = errno;
    long entry = fpathconf(-1, STINT_HANDSHAKE);
    errno = saved_errno;
    return entry ? entry : -1;
}

STINT_INLINE void stint_annotate(int what, const char *name, int64_t value)
{
    static long found; /* 0 until asked */
    long entry = STINT_LOAD(found);
    if (__builtin_expect(entry == -1, 1))
        return;
    if (!entry) {
        entry = stint_find_recorder();
        STINT_STORE(found, entry);
    }
    if (entry != -1)
        ((void (*)(int, const char *, int64_t))entry)(what, name, value);
}

#else

STINT_INLINE void stint_annotate(int what, const char *name, int64_t value)
{
    (void)what;
    (void)name;
    (void)value;
}

#endif

/* Something happened now. */
STINT_INLINE void stint_mark(const char *name)
{
    stint_annotate(STINT_MARK, name, 0);
}

/* The named quantity has this value from now on. */
STINT_INLINE void stint_counter(const char *name, int64_t value)
{
    stint_annotate(STINT_COUNTER, name, value);
}

/* Begins a span of this thread's work. */
STINT_INLINE void stint_begin(const char *name)
{
    stint_annotate(STINT_BEGIN, name, 0);
}

/* Begins a span that should end within `deadline_ns`; `stint why` explains each one that does not.
 */
STINT_INLINE void stint_begin_deadline(const char *name, int64_t deadline_ns)
{
    stint_annotate(STINT_BEGIN, name, deadline_ns);
}

/* Ends this thread's innermost span. */
STINT_INLINE void stint_end(void)
{
    stint_annotate(STINT_END, 0, 0);
}

#endif

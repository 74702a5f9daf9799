/* Kinds 48 to 63: locks, waits, and what programs say through stint.h. A lock is known by its
 * process and address. */
#ifndef STINT_FORMAT_KINDS_LOCKS_H
#define STINT_FORMAT_KINDS_LOCKS_H

/* clang-format off */
#define KINDS_LOCKS(K) \
    K(LOCK_ACQUIRE, lock_acquire, 48, OPEN, A(lock) P(site) U(type) U(flags)) \
    K(LOCK_RELEASE, lock_release, 49, NONE, A(lock)) \
    /* `tid` starts to wait. holder_tid is 0 if there is none or it is unknown. */ \
    K(WAIT_BEGIN, wait_begin, 50, OPEN, \
      A(lock) U(type) S(stack) I(holder_tid) P(holder_site) U(flags)) \
    /* `result` is 0 or an errno value; waker_tid released or signalled, or is 0 if unknown. */ \
    K(WAIT_END, wait_end, 51, NONE, A(lock) I(waker_tid) U(result)) \
    /* Data: the lock's variable, or where it was created. Precedes the lock's first use. */ \
    K(LOCK_NAME, lock_name, 52, LATEST, A(lock)) \
    /* `depth` counts the thread's spans that are already open. Data: the name. */ \
    K(SPAN_BEGIN, span_begin, 53, OPEN, U(depth) U(deadline_ns)) \
    K(SPAN_END, span_end, 54, NONE, U(depth)) \
    /* Data, in both: the name. */ \
    K(MARK, mark, 55, NONE, U(unused)) \
    K(COUNTER, counter, 56, NONE, I(value))
/* clang-format on */

enum lock_type {
    LOCK_MUTEX,
    LOCK_READ,
    LOCK_WRITE,
    LOCK_SPIN,
    LOCK_CONDITION,
    LOCK_SEMAPHORE,
    LOCK_BARRIER,
    LOCK_JOIN,
    LOCK_FUTEX, /* seen from the kernel, so of unknown type */
};

enum lock_flag {
    LOCK_TRIED = 1 << 0,
    LOCK_TIMED = 1 << 1,
    LOCK_INHERITS = 1 << 2, /* priority inheritance */
};

#endif

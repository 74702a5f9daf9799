/* Locks, waits, and what programs say through stint.h. A lock is known by its
 * process and address. */
#ifndef STINT_FORMAT_KINDS_LOCKS_H
#define STINT_FORMAT_KINDS_LOCKS_H

/* clang-format off */
#define KINDS_LOCKS(K) \
    K(LOCK_ACQUIRE, lock_acquire, 48, LOCKS, OPEN, A(lock) P(site) U(type) U(flags)) \
    K(LOCK_RELEASE, lock_release, 49, LOCKS, NONE, A(lock)) \
    /* `tid` starts to wait. holder_tid is 0 if there is none or it is unknown. A wait on a \
     * condition gives up `mutex`. One that was found from outside began age_ns ago. */ \
    K(WAIT_BEGIN, wait_begin, 50, WAITS, OPEN, \
      A(lock) U(type) S(stack) I(holder_tid) P(holder_site) U(flags) U(mutex) U(age_ns)) \
    /* `result` is 0 or an errno value; waker_tid released or signalled, or is 0 if unknown. \
     * It did that at waker_site; or for a futex, in waker_stack. */ \
    K(WAIT_END, wait_end, 51, WAITS, NONE, \
      A(lock) I(waker_tid) U(result) P(waker_site) S(waker_stack)) \
    /* Data: the lock's variable, or where it was created. Precedes the lock's first use. */ \
    K(LOCK_NAME, lock_name, 52, WAITS, LATEST, A(lock)) \
    /* `depth` counts the thread's spans that are already open. Data: the name. */ \
    K(SPAN_BEGIN, span_begin, 53, WAITS, OPEN, U(depth) U(deadline_ns)) \
    K(SPAN_END, span_end, 54, WAITS, NONE, U(depth)) \
    /* Data, in both: the name. */ \
    K(MARK, mark, 55, WAITS, NONE, U(unused)) \
    K(COUNTER, counter, 56, WAITS, NONE, I(value)) \
    /* `tid` took or signalled the lock `count` more times, of which there is no LOCK_ACQUIRE. \
     * Data: the lock's name, unless a LOCK_NAME has given it. */ \
    K(LOCK_COUNT, lock_count, 57, WAITS, NONE, A(lock) P(site) U(type) U(count)) \
    /* `tid` holds this at the WAIT_BEGIN or LOCK_NOTE that comes next from it. */ \
    K(LOCK_HELD, lock_held, 58, WAITS, NONE, A(lock) P(site) U(type)) \
    /* `note` is an enum lock_note. */ \
    K(LOCK_NOTE, lock_note, 59, WAITS, NONE, \
      A(lock) U(note) U(type) S(stack) I(holder_tid) P(holder_site)) \
    /* A lock's life begins or ends: `change` is an enum lock_change. A thread that begins \
     * creates a LOCK_JOIN, which is its handle. One that a library creates has a `stack`. */ \
    K(LOCK_LIFE, lock_life, 60, WAITS, NONE, A(lock) U(change) P(site) U(type) S(stack)) \
    /* `tid` signals a condition or posts a semaphore. */ \
    K(LOCK_SIGNAL, lock_signal, 61, LOCKS, NONE, A(lock) P(site) U(type)) \
    /* Data: records of `tid` as format/block.h describes. Their times count from this \
     * one's, up to span_ticks; the resolver works out how long that is. */ \
    K(BLOCK, block, 62, SHARED, RAW, U(span_ticks) U(span_ns))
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
    LOCK_FUTEX, /* known only by its futex, so it may be a lock or something to wait on for work */
};

/* Whether a thread can hold a lock of this type. */
#define LOCK_TYPE_IS_HELD(type) ((type) <= LOCK_SPIN)

enum lock_flag {
    LOCK_TRIED = 1 << 0,
    LOCK_TIMED = 1 << 1,
    LOCK_INHERITS = 1 << 2, /* priority inheritance */
    LOCK_ROBUST = 1 << 3,
    LOCK_GLIMPSED = 1 << 4, /* a look from outside found this wait, and missed others like it */
};

enum lock_note {
    NOTE_NESTED,         /* taken, by a call that could block for ever, while others were held */
    NOTE_NOT_OWNER,      /* unlocked by a thread that does not hold it */
    NOTE_DESTROYED_HELD, /* destroyed while held */
    NOTE_EXIT_HOLDING,   /* held by a thread that is ending */
};

enum lock_change {
    LOCK_CREATED,
    LOCK_DESTROYED,
    LOCK_RENEWED,  /* found to be new: whatever lock had this address before is gone */
    LOCK_ALL_GONE, /* the process is new, or runs a new program */
};

#endif

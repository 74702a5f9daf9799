/* What else it takes to explain a stall. */
#ifndef STINT_FORMAT_KINDS_CAUSES_H
#define STINT_FORMAT_KINDS_CAUSES_H

/* clang-format off */
#define KINDS_CAUSES(K) \
    /* In the interval that ends now, `tid` took so many page faults and spent system_ns in the \
     * kernel. */ \
    K(FAULTS, faults, 23, SHARED, NONE, U(minor) U(interval_ns) U(system_ns) U(major)) \
    /* In the interval that ends now, the cgroup of `tid`'s process used up its CPU quota. */ \
    K(THROTTLED, throttled, 24, SHARED, NONE, U(throttled_ns) U(interval_ns)) \
    /* The BLOCKED_AT just before is in a wait on this futex, whose words name holder_tid, or 0. \
     * With `after_stop`, that repeats an earlier one, for which the thread was woken. */ \
    K(FUTEX_SEEN, futex_seen, 25, WAITS, RAW, A(lock) I(holder_tid) U(flags) U(after_stop))
/* clang-format on */

#endif

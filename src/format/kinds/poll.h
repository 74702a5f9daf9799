/* What polling observes. The solver turns these into switches.
 *
 * A POLL ends one interval and is followed by what was seen of that interval, at the same time.
 * Amounts are differences, so a reader can join at any POLL. `earlier_ns` says how far before the
 * interval they may have begun, for a thread or process that is not read at every poll. */
#ifndef STINT_FORMAT_KINDS_POLL_H
#define STINT_FORMAT_KINDS_POLL_H

/* clang-format off */
#define KINDS_POLL(K) \
    /* The poller, `tid`, got `cpu` to poll. It had used the first own_ns of the interval, and \
     * stray_ns more at other times. The interval's edges are in doubt by blur_ns. For the last \
     * late_ns, it wanted to poll and could not. The CPU left its idle task idle_stints times, and \
     * the kernel counted `unexplained` switches of threads that this poll does not pin on it. */ \
    K(POLL, poll, 80, SHARED, RAW, \
      U(own_ns) U(flags) U(blur_ns) U(stray_ns) U(other_cpus) U(late_ns) U(idle_stints) U(unexplained)) \
    /* Thread `tid` of process `tid` - pid_below ran or changed state; STATE_READY stands for \
     * running too. It left `cpu` so many times to sleep, or by force; last, left_ago_ns ago. */ \
    K(POLL_THREAD, poll_thread, 81, SHARED, RAW, \
      U(flags) U(state) I(prio) U(run_ns) I(pid_below) U(sleeps) U(preemptions) I(left_ago_ns) \
      U(earlier_ns) U(left_error_ns)) \
    /* Process `tid` ran, and the kernel does not say which of its threads did. */ \
    K(POLL_PROCESS, poll_process, 82, SHARED, RAW, U(run_ns) U(earlier_ns)) \
    /* Data: the kernel function in which `tid` waits, now and in later sleeps until the next. */ \
    K(WAIT_CHANNEL, wait_channel, 83, SHARED, NONE, U(state)) \
    /* Follows the POLL_THREAD of a thread that had several stints: the length of the last. */ \
    K(POLL_LAST_STINT, poll_last_stint, 84, SHARED, RAW, U(run_ns)) \
    /* Data: whole polls by `tid`, from this time on, as format/packed_polls.h packs them. */ \
    K(PACKED_POLLS, packed_polls, 85, SHARED, RAW, U(unused))
/* clang-format on */

enum poll_flag {
    POLL_SETTLED = 1 << 0,   /* every thread that wants a CPU is known to */
    POLL_STRANGERS = 1 << 1, /* threads that could not be seen ran, or wanted to */
    POLL_UNTIMED = 1 << 2,   /* the kernel's accounting is too coarse to use */
    POLL_AT_TICK = 1 << 3,   /* timers are coarse, so other threads' expired with the poller's */
    POLL_BALANCED = 1 << 4,  /* idle_stints and `unexplained` are known, and all counts exact */
};

enum poll_thread_flag {
    POLL_RAN = 1 << 0,     /* it is known to have run */
    POLL_COUNTED = 1 << 1, /* sleeps and preemptions are all that there were */
    POLL_LEFT = 1 << 2,    /* left_ago_ns is known, to within left_error_ns */
    POLL_MISSED = 1 << 3,  /* `sleeps` counts whole runs that no poll saw */
    POLL_SOLE = 1 << 4,    /* no other thread of its process has missed runs */
    POLL_BRIEF = 1 << 5,   /* a kernel thread, not known to have run for long since it woke */
    POLL_STAYED = 1 << 6,  /* it is known not to have moved to another CPU */
};

#endif

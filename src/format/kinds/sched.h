/* Scheduling, interrupts, system calls, and the recording itself. */
#ifndef STINT_FORMAT_KINDS_SCHED_H
#define STINT_FORMAT_KINDS_SCHED_H

/* clang-format off */
#define KINDS_SCHED(K) \
    /* `tid` leaves `cpu`. The true time is within uncertainty_ns, on either side. */ \
    K(SWITCH, sched_switch, 1, SWITCHES, NONE, \
      I(next_tid) U(prev_state) I(prev_prio) I(next_prio) U(uncertainty_ns) U(flags)) \
    /* `tid` makes woken_tid ready; with WAKEUP_FROM_IRQ, `tid` was merely interrupted. */ \
    K(WAKEUP, wakeup, 2, WAKEUPS, NONE, I(woken_tid) I(prio) U(flags) U(uncertainty_ns)) \
    /* `irq` is a line's number, or IRQ_SOFT or IRQ_VECTOR plus a number. A timer was due \
     * late_ns ago, if that is known. */ \
    K(IRQ_ENTER, irq_enter, 3, IRQS, NONE, U(irq) U(late_ns)) \
    K(IRQ_EXIT, irq_exit, 4, IRQS, NONE, U(irq)) \
    /* Data: the handler's name. */ \
    K(IRQ_NAME, irq_name, 5, SHARED, LATEST, U(irq)) \
    /* So many interrupts in the interval that ends now. */ \
    K(IRQ_COUNT, irq_count, 6, IRQS, NONE, U(irq) U(count) U(interval_ns)) \
    /* Describes `tid`, at first and after any change. Data: its name. Here and in THREAD_START, \
     * a raw record has `program_pid` if LinuxThreads has made the thread a process. */ \
    K(THREAD, thread, 7, SHARED, NONE, I(pid) U(policy) I(prio) U(flags) I(program_pid)) \
    /* `tid` is new, even if the number was seen before. It precedes the thread's THREAD. */ \
    K(THREAD_START, thread_start, 8, SHARED, NONE, I(pid) I(parent_tid) I(program_pid)) \
    /* `tid` is ending; its last switch may follow. */ \
    K(THREAD_EXIT, thread_exit, 9, SHARED, NONE, U(unused)) \
    /* `tid` has been in `state` (on `cpu`, if running) for age_ns. */ \
    K(THREAD_STATE, thread_state, 10, SHARED, NONE, U(state) U(age_ns) I(prio) U(uncertainty_ns)) \
    /* `count` events (0: an unknown number) of these classes are missing from the gap that ends \
     * now, on `cpu` or on all. */ \
    K(LOSS, loss, 11, SHARED, NONE, U(classes) U(count) U(gap_ns)) \
    /* The kernel's own count of switches, on all CPUs since boot. */ \
    K(SWITCH_COUNT, switch_count, 12, SHARED, NONE, U(total)) \
    /* The first and last moments of the recording. */ \
    K(BEGIN, begin, 13, SHARED, NONE, U(unused)) \
    K(END, end, 14, SHARED, NONE, U(unused)) \
    /* Another clock read `ticks` now. `hz` is its nominal rate, or 0 if unknown. Send one before \
     * the records that it brackets. */ \
    K(CLOCK_SYNC, clock_sync, 15, SHARED, RAW, U(clock) U(ticks) U(hz)) \
    /* The times that follow in this chunk are on `clock`. Only the coder sees this. */ \
    K(CLOCK, clock, 16, SHARED, RAW, U(clock)) \
    /* No later record has an earlier time than this one. */ \
    K(HORIZON, horizon, 17, SHARED, RAW, U(unused)) \
    /* Data: "key=value", a fact about the recording. */ \
    K(INFO, info, 18, SHARED, RAW, U(unused)) \
    /* Data: a line for the user. */ \
    K(NOTICE, notice, 19, SHARED, RAW, U(unused)) \
    /* `number` counts in the table of `abi`, an enum syscall_abi. */ \
    K(SYSCALL_ENTER, syscall_enter, 20, SYSCALLS, OPEN, U(number) U(abi)) \
    K(SYSCALL_EXIT, syscall_exit, 21, SYSCALLS, NONE, U(number) U(abi) I(result)) \
    /* `tid` was seen waiting inside a system call. */ \
    K(SYSCALL_SEEN, syscall_seen, 22, SHARED, NONE, U(number) U(abi) A(first_argument))
/* clang-format on */

#define TID_IDLE 0
#define TID_UNKNOWN (-1)
#define CPU_NONE (-1)
#define CPU_LIMIT 4096

/* What can be recorded, as named by `-e`. */
enum event_class {
    EVENTS_SHARED = 0, /* for records that serve several classes, such as names and stacks */
    EVENTS_SWITCHES = 1 << 0,
    EVENTS_WAKEUPS = 1 << 1,
    EVENTS_IRQS = 1 << 2,
    EVENTS_STACKS = 1 << 3,
    EVENTS_WAITS = 1 << 4,
    EVENTS_LOCKS = 1 << 5,
    EVENTS_HEAP = 1 << 6,
    EVENTS_CALLS = 1 << 7,
    EVENTS_SYSCALLS = 1 << 8,
    EVENTS_RACES = 1 << 9,
    EVENTS_ACCESSES = 1 << 10,
    EVENTS_CACHE = 1 << 11,
};
/* Those that come from the checkers' library. */
#define EVENTS_CHECKS (EVENTS_RACES | EVENTS_ACCESSES | EVENTS_CACHE)
#define EVENT_CLASS_COUNT 12
#define EVENTS_ALL ((1U << EVENT_CLASS_COUNT) - 1)

enum thread_state {
    STATE_UNKNOWN,
    STATE_RUNNING,
    STATE_READY,    /* R: wants a CPU */
    STATE_SLEEPING, /* S */
    STATE_BLOCKED,  /* D: an uninterruptible wait in the kernel */
    STATE_STOPPED,  /* T */
    STATE_DEAD,     /* X */
    STATE_COUNT,
};

/* Priorities are on Linux's inner scale, where less is more urgent: real-time priority p is 99 - p
 * and nice n is 120 + n. */
#define PRIO_NORMAL 120
#define PRIO_FIRST_NICE 100
#define PRIO_UNKNOWN 1000

/* The first numbers are Linux's. */
enum policy {
    POLICY_OTHER = 0,
    POLICY_FIFO = 1,
    POLICY_RR = 2,
    POLICY_BATCH = 3,
    POLICY_IDLE = 5,
    POLICY_DEADLINE = 6,
    POLICY_RTOS = 32,          /* less is more urgent, as in eCos: stored as it is */
    POLICY_RTOS_INVERTED = 33, /* more is more urgent, as in FreeRTOS: stored negated */
    POLICY_UNKNOWN = 63,
};

enum switch_flag {
    SWITCH_IOWAIT = 1 << 0,   /* the thread left to wait for I/O */
    SWITCH_INFERRED = 1 << 1, /* worked out from polls, not seen */
    /* The kernel did not say whether the thread slept or was preempted; the state is the former. */
    SWITCH_READY_UNLESS_WOKEN = 1 << 2,
};

enum wakeup_flag {
    WAKEUP_FROM_IRQ = 1 << 0,
};

enum thread_flag {
    THREAD_KERNEL = 1 << 0,
    THREAD_TRACED = 1 << 1,   /* of the named program or its children */
    THREAD_RECORDER = 1 << 2, /* stint's own */
};

#define IRQ_SOFT 0x10000
#define IRQ_VECTOR 0x20000 /* the CPU's own, such as its timer */
#define IRQ_TIMERS 0x2ffff /* the handlers of high-resolution timers, in whatever interrupt */

/* Clocks other than CLOCK_MONOTONIC that raw records may be timed by. */
enum raw_clock {
    RAW_CLOCK_MONOTONIC,
    RAW_CLOCK_PERF,
    RAW_CLOCK_CYCLES = 3,
    RAW_CLOCK_PROBE,
    RAW_CLOCK_LIMIT = 8,
};

/* Whose table of system calls a number belongs to. */
enum syscall_abi {
    ABI_X86_64,
    ABI_I386,
    ABI_ARM,
    ABI_GENERIC, /* AArch64 and RISC-V */
    ABI_POWERPC,
    ABI_MIPS_O32,
    ABI_OTHER = 15,
};

#endif

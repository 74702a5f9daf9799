/* libc's syscall(), through which programs make the calls that it has no function for.
 *
 * GLib's and Qt's mutexes, std::future and Rust's locks all wait on futexes in this way. Nothing is
 * known of such a lock but its address: only who waited on it, and who woke them. */
#include "preload/checks.h"
#include "preload/locks.h"

#include <sys/syscall.h>

#if __SIZEOF_LONG__ == 8
#define SYSCALL_FUTEX_TIME64 SYS_futex
#elif defined(__mips__)
#define SYSCALL_FUTEX_TIME64 4422
#else
#define SYSCALL_FUTEX_TIME64 422
#endif

#define FUTEX_OPERATION_BITS 31
#define FUTEX_TID_BITS 0x3fffffff

/* Sets of futex operations, as bits. The first are LOCK_PI and LOCK_PI2. */
#define OPERATIONS_THAT_INHERIT (1U << 6 | 1U << 13)
#define OPERATIONS_THAT_WAIT (1U << 0 | 1U << 9 | 1U << 11 | OPERATIONS_THAT_INHERIT)

/* MIPS has calls with seven arguments. */
#define PARAMETERS long number, long a, long b, long c, long d, long e, long f, long g
#define CALL_REAL() PRELOAD_REAL_NAMED(long (*)(long, ...), "syscall")(number, a, b, c, d, e, f, g)

/* The waits in progress on the futexes that share a hint. A wake that finds none needs no stack. */
static uint32_t waits[1 << 6];

static uint32_t *waits_near(const void *futex)
{
    return &waits[(size_t)(hint_of(futex) - lock_hints) % (sizeof waits / sizeof *waits)];
}

static void begin_wait(struct preload_thread *thread, struct lock_use use)
{
    struct lock_holder holder = {0};
    if (use.flags & LOCK_INHERITS && !preload_process.in_namespace &&
        system_can_read((uintptr_t)use.lock) && (uintptr_t)use.lock % sizeof(int) == 0)
        holder.tid = SHARED(*(int *)use.lock) & FUTEX_TID_BITS;
    shared_add(waits_near(use.lock), 1);
    locks_wait_begin(thread, use, holder, NULL);
}

static long call_futex(uintptr_t site, PARAMETERS)
{
    const uint32_t operation = 1U << (b & FUTEX_OPERATION_BITS);
    struct lock_use use = {(void *)a, site, LOCK_FUTEX, 0};
    unsigned signals = SHARED(hint_of(use.lock)->signals);
    struct preload_thread *thread = a ? preload_enter(EVENTS_LOCKING) : NULL;
    if (!thread)
        return CALL_REAL();
    if (!(operation & OPERATIONS_THAT_WAIT)) {
        locks_signal(thread, use, SHARED(*waits_near(use.lock)) ? preload_stack(thread, site) : 0);
        preload_leave(thread);
        return CALL_REAL();
    }
    use.flags = (d ? LOCK_TIMED : 0) | (operation & OPERATIONS_THAT_INHERIT ? LOCK_INHERITS : 0);
    begin_wait(thread, use);
    preload_leave(thread);

    long result = CALL_REAL();
    shared_add(waits_near(use.lock), (uint32_t)-1);
    if ((thread = preload_enter(EVENTS_LOCKING))) {
        locks_wait_end(thread, use.lock, result < 0 ? *system_errno() : 0,
                       locks_signaller_since(thread, use.lock, signals));
        preload_leave(thread);
    }
    return result;
}

/* Whoever comes back from a wait on a futex comes after those that have woken it. */
static long order_futex(uintptr_t site, PARAMETERS)
{
    const bool waits_on_it = 1U << (b & FUTEX_OPERATION_BITS) & OPERATIONS_THAT_WAIT;
    const struct lock_call call = {(void *)a, site, LOCK_FUTEX,
                                   waits_on_it ? ORDERS_TAKING : ORDERS_GIVING};
    checks_before_lock(call);
    const long result = call_futex(site, number, a, b, c, d, e, f, g);
    checks_after_lock(call, true);
    return result;
}

static long call_that_limits(PARAMETERS)
{
    struct sandbox_change change = number == SYS_prctl
                                       ? sandbox_before_prctl(a, b, (const void *)c)
                                       : sandbox_before_seccomp((int)a, (const void *)c);
    long result = CALL_REAL();
    sandbox_settle(change, result != -1);
    return result;
}

PRELOAD_EXPORT long own_syscall(PARAMETERS) __asm__("syscall");

long own_syscall(PARAMETERS)
{
    if (number == SYS_futex || number == SYSCALL_FUTEX_TIME64)
        return order_futex(PRELOAD_SITE(), number, a, b, c, d, e, f, g);
    if (number == SYS_prctl || number == SYS_seccomp)
        return call_that_limits(number, a, b, c, d, e, f, g);
    return CALL_REAL();
}

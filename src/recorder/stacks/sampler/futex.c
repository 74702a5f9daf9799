#include "recorder/stacks/sampler/futex.h"

#include "linux/syscall_abi.h"

#include <sys/syscall.h>

#define TID_BITS 0x3fffffff
#define WAITERS_BIT 0x80000000U
/* The first word of a mutex of glibc or uClibc-ng that has waiters; the third is its owner. */
#define MUTEX_CONTENDED 2

static bool is_futex_call(const struct system_call *call)
{
    enum {
        COMPAT_FUTEX = 240, /* on both i386 and ARM */
        COMPAT_FUTEX_TIME64 = 422,
    };
#ifdef SYS_futex_time64
    if (call->number == SYS_futex_time64)
        return true;
#endif
    return sizeof(long) == 8 && call->is_compat
               ? call->number == COMPAT_FUTEX || call->number == COMPAT_FUTEX_TIME64
               : call->number == SYS_futex;
}

static unsigned operation_of(const struct system_call *call)
{
    return 1U << (call->arguments[1] & 31);
}

uint64_t futex_waited_on(const struct system_call *call)
{
    return is_futex_call(call) && operation_of(call) & FUTEX_OPERATIONS_THAT_WAIT
               ? call->arguments[0]
               : 0;
}

struct futex_wait futex_wait_read(struct thread_view *view, const struct system_call *call)
{
    struct futex_wait wait = {futex_waited_on(call), 0,
                              operation_of(call) & FUTEX_OPERATIONS_THAT_INHERIT};
    uint32_t words[3];
    if (!wait.address ||
        thread_view_memory(view, wait.address, (uint8_t *)words, sizeof words) != sizeof words)
        return wait;
    /* A robust lock has the layout that the kernel lays down for one that inherits. */
    if (wait.inherits || words[0] & WAITERS_BIT)
        wait.owner_tid = (int32_t)(words[0] & TID_BITS);
    else if (words[0] == MUTEX_CONTENDED)
        wait.owner_tid = (int32_t)words[2];
    return wait;
}

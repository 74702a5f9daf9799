/* Reading clocks, and the units of time. */
#ifndef STINT_BASE_CLOCK_H
#define STINT_BASE_CLOCK_H

#include "format/inline.h"

#include <stdbool.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define NS_PER_US UINT64_C(1000)
#define NS_PER_MS UINT64_C(1000000)
#define NS_PER_S UINT64_C(1000000000)
#define NEVER_NS UINT64_MAX

SHARED_INLINE bool clock_read(clockid_t clock, uint64_t *time_ns)
{
#ifdef SYS_clock_gettime32
    /* On 32-bit CPUs musl first tries the 64-bit call, which kernels before 5.1 refuse. */
    struct {
        int32_t tv_sec, tv_nsec;
    } time;
    if (syscall(SYS_clock_gettime32, clock, &time) != 0)
        return false;
#else
    struct timespec time;
    if (clock_gettime(clock, &time) != 0)
        return false;
#endif
    *time_ns = (uint64_t)time.tv_sec * NS_PER_S + (uint64_t)time.tv_nsec;
    return true;
}

/* CLOCK_MONOTONIC, the clock of every trace. */
SHARED_INLINE uint64_t clock_now_ns(void)
{
    uint64_t now_ns = 0;
    clock_read(CLOCK_MONOTONIC, &now_ns);
    return now_ns;
}

SHARED_INLINE struct timespec clock_timespec(uint64_t time_ns)
{
    struct timespec time = {0};
    time.tv_sec = (time_t)(time_ns / NS_PER_S);
    time.tv_nsec = (long)(time_ns % NS_PER_S);
    return time;
}

#endif

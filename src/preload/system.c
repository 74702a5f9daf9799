/* The little that the library needs of the kernel. It makes the calls itself, because libc's
 * wrappers differ in their types, can be cancellation points, and can be the program's own. */
#include "preload/internal.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#ifdef SYS_mmap2
#define SYSCALL_MMAP SYS_mmap2
#else
#define SYSCALL_MMAP SYS_mmap
#endif

#ifdef SYS_clock_gettime32
#define SYSCALL_CLOCK SYS_clock_gettime32
#else
#define SYSCALL_CLOCK SYS_clock_gettime
#endif

#ifdef __mips__
#define SIGNAL_SET_BYTES 16
#else
#define SIGNAL_SET_BYTES 8
#endif

/* How long a thread waits for a recorder that may be stopped. */
#define PATIENCE_NS 2000000000U

/* The kernel's, whatever time_t is in libc. */
struct kernel_time {
    long seconds, nanoseconds;
};

static int (*vdso_clock)(int, struct kernel_time *);

long preload_syscall(long number, long a, long b, long c, long d)
{
    int saved_errno = errno;
    long result = syscall(number, a, b, c, d);
    if (result == -1)
        result = -errno;
    errno = saved_errno;
    return result;
}

static void *map(size_t size, long flags, long fd)
{
    int saved_errno = errno;
    long address = syscall(SYSCALL_MMAP, 0L, size, (long)(PROT_READ | PROT_WRITE), flags, fd, 0L);
    errno = saved_errno;
    return address == -1 ? NULL : (void *)address;
}

void *preload_map(size_t size)
{
    return map(size, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
}

void *system_map_shared(int fd, size_t size)
{
    return map(size, MAP_SHARED, fd);
}

void *system_map_again(void *address, size_t size)
{
    long again = preload_syscall(SYS_mremap, (long)address, 0, (long)size, MREMAP_MAYMOVE);
    return again % 4096 ? NULL : (void *)again; /* no error number is such a multiple */
}

void system_pause(void)
{
    struct kernel_time time = {0, SYSTEM_PAUSE_US * 1000L};
    preload_syscall(SYS_nanosleep, (long)&time, 0, 0, 0);
}

bool system_is_out_of_patience(uint64_t *until_ns)
{
    uint64_t now_ns = preload_monotonic_ns();
    if (!*until_ns)
        *until_ns = now_ns + PATIENCE_NS;
    return now_ns > *until_ns;
}

bool system_can_read(uintptr_t address)
{
    /* The kernel reads the action before it finds that there is no signal 0. */
    return preload_syscall(SYS_rt_sigaction, 0, (long)address, 0, SIGNAL_SET_BYTES) == -EINVAL;
}

void system_find_clock(void)
{
    void *found = find_anywhere("__vdso_clock_gettime");
    vdso_clock = found ? found : find_anywhere("__kernel_clock_gettime");
}

uint64_t preload_monotonic_ns(void)
{
    struct kernel_time time = {0, 0};
    if (!vdso_clock || vdso_clock(CLOCK_MONOTONIC, &time) != 0)
        syscall(SYSCALL_CLOCK, CLOCK_MONOTONIC, &time); /* which cannot fail and set errno */
    return (uint64_t)(unsigned long)time.seconds * 1000000000 + (unsigned long)time.nanoseconds;
}

#ifdef __arm__
/* The compiler's own version may use an instruction that ARMv5 lacks. */
__asm__(".pushsection .text\n"
        ".arm\n"
        ".globl __aeabi_read_tp\n"
        ".hidden __aeabi_read_tp\n"
        ".type __aeabi_read_tp, %function\n"
        "__aeabi_read_tp:\n"
        "    mvn r0, #0xf000\n"
        "    sub pc, r0, #31\n" /* the kernel's helper at 0xffff0fe0 */
        ".popsection");

/* The unwind tables name these only so that they get linked; an unwinder uses its own. */
void __aeabi_unwind_cpp_pr0(void)
{
}

void __aeabi_unwind_cpp_pr1(void)
{
}
#endif

#include "preload/internal.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>

#ifdef SYS_mmap2
#define SYSCALL_MMAP SYS_mmap2
#define MAP_OFFSET_UNIT 4096
#else
#define SYSCALL_MMAP SYS_mmap
#define MAP_OFFSET_UNIT 1
#endif

#ifdef SYS_clock_gettime32
#define SYSCALL_CLOCK SYS_clock_gettime32
#else
#define SYSCALL_CLOCK SYS_clock_gettime
#endif

#ifdef SYS_fcntl64
#define SYSCALL_FCNTL SYS_fcntl64
#else
#define SYSCALL_FCNTL SYS_fcntl
#endif

#if defined(__arm__)
#define SYSCALL_FLUSH_CODE 0xf0002
#elif defined(__mips__)
#define SYSCALL_FLUSH_CODE SYS_cacheflush
#elif defined(__riscv)
#define SYSCALL_FLUSH_CODE 259
#else
#define SYSCALL_FLUSH_CODE SYS_getpid
#endif

#ifdef __mips__
#define SIGNAL_SET_BYTES 16
#else
#define SIGNAL_SET_BYTES 8
#endif

#define FUTEX_WAIT_PRIVATE 128
#define ERRNO_MOST 4095
/* How long a thread waits for a recorder that may be stopped, and how long at a time. */
#define PATIENCE_NS 2000000000U
#define PAUSE_NS 250000

/* The kernel's, whatever time_t is in libc. */
struct kernel_time {
    long seconds, nanoseconds;
};

#define ANY SYSTEM_VARIES
#define READ_WRITE (PROT_READ | PROT_WRITE)

const struct system_form system_forms[CALL_COUNT] = {
    [CALL_GETTID] = {SYS_gettid},
    [CALL_GETPID] = {SYS_getpid},
    [CALL_GETPPID] = {SYS_getppid},
    [CALL_GETPGID] = {SYS_getpgid, {ANY}},
    [CALL_TKILL] = {SYS_tkill, {ANY, 0}},
    [CALL_GET_NAME] = {SYS_prctl, {PR_GET_NAME, ANY}},
    [CALL_MAP_PRIVATE] = {SYSCALL_MMAP, {0, ANY, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1}},
    [CALL_MAP_SHARED] = {SYSCALL_MMAP, {0, ANY, READ_WRITE, MAP_SHARED, ANY, ANY}},
    [CALL_MREMAP] = {SYS_mremap, {ANY, 0, ANY, MREMAP_MAYMOVE}},
    [CALL_MUNMAP] = {SYS_munmap, {ANY, ANY}},
    [CALL_MUNLOCK] = {SYS_munlock, {ANY, ANY}},
    [CALL_MADVISE] = {SYS_madvise, {ANY, ANY, ANY}},
    [CALL_MPROTECT] = {SYS_mprotect, {ANY, ANY, ANY}},
    /* O_CLOEXEC does not fit in a form. */
    [CALL_OPEN_TO_READ] = {SYS_openat, {AT_FDCWD, ANY, ANY}},
    [CALL_OPEN_TO_WRITE] = {SYS_openat, {AT_FDCWD, ANY, O_RDWR | O_NOCTTY | O_NONBLOCK}},
    [CALL_READ] = {SYS_read, {ANY, ANY, ANY}},
    [CALL_CLOSE] = {SYS_close, {ANY}},
    [CALL_DUPLICATE] = {SYSCALL_FCNTL, {ANY, F_DUPFD, ANY}},
    [CALL_ACCESS] = {SYS_faccessat, {AT_FDCWD, ANY, ANY}},
    [CALL_READLINK] = {SYS_readlinkat, {ANY, ANY, ANY, ANY}},
    [CALL_GETCWD] = {SYS_getcwd, {ANY, ANY}},
    [CALL_NANOSLEEP] = {SYS_nanosleep, {ANY}},
    [CALL_CLOCK] = {SYSCALL_CLOCK, {CLOCK_MONOTONIC, ANY}},
    [CALL_SIGACTION] = {SYS_rt_sigaction, {0, ANY, 0, SIGNAL_SET_BYTES}},
    [CALL_FUTEX_WAIT] = {SYS_futex, {ANY, FUTEX_WAIT_PRIVATE, 0x5717, ANY}},
    [CALL_MAP_NEAR] = {SYSCALL_MMAP, {ANY, ANY, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1}},
    [CALL_SEEK] = {SYS_lseek, {ANY, ANY}},
    [CALL_FLUSH_CODE] = {SYSCALL_FLUSH_CODE, {ANY, ANY, ANY}},
    [CALL_PIPE] = {SYS_pipe2, {ANY, ANY}},
    [CALL_WRITE] = {SYS_write, {ANY, ANY, ANY}},
    [CALL_MINCORE] = {SYS_mincore, {ANY, ANY, ANY}},
};

uint32_t system_forbidden;

static int (*vdso_clock)(int, struct kernel_time *);

#define IN_REGISTER(name, value) register long name __asm__(#name) = (value)

static long enter_kernel(long number, const long with[SYSTEM_ARGUMENTS])
{
#if defined(__x86_64__)
    IN_REGISTER(r10, with[3]);
    IN_REGISTER(r8, with[4]);
    IN_REGISTER(r9, with[5]);
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(with[0]), "S"(with[1]), "d"(with[2]), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
#elif defined(__i386__)
    /* The compiler may need ebx and ebp itself, so they are loaded here, through edi. */
    __asm__ volatile("push %%ebx; push %%ebp; mov (%%edi), %%ebx; mov 20(%%edi), %%ebp;"
                     "mov 16(%%edi), %%edi; int $0x80; pop %%ebp; pop %%ebx"
                     : "+a"(number), "+D"(with)
                     : "c"(with[1]), "d"(with[2]), "S"(with[3])
                     : "memory");
    return number;
#elif defined(__arm__)
    IN_REGISTER(r0, with[0]);
    IN_REGISTER(r1, with[1]);
    IN_REGISTER(r2, with[2]);
    IN_REGISTER(r3, with[3]);
    IN_REGISTER(r4, with[4]);
    IN_REGISTER(r5, with[5]);
    IN_REGISTER(r6, number);
    /* r7 is Thumb's frame pointer. */
    __asm__ volatile("mov ip, r7; mov r7, r6; svc 0; mov r7, ip"
                     : "+r"(r0)
                     : "r"(r1), "r"(r2), "r"(r3), "r"(r4), "r"(r5), "r"(r6)
                     : "ip", "memory");
    return r0;
#elif defined(__aarch64__)
    IN_REGISTER(x0, with[0]);
    IN_REGISTER(x1, with[1]);
    IN_REGISTER(x2, with[2]);
    IN_REGISTER(x3, with[3]);
    IN_REGISTER(x4, with[4]);
    IN_REGISTER(x5, with[5]);
    IN_REGISTER(x8, number);
    __asm__ volatile("svc 0"
                     : "+r"(x0)
                     : "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5), "r"(x8)
                     : "memory");
    return x0;
#elif defined(__riscv)
    IN_REGISTER(a0, with[0]);
    IN_REGISTER(a1, with[1]);
    IN_REGISTER(a2, with[2]);
    IN_REGISTER(a3, with[3]);
    IN_REGISTER(a4, with[4]);
    IN_REGISTER(a5, with[5]);
    IN_REGISTER(a7, number);
    __asm__ volatile("ecall"
                     : "+r"(a0)
                     : "r"(a1), "r"(a2), "r"(a3), "r"(a4), "r"(a5), "r"(a7)
                     : "memory");
    return a0;
#elif defined(__powerpc__)
    IN_REGISTER(r0, number);
    IN_REGISTER(r3, with[0]);
    IN_REGISTER(r4, with[1]);
    IN_REGISTER(r5, with[2]);
    IN_REGISTER(r6, with[3]);
    IN_REGISTER(r7, with[4]);
    IN_REGISTER(r8, with[5]);
    __asm__ volatile("sc; bns+ 1f; neg %1, %1; 1:"
                     : "+r"(r0), "+r"(r3), "+r"(r4), "+r"(r5), "+r"(r6), "+r"(r7), "+r"(r8)
                     :
                     : "r9", "r10", "r11", "r12", "cr0", "ctr", "xer", "memory");
    return r3;
#elif defined(__mips__)
    register long v0 __asm__("$2");
    register long a0 __asm__("$4") = with[0];
    register long a1 __asm__("$5") = with[1];
    register long a2 __asm__("$6") = with[2];
    register long a3 __asm__("$7") = with[3];
    /* To restart a call, old kernels run the instruction before it again, which must set v0. */
    __asm__ volatile("subu $sp, 32; sw %6, 16($sp); sw %7, 20($sp); move $2, %5; syscall;"
                     "addu $sp, 32"
                     : "=&r"(v0), "+r"(a3)
                     : "r"(a0), "r"(a1), "r"(a2), "r"(number), "r"(with[4]), "r"(with[5])
                     : "$1", "$3", "$8", "$9", "$10", "$11", "$12", "$13", "$14", "$15", "$24",
                       "$25", "hi", "lo", "memory");
    return a3 ? -v0 : v0;
#endif
}

static long call_with(enum system_call call, const long varying[SYSTEM_ARGUMENTS])
{
    const struct system_form *form = &system_forms[call];
    long with[SYSTEM_ARGUMENTS];
    if (!system_allows(call))
        return -EPERM;
    for (unsigned i = 0, used = 0; i < SYSTEM_ARGUMENTS; i++)
        with[i] = form->arguments[i] == ANY ? varying[used++] : form->arguments[i];
    return enter_kernel(form->number, with);
}

long system_call(enum system_call call, long a, long b, long c)
{
    return call_with(call, (const long[SYSTEM_ARGUMENTS]){a, b, c});
}

long system_read_link(int fd, const char *path, char *text, size_t size)
{
    return call_with(CALL_READLINK, (const long[SYSTEM_ARGUMENTS]){
                                        *path ? AT_FDCWD : fd, (long)path, (long)text, (long)size});
}

static void *as_address(long result)
{
    return (unsigned long)result >= -(unsigned long)ERRNO_MOST ? NULL : (void *)result;
}

void *system_map_private(size_t size)
{
    return as_address(system_call(CALL_MAP_PRIVATE, (long)size, 0, 0));
}

void *system_map_near(uintptr_t hint, size_t size)
{
    return as_address(system_call(CALL_MAP_NEAR, (long)hint, (long)size, 0));
}

void *system_map_shared(int fd, size_t offset, size_t size)
{
    return as_address(
        system_call(CALL_MAP_SHARED, (long)size, fd, (long)(offset / MAP_OFFSET_UNIT)));
}

void system_unmap(void *address, size_t size)
{
    system_call(CALL_MUNMAP, (long)address, (long)size, 0);
}

/* mremap() can only copy a mapping from its start. A copy of a locked one would be locked too, and
 * so be filled in from there on. */
void *system_map_again(void *known, size_t known_size, size_t offset, size_t size)
{
    if (!system_allows(CALL_MUNMAP) || system_call(CALL_MUNLOCK, (long)known, (long)known_size, 0))
        return NULL;
    char *all = as_address(system_call(CALL_MREMAP, (long)known, (long)(offset + size), 0));
    if (!all)
        return NULL;
    system_unmap(all, offset);
    return all + offset;
}

long system_open_to_read(const char *path)
{
    if (!system_allows(CALL_CLOSE))
        return -EPERM;
    return system_call(CALL_OPEN_TO_READ, (long)path, O_CLOEXEC | O_NOCTTY | O_NONBLOCK, 0);
}

long system_read_start(const char *path, void *bytes, size_t size)
{
    long fd = system_open_to_read(path);
    if (fd < 0)
        return fd;
    long result = system_call(CALL_READ, fd, (long)bytes, (long)size);
    system_call(CALL_CLOSE, fd, 0, 0);
    return result;
}

static long open_as_loader(const char *path)
{
#ifdef SYS_open
    /* Only Android's loader, and glibc's from 2.26, which added preadv2(), use openat(). */
    if (!find_anywhere("__errno") && !(find_anywhere("_rtld_global") && find_anywhere("preadv2")))
        return enter_kernel(SYS_open, (const long[SYSTEM_ARGUMENTS]){(long)path, O_CLOEXEC});
#endif
    return enter_kernel(SYS_openat,
                        (const long[SYSTEM_ARGUMENTS]){AT_FDCWD, (long)path, O_CLOEXEC});
}

long system_read_as_loader(const char *path, void *bytes, size_t size)
{
    const long fd = open_as_loader(path);
    if (fd < 0)
        return fd;
    const long with[SYSTEM_ARGUMENTS] = {fd, (long)bytes, (long)size};
    long result = enter_kernel(SYS_read, with);
    enter_kernel(SYS_close, with);
    return result;
}

bool system_can_read(uintptr_t address)
{
    static const struct kernel_time no_time;
    /* The kernel reads the action before it finds that there is no signal 0. */
    if (system_allows(CALL_SIGACTION))
        return system_call(CALL_SIGACTION, (long)address, 0, 0) == -EINVAL;
    long result = system_call(CALL_FUTEX_WAIT, (long)(address & -(uintptr_t)4), (long)&no_time, 0);
    return result == -EAGAIN || result == -ETIMEDOUT;
}

bool system_is_unreadable(const void *pointer)
{
    return !pointer || (!system_can_read((uintptr_t)pointer & -sizeof(long)) &&
                        system_can_read((uintptr_t)&system_forbidden));
}

int32_t system_tid(void)
{
    long tid = system_call(CALL_GETTID, 0, 0, 0);
    int clock;
    if (tid > 0)
        return (int32_t)tid;
    /* libc knows it, and the number of the thread's CPU clock is made from it. */
    int (*clock_of)(uintptr_t, int *) =
        PRELOAD_REAL_NAMED(int (*)(uintptr_t, int *), "pthread_getcpuclockid");
    return clock_of(threads_own_handle(), &clock) == 0 && clock < 0 ? ~clock >> 3 : 0;
}

size_t system_page_size(void)
{
    return (size_t)PRELOAD_REAL_NAMED(int (*)(void), "getpagesize")();
}

int *system_errno(void)
{
    static int *(*locate)(void);
    if (UNLIKELY(!SHARED(locate))) {
        void *found = preload_find("__errno_location");
        SHARED(locate) = found ? found : preload_find("__errno"); /* Android's name */
    }
    return SHARED(locate)();
}

bool system_wait_a_little(uint64_t *until_ns)
{
    static const struct kernel_time pause = {0, PAUSE_NS};
    uint64_t now_ns = preload_monotonic_ns();
    if (!*until_ns)
        *until_ns = now_ns + PATIENCE_NS;
    return now_ns <= *until_ns && system_call(CALL_NANOSLEEP, (long)&pause, 0, 0) != -EPERM;
}

void system_find_clock(void)
{
    void *found = find_in_vdso("__vdso_clock_gettime");
    vdso_clock = found ? found : find_in_vdso("__kernel_clock_gettime");
}

uint64_t preload_monotonic_ns(void)
{
    struct kernel_time time = {0, 0};
    /* The vDSO reads the CPU's counter too. */
    if (!vdso_clock || !system_allows(CALL_COUNTER) || vdso_clock(CLOCK_MONOTONIC, &time) != 0)
        system_call(CALL_CLOCK, (long)&time, 0, 0);
    return (uint64_t)(unsigned long)time.seconds * 1000000000 + (unsigned long)time.nanoseconds;
}

#ifdef __arm__
/* The unwind tables name these only so that they get linked; an unwinder uses its own. */
void __aeabi_unwind_cpp_pr0(void)
{
}

void __aeabi_unwind_cpp_pr1(void)
{
}
#endif

// Installs a seccomp filter as Go does, with no call into libc, and then takes locks in C.
package main

/*
#include <pthread.h>

pthread_mutex_t inner_lock = PTHREAD_MUTEX_INITIALIZER;

static void *work(void *unused)
{
    pthread_mutex_lock(&inner_lock);
    pthread_mutex_unlock(&inner_lock);
    return unused;
}

// More at once than the library has room for at first.
static void work_in_threads(void)
{
    pthread_t threads[100];
    for (int i = 0; i < 100; i++)
        pthread_create(&threads[i], NULL, work, NULL);
    for (int i = 0; i < 100; i++)
        pthread_join(threads[i], NULL);
}

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
*/
import "C"

import (
	"runtime"
	"syscall"
	"unsafe"
)

// What Go's runtime and glibc's threads call.
var allowed = []uint32{
	C.SYS_futex, C.SYS_mmap, C.SYS_munmap, C.SYS_mprotect, C.SYS_madvise, C.SYS_brk, C.SYS_clone,
	C.SYS_clone3, C.SYS_rseq, C.SYS_set_robust_list, C.SYS_rt_sigprocmask, C.SYS_rt_sigreturn,
	C.SYS_sigaltstack, C.SYS_gettid, C.SYS_getpid, C.SYS_tgkill, C.SYS_nanosleep,
	C.SYS_clock_gettime, C.SYS_sched_yield, C.SYS_sched_getaffinity, C.SYS_restart_syscall,
	C.SYS_exit, C.SYS_exit_group,
}

func main() {
	const allow, kill = 0x7fff0000, 0x80000000
	steps := []syscall.SockFilter{{Code: C.BPF_LD | C.BPF_W | C.BPF_ABS}}
	for _, number := range allowed {
		steps = append(steps, syscall.SockFilter{Code: C.BPF_JMP | C.BPF_JEQ, Jf: 1, K: number},
			syscall.SockFilter{Code: C.BPF_RET, K: allow})
	}
	steps = append(steps, syscall.SockFilter{Code: C.BPF_RET, K: kill})
	filter := syscall.SockFprog{Len: uint16(len(steps)), Filter: &steps[0]}
	runtime.LockOSThread()
	syscall.RawSyscall6(C.SYS_prctl, C.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0, 0)
	if _, _, failure := syscall.RawSyscall(C.SYS_seccomp, C.SECCOMP_SET_MODE_FILTER,
		C.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&filter))); failure != 0 {
		panic(failure)
	}
	C.work_in_threads()
	C.work_in_threads()
}

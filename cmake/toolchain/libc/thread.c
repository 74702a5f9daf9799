/* musl's threads take 7 KB. The agent only ever has a second one for the mem source to look at,
 * which makes a few system calls and waits. So a thread here has a small stack and shares errno
 * and all else with its creator: it must neither allocate nor print. */
#include <errno.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

struct thread {
    char stack[32 * 1024] __attribute__((aligned(16)));
    char above_stack[64]; /* some CPUs' functions write into their caller's frame */
    void *(*run)(void *);
    void *argument, *result;
    volatile int tid; /* the kernel clears it when the thread has ended */
};

/* musl's own, since its clone() refuses to make a thread. */
/* NOLINTNEXTLINE(bugprone-reserved-identifier) */
int __clone(int (*run)(void *), void *stack, int flags, void *argument, ...);

static int begin(void *self)
{
    struct thread *thread = self;
    thread->result = thread->run(thread->argument);
    return 0;
}

int pthread_create(pthread_t *id, const pthread_attr_t *attributes, void *(*run)(void *),
                   void *argument)
{
    const int flags = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD |
                      CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID;
    struct thread *thread = attributes ? NULL : calloc(1, sizeof *thread);
    if (!thread)
        return EAGAIN;
    thread->run = run;
    thread->argument = argument;
    if (__clone(begin, thread->above_stack, flags, thread, &thread->tid, NULL, &thread->tid) < 0) {
        free(thread);
        return EAGAIN;
    }
    *id = (pthread_t)thread;
    return 0;
}

int pthread_join(pthread_t id, void **result)
{
    struct thread *thread = (struct thread *)id;
    for (int tid; (tid = thread->tid);)
        if (syscall(SYS_futex, &thread->tid, FUTEX_WAIT, tid, NULL) < 0 && errno == ENOSYS)
            usleep(1000); /* a kernel may be built without futexes */
    if (result)
        *result = thread->result;
    free(thread);
    return 0;
}

/* musl's setrlimit() would have each thread make the call, which Linux 2.6.10 made needless. */
/* NOLINTNEXTLINE(bugprone-reserved-identifier) */
void __synccall(void (*run)(void *), void *argument)
{
    run(argument);
}

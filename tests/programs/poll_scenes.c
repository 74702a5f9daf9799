/* Plays, on one CPU, what a poller must notice besides running time:
 *
 *   holder   FIFO 10, spins with a mutex that `waiter` (FIFO 50) wants, and so inherits its
 * priority starved  FIFO 30, wakes meanwhile and cannot run main     then blocks in the kernel, in
 * vfork(), while its child sleeps
 *
 * Each further argument becomes the name of a thread that spins briefly. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static pthread_mutex_t mutex;

static int64_t now_ms(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (int64_t)time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

static void spin(int length_ms)
{
    for (int64_t end_ms = now_ms() + length_ms; now_ms() < end_ms;)
        for (int i = 0; i < 2000; i++)
            __asm__ volatile("");
}

static void enter(const char *name, int priority, int after_ms)
{
    prctl(PR_SET_NAME, name);
    if (priority)
        syscall(SYS_sched_setscheduler, 0, SCHED_FIFO, &priority);
    usleep((unsigned)after_ms * 1000);
}

static void *hold(void *unused)
{
    enter("holder", 10, 50);
    pthread_mutex_lock(&mutex);
    spin(120);
    pthread_mutex_unlock(&mutex);
    return unused;
}

static void *wait_for_holder(void *unused)
{
    enter("waiter", 50, 70);
    pthread_mutex_lock(&mutex);
    spin(10);
    pthread_mutex_unlock(&mutex);
    return unused;
}

static void *starve(void *unused)
{
    enter("starved", 30, 100);
    spin(10);
    return unused;
}

static void *spin_named(void *name)
{
    enter(name, 0, 0);
    spin(20);
    return NULL;
}

int main(int argc, char **argv)
{
    void *(*const parts[])(void *) = {hold, wait_for_holder, starve};
    pthread_t threads[3];
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setprotocol(&attributes, PTHREAD_PRIO_INHERIT);
    pthread_mutex_init(&mutex, &attributes);
    for (int i = 0; i < 3; i++)
        pthread_create(&threads[i], NULL, parts[i], NULL);
    for (int i = 0; i < 3; i++)
        pthread_join(threads[i], NULL);

    /* Not vfork() itself, which some C libraries make a plain fork(). */
    if (syscall(SYS_clone, CLONE_VFORK | SIGCHLD, 0, 0, 0, 0) == 0) {
        usleep(60000);
        _exit(0);
    }
    wait(NULL);
    for (int i = 1; i < argc; i++) {
        pthread_create(&threads[0], NULL, spin_named, argv[i]);
        pthread_join(threads[0], NULL);
    }
    return 0;
}

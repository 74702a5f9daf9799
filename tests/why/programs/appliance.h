/* The parts from which the firmware of a small device is made, with one fault or none. */
#ifndef APPLIANCE_H
#define APPLIANCE_H

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "unseen.h"

/* glibc 2.5 has no timerfd, and the headers of its time have no numbers for it. */
#ifdef __NR_timerfd_settime32 /* musl's name for the call that takes times as longs */
#define __NR_timerfd_settime __NR_timerfd_settime32
#elif !defined __NR_timerfd_create
#if defined __arm__
#define __NR_timerfd_create (__NR_SYSCALL_BASE + 350)
#define __NR_timerfd_settime (__NR_SYSCALL_BASE + 353)
#elif defined __powerpc__
#define __NR_timerfd_create 306
#define __NR_timerfd_settime 311
#elif defined __mips__
#define __NR_timerfd_create 4321
#define __NR_timerfd_settime 4323
#elif defined __i386__
#define __NR_timerfd_create 322
#define __NR_timerfd_settime 325
#elif defined __x86_64__
#define __NR_timerfd_create 283
#define __NR_timerfd_settime 286
#endif
#endif

static const char *scene;
static int faults; /* of the one thread that causes them */
static int link_fds[2];
static pthread_mutex_t outer = PTHREAD_MUTEX_INITIALIZER, inner = PTHREAD_MUTEX_INITIALIZER;

static inline int is(const char *name)
{
    return strcmp(scene, name) == 0;
}

static inline void check(int ok, const char *what)
{
    if (!ok) {
        perror(what);
        _exit(1);
    }
}

static inline struct timespec timespec_of(int64_t ns)
{
    struct timespec time = {ns / (1000 * MS), ns % (1000 * MS)};
    return time;
}

static inline void sleep_ms(int length_ms)
{
    struct timespec left = timespec_of(length_ms * MS);
    while (nanosleep(&left, &left) && errno == EINTR) {
    }
}

static inline int between(unsigned *seed, int low, int high)
{
    return low + rand_r(seed) % (high - low + 1);
}

/* Priority 0 is an ordinary thread. */
static inline void become(const char *name, int priority)
{
    struct sched_param param = {.sched_priority = priority};
    name_thread(name);
    errno = pthread_setschedparam(pthread_self(), priority ? SCHED_FIFO : SCHED_OTHER, &param);
    if (errno)
        perror("pthread_setschedparam");
}

static inline void start_thread(void *(*body)(void *), void *argument)
{
    pthread_t thread;
    errno = pthread_create(&thread, NULL, body, argument);
    check(!errno, "pthread_create");
}

static inline pid_t start_child(void (*body)(void))
{
    pid_t child = fork();
    check(child >= 0, "fork");
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        body();
        _exit(0);
    }
    return child;
}

static inline void open_link(int type)
{
    check(socketpair(AF_UNIX, type, 0, link_fds) == 0, "socketpair");
}

static inline void put(int fd, int64_t value)
{
    check(write(fd, &value, sizeof value) == sizeof value, "write");
}

static inline int64_t get(int fd)
{
    int64_t value;
    check(read(fd, &value, sizeof value) == sizeof value, "read");
    return value;
}

/* Ways to run a job periodically */

static inline void on_clock(int period_ms, void (*job)(void))
{
    for (int64_t due_ns = now_ns(); running(); due_ns = next_period(due_ns, period_ms)) {
        struct timespec due = timespec_of(due_ns);
        while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL) == EINTR) {
        }
        job();
    }
}

static inline void on_poll(int period_ms, void (*job)(void))
{
    int idle[2];
    check(pipe(idle) == 0, "pipe");
    struct pollfd input = {.fd = idle[0], .events = POLLIN};
    for (int64_t due_ns = now_ns(); running(); due_ns = next_period(due_ns, period_ms)) {
        for (int64_t left_ns; (left_ns = due_ns - now_ns()) > 0;)
            poll(&input, 1, (int)((left_ns + MS - 1) / MS));
        job();
    }
}

static inline int open_timer(int64_t first_ns, int period_ms)
{
    struct timespec period = timespec_of(period_ms * MS), first = timespec_of(first_ns);
    const long plan[] = {(long)period.tv_sec, period.tv_nsec, (long)first.tv_sec, first.tv_nsec};
    int fd = (int)syscall(__NR_timerfd_create, CLOCK_MONOTONIC, 0);
    check(fd >= 0 && syscall(__NR_timerfd_settime, fd, TIMER_ABSTIME, &plan, NULL) == 0, "timerfd");
    return fd;
}

static inline void on_timerfd(int period_ms, void (*job)(void))
{
    int64_t tick_ns = now_ns(), due_ns = tick_ns;
    int timer = open_timer(tick_ns, period_ms);
    while (running()) {
        tick_ns += get(timer) * period_ms * MS;
        job();
        finish_job(due_ns);
        /* A tick that expired during this job is part of its lateness. */
        due_ns = now_ns() > tick_ns ? now_ns() : tick_ns;
    }
}

static inline void on_signal(int period_ms, void (*job)(void))
{
    sigset_t alarm; /* play() has blocked it */
    sigemptyset(&alarm);
    sigaddset(&alarm, SIGALRM);
    timer_t timer;
    int64_t due_ns = now_ns();
    struct itimerspec plan = {timespec_of(period_ms * MS), timespec_of(due_ns)};
    check(timer_create(CLOCK_MONOTONIC, NULL, &timer) == 0, "timer_create");
    check(timer_settime(timer, TIMER_ABSTIME, &plan, NULL) == 0, "timer_settime");
    for (; running(); due_ns = next_period(due_ns, period_ms)) {
        do
            sigwaitinfo(&alarm, NULL);
        while (now_ns() < due_ns);
        job();
    }
}

static inline void small_job(void)
{
    spin_us(700);
}

/* A bounded queue */

enum {
    QUEUE_SIZE = 3
};

struct queue {
    pthread_mutex_t mutex;
    pthread_cond_t filled, drained;
    int64_t items[QUEUE_SIZE];
    int first, count;
};

#define EMPTY_QUEUE                                                                              \
    {                                                                                            \
        PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, PTHREAD_COND_INITIALIZER, {0}, 0, 0 \
    }
static struct queue requests = EMPTY_QUEUE, replies = EMPTY_QUEUE;

static inline void push(struct queue *queue, int64_t item)
{
    pthread_mutex_lock(&queue->mutex);
    while (queue->count == QUEUE_SIZE)
        pthread_cond_wait(&queue->drained, &queue->mutex);
    queue->items[(queue->first + queue->count++) % QUEUE_SIZE] = item;
    pthread_mutex_unlock(&queue->mutex);
    pthread_cond_signal(&queue->filled);
}

static inline int64_t pop(struct queue *queue)
{
    pthread_mutex_lock(&queue->mutex);
    while (queue->count == 0)
        pthread_cond_wait(&queue->filled, &queue->mutex);
    int64_t item = queue->items[queue->first];
    queue->first = (queue->first + 1) % QUEUE_SIZE;
    queue->count--;
    pthread_mutex_unlock(&queue->mutex);
    pthread_cond_signal(&queue->drained);
    return item;
}

static inline void update_state(void)
{
    pthread_mutex_lock(&outer);
    small_job();
    pthread_mutex_unlock(&outer);
}

struct scene {
    const char *name;
    void (*run)(void);
};

/* Plays the scene that the command line names. The list ends with an empty one. */
static inline int play(const struct scene *scenes, int argc, char **argv)
{
    sigset_t alarm;
    sigemptyset(&alarm);
    sigaddset(&alarm, SIGALRM);
    sigprocmask(SIG_BLOCK, &alarm, NULL);
    scene = argc == 2 ? argv[1] : "";
    start_ns = now_ns();
    for (; scenes->name; scenes++)
        if (is(scenes->name)) {
            scenes->run();
            return 0;
        }
    fprintf(stderr, "usage: %s SCENE\n", argv[0]);
    return 2;
}

#endif

/* What the planted programs share. They build against any libc, and never rely on timing. */
#ifndef STINT_TESTS_PLANTED_H
#define STINT_TESTS_PLANTED_H

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* For a function that must show in stacks. It also has to end with KEEP_FRAME(). */
#define FRAME __attribute__((noinline, unused)) static
#define KEEP_FRAME() __asm__ volatile("" ::: "memory")

#define CHECK(condition)                                            \
    do {                                                            \
        if (!(condition)) {                                         \
            fprintf(stderr, "line %d: %s\n", __LINE__, #condition); \
            _exit(1);                                               \
        }                                                           \
    } while (0)

struct helper {
    pthread_t handle;
    const char *name;
    void (*work)(void);
    volatile int tid;
};

FRAME void *run_helper(void *self)
{
    struct helper *helper = (struct helper *)self;
    prctl(PR_SET_NAME, helper->name);
    helper->tid = (int)syscall(SYS_gettid);
    helper->work();
    KEEP_FRAME();
    return NULL;
}

static inline void start(struct helper *helper, const char *name, void (*work)(void))
{
    helper->name = name;
    helper->work = work;
    helper->tid = 0;
    CHECK(pthread_create(&helper->handle, NULL, run_helper, helper) == 0);
}

static inline void finish(struct helper *helper)
{
    CHECK(pthread_join(helper->handle, NULL) == 0);
}

static inline void run_alone(const char *name, void (*work)(void))
{
    struct helper helper;
    start(&helper, name, work);
    finish(&helper);
}

static inline int is_asleep(int tid)
{
    char text[256];
    snprintf(text, sizeof text, "/proc/self/task/%d/stat", tid);
    int fd = open(text, O_RDONLY);
    ssize_t size = read(fd, text, sizeof text - 1);
    close(fd);
    text[size > 0 ? size : 0] = '\0';
    return strstr(text, ") S ") != NULL;
}

/* Returns once the helper has blocked. Several times, since it can also doze on its way there. */
static inline void await_blocked(const struct helper *helper)
{
    for (int seen = 0; seen < 5; usleep(1000))
        seen = helper->tid && is_asleep(helper->tid) ? seen + 1 : 0;
}

static inline struct timespec after_ms(clockid_t clock, long ms)
{
    struct timespec time;
    clock_gettime(clock, &time);
    time.tv_sec += ms / 1000 + (time.tv_nsec + ms % 1000 * 1000000) / 1000000000;
    time.tv_nsec = (time.tv_nsec + ms % 1000 * 1000000) % 1000000000;
    return time;
}

struct planted_case {
    const char *name;
    void (*run)(void);
};

/* Runs the cases that the arguments name. */
static inline int run_cases(const struct planted_case *cases, char **names)
{
    for (; *names; names++) {
        const struct planted_case *one = cases;
        while (one->name && strcmp(one->name, *names) != 0)
            one++;
        CHECK(one->name);
        one->run();
    }
    return 0;
}

#endif

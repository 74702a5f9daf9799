/* Threads that stay in known places until the program is killed.
 *
 *   parked THREADS DEPTH [READY-FILE]
 *
 * So many "worker" threads wait for a lock, DEPTH calls down; "poller" waits in epoll_wait(); and
 * the main thread in pause(). Once all are asleep it prints a line and creates the file. With
 * SPINNER set, "spinner" also runs. An interrupted epoll_wait() ends the program, unless TOLERANT
 * is set. */
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define KEPT __attribute__((noinline, used))
#define NO_TAIL_CALL() __asm__ volatile("" ::: "memory")

static pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
static volatile long tids[1024];
static int depth;

KEPT void take_gate(void)
{
    pthread_mutex_lock(&gate);
    NO_TAIL_CALL();
}

KEPT void descend(int left)
{
#ifdef VARIABLE_FRAME /* which cannot be unwound without the frame pointer */
    __asm__ volatile("" : : "r"(__builtin_alloca((size_t)left * 16)));
#endif
    if (left > 1)
        descend(left - 1);
    else
        take_gate();
    NO_TAIL_CALL();
}

static void introduce(void *index, const char *name)
{
    prctl(PR_SET_NAME, name, 0, 0, 0);
    tids[(long)index] = syscall(SYS_gettid);
}

KEPT void *worker(void *index)
{
    introduce(index, "worker");
    descend(depth);
    return NULL;
}

KEPT void *poller(void *index)
{
    struct epoll_event event;
    introduce(index, "poller");
    int fd = epoll_create(1);
    do
        epoll_wait(fd, &event, 1, -1);
    while (getenv("TOLERANT"));
    exit(3); /* it was interrupted */
}

KEPT void *spinner(void *index)
{
    introduce(index, "spinner");
    for (;;)
        NO_TAIL_CALL();
}

static int is_asleep(long tid)
{
    char text[256] = "";
    snprintf(text, sizeof text, "/proc/self/task/%ld/stat", tid);
    int fd = open(text, O_RDONLY);
    int asleep = read(fd, text, sizeof text - 1) > 0 && strstr(text, ") S ");
    close(fd);
    return asleep;
}

int main(int argc, char **argv)
{
    pthread_t thread;
    long count = argc > 2 ? atol(argv[1]) : -1;
    if (count < 0 || count > 1000)
        return 2;
    depth = atoi(argv[2]);
    pthread_mutex_lock(&gate);
    for (long i = 0; i <= count; i++)
        pthread_create(&thread, NULL, i < count ? worker : poller, (void *)i);
    if (getenv("SPINNER"))
        pthread_create(&thread, NULL, spinner, (void *)(count + 1));
    for (long i = 0; i <= count + !!getenv("SPINNER"); i++)
        while (!tids[i] || (i <= count && !is_asleep(tids[i])))
            usleep(1000);
    puts("ready");
    fflush(stdout);
    if (argc > 3)
        close(creat(argv[3], 0644));
    pause();
    return 4;
}

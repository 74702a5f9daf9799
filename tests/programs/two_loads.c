/* Computes 3:1 in two functions while a second thread sits in epoll_wait(), until its input ends.
 * Each line of input is answered with the rounds, interrupted waits and timer signals so far. */
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/time.h>
#include <unistd.h>

static atomic_long rounds, interrupted, signals;
static volatile unsigned result;

#define APART __attribute__((noinline))

static APART void major(void)
{
    for (unsigned i = 0; i < 30000; i++)
        result += i;
}

static APART void minor(void)
{
    for (unsigned i = 0; i < 10000; i++)
        result += i;
}

static void on_timer(int number)
{
    (void)number;
    signals++;
}

static void mask_timer(int how)
{
    sigset_t timer;
    sigemptyset(&timer);
    sigaddset(&timer, SIGALRM);
    pthread_sigmask(how, &timer, NULL);
}

static void *compute(void *unused)
{
    prctl(PR_SET_NAME, "worker");
    mask_timer(SIG_UNBLOCK);
    for (; rounds >= 0; rounds++) {
        major();
        minor();
    }
    return unused;
}

static void *wait_for_nothing(void *unused)
{
    struct epoll_event event;
    int poller = epoll_create1(0);
    prctl(PR_SET_NAME, "waiter");
    while (epoll_wait(poller, &event, 1, -1) < 0 && errno == EINTR)
        interrupted++;
    return unused;
}

int main(void)
{
    pthread_t thread;
    const struct itimerval often = {{0, 50000}, {0, 50000}};
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    signal(SIGALRM, on_timer);
    mask_timer(SIG_BLOCK);
    pthread_create(&thread, NULL, wait_for_nothing, NULL);
    pthread_create(&thread, NULL, compute, NULL);
    setitimer(ITIMER_REAL, &often, NULL);
    for (char line[16]; fgets(line, sizeof line, stdin); fflush(stdout))
        printf("%ld %ld %ld\n", rounds, interrupted, signals);
    return 0;
}

/* Does what a sampler's stops could disturb, and fails if any of it goes wrong.
 *
 *   undisturbed MS [READY-FILE]       0 ms means until SIGTERM
 *
 * Threads keep entering epoll_wait(), sigtimedwait() and a timed recv(); one makes long writes to a
 * pipe, whose reader checks every byte; one is stuck in a write to a full pipe; one counts the
 * queued signals that it is sent; and one needs a signal to interrupt its epoll_wait(). */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

enum {
    BLOCK_BYTES = 3 * 251 * 256
};

static volatile sig_atomic_t ending, received;
static volatile long writes;
static int pipe_ends[2];

static void fail(const char *what, long detail)
{
    fprintf(stderr, "disturbed: %s (%ld, errno %d)\n", what, detail, errno);
    _exit(1);
}

static long now_us(void)
{
    static time_t first = -1;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    if (first < 0)
        first = now.tv_sec;
    return (long)(now.tv_sec - first) * 1000000 + now.tv_nsec / 1000;
}

static void work_a_little(void)
{
    for (long end = now_us() + 100; now_us() < end;) {
    }
}

static void *in_timed_calls(void *which)
{
    const struct timespec wait = {0, 2000000};
    const struct timeval timeout = {0, 2000};
    struct epoll_event event;
    sigset_t never;
    int poller = epoll_create(1);
    int sockets[2];
    sigemptyset(&never);
    sigaddset(&never, SIGUSR2);
    socketpair(AF_UNIX, SOCK_STREAM, 0, sockets);
    setsockopt(sockets[0], SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    for (;; work_a_little()) {
        if ((long)which == 0 && epoll_wait(poller, &event, 1, 2) != 0)
            fail("epoll_wait", 0);
        if ((long)which == 1 && (sigtimedwait(&never, NULL, &wait) != -1 || errno != EAGAIN))
            fail("sigtimedwait", 0);
        if ((long)which == 2 && (recv(sockets[0], &event, 1, 0) != -1 || errno != EAGAIN))
            fail("recv", 0);
    }
}

static void *in_long_writes(void *unused)
{
    static unsigned char block[BLOCK_BYTES];
    const size_t third = sizeof block / 3;
    const struct iovec pieces[] = {
        {block, third}, {block + third, third}, {block + 2 * third, third}};
    for (size_t i = 0; i < sizeof block; i++)
        block[i] = (unsigned char)(i % 251);
    for (;; writes++, usleep(1000)) {
        ssize_t written =
            writes % 2 ? write(pipe_ends[1], block, sizeof block) : writev(pipe_ends[1], pieces, 3);
        if (written != sizeof block)
            fail("a short write", written);
    }
    return unused;
}

static void *in_stuck_write(void *unused)
{
    static const char block[4096];
    int ends[2];
    if (pipe(ends) != 0 || fcntl(ends[1], F_SETPIPE_SZ, sizeof block) < 0)
        return unused; /* before Linux 2.6.35 */
    for (int room = fcntl(ends[1], F_GETPIPE_SZ); room > 0;)
        room -= (int)write(ends[1], block, sizeof block);
    fail("a write to a full pipe returned", write(ends[1], block, sizeof block));
    return unused;
}

static void *in_reads(void *unused)
{
    unsigned char bytes[8192];
    for (unsigned expected = 0;;) {
        ssize_t got = read(pipe_ends[0], bytes, sizeof bytes);
        if (got <= 0 || bytes[0] != expected || bytes[got - 1] != (expected + got - 1) % 251)
            fail("wrong bytes", got);
        expected = (expected + (unsigned)got) % 251;
    }
    return unused;
}

static void on_signal(int number)
{
    if (number == SIGTERM)
        ending = 1;
    else
        received++;
}

static void *in_interrupted_wait(void *interruptions)
{
    struct epoll_event event;
    sigset_t none_but_term;
    int poller = epoll_create(1);
    sigemptyset(&none_but_term);
    sigaddset(&none_but_term, SIGTERM);
    for (;; work_a_little()) {
        sig_atomic_t before = received;
        if (epoll_pwait(poller, &event, 1, -1, &none_but_term) != -1 || received == before)
            fail("an interruption without a signal", 0);
        *(volatile long *)interruptions = received;
    }
}

int main(int argc, char **argv)
{
    static volatile long noticed;
    struct sigaction action = {.sa_handler = on_signal};
    pthread_t thread;
    sigset_t blocked;
    long end_us = now_us() + (argc > 1 ? atol(argv[1]) : 0) * 1000;
    sigaction(SIGRTMIN, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    sigfillset(&blocked);
    pthread_sigmask(SIG_BLOCK, &blocked, NULL);
    if (argc < 2 || pipe(pipe_ends) != 0)
        return 2;
    for (long which = 0; which < 3; which++)
        pthread_create(&thread, NULL, in_timed_calls, (void *)which);
    pthread_create(&thread, NULL, in_long_writes, NULL);
    pthread_create(&thread, NULL, in_stuck_write, NULL);
    pthread_create(&thread, NULL, in_reads, NULL);
    pthread_create(&thread, NULL, in_interrupted_wait, (void *)&noticed);
    sigdelset(&blocked, SIGTERM);
    pthread_sigmask(SIG_SETMASK, &blocked, NULL);
    if (argc > 2)
        close(creat(argv[2], 0644));

    long sent = 0;
    while (!ending && (!atol(argv[1]) || now_us() < end_us)) {
        pthread_kill(thread, SIGRTMIN);
        sent++;
        for (long patience_us = now_us() + 10000000; noticed != sent; usleep(500))
            if (now_us() > patience_us)
                fail("a signal was lost, or did not interrupt", sent);
    }
    printf("%ld signals, %ld long writes\n", sent, writes);
    return 0;
}

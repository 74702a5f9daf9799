/* pingpong ROUNDS [CPU]: two processes on one CPU pass a byte back and forth, two switches a round.
 * Prints the nanoseconds a switch, and the kernel's count of the second one's switches. */
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static long long now_ns(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

int main(int argc, char **argv)
{
    long rounds = argc > 1 ? strtol(argv[1], NULL, 10) : 1000;
    int there[2];
    int back[2];
    char byte = 0;
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(argc > 2 ? (int)strtol(argv[2], NULL, 10) : sched_getcpu(), &one);
    if (sched_setaffinity(0, sizeof one, &one) != 0 || pipe(there) != 0 || pipe(back) != 0)
        return 1;
    if (fork() == 0) {
        prctl(PR_SET_NAME, "pong");
        close(there[1]);
        while (read(there[0], &byte, 1) == 1 && write(back[1], &byte, 1) == 1)
            ;
        _exit(0);
    }
    prctl(PR_SET_NAME, "ping");
    long long begin_ns = now_ns();
    for (long i = 0; i < rounds; i++)
        if (write(there[1], &byte, 1) != 1 || read(back[0], &byte, 1) != 1)
            return 1;
    long long took_ns = now_ns() - begin_ns;
    struct rusage pong;
    close(there[1]);
    wait4(-1, NULL, 0, &pong);
    printf("%.1f %ld\n", (double)took_ns / 2 / (double)rounds, pong.ru_nvcsw + pong.ru_nivcsw);
    return 0;
}

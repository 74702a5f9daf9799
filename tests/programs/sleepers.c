/* A product's start in small: many processes that only sleep, then a few that work.
 *
 *   sleepers SLEEPERS WORKERS ROUNDS
 *
 * Each worker does a fixed amount of work and then sleeps, ROUNDS times; half of them are threads
 * of this process. So the CPU time that it takes is the same on every run, but for a recorder's. */
#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define NAMED __attribute__((noinline))

static long rounds;
static volatile unsigned sum;

static NAMED void compute(long steps)
{
    while (steps--)
        sum = sum * 33 + 1;
}

static NAMED void *work(void *which)
{
    unsigned random = (unsigned)(long)which;
    for (long left = rounds; left--;) {
        random = random * 1664525 + 1013904223;
        compute(10000 + (random >> 24) * 800);
        usleep(10000 + (random >> 16 & 255) * 150);
    }
    return NULL;
}

static NAMED void lie_dormant(int fd)
{
    char byte;
    _exit(read(fd, &byte, 1) != 0);
}

int main(int argc, char **argv)
{
    int ends[2];
    pthread_t threads[32];
    if (argc != 4 || pipe(ends) != 0)
        return 2;
    long workers = strtol(argv[2], NULL, 10) % 64;
    rounds = strtol(argv[3], NULL, 10);
    for (long left = strtol(argv[1], NULL, 10); left--;) {
        if (fork() == 0) {
            close(ends[1]);
            lie_dormant(ends[0]);
        }
    }
    for (long i = workers / 2; i < workers; i++) {
        if (fork() == 0) {
            work((void *)i);
            _exit(0);
        }
    }
    for (long i = 0; i < workers / 2; i++)
        pthread_create(&threads[i], NULL, work, (void *)i);
    for (long i = 0; i < workers / 2; i++)
        pthread_join(threads[i], NULL);
    close(ends[1]);
    while (wait(NULL) > 0) {
    }
    return 0;
}

/* A little of everything that the page sums, in several processes.
 *
 *   workshop ROUNDS
 *
 * Two children, and two threads that are both named "worker", each do ROUNDS rounds. Every round
 * leaks 100 bytes, uses a buffer for a moment, opens a file that is not there, holds `ledger` over
 * a sleep, and takes one of four locks that were made at one place. The main thread holds a
 * megabyte in the middle of it. */
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define NAMED __attribute__((noinline))

enum {
    SHELVES = 4,
    CHILDREN = 2,
    WORKERS = 2,
};

static pthread_mutex_t ledger = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t *shelves[SHELVES];
static void *volatile kept;
static volatile unsigned sum;
static long rounds;

static NAMED void compute(long steps)
{
    while (steps--)
        sum = sum * 33 + 1;
}

static NAMED void leak(void)
{
    kept = malloc(100);
}

static NAMED void use_buffer(size_t size)
{
    void *volatile buffer = malloc(size);
    compute(1000);
    free(buffer);
}

static NAMED void write_ledger(void)
{
    pthread_mutex_lock(&ledger);
    usleep(3000);
    pthread_mutex_unlock(&ledger);
}

static NAMED void *work(void *name)
{
    prctl(PR_SET_NAME, name);
    for (long round = 0; round < rounds; round++) {
        leak();
        use_buffer(1000 + (size_t)round);
        sum += (unsigned)open("/no/such/file", O_RDONLY);
        write_ledger();
        pthread_mutex_lock(shelves[round % SHELVES]);
        compute(200000);
        pthread_mutex_unlock(shelves[round % SHELVES]);
        usleep(2000);
    }
    return NULL;
}

static NAMED void hold_megabyte(void)
{
    usleep(2000 * (useconds_t)rounds);
    void *volatile block = malloc(1000000);
    usleep(1000 * (useconds_t)rounds);
    free(block);
}

int main(int argc, char **argv)
{
    pthread_t workers[WORKERS];
    rounds = argc > 1 ? strtol(argv[1], NULL, 10) : 40;
    for (int i = 0; i < SHELVES; i++)
        pthread_mutex_init(shelves[i] = malloc(sizeof(pthread_mutex_t)), NULL);
    for (int i = 0; i < CHILDREN; i++)
        if (fork() == 0)
            return work("child") != NULL;
    for (int i = 0; i < WORKERS; i++)
        pthread_create(&workers[i], NULL, work, "worker");
    hold_megabyte();
    for (int i = 0; i < WORKERS; i++)
        pthread_join(workers[i], NULL);
    while (wait(NULL) > 0) {
    }
    return 0;
}

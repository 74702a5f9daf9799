/* Compiled twice, as two files with the same static names. Each has a RUN of its own. */
#include <pthread.h>

static pthread_mutex_t guard = PTHREAD_MUTEX_INITIALIZER;

static __attribute__((noinline)) void process(long rounds)
{
    pthread_mutex_lock(&guard);
    for (volatile long round = 0; round < rounds; round++)
        continue;
    pthread_mutex_unlock(&guard);
}

void RUN(long rounds)
{
    process(rounds);
    __asm__ volatile("");
}

/* locks CASE COUNT: does COUNT of something with locks, and prints the nanoseconds for each. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define QUEUE_SIZE 4
#define QUEUE_THREADS 2 /* on each side */
#define SPREAD_LOCKS 16

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t spread[SPREAD_LOCKS];
static pthread_cond_t filled = PTHREAD_COND_INITIALIZER;
static pthread_cond_t drained = PTHREAD_COND_INITIALIZER;
static long count, queued;

static void *uncontended(void *unused)
{
    for (long i = 0; i < count; i++) {
        pthread_mutex_lock(&lock);
        pthread_mutex_unlock(&lock);
    }
    return unused;
}

/* Each of several locks in no fixed order, inside another. */
static void *nested(void *unused)
{
    unsigned random = 1;
    for (long i = 0; i < count / 2; i++) {
        pthread_mutex_t *inner = &spread[(random = random * 69069 + 1) >> 28];
        pthread_mutex_lock(&lock);
        pthread_mutex_lock(inner);
        pthread_mutex_unlock(inner);
        pthread_mutex_unlock(&lock);
    }
    return unused;
}

static void *distinct(void *unused)
{
    pthread_mutex_t *mutexes = calloc(count, sizeof(pthread_mutex_t));
    for (long i = 0; i < count; i++) {
        pthread_mutex_init(&mutexes[i], NULL);
        pthread_mutex_lock(&mutexes[i]);
        pthread_mutex_unlock(&mutexes[i]);
    }
    free(mutexes);
    return unused;
}

static void *move_items(void *produces)
{
    for (long i = 0; i < count / QUEUE_THREADS; i++) {
        pthread_mutex_lock(&lock);
        while (queued == (produces ? QUEUE_SIZE : 0))
            pthread_cond_wait(produces ? &drained : &filled, &lock);
        queued += produces ? 1 : -1;
        pthread_cond_signal(produces ? &filled : &drained);
        pthread_mutex_unlock(&lock);
    }
    return NULL;
}

static void *queue(void *unused)
{
    pthread_t threads[2 * QUEUE_THREADS];
    for (int i = 0; i < 2 * QUEUE_THREADS; i++)
        pthread_create(&threads[i], NULL, move_items, i % 2 ? &lock : NULL);
    for (int i = 0; i < 2 * QUEUE_THREADS; i++)
        pthread_join(threads[i], NULL);
    return unused;
}

static void *take_once(void *unused)
{
    pthread_mutex_lock(&lock);
    pthread_mutex_unlock(&lock);
    return unused;
}

static void *threads(void *unused)
{
    for (long i = 0; i < count; i++) {
        pthread_t thread;
        pthread_create(&thread, NULL, take_once, NULL);
        pthread_join(thread, NULL);
    }
    return unused;
}

static double now_ns(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void *(*run)(void *);
    } cases[] = {{"uncontended", uncontended},
                 {"nested", nested},
                 {"distinct", distinct},
                 {"queue", queue},
                 {"threads", threads}};
    for (size_t i = 0; argc == 3 && i < sizeof cases / sizeof *cases; i++) {
        if (strcmp(argv[1], cases[i].name) != 0)
            continue;
        /* In a thread, since libc takes locks more cheaply in a program that has never had one. */
        pthread_t thread;
        count = atol(argv[2]);
        double begin_ns = now_ns(CLOCK_MONOTONIC);
        double begin_cpu_ns = now_ns(CLOCK_PROCESS_CPUTIME_ID);
        pthread_create(&thread, NULL, cases[i].run, NULL);
        pthread_join(thread, NULL);
        printf("each: %.2f ns, %.2f ns of CPU\n",
               (now_ns(CLOCK_MONOTONIC) - begin_ns) / (double)count,
               (now_ns(CLOCK_PROCESS_CPUTIME_ID) - begin_cpu_ns) / (double)count);
        return 0;
    }
    return 2;
}

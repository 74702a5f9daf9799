/* A video recorder in miniature, with a real priority inversion.
 *
 *   video [SECONDS] [--inherit]
 *
 * `camera` delivers 50 frames a second to `encoder`, which reads its settings under config_lock.
 * `logger` writes the log under the same lock, and now and then asks `indexer` to index it. The
 * indexer is more urgent than the logger, so it runs at once, while the lock is still held, and the
 * encoder waits for a thread that it has nothing to do with. --inherit applies the remedy.
 *
 * All of them share one CPU, as on a small board. Without the right to real-time priorities, they
 * use nice values instead. */
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define MS 1000000L
#define FRAME_NS (20 * MS)
#define FLUSH_EVERY_FRAMES 8
#define INDEX_EVERY_FLUSHES 4

/* So that each step shows by its own name in a stack. */
#define STEP static __attribute__((noinline)) void

static pthread_mutex_t config_lock;
static sem_t frames, flush_requests, index_requests;
static int quality = 80;
static int frames_left;
static bool finished;

static bool is_finished(void)
{
    return __atomic_load_n(&finished, __ATOMIC_ACQUIRE);
}

static int64_t clock_ns(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * (int64_t)1000 * MS + now.tv_nsec;
}

/* Stands in for real work, which takes its time on the CPU however often it is interrupted. */
#define WORK(length_ns)                                                    \
    for (int64_t end_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) + (length_ns); \
         clock_ns(CLOCK_THREAD_CPUTIME_ID) < end_ns;)                      \
        for (volatile int i = 0; i < 10000; i++) {                         \
        }

static void become(const char *name, int priority, int nice_value)
{
    struct sched_param parameters = {.sched_priority = priority};
    prctl(PR_SET_NAME, name);
    if (pthread_setschedparam(pthread_self(), SCHED_FIFO, &parameters) != 0)
        setpriority(PRIO_PROCESS, (id_t)syscall(SYS_gettid), nice_value);
}

STEP load_settings(int *frame_quality)
{
    pthread_mutex_lock(&config_lock);
    *frame_quality = quality;
    pthread_mutex_unlock(&config_lock);
    __asm__ volatile(""); /* no tail call */
}

STEP encode_frame(int frame_quality)
{
    WORK(2 * MS * frame_quality / 100);
}

static void *encoder(void *unused)
{
    become("encoder", 50, 0);
    while (sem_wait(&frames) != 0 || !is_finished()) {
        int frame_quality;
        load_settings(&frame_quality);
        encode_frame(frame_quality);
    }
    return unused;
}

STEP flush_log(bool wants_index)
{
    pthread_mutex_lock(&config_lock);
    if (wants_index)
        sem_post(&index_requests);
    WORK(wants_index ? 6 * MS : MS / 4);
    pthread_mutex_unlock(&config_lock);
    __asm__ volatile("");
}

static void *logger(void *unused)
{
    become("logger", 10, 10);
    for (int flushes = 1; sem_wait(&flush_requests) != 0 || !is_finished(); flushes++)
        flush_log(flushes % INDEX_EVERY_FLUSHES == 0);
    return unused;
}

STEP crunch(void)
{
    WORK(60 * MS);
}

static void *indexer(void *unused)
{
    become("indexer", 30, 0);
    while (sem_wait(&index_requests) != 0 || !is_finished())
        crunch();
    return unused;
}

static void *camera(void *unused)
{
    become("camera", 60, 0);
    for (int64_t due_ns = clock_ns(CLOCK_MONOTONIC); frames_left > 0; frames_left--) {
        due_ns += FRAME_NS;
        struct timespec due = {(time_t)(due_ns / (1000 * MS)), (long)(due_ns % (1000 * MS))};
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL);
        sem_post(&frames);
        if (frames_left % FLUSH_EVERY_FRAMES == 0)
            sem_post(&flush_requests);
    }
    __atomic_store_n(&finished, true, __ATOMIC_RELEASE);
    sem_post(&frames);
    sem_post(&flush_requests);
    sem_post(&index_requests);
    return unused;
}

int main(int argc, char **argv)
{
    void *(*const stages[])(void *) = {encoder, logger, indexer, camera};
    pthread_t threads[sizeof stages / sizeof *stages];
    pthread_mutexattr_t attributes;
    cpu_set_t one_cpu;

    frames_left = 2 * 50;
    pthread_mutexattr_init(&attributes);
    for (int i = 1; i < argc; i++) {
        long seconds = strtol(argv[i], NULL, 10);
        if (strcmp(argv[i], "--inherit") == 0) {
            pthread_mutexattr_setprotocol(&attributes, PTHREAD_PRIO_INHERIT);
        } else if (seconds > 0 && seconds <= 86400) {
            frames_left = (int)seconds * 50;
        } else {
            fprintf(stderr, "usage: video [SECONDS] [--inherit]\n");
            return 2;
        }
    }
    pthread_mutex_init(&config_lock, &attributes);
    sem_init(&frames, 0, 0);
    sem_init(&flush_requests, 0, 0);
    sem_init(&index_requests, 0, 0);
    CPU_ZERO(&one_cpu);
    CPU_SET(sched_getcpu(), &one_cpu);
    sched_setaffinity(0, sizeof one_cpu, &one_cpu);

    for (size_t i = 0; i < sizeof stages / sizeof *stages; i++)
        pthread_create(&threads[i], NULL, stages[i], NULL);
    for (size_t i = 0; i < sizeof stages / sizeof *stages; i++)
        pthread_join(threads[i], NULL);
    return 0;
}

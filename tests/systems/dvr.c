/* A video recorder in small, as a product of the 2.6 era would have one. It builds with any C
 * library that has POSIX threads.
 *
 *     dvr FRAMES [STATUS]
 *
 * Every 40 ms `capture` queues a frame for `encoder`, which queues it for `writer`. Two faults are
 * planted. At every 25th frame `journal` keeps config_lock for 120 ms in flush_log(), so that the
 * encoder waits in load_settings(). And remember_frame() leaks 100 bytes for each frame.
 *
 * It prints a sum of all that was written, which is the same on every run, and exits with STATUS.
 */
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>

#define NAMED __attribute__((noinline, used))

enum {
    FRAME_MS = 40,
    FRAME_BYTES = 4096,
    QUEUE_FRAMES = 16,
    FLUSH_EVERY = 25,
    FLUSH_MS = 120,
    LEAK_BYTES = 100,
};

struct queue {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    void *items[QUEUE_FRAMES];
    unsigned put, taken;
};

static struct queue captured = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};
static struct queue encoded = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};
static struct queue flushes = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};
static pthread_mutex_t config_lock = PTHREAD_MUTEX_INITIALIZER;
static volatile unsigned quality = 31, flushed;
static void *volatile remembered;
static unsigned frames, sum;

static NAMED void put(struct queue *queue, void *item)
{
    pthread_mutex_lock(&queue->lock);
    while (queue->put - queue->taken == QUEUE_FRAMES)
        pthread_cond_wait(&queue->changed, &queue->lock);
    queue->items[queue->put++ % QUEUE_FRAMES] = item;
    pthread_mutex_unlock(&queue->lock);
    pthread_cond_broadcast(&queue->changed);
}

static NAMED void *take(struct queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    while (queue->put == queue->taken)
        pthread_cond_wait(&queue->changed, &queue->lock);
    void *item = queue->items[queue->taken++ % QUEUE_FRAMES];
    pthread_mutex_unlock(&queue->lock);
    pthread_cond_broadcast(&queue->changed);
    return item;
}

static void become(const char *name, int priority)
{
    struct sched_param parameter = {priority};
    prctl(PR_SET_NAME, name, 0, 0, 0);
    if (priority)
        pthread_setschedparam(pthread_self(), SCHED_FIFO, &parameter);
}

static long long now_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000LL + now.tv_nsec / 1000;
}

static NAMED void sleep_until(long long until_us)
{
    long long left_us = until_us - now_us();
    struct timespec left = {0, (long)left_us * 1000};
    if (left_us > 0)
        nanosleep(&left, NULL);
}

static void *capture(void *unused)
{
    become("capture", 60);
    long long due_us = now_us();
    for (unsigned number = 0; number < frames; number++) {
        sleep_until(due_us += FRAME_MS * 1000);
        put(&captured, memset(malloc(FRAME_BYTES), (int)number, FRAME_BYTES));
    }
    put(&captured, NULL);
    return unused;
}

static NAMED unsigned load_settings(void)
{
    pthread_mutex_lock(&config_lock);
    unsigned result = quality;
    pthread_mutex_unlock(&config_lock);
    return result;
}

static NAMED void encode_frame(unsigned char *frame, unsigned factor)
{
    for (unsigned pass = 0, carry = 1; pass < 40; pass++)
        for (unsigned i = 0; i < FRAME_BYTES; i++)
            frame[i] = (unsigned char)((carry = carry * factor + frame[i]) >> 8);
}

static NAMED void remember_frame(const unsigned char *frame)
{
    remembered = memcpy(malloc(LEAK_BYTES), frame, LEAK_BYTES);
}

static void *encoder(void *unused)
{
    become("encoder", 50);
    for (unsigned char *frame; (frame = take(&captured));) {
        encode_frame(frame, load_settings());
        remember_frame(frame);
        put(&encoded, frame);
    }
    put(&encoded, NULL);
    return unused;
}

static void *writer(void *unused)
{
    become("writer", 0);
    unsigned count = 0;
    for (unsigned char *frame; (frame = take(&encoded));) {
        for (unsigned i = 0; i < FRAME_BYTES; i++)
            sum = sum * 33 + frame[i];
        free(frame);
        if (++count % FLUSH_EVERY == FLUSH_EVERY / 2)
            put(&flushes, &flushes);
    }
    put(&flushes, NULL);
    return unused;
}

static NAMED void flush_log(void)
{
    pthread_mutex_lock(&config_lock);
    sleep_until(now_us() + FLUSH_MS * 1000);
    pthread_mutex_unlock(&config_lock);
    flushed++;
}

static void *journal(void *unused)
{
    become("journal", 0);
    while (take(&flushes))
        flush_log();
    return unused;
}

int main(int argc, char **argv)
{
    void *(*const starts[])(void *) = {journal, writer, encoder, capture};
    pthread_t threads[4];
    frames = argc > 1 ? (unsigned)atoi(argv[1]) : 0;
    for (int i = 0; i < 4; i++)
        if (pthread_create(&threads[i], NULL, starts[i], NULL) != 0)
            return 1;
    for (int i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);
    printf("%u frames, %u flushes, sum %08x\n", frames, flushed, sum);
    return argc > 2 ? atoi(argv[2]) : 0;
}

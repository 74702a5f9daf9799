/* Two FIFO threads of one priority, which on one CPU need no lock. One wakes the other and works
 * on, and the other counts the times that it ran before that work was done. */
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#define ROUNDS 10
#define WORK_MS 50

static sem_t woken;
static volatile int is_working;
static int lost_turns;

static long now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (long)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void *follow(void *unused)
{
    for (int round = 0; round < ROUNDS; round++) {
        while (sem_wait(&woken) != 0) {
        }
        lost_turns += is_working;
    }
    return unused;
}

int main(void)
{
    const struct sched_param priority = {.sched_priority = 20};
    pthread_t follower;
    sem_init(&woken, 0, 0);
    if (pthread_setschedparam(pthread_self(), SCHED_FIFO, &priority) != 0 ||
        pthread_create(&follower, NULL, follow, NULL) != 0)
        return 1;
    for (int round = 0; round < ROUNDS; round++) {
        usleep(WORK_MS * 1000);
        is_working = 1;
        sem_post(&woken);
        for (long end_ms = now_ms() + WORK_MS; now_ms() < end_ms;) {
        }
        is_working = 0;
    }
    pthread_join(follower, NULL);
    printf("%d turns were lost\n", lost_turns);
    return 0;
}

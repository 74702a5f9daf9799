/* Known calls, for -finstrument-functions. */
#include <pthread.h>
#include <setjmp.h>
#include <stdlib.h>
#include <time.h>

#define KEPT __attribute__((noinline))

volatile int sink;
static jmp_buf escape;

KEPT int fibonacci(int n)
{
    return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}

static inline void inlined(void)
{
    sink++;
}

KEPT void leaf(void)
{
    inlined();
}

KEPT int compare(const void *a, const void *b)
{
    return *(const int *)a - *(const int *)b;
}

KEPT void sort(void)
{
    int pair[] = {2, 1};
    qsort(pair, 2, sizeof(int), compare);
}

KEPT void jump_out(void)
{
    longjmp(escape, 1);
}

KEPT void abandoned(void)
{
    jump_out();
}

/* Its frame reaches below those that the jump left. */
KEPT void after_jump(void)
{
    volatile char room[300];
    room[sink % 300] = 1;
    leaf();
}

KEPT void jump_often(void)
{
    for (volatile int i = 0; i < 10; i++) {
        if (setjmp(escape) == 0)
            abandoned();
        if (i % 2)
            after_jump();
    }
}

KEPT void nap(void)
{
    nanosleep(&(struct timespec){0, 300000000}, NULL);
}

KEPT void spin(void)
{
    struct timespec start, now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
    do {
        for (int i = 0; i < 20000; i++)
            sink++;
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    } while ((now.tv_sec - start.tv_sec) * 1000 + (now.tv_nsec - start.tv_nsec) / 1000000 < 100);
}

KEPT void *worker(void *unused)
{
    for (int i = 0; i < 500; i++)
        leaf();
    return unused;
}

int main(void)
{
    pthread_t thread;
    sink = fibonacci(12);
    sort();
    jump_often();
    pthread_create(&thread, NULL, worker, NULL);
    pthread_join(thread, NULL);
    nap();
    spin();
    return 0;
}

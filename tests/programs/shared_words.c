/* Four threads count together through base/atomic.h. Prints the sum, and whose code did it. */
#include "base/atomic.h"

#include <pthread.h>
#include <stdio.h>

static uint32_t sum;

static void *count(void *unused)
{
    for (int i = 0; i < 100000; i++)
        shared_add(&sum, 1);
    return unused;
}

int main(void)
{
    pthread_t threads[4];
    for (int i = 0; i < 4; i++)
        pthread_create(&threads[i], NULL, count, NULL);
    for (int i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);
    printf("%u", shared_read(&sum));
#ifdef __arm__
    const uintptr_t helper_page = 0xffff0000;
    bool is_own = (uintptr_t)arm_replace < helper_page && (uintptr_t)arm_fence < helper_page;
    printf(" %s", is_own ? "own" : "helpers");
#endif
    puts("");
    return 0;
}

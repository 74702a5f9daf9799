/* calls COUNT: makes COUNT calls, and prints the nanoseconds of this thread's CPU time for each. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static volatile long sink;

__attribute__((noinline)) void leaf(void)
{
    sink++;
}

__attribute__((noinline)) void branch(void)
{
    leaf();
    leaf();
    leaf();
    sink++;
}

int main(int argc, char **argv)
{
    struct timespec begin, end;
    const long count = argc > 1 ? strtol(argv[1], NULL, 10) : 4;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &begin);
    for (long turn = 0; turn < count; turn += 4)
        branch();
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &end);
    printf("each %f\n",
           ((double)(end.tv_sec - begin.tv_sec) * 1e9 + (double)(end.tv_nsec - begin.tv_nsec)) /
               (double)count);
    return 0;
}

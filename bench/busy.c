/* busy MILLISECONDS: computes for so long, and prints how many of them it had no CPU. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static double now_ms(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return (double)time.tv_sec * 1e3 + (double)time.tv_nsec / 1e6;
}

int main(int argc, char **argv)
{
    double length_ms = argc > 1 ? strtod(argv[1], NULL) : 300;
    double begin_ms = now_ms(CLOCK_MONOTONIC);
    double cpu_before_ms = now_ms(CLOCK_THREAD_CPUTIME_ID);
    while (now_ms(CLOCK_MONOTONIC) < begin_ms + length_ms)
        continue;
    double cpu_ms = now_ms(CLOCK_THREAD_CPUTIME_ID) - cpu_before_ms;
    printf("%.2f\n", now_ms(CLOCK_MONOTONIC) - begin_ms - cpu_ms);
    return 0;
}

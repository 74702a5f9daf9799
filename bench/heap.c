/* heap FRAMES COUNT: times COUNT pairs of malloc() and free(), FRAMES deep and from several sites.
 * heap calls COUNT: times COUNT calls, for -finstrument-functions. Prints nanoseconds for each. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define KEPT __attribute__((noinline))
#define UNSEEN __attribute__((no_instrument_function))

/* main(), and those of the C library below it. */
#define OUTER_FRAMES 4
#define LIVE_BLOCKS 256

static void *volatile blocks[LIVE_BLOCKS];
static volatile long sink;

UNSEEN static double now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

KEPT static void replace(long turn)
{
    free(blocks[turn % LIVE_BLOCKS]);
    blocks[turn % LIVE_BLOCKS] = malloc(16 + (size_t)turn % 13 * 24);
}

KEPT static void descend(long frames, long count)
{
    if (frames > 1)
        descend(frames - 1, count);
    for (long turn = 0; frames == 1 && turn < count; turn += 4) {
        replace(turn);
        replace(turn + 1);
        replace(turn + 2);
        replace(turn + 3);
    }
    sink++;
}

KEPT static void leaf(void)
{
    sink++;
}

KEPT static void branch(void)
{
    leaf();
    leaf();
    leaf();
}

int main(int argc, char **argv)
{
    if (argc != 3)
        return 2;
    long count = strtol(argv[2], NULL, 10);
    double begin_ns = now_ns();
    if (strcmp(argv[1], "calls") == 0)
        for (long turn = 0; turn < count; turn += 4)
            branch();
    else
        descend(strtol(argv[1], NULL, 10) - OUTER_FRAMES - 1, count);
    printf("each %f\n", (now_ns() - begin_ns) / (double)count);
    return 0;
}

/* Spends known shares of its time in known places.
 *
 *   shares split MS      70%, 20% and 10% of the CPU time; the last ten calls deep in itself
 *   shares deep MS       under a frame of 64 KiB
 *   shares waits MS      runs for one part in five, then sleeps in two places, three parts to one
 *   shares restless MS   the same, with a storm of very short sleeps in place of the running
 *   shares jit MS        under code that no file holds; only on x86-64
 *   shares clock MS      asks for the time, which is in the vDSO
 *   shares faults PAGES  touches new pages, three quarters of them in one function */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

/* Each keeps its own frame and name: what follows a call stops it from becoming a jump. */
#define KEPT __attribute__((noinline, used))
#define NO_TAIL_CALL() __asm__ volatile("" ::: "memory")
#define SPIN(rounds)                             \
    for (long left = (rounds); left > 0; left--) \
    __asm__ volatile("")

static long now_ms(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (long)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

__attribute__((noinline, aligned(64))) void burn(long rounds)
{
    SPIN(rounds);
}

KEPT void seventy(long unit)
{
    burn(7 * unit);
    NO_TAIL_CALL();
}

KEPT void twenty(long unit)
{
    burn(2 * unit);
    NO_TAIL_CALL();
}

KEPT void ten(long unit, int depth)
{
    if (depth)
        ten(unit, depth - 1);
    else
        burn(unit);
    NO_TAIL_CALL();
}

KEPT void wide(void)
{
    volatile char room[64 * 1024];
    room[0] = 1;
    burn(1000000);
    room[sizeof room - 1] = room[0];
}

KEPT void nap(long ms)
{
    struct timespec length = {0, ms * 1000000};
    nanosleep(&length, NULL);
    NO_TAIL_CALL();
}

KEPT void long_nap(void)
{
    nap(150);
    NO_TAIL_CALL();
}

KEPT void short_nap(void)
{
    nap(50);
    NO_TAIL_CALL();
}

KEPT void work(void)
{
    for (long end = now_ms(CLOCK_MONOTONIC) + 50; now_ms(CLOCK_MONOTONIC) < end;)
        burn(50000);
}

KEPT void fidget(void)
{
    for (int i = 0; i < 400; i++)
        usleep(1);
}

KEPT void through_jit(void)
{
    /* push %rbp; mov %rsp,%rbp; call *%rsi; pop %rbp; ret */
    static const char text[] = "\x55\x48\x89\xe5\xff\xd6\x5d\xc3";
    static void (*code)(long, void (*)(long));
    if (!code)
        *(void **)&code = memcpy(mmap(NULL, sizeof text, PROT_READ | PROT_WRITE | PROT_EXEC,
                                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
                                 text, sizeof text);
    code(1000000, burn);
    NO_TAIL_CALL();
}

KEPT void ask_time(void)
{
    for (int i = 0; i < 10000; i++)
        now_ms(CLOCK_MONOTONIC);
}

KEPT void touch_many(volatile char *pages, long count, long size)
{
    for (long i = 0; i < count; i++)
        pages[i * size] = 1;
}

KEPT void touch_few(volatile char *pages, long count, long size)
{
    for (long i = 0; i < count; i++)
        pages[i * size] = 2;
}

static void faults(long count)
{
    long size = sysconf(_SC_PAGESIZE);
    char *pages = mmap(NULL, (size_t)(count * size), PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(pages, (size_t)(count * size), MADV_NOHUGEPAGE);
    touch_many(pages, count * 3 / 4, size);
    touch_few(pages + count * 3 / 4 * size, count / 4, size);
}

int main(int argc, char **argv)
{
    if (argc != 3)
        return 2;
    long amount = atol(argv[2]);
    if (strcmp(argv[1], "faults") == 0) {
        faults(amount);
        return 0;
    }
    int is_restless = strcmp(argv[1], "restless") == 0;
    int sleeps = is_restless || strcmp(argv[1], "waits") == 0;
    clockid_t clock = sleeps ? CLOCK_MONOTONIC : CLOCK_PROCESS_CPUTIME_ID;
    for (long end = now_ms(clock) + amount; now_ms(clock) < end;) {
        if (strcmp(argv[1], "split") == 0) {
            seventy(620003);
            twenty(620003);
            ten(620003, 9);
        } else if (strcmp(argv[1], "deep") == 0) {
            wide();
        } else if (strcmp(argv[1], "clock") == 0) {
            ask_time();
        } else if (strcmp(argv[1], "jit") == 0) {
            through_jit();
        } else {
            is_restless ? fidget() : work();
            long_nap();
            short_nap();
        }
    }
    return 0;
}

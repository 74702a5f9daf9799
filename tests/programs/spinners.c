/* Two threads that share one CPU, and one that sleeps, for at most a minute. Prints a line once
 * they have their names. */
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

static pthread_barrier_t named;

static __attribute__((noinline, noreturn)) void burn(void)
{
    for (volatile unsigned long count = 0;;)
        count++;
}

static void *spin(void *name)
{
    prctl(PR_SET_NAME, name);
    pthread_barrier_wait(&named);
    burn();
}

int main(void)
{
    static char names[][16] = {"spinner", "\033[31mred\n"};
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    pthread_barrier_init(&named, NULL, 3);
    for (int i = 0; i < 2; i++) {
        pthread_t thread;
        pthread_create(&thread, NULL, spin, names[i]);
    }
    pthread_barrier_wait(&named);
    puts("ready");
    fflush(stdout);
    sleep(60);
    return 0;
}

/* Makes polling as dear as it can be: `churn SECONDS` keeps 100 threads passing the CPU around, and
 * starts a process now and then. `churn SECONDS quiet` only starts a process and a thread each
 * half second. */
#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static void *nap(void *forever)
{
    do
        usleep(forever ? 3000 : 150000);
    while (forever);
    return NULL;
}

int main(int argc, char **argv)
{
    pthread_t thread;
    struct timespec now;
    for (int i = 0; argc == 2 && i < 100; i++)
        pthread_create(&thread, NULL, nap, &thread);
    clock_gettime(CLOCK_MONOTONIC, &now);
    for (long end_s = (long)now.tv_sec + strtol(argv[1], NULL, 10); now.tv_sec <= end_s;) {
        if (fork() == 0)
            _exit(usleep(argc == 2 ? 1000 : 350000));
        wait(NULL);
        if (argc > 2 && pthread_create(&thread, NULL, nap, NULL) == 0)
            pthread_join(thread, NULL);
        clock_gettime(CLOCK_MONOTONIC, &now);
    }
    return 0;
}

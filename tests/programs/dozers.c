/* dozers MS [THREADS]: starts a short-lived process every MS milliseconds, for ever, beside THREADS
 * threads that each wake ten times a second. */
#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static void *doze(void *unused)
{
    for (;;)
        usleep(100 * 1000);
    return unused;
}

int main(int argc, char **argv)
{
    long period_ms = argc > 1 ? strtol(argv[1], NULL, 10) : 1000;
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 65536);
    for (long left = argc > 2 ? strtol(argv[2], NULL, 10) : 0; left > 0; left--) {
        pthread_t thread;
        if (pthread_create(&thread, &small, doze, NULL) != 0)
            return 1;
        usleep(250);
    }
    for (;;) {
        if (fork() == 0) {
            usleep((useconds_t)period_ms * 1000);
            _exit(0);
        }
        wait(NULL);
    }
}

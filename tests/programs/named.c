/* named NAME...: for each name, a thread that takes it, uses 3 ms of CPU and ends. */
#include <pthread.h>
#include <sys/prctl.h>
#include <time.h>

static void *burn(void *name)
{
    struct timespec used = {0, 0};
    prctl(PR_SET_NAME, name);
    while (used.tv_nsec < 3000000)
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return NULL;
}

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        pthread_t thread;
        if (pthread_create(&thread, NULL, burn, argv[i]) != 0 || pthread_join(thread, NULL) != 0)
            return 1;
    }
    return 0;
}

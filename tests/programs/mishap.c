/* A thread `worker` that keeps a 5 ms period until its mishap, for the flight recorder.
 *
 *   mishap none|crash|deadline|deadlock CYCLES
 *
 * The mishap comes after so many cycles, and the program says "now". Unless it crashed, it then
 * goes on until it is ended, or for a minute. */
#include "stint.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;

static void *work(void *arguments)
{
    char **argv = arguments;
    prctl(PR_SET_NAME, "worker");
    for (long left = strtol(argv[2], NULL, 10);; left--) {
        usleep(5000);
        if (left)
            continue;
        puts("now");
        fflush(stdout);
        if (strcmp(argv[1], "crash") == 0)
            abort();
        if (strcmp(argv[1], "deadline") == 0) {
            stint_begin_deadline("frame", 1000000);
            usleep(20000);
            stint_end();
        }
        if (strcmp(argv[1], "deadlock") == 0)
            pthread_mutex_lock(&table_lock);
    }
}

int main(int argc, char **argv)
{
    const struct rlimit no_core = {0, 0};
    pthread_t worker;
    if (argc != 3)
        return 2;
    setrlimit(RLIMIT_CORE, &no_core);
    alarm(60);
    pthread_mutex_lock(&table_lock);
    pthread_create(&worker, NULL, work, argv);
    pthread_join(worker, NULL);
    return 0;
}

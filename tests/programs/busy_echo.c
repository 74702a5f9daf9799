/* busy_echo IN OUT: writes its pid to OUT and then copies lines from IN, while two threads lock,
 * allocate and sleep. A line is answered only once both threads have been round again. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static volatile unsigned rounds[2];
static void *volatile block;

static void *work(void *own_rounds)
{
    for (;; usleep(200)) {
        for (int i = 0; i < 500; i++) {
            pthread_mutex_lock(&lock);
            free(block);
            block = malloc(64);
            pthread_mutex_unlock(&lock);
        }
        ++*(volatile unsigned *)own_rounds;
    }
    return NULL;
}

int main(int argc, char **argv)
{
    FILE *in = argc == 3 ? fopen(argv[1], "r") : NULL;
    FILE *out = in ? fopen(argv[2], "w") : NULL;
    char line[100];
    pthread_t thread;
    if (!out)
        exit(1);
    for (int i = 0; i < 2; i++)
        pthread_create(&thread, NULL, work, (void *)&rounds[i]);
    fprintf(out, "%d\n", getpid());
    while (fflush(out) == 0 && fgets(line, sizeof line, in)) {
        for (int i = 0; i < 2; i++)
            for (unsigned seen = rounds[i]; rounds[i] - seen < 2;)
                usleep(100);
        fputs(line, out);
    }
    _exit(0);
}

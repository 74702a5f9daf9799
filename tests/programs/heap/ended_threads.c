/* Threads end one after another, each on a stack of its own that still points to a lost block. */
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#define THREADS 4

static void *lose_block(void *unused)
{
    /* The thread's last steps overwrite the top of its stack, but not this far down. */
    void *volatile pointers[2048];
    pointers[0] = malloc(40);
    return pointers[0] ? unused : NULL; /* NOLINT: the leak */
}

int main(void)
{
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) {
        pthread_create(&threads[i], NULL, lose_block, NULL);
        usleep(20000);
    }
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    return 0;
}

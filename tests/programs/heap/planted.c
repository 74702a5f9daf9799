/* Known uses and misuses of the heap. The argument picks one. */
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define KEPT __attribute__((noinline))

/* Through these, the compiler cannot see what becomes of a block. */
void *volatile block;
static volatile size_t too_much = SIZE_MAX / 2;

KEPT void leak_small(void)
{
    for (int i = 0; i < 10; i++)
        block = malloc(100);
}

KEPT void hold_peak(void)
{
    static void *volatile held[4];
    for (int i = 0; i < 4; i++)
        held[i] = calloc(1000, 250);
    for (int i = 0; i < 4; i++)
        free(held[i]);
}

KEPT void churn(void)
{
    for (int i = 0; i < 1000; i++) {
        block = malloc(24);
        free(block);
    }
}

KEPT void use_every_form(void)
{
    void *aligned = NULL;
    block = realloc(NULL, 10);
    block = realloc(block, 5000);
    void *volatile refused = realloc(block, too_much);
    free(refused);
    free(block);
    block = memalign(64, 70);
    free(block);
    if (posix_memalign(&aligned, 128, 33) != 0)
        abort();
    block = strdup("leaked");
}

static void *handed[64];

/* Frees what other threads allocated, so that addresses pass quickly between them. */
KEPT void *trade(void *unused)
{
    for (unsigned i = 0; i < 20000; i++)
        free(__atomic_exchange_n(&handed[i % 64], malloc(1100 + i % 3 * 500), __ATOMIC_ACQ_REL));
    return unused;
}

static void trade_among_threads(void)
{
    pthread_t threads[4];
    for (int i = 0; i < 4; i++)
        pthread_create(&threads[i], NULL, trade, NULL);
    for (int i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);
    for (int i = 0; i < 64; i++)
        free(handed[i]);
}

KEPT void *fork_children(void *unused)
{
    for (int i = 0; i < 100; i++) {
        void *volatile inherited = malloc(50);
        pid_t child = fork();
        free(inherited);
        if (child == 0) {
            block = malloc(7);
            if (i % 2)
                execl("/bin/true", "true", (char *)NULL);
            _exit(0);
        }
        waitpid(child, NULL, 0);
    }
    return unused;
}

KEPT void free_first(void)
{
    free(block);
    __asm__ volatile("");
}

KEPT void free_twice(void)
{
    block = malloc(48);
    free_first();
    free(block);
    abort();
}

KEPT void free_middle(void)
{
    block = calloc(1, 64);
    block = (char *)block + 16;
    free(block);
    abort();
}

int main(int argc, char **argv)
{
    const char *choice = argc > 1 ? argv[1] : "";
    if (strcmp(choice, "double") == 0) {
        free_twice();
    } else if (strcmp(choice, "invalid") == 0) {
        free_middle();
    } else if (strcmp(choice, "threads") == 0) {
        trade_among_threads();
    } else if (strcmp(choice, "forks") == 0) {
        pthread_t thread;
        pthread_create(&thread, NULL, fork_children, NULL);
        trade_among_threads();
        pthread_join(thread, NULL);
    } else {
        leak_small();
        hold_peak();
        churn();
        if (strcmp(choice, "plain") != 0)
            use_every_form();
        if (strcmp(choice, "killed") == 0)
            raise(SIGKILL);
    }
    return 0;
}

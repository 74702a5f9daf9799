/* Counts pairs of letters in two threads, with the faults that docs/guides/races-and-overruns.md
 * finds. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LETTERS 256

static pthread_mutex_t pairs_lock = PTHREAD_MUTEX_INITIALIZER;
static int pairs[LETTERS][LETTERS];
static int words_seen;

static __attribute__((noinline)) unsigned char *copy_word(const char *word)
{
    char *copy = malloc(strlen(word));
    return (unsigned char *)strcpy(copy, word); /* NOLINT: the overrun */
}

static void *count_word(void *word)
{
    const unsigned char *copy = copy_word(word);
    pthread_mutex_lock(&pairs_lock);
    for (size_t i = 1; i < strlen(word); i++)
        pairs[copy[i - 1]][copy[i]]++;
    pthread_mutex_unlock(&pairs_lock);
    words_seen++;
    return NULL;
}

static __attribute__((noinline)) int sum_pairs(void)
{
    int sum = 0;
    for (int second = 0; second < LETTERS; second++)
        for (int first = 0; first < LETTERS; first++)
            sum += pairs[first][second];
    return sum;
}

int main(void)
{
    static char words[][8] = {"holder", "waker"};
    pthread_t threads[2];
    for (int i = 0; i < 2; i++)
        pthread_create(&threads[i], NULL, count_word, words[i]);
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);
    printf("%d words, %d pairs\n", words_seen, sum_pairs());
    return 0;
}

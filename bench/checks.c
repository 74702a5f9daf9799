/* Loads of different shapes for the checkers: checks SHAPE. Two threads run each, without a fault.
 */
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define THREADS 2
#define SIDE 1024
#define SLOTS (1 << 18)
#define NODES 100000
#define QUEUE 64

struct node {
    struct node *left, *right;
    uint32_t key;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint32_t accounts[QUEUE];

static uint32_t next_random(uint32_t *state)
{
    return (*state = *state * 1664525 + 1013904223) >> 8;
}

static uint32_t filter_images(uint32_t seed)
{
    uint8_t *from = malloc(SIDE * SIDE), *to = calloc(SIDE, SIDE);
    for (int i = 0; i < SIDE * SIDE; i++)
        from[i] = (uint8_t)next_random(&seed);
    for (int round = 0; round < 20; round++) {
        for (int i = SIDE; i < SIDE * (SIDE - 1); i++)
            to[i] = (from[i - SIDE] + from[i - 1] + 4 * from[i] + from[i + 1] + from[i + SIDE]) / 8;
        uint8_t *swapped = from;
        from = to;
        to = swapped;
    }
    seed = from[SIDE * SIDE / 2];
    free(from);
    free(to);
    return seed;
}

static uint32_t fill_tables(uint32_t seed)
{
    struct slot {
        uint32_t key, count;
    } *slots = calloc(SLOTS, sizeof *slots);
    uint32_t most = 0;
    for (int i = 0; i < 12000000; i++) {
        const uint32_t key = next_random(&seed) % (SLOTS / 2) + 1;
        uint32_t at = key * 0x9e3779b1U >> 14;
        while (slots[at].key && slots[at].key != key)
            at = (at + 1) % SLOTS;
        slots[at].key = key;
        most += ++slots[at].count;
    }
    free(slots);
    return most;
}

static uint32_t fell(struct node *node)
{
    if (!node)
        return 0;
    const uint32_t sum = node->key + fell(node->left) + fell(node->right);
    free(node);
    return sum;
}

static uint32_t grow_trees(uint32_t seed)
{
    uint32_t sum = 0;
    for (int round = 0; round < 4; round++) {
        struct node *root = NULL;
        for (int i = 0; i < NODES; i++) {
            const uint32_t key = next_random(&seed);
            struct node **place = &root;
            while (*place)
                place = key < (*place)->key ? &(*place)->left : &(*place)->right;
            *place = malloc(sizeof **place);
            **place = (struct node){NULL, NULL, key};
        }
        sum += fell(root);
    }
    return sum;
}

static uint32_t take_locks(uint32_t seed)
{
    uint32_t own[QUEUE] = {0};
    uint32_t *volatile pointer = own;
    for (int i = 0; i < 600000; i++) {
        uint32_t *values = pointer;
        for (int n = 0; n < 16; n++)
            values[next_random(&seed) % QUEUE] += (uint32_t)n;
        pthread_mutex_lock(&lock);
        accounts[i % QUEUE] += values[i % QUEUE];
        pthread_mutex_unlock(&lock);
    }
    return own[0];
}

static const struct shape {
    const char *name;
    uint32_t (*run)(uint32_t seed);
} shapes[] = {{"images", filter_images},
              {"tables", fill_tables},
              {"trees", grow_trees},
              {"locks", take_locks}};

static void *run(void *shape)
{
    return (void *)(uintptr_t)((const struct shape *)shape)->run(1);
}

int main(int argc, char **argv)
{
    for (size_t i = 0; argc > 1 && i < sizeof shapes / sizeof *shapes; i++) {
        if (strcmp(argv[1], shapes[i].name) != 0)
            continue;
        pthread_t threads[THREADS];
        for (int n = 0; n < THREADS; n++)
            pthread_create(&threads[n], NULL, run, (void *)&shapes[i]);
        for (int n = 0; n < THREADS; n++)
            pthread_join(threads[n], NULL);
        return 0;
    }
    fputs("usage: checks images|tables|trees|locks\n", stderr);
    return 2;
}

/* Loads on arrays and through pointers, each a function, for comparing cache misses. */
#include <malloc.h>
#include <stdint.h>

#define SIDE 300
#define LINKS 40000
#define LOAD __attribute__((noinline))

struct link {
    struct link *next;
    long payload[5];
};

int matrix[SIDE][SIDE], product[SIDE][SIDE];

LOAD void fill_by_rows(void)
{
    for (int row = 0; row < SIDE; row++)
        for (int column = 0; column < SIDE; column++)
            matrix[row][column] = row ^ column;
}

LOAD long sum_by_columns(void)
{
    long sum = 0;
    for (int column = 0; column < SIDE; column++)
        for (int row = 0; row < SIDE; row++)
            sum += matrix[row][column];
    return sum;
}

LOAD void multiply(void)
{
    for (int row = 0; row < SIDE / 20; row++)
        for (int column = 0; column < SIDE; column++)
            for (int i = 0; i < SIDE; i++)
                product[row][column] += matrix[row][i] * matrix[i][column];
}

LOAD struct link *shuffle_links(void)
{
    struct link *links = memalign(4096, LINKS * sizeof *links);
    for (uint32_t i = 0; i < LINKS; i++)
        links[i * 7919 % LINKS].next = &links[(i + 1) * 7919 % LINKS];
    return links;
}

LOAD struct link *chase_links(struct link *link)
{
    for (int i = 0; i < 5 * LINKS; i++)
        link = link->next;
    return link;
}

LOAD long search_at_random(void)
{
    long sum = 0;
    for (uint32_t i = 0, state = 1; i < 200000; i++) {
        state = state * 1664525 + 1013904223;
        sum += matrix[(state >> 8) % 60][(state >> 20) % SIDE];
    }
    return sum;
}

int main(void)
{
    fill_by_rows();
    volatile long sum = sum_by_columns();
    multiply();
    sum += chase_links(shuffle_links()) != NULL;
    sum += search_at_random();
    return 0;
}

#include "symbols/ranges.h"

#include <string.h>

enum {
    MAX_NESTED = 32,
    DIGIT_BITS = 11,
    DIGITS = 1 << DIGIT_BITS
};

struct sort_key {
    uint64_t start;
    guint index;
};

/* One stable pass of a radix sort. */
static void distribute(const struct sort_key *from, struct sort_key *to, guint count, int shift)
{
    guint next[DIGITS + 1] = {0};
    for (guint i = 0; i < count; i++)
        next[(from[i].start >> shift) % DIGITS + 1]++;
    for (guint digit = 1; digit < DIGITS; digit++)
        next[digit] += next[digit - 1];
    for (guint i = 0; i < count; i++)
        to[next[(from[i].start >> shift) % DIGITS]++] = from[i];
}

/* With a million symbols, qsort would be most of the time to the first name. */
void ranges_sort(GArray *ranges)
{
    guint count = ranges->len;
    if (count < 2)
        return;
    size_t size = g_array_get_element_size(ranges);
    struct sort_key *both = g_new0(struct sort_key, 2 * (size_t)count);
    struct sort_key *keys = both, *spare = both + count;
    uint64_t varying = 0;
    for (guint i = 0; i < count; i++) {
        keys[i] = (struct sort_key){((struct range *)(ranges->data + i * size))->start, i};
        varying |= keys[i].start ^ keys[0].start;
    }
    for (int shift = 0; shift < 64; shift += DIGIT_BITS) {
        if ((varying >> shift) % DIGITS == 0)
            continue;
        distribute(keys, spare, count, shift);
        struct sort_key *sorted = spare;
        spare = keys;
        keys = sorted;
    }
    char *unsorted = g_memdup2(ranges->data, count * size);
    for (guint i = 0; i < count; i++)
        memcpy(ranges->data + i * size, unsorted + keys[i].index * size, size);
    g_free(unsorted);
    g_free(both);
}

guint ranges_count_up_to(GArray *ranges, uint64_t address)
{
    size_t size = g_array_get_element_size(ranges);
    guint low = 0, high = ranges->len;
    while (low < high) {
        guint middle = low + (high - low) / 2;
        if (((struct range *)(ranges->data + middle * size))->start <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void *ranges_find(GArray *ranges, uint64_t address)
{
    size_t size = g_array_get_element_size(ranges);
    guint count = ranges_count_up_to(ranges, address);
    for (guint back = 1; back <= count && back <= MAX_NESTED; back++) {
        struct range *range = (struct range *)(ranges->data + (count - back) * size);
        if (address < range->end)
            return range;
    }
    return NULL;
}

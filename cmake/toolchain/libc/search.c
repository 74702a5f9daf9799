/* musl's searches and sort are quick for any input, and take 5 KB. The agent's needles are short
 * words of its own, for which these are quicker too. */
#include <stdlib.h>
#include <string.h>

void *memmem(const void *haystack, size_t size, const void *needle, size_t length)
{
    const char *at = haystack;
    const char *end = at + size;
    if (!length)
        return (void *)at;
    for (; (size_t)(end - at) >= length; at++) {
        at = memchr(at, *(const char *)needle, (size_t)(end - at) - length + 1);
        if (!at || memcmp(at, needle, length) == 0)
            return (void *)at;
    }
    return NULL;
}

char *strstr(const char *haystack, const char *needle)
{
    size_t length = strlen(needle);
    while (length && (haystack = strchr(haystack, *needle)) &&
           strncmp(haystack, needle, length) != 0)
        haystack++;
    return (char *)haystack;
}

static void swap(char *one, char *other, size_t size)
{
    while (size--) {
        char kept = one[size];
        one[size] = other[size];
        other[size] = kept;
    }
}

/* Shell's sort, which is quick where the items are few or nearly in order, as the agent's are. */
void qsort(void *items, size_t count, size_t size, int (*compare)(const void *, const void *))
{
    char *const first = items;
    size_t gap = 1;
    while (gap < count / 3)
        gap = 3 * gap + 1;
    for (; gap; gap /= 3) {
        const size_t step = gap * size;
        for (size_t next = step; next < count * size; next += size)
            for (size_t at = next; at >= step && compare(first + at - step, first + at) > 0;
                 at -= step)
                swap(first + at - step, first + at, size);
    }
}

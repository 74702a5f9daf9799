/* musl's searches take linear time for any needle, and 2.5 KB. The agent's needles are short words
 * of its own, for which these are quicker too. */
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

/* The little that kernels need of a C library. */
#include <stddef.h>

void *memset(void *to, int byte, size_t size);
void *memcpy(void *to, const void *from, size_t size);

void *memset(void *to, int byte, size_t size)
{
    for (volatile char *at = to; size--;)
        *at++ = (char)byte;
    return to;
}

void *memcpy(void *to, const void *from, size_t size)
{
    const char *next = from;
    for (volatile char *at = to; size--;)
        *at++ = *next++;
    return to;
}

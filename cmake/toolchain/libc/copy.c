/* zig's memcpy() for small programs moves a byte at a time. */
#include <stdint.h>
#include <string.h>

typedef uintptr_t __attribute__((may_alias)) word;

void *memcpy(void *to, const void *from, size_t size)
{
    char *out = to;
    const char *in = from;
    const char *end = in + size;
    if (((uintptr_t)out | (uintptr_t)in) % sizeof(word) == 0)
        for (const char *words_end = end - size % sizeof(word); in != words_end;
             in += sizeof(word), out += sizeof(word))
            *(word *)(void *)out = *(const word *)(const void *)in;
    while (in != end)
        *out++ = *in++;
    return to;
}

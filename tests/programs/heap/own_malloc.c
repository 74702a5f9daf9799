/* A program with an allocator of its own, which the C library then uses too. */
#include <stdio.h>
#include <string.h>

static _Alignas(16) char pool[1 << 20];
static size_t used;

void *malloc(size_t size)
{
    void *block = pool + used;
    used += (size + 16) / 16 * 16;
    return block;
}

void *calloc(size_t count, size_t size)
{
    void *(*volatile allocate)(size_t) = malloc;
    return allocate(count * size);
}

void *realloc(void *old, size_t size)
{
    return old ? memmove(malloc(size), old, size) : malloc(size);
}

void free(void *block)
{
    (void)block;
}

int main(void)
{
    return puts("done") < 0;
}

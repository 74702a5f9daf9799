#include "base/memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* For callers that are compiled for size. */
extern inline uint8_t *buffer_room(struct buffer *buffer, size_t more);

static void *checked(void *memory)
{
    if (memory)
        return memory;
    fputs("stint: out of memory\n", stderr);
    abort();
}

void *memory_new(size_t count, size_t size)
{
    return checked(calloc(count ? count : 1, size));
}

void *memory_resize(void *memory, size_t count, size_t size)
{
    if (count > SIZE_MAX / size)
        abort();
    return checked(realloc(memory, count ? count * size : 1));
}

char *memory_copy_text(const char *text)
{
    return checked(strdup(text));
}

void buffer_grow(struct buffer *buffer, size_t more)
{
    size_t needed = buffer->size + more + 1;
    buffer->capacity = needed > buffer->capacity * 2 ? needed : buffer->capacity * 2;
    buffer->bytes = memory_resize(buffer->bytes, buffer->capacity, 1);
}

void buffer_append(struct buffer *buffer, const void *bytes, size_t size)
{
    if (size)
        memcpy(buffer_room(buffer, size), bytes, size);
    buffer->size += size;
}

void buffer_consume(struct buffer *buffer, size_t size)
{
    buffer->size -= size;
    if (size && buffer->size)
        memmove(buffer->bytes, buffer->bytes + size, buffer->size);
}

void buffer_free(struct buffer *buffer)
{
    free(buffer->bytes);
    memset(buffer, 0, sizeof *buffer);
}

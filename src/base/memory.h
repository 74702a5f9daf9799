/* Allocation for code that also runs on a board, where there is no GLib. Running out of memory
 * aborts, as it does in GLib; what was written of a trace stays readable. */
#ifndef STINT_BASE_MEMORY_H
#define STINT_BASE_MEMORY_H

#include "format/inline.h"

#include <stddef.h>
#include <stdint.h>

/* Zeroed memory for `count` items; free() it. */
void *memory_new(size_t count, size_t size);
void *memory_resize(void *memory, size_t count, size_t size);
char *memory_copy_text(const char *text);

/* A growing run of bytes. Zeroed, it is empty. */
struct buffer {
    uint8_t *bytes;
    size_t size, capacity;
};

void buffer_grow(struct buffer *buffer, size_t more);

/* Returns room for `more` bytes at the end; the caller adds what it wrote to `size`. */
SHARED_INLINE uint8_t *buffer_room(struct buffer *buffer, size_t more)
{
    if (buffer->capacity - buffer->size <= more)
        buffer_grow(buffer, more);
    return buffer->bytes + buffer->size;
}

void buffer_append(struct buffer *buffer, const void *bytes, size_t size);
/* Drops the first `size` bytes. */
void buffer_consume(struct buffer *buffer, size_t size);
void buffer_free(struct buffer *buffer);

#endif

/* The kernel's tracing directory, and the layouts of its trace events. */
#ifndef STINT_LINUX_TRACEFS_H
#define STINT_LINUX_TRACEFS_H

#include "base/error.h"
#include "base/memory.h"

#include <string.h>

/* Opens the directory that holds `events/`, or returns -1. If it is not mounted, the descriptor
 * refers to a mount that nobody else can see and that goes when it is closed. */
int tracefs_open(struct error *error);

/* Reads a whole file below the directory, as file_read_all() does. */
bool tracefs_read(int directory, const char *path, struct buffer *content);

/* Where a field lies in an event's record; `size` is 0 if the event has no such field. */
struct trace_field {
    unsigned offset, size;
};

/* Looks `name` up in the text of a `format` file. */
struct trace_field trace_field_find(const char *format, const char *name);

/* The kernel aligns records, and the numbers in them, to four bytes. */
typedef uint32_t __attribute__((may_alias)) trace_word;

static inline uint32_t trace_word_at(const uint8_t *aligned)
{
    return *(const trace_word *)(const void *)aligned;
}

/* A signed number in this machine's byte order, or 0 if the record is too short to hold it. */
static inline int64_t trace_field_read(struct trace_field field, const uint8_t *record, size_t size)
{
    union {
        int8_t of_1;
        int16_t of_2;
        int32_t of_4;
        int64_t of_8;
    } number;
    if (field.offset > size || field.size > size - field.offset)
        return 0;
    switch (field.size) {
    case 1:
        memcpy(&number, record + field.offset, 1);
        return number.of_1;
    case 2:
        memcpy(&number, record + field.offset, 2);
        return number.of_2;
    case 4:
        memcpy(&number, record + field.offset, 4);
        return number.of_4;
    case 8:
        memcpy(&number, record + field.offset, 8);
        return number.of_8;
    default:
        return 0;
    }
}

#endif

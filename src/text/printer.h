/* Buffered output for millions of lines, where printf() would be most of the time. A failed write
 * shows in the stream's error flag. */
#ifndef STINT_TEXT_PRINTER_H
#define STINT_TEXT_PRINTER_H

#include "base/error.h"

#include <stdint.h>
#include <stdio.h>
#include <string.h>

struct printer {
    FILE *stream; /* NULL discards */
    size_t used;
    char bytes[64 * 1024];
};

void printer_flush(struct printer *printer);
void print_long_bytes(struct printer *printer, const void *bytes, size_t size);

static inline void print_bytes(struct printer *printer, const void *bytes, size_t size)
{
    if (size > sizeof printer->bytes - printer->used) {
        print_long_bytes(printer, bytes, size);
        return;
    }
    memcpy(printer->bytes + printer->used, bytes, size);
    printer->used += size;
}

static inline void print_text(struct printer *printer, const char *text)
{
    print_bytes(printer, text, strlen(text));
}

static inline void print_char(struct printer *printer, char character)
{
    print_bytes(printer, &character, 1);
}

/* As slow as printf(), for what is printed seldom. */
void print_format(struct printer *printer, const char *format, ...) PRINTF_LIKE(2);
void print_spaces(struct printer *printer, int count);

/* `value` with a point before its last `decimals` digits, right-aligned in `width` columns. */
void print_fixed(struct printer *printer, int64_t value, int decimals, int width);

static inline void print_number(struct printer *printer, int64_t value)
{
    print_fixed(printer, value, 0, 0);
}

#endif

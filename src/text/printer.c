#include "text/printer.h"

#include <glib.h>

void printer_flush(struct printer *printer)
{
    if (printer->stream)
        fwrite(printer->bytes, 1, printer->used, printer->stream);
    printer->used = 0;
}

void print_long_bytes(struct printer *printer, const void *bytes, size_t size)
{
    printer_flush(printer);
    if (size <= sizeof printer->bytes)
        print_bytes(printer, bytes, size);
    else if (printer->stream)
        fwrite(bytes, 1, size, printer->stream);
}

void print_format(struct printer *printer, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    print_text(printer, text);
}

void print_spaces(struct printer *printer, int count)
{
    for (; count > 0; count--)
        print_char(printer, ' ');
}

static int digits_of(uint64_t value)
{
    static const uint64_t powers[] = {0,
                                      10,
                                      100,
                                      1000,
                                      10000,
                                      100000,
                                      1000000,
                                      10000000,
                                      100000000,
                                      1000000000,
                                      10000000000,
                                      100000000000,
                                      1000000000000,
                                      10000000000000,
                                      100000000000000,
                                      1000000000000000,
                                      10000000000000000,
                                      100000000000000000,
                                      1000000000000000000,
                                      10000000000000000000U};
    int about = (64 - __builtin_clzll(value | 1)) * 1233 >> 12; /* log10(2) is 1233/4096 */
    return about + (value >= powers[about]);
}

/* Writes the last `count` digits of `value` so that they end at `end`, and returns the rest. */
static inline uint64_t put_digits(char *end, uint64_t value, int count)
{
    static const char pairs[] = "00010203040506070809101112131415161718192021222324"
                                "25262728293031323334353637383940414243444546474849"
                                "50515253545556575859606162636465666768697071727374"
                                "75767778798081828384858687888990919293949596979899";
    for (; count >= 2; count -= 2, value /= 100)
        memcpy(end -= 2, pairs + value % 100 * 2, 2);
    if (count)
        end[-1] = (char)('0' + value % 10);
    return count ? value / 10 : value;
}

void print_fixed(struct printer *printer, int64_t value, int decimals, int width)
{
    uint64_t size = value < 0 ? 0 - (uint64_t)value : (uint64_t)value;
    int whole_digits = MAX(digits_of(size) - decimals, 1);
    int length = (value < 0) + whole_digits + (decimals ? 1 + decimals : 0);
    print_spaces(printer, width - length);
    if ((size_t)length > sizeof printer->bytes - printer->used)
        printer_flush(printer);
    char *at = printer->bytes + printer->used;
    printer->used += (size_t)length;
    if (value < 0)
        *at++ = '-';
    at += whole_digits;
    if (decimals) {
        *at = '.';
        size = put_digits(at + 1 + decimals, size, decimals);
    }
    put_digits(at, size, whole_digits);
}

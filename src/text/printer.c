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

void print_fixed(struct printer *printer, int64_t value, int decimals, int width)
{
    char digits[48];
    char *const end = digits + sizeof digits;
    char *at = end;
    uint64_t left = value < 0 ? 0 - (uint64_t)value : (uint64_t)value;
    for (int i = 0; i < decimals; i++, left /= 10)
        *--at = (char)('0' + left % 10);
    if (decimals)
        *--at = '.';
    for (; left >= 100; left /= 100) {
        *--at = (char)('0' + left % 100 % 10);
        *--at = (char)('0' + left % 100 / 10);
    }
    *--at = (char)('0' + left % 10);
    if (left >= 10)
        *--at = (char)('0' + left / 10);
    if (value < 0)
        *--at = '-';
    print_spaces(printer, width - (int)(end - at));
    print_bytes(printer, at, (size_t)(end - at));
}

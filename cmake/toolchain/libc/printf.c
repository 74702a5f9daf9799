/* All of musl's printf functions end here. Its own version converts floating-point numbers and wide
 * characters, which the agent never has, and which take 14 KB on a CPU without an FPU.
 *
 * This knows d, i, u, o, x, c and s with any length, the flags - and 0, a width, and a precision
 * for strings. Anything else aborts. */
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct conversion {
    bool left, zeros;
    int width, precision; /* the precision is negative if there is none */
    unsigned bytes;       /* of a number */
};

static int take_count(const char **format, va_list *arguments)
{
    int count = 0;
    if (**format == '*') {
        ++*format;
        return va_arg(*arguments, int);
    }
    while (**format >= '0' && **format <= '9')
        count = count * 10 + *(*format)++ - '0';
    return count;
}

/* Reads from after the % up to the letter. */
static struct conversion take_conversion(const char **format, va_list *arguments)
{
    struct conversion conversion = {false, false, 0, -1, sizeof(int)};
    for (; **format == '-' || **format == '0'; ++*format)
        *(**format == '-' ? &conversion.left : &conversion.zeros) = true;
    conversion.width = take_count(format, arguments);
    conversion.left |= conversion.width < 0;
    conversion.width = abs(conversion.width);
    if (**format == '.') {
        ++*format;
        conversion.precision = take_count(format, arguments);
    }
    for (; **format && strchr("lztj", **format); ++*format)
        conversion.bytes =
            **format == 'j' || (*format)[-1] == 'l' ? sizeof(uint64_t) : sizeof(long);
    return conversion;
}

/* Writes the digits backward from `end`, and returns their start. */
static char *spell(uint64_t value, unsigned base, char *end)
{
    /* A 64-bit division is a long loop on most of these CPUs. */
    for (; value > UINT32_MAX; value /= base)
        *--end = "0123456789abcdef"[value % base];
    uint32_t rest = (uint32_t)value;
    do
        *--end = "0123456789abcdef"[rest % base];
    while (rest /= base);
    return end;
}

static char *spell_argument(char letter, unsigned bytes, va_list *arguments, char *end)
{
    bool is_signed = letter == 'd' || letter == 'i';
    uint64_t value = bytes > sizeof(int) ? va_arg(*arguments, uint64_t)
                     : is_signed         ? (uint64_t)va_arg(*arguments, int)
                                         : va_arg(*arguments, unsigned);
    bool negative = is_signed && (int64_t)value < 0;
    char *text = spell(negative ? 0 - value : value,
                       letter == 'x'   ? 16
                       : letter == 'o' ? 8
                                       : 10,
                       end);
    if (negative)
        *--text = '-';
    return text;
}

static int put_padded(FILE *file, struct conversion conversion, const char *text, int length)
{
    int padding = conversion.width > length ? conversion.width - length : 0;
    int before = conversion.left ? length : conversion.zeros && *text == '-';
    fwrite(text, 1, (size_t)before, file);
    for (int i = 0; i < padding; i++)
        fwrite(conversion.zeros && !conversion.left ? "0" : " ", 1, 1, file);
    fwrite(text + before, 1, (size_t)(length - before), file);
    return length + padding;
}

static int convert(FILE *file, const char **format, va_list *arguments)
{
    char digits[24];
    char *const end = digits + sizeof digits;
    const struct conversion conversion = take_conversion(format, arguments);
    const char letter = *(*format)++;
    const char *text;
    if (letter == 's') {
        text = va_arg(*arguments, const char *);
        return put_padded(
            file, conversion, text,
            (int)strnlen(text, conversion.precision < 0 ? INT32_MAX : conversion.precision));
    }
    if (letter == 'c' || letter == '%') {
        digits[0] = letter == '%' ? letter : (char)va_arg(*arguments, int);
        return put_padded(file, conversion, digits, 1);
    }
    if (!letter || !strchr("diuox", letter) || conversion.precision >= 0)
        abort();
    text = spell_argument(letter, conversion.bytes, arguments, end);
    return put_padded(file, conversion, text, (int)(end - text));
}

int vfprintf(FILE *file, const char *format, va_list given)
{
    va_list arguments;
    int total = 0;
    va_copy(arguments, given);
    while (*format) {
        size_t plain = (size_t)(strchrnul(format, '%') - format);
        fwrite(format, 1, plain, file);
        total += (int)plain;
        format += plain;
        if (*format) {
            format++;
            total += convert(file, &format, &arguments);
        }
    }
    va_end(arguments);
    return total;
}

/* musl has a copy of its locking in each of these. */
int fputc(int letter, FILE *file)
{
    const unsigned char byte = (unsigned char)letter;
    return fwrite(&byte, 1, 1, file) ? byte : EOF;
}

int putchar(int letter)
{
    return fputc(letter, stdout);
}

int puts(const char *text)
{
    return printf("%s\n", text);
}

/* musl reads numbers through a stream, in 3 KB. These take bases up to 16, but not 0. */
#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdbool.h>
#include <stdlib.h>

static unsigned digit_of(char letter)
{
    unsigned lower = (unsigned char)letter | 0x20;
    return isdigit((unsigned char)letter) ? (unsigned)(letter - '0')
           : lower >= 'a'                 ? lower - 'a' + 10
                                          : UINT_MAX;
}

/* `most` is the type's greatest value. */
static unsigned long long read_number(const char *text, char **end, unsigned base,
                                      unsigned long long most, bool is_signed)
{
    const char *at = text;
    unsigned long long value = 0;
    bool overflows = false;
    while (isspace((unsigned char)*at))
        at++;
    bool negative = *at == '-';
    at += negative || *at == '+';
    if (base == 16 && at[0] == '0' && (at[1] | 0x20) == 'x' && digit_of(at[2]) < base)
        at += 2;
    for (unsigned digit; (digit = digit_of(*at)) < base; text = ++at) {
        /* The division is dear on a 32-bit CPU, and seldom needed. */
        overflows |= value >> 60 && value > (ULLONG_MAX - digit) / base;
        value = value * base + digit;
    }
    if (end)
        *end = (char *)text;
    most += is_signed && negative;
    if (overflows || value > most) {
        errno = ERANGE;
        return most;
    }
    return negative ? 0 - value : value;
}

unsigned long long strtoull(const char *text, char **end, int base)
{
    return read_number(text, end, (unsigned)base, ULLONG_MAX, false);
}

long long strtoll(const char *text, char **end, int base)
{
    return (long long)read_number(text, end, (unsigned)base, LLONG_MAX, true);
}

unsigned long strtoul(const char *text, char **end, int base)
{
    return (unsigned long)read_number(text, end, (unsigned)base, ULONG_MAX, false);
}

long strtol(const char *text, char **end, int base)
{
    return (long)read_number(text, end, (unsigned)base, LONG_MAX, true);
}

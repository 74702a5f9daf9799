/* printf() and its kin, for the texts that they read through %s. */
#include "preload/checks/checker.h"

#include <stdarg.h>
#include <string.h>

static bool is_one_of(char letter, const char *letters)
{
    return letter && strchr(letters, letter);
}

/* Reads a width or a precision, which may be an argument. */
static long take_number(const char **format, va_list *arguments)
{
    long number = 0;
    if (**format == '*') {
        ++*format;
        return va_arg(*arguments, int);
    }
    for (; **format >= '0' && **format <= '9'; ++*format)
        number = number < INT32_MAX / 10 ? number * 10 + (**format - '0') : number;
    return number;
}

/* Takes the argument of the conversion after a %, and gives `*text` if it is one. False if the
 * later arguments cannot be told. On PowerPC, where a real number is depends on the program's ABI.
 */
static bool take_argument(const char **format, va_list *arguments, const char **text, size_t *most)
{
    unsigned longs = 0;
    while (is_one_of(**format, "-+ #0'"))
        ++*format;
    take_number(format, arguments);
    const long precision = **format == '.' ? (++*format, take_number(format, arguments)) : -1;
    for (; is_one_of(**format, "hlqjzt"); ++*format)
        longs += is_one_of(**format, "qj") ? 2 : **format != 'h';
    const char conversion = *(*format)++;
    *most = precision < 0 ? SIZE_MAX : (size_t)precision;
    if (conversion == 's' && !longs)
        *text = va_arg(*arguments, const char *);
    else if (is_one_of(conversion, "diouxXcspn")) /* NOLINTNEXTLINE(bugprone-branch-clone) */
        (void)(longs > 1 ? va_arg(*arguments, long long) : va_arg(*arguments, long));
#ifndef __powerpc__
    else if (is_one_of(conversion, "aAeEfFgG"))
        (void)va_arg(*arguments, double);
#endif
    else
        return is_one_of(conversion, "%m");
    return true;
}

static void check_texts(const char *name, uintptr_t site, const char *format, va_list given)
{
    va_list arguments;
    if (!format || !checks_want(site))
        return;
    va_copy(arguments, given);
    for (bool goes_on = true; goes_on && (format = strchr(format, '%'));) {
        const char *text = NULL;
        size_t most;
        format++;
        goes_on = take_argument(&format, &arguments, &text, &most);
        if (text) {
            const size_t length = most == SIZE_MAX ? strlen(text) : strnlen(text, most);
            checks_access(
                (struct access){(uintptr_t)text, length + (length < most), site, name, USE_READ});
        }
    }
    va_end(arguments);
}

#define BEFORE_0
#define BEFORE_1 long a,
#define BEFORE_2 long a, long b,
#define PASSED_0
#define PASSED_1 a,
#define PASSED_2 a, b,
#define REAL_WITH_LIST(name, count)                                              \
    PRELOAD_REAL_NAMED(int (*)(BEFORE_##count const char *, va_list), "v" #name) \
    (PASSED_##count format, arguments)

#ifdef __powerpc__
/* The library is built for no floating point, so its va_list would lack the arguments in those
 * registers. This saves the others and the flag for those, has them checked, and jumps on. */
#define VARIADIC(name, count)                                                                   \
    __attribute__((used)) static void *check_##name(uintptr_t *registers, uintptr_t site)       \
    {                                                                                           \
        const struct {                                                                          \
            uint8_t registers_used, reals_used;                                                 \
            uintptr_t *on_stack, *registers;                                                    \
        } list = {count + 1, 0, registers + 16, registers};                                     \
        va_list arguments;                                                                      \
        memcpy(arguments, &list, sizeof list);                                                  \
        check_texts(#name, site, (const char *)registers[count], arguments);                    \
        return PRELOAD_REAL_NAMED(void *, #name);                                               \
    }                                                                                           \
    __asm__(".text\n.globl " #name "\n.type " #name ", @function\n" #name ":\n.cfi_startproc\n" \
            "stwu 1, -64(1)\nmflr 0\nstw 0, 68(1)\n.cfi_def_cfa_offset 64\n.cfi_offset lr, 4\n" \
            ".irp r, 3, 4, 5, 6, 7, 8, 9, 10\nstw \\r, 4 * \\r - 4(1)\n.endr\n"                 \
            "mfcr 11\nstw 11, 40(1)\naddi 3, 1, 8\nmr 4, 0\nbl check_" #name "\nmtctr 3\n"      \
            ".irp r, 3, 4, 5, 6, 7, 8, 9, 10\nlwz \\r, 4 * \\r - 4(1)\n.endr\n"                 \
            "lwz 11, 40(1)\nmtcrf 0x40, 11\nlwz 0, 68(1)\nmtlr 0\naddi 1, 1, 64\nbctr\n"        \
            ".cfi_endproc\n.size " #name ", . - " #name "\n.previous");
#else
#define VARIADIC(name, count)                                  \
    WRAPPER(int, name, BEFORE_##count const char *format, ...) \
    {                                                          \
        va_list arguments;                                     \
        va_start(arguments, format);                           \
        check_texts(#name, PRELOAD_SITE(), format, arguments); \
        const int result = REAL_WITH_LIST(name, count);        \
        va_end(arguments);                                     \
        return result;                                         \
    }
#endif

/* `count` arguments come before the format. */
#define PRINTS(name, count)                                                     \
    VARIADIC(name, count)                                                       \
    WRAPPER(int, v##name, BEFORE_##count const char *format, va_list arguments) \
    {                                                                           \
        check_texts("v" #name, PRELOAD_SITE(), format, arguments);              \
        return REAL_WITH_LIST(name, count);                                     \
    }

PRINTS(printf, 0)
PRINTS(fprintf, 1)
PRINTS(sprintf, 1)
PRINTS(snprintf, 2)

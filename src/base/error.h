/* An error on its way up to the command line: what failed, on what, and what to try. */
#ifndef STINT_BASE_ERROR_H
#define STINT_BASE_ERROR_H

#include <stdbool.h>

#define PRINTF_LIKE(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

struct error {
    char text[512]; /* one line, without a final full stop */
};

void error_format(struct error *error, const char *format, ...) PRINTF_LIKE(2);
void error_format_errno(struct error *error, const char *format, ...) PRINTF_LIKE(2);
void error_format_before(struct error *error, const char *format, ...) PRINTF_LIKE(2);

static inline bool error_result(void)
{
    return false;
}

/* Each of these yields false, so that a failing function can `return error_set(...)`. */
#define error_set(...) (error_format(__VA_ARGS__), error_result())
/* Adds ": " and the text of errno, which it leaves unchanged. */
#define error_set_errno(...) (error_format_errno(__VA_ARGS__), error_result())
/* Puts a context and ": " before the text that is already there. */
#define error_prefix(...) (error_format_before(__VA_ARGS__), error_result())

#endif

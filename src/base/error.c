#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static void compose(struct error *error, const char *cause, const char *format, va_list arguments)
{
    /* The arguments may point into the error itself. */
    struct error composed;
    vsnprintf(composed.text, sizeof composed.text, format, arguments);
    size_t used = strlen(composed.text);
    if (cause && snprintf(composed.text + used, sizeof composed.text - used, ": %s", cause) < 0)
        composed.text[used] = '\0';
    *error = composed;
}

void error_format(struct error *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    compose(error, NULL, format, arguments);
    va_end(arguments);
}

void error_format_errno(struct error *error, const char *format, ...)
{
    int cause = errno;
    va_list arguments;
    va_start(arguments, format);
    compose(error, strerror(cause), format, arguments);
    va_end(arguments);
    errno = cause;
}

void error_format_before(struct error *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const struct error cause = *error;
    compose(error, cause.text, format, arguments);
    va_end(arguments);
}

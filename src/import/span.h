/* A piece of a line, and ways to take things off either end of it. Each `take` returns false, and
 * leaves the piece as it was, if the thing is not there. */
#ifndef STINT_IMPORT_SPAN_H
#define STINT_IMPORT_SPAN_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

struct span {
    const char *at, *end;
};

static inline size_t span_size(struct span span)
{
    return (size_t)(span.end - span.at);
}

static inline bool is_digit(char character)
{
    return character >= '0' && character <= '9';
}

static inline bool is_blank(char character)
{
    return character == ' ' || character == '\t' || character == '\r';
}

static inline struct span span_trimmed(struct span span)
{
    while (span_size(span) >= 4 && memcmp(span.at, "    ", 4) == 0)
        span.at += 4;
    while (span.at < span.end && is_blank(*span.at))
        span.at++;
    while (span.at < span.end && is_blank(span.end[-1]))
        span.end--;
    return span;
}

static inline bool span_is(struct span span, const char *text)
{
    return span_size(span) == strlen(text) && memcmp(span.at, text, strlen(text)) == 0;
}

static inline bool take_text(struct span *span, const char *text)
{
    bool there = span_size(*span) >= strlen(text) && memcmp(span->at, text, strlen(text)) == 0;
    span->at += there ? strlen(text) : 0;
    return there;
}

static inline bool take_last_text(struct span *span, const char *text)
{
    size_t size = strlen(text);
    bool there = span_size(*span) >= size && memcmp(span->end - size, text, size) == 0;
    span->end -= there ? size : 0;
    return there;
}

/* At most 18 digits, after any minus sign. */
static inline bool take_number(struct span *span, int64_t *number)
{
    const char *at = span->at + (span->at < span->end && *span->at == '-');
    const char *first = at;
    uint64_t value = 0;
    for (; at < span->end && is_digit(*at); at++)
        value = value * 10 + (unsigned)(*at - '0');
    if (at == first || at - first > 18)
        return false;
    *number = first == span->at ? (int64_t)value : -(int64_t)value;
    span->at = at;
    return true;
}

/* A minus sign counts only if `signed_too`, since ftrace puts a dash before each pid. */
static inline bool take_last_number(struct span *span, int64_t *number, bool signed_too)
{
    struct span digits = {span->end, span->end};
    while (digits.at > span->at && is_digit(digits.at[-1]))
        digits.at--;
    digits.at -= signed_too && digits.at > span->at && digits.at[-1] == '-';
    const char *first = digits.at;
    if (!take_number(&digits, number))
        return false;
    span->end = first;
    return true;
}

/* Takes all up to the first `mark` into `before`, and the mark too. */
static inline bool take_until(struct span *span, const char *mark, struct span *before)
{
    size_t size = strlen(mark);
    for (const char *at = span->at; (size_t)(span->end - at) >= size; at++) {
        if (*at == *mark && memcmp(at, mark, size) == 0) {
            *before = (struct span){span->at, at};
            span->at = at + size;
            return true;
        }
    }
    return false;
}

/* Takes all after the last `mark` into `after`, and the mark too. */
static inline bool take_after_last(struct span *span, const char *mark, struct span *after)
{
    for (struct span rest = *span; rest.end > rest.at; rest.end--) {
        const char *end = rest.end;
        if (end[-1] == mark[strlen(mark) - 1] && take_last_text(&rest, mark)) {
            *after = (struct span){end, span->end};
            *span = rest;
            return true;
        }
    }
    return false;
}

#endif

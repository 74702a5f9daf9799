/* memcpy() and its kin, whose accesses have no hooks. They are checked for any caller.
 *
 * The library's own calls come here too, also those that look the real functions up. So until the
 * constructor has run, these use plain loops. */
#include "preload/checks/accesses.h"

/* bytes.c */
void *plain_memcpy(void *to, const void *from, size_t size);
void *plain_memset(void *to, int byte, size_t size);
int plain_memcmp(const void *one, const void *other, size_t size);
void *plain_memchr(const void *bytes, int byte, size_t size);
int plain_strncmp(const char *one, const char *other, size_t most);
size_t plain_strnlen(const char *text, size_t most);
size_t plain_strlen(const char *text);
char *plain_strchr(const char *text, int byte);

static void *plain_memmove(void *to, const void *from, size_t size)
{
    if ((uintptr_t)to - (uintptr_t)from >= size)
        return plain_memcpy(to, from, size);
    while (size--)
        ((volatile char *)to)[size] = ((const char *)from)[size];
    return to;
}

#define ROUTINES(R) \
    R(memcpy) R(memmove) R(memset) R(memcmp) R(memchr) R(strncmp) R(strnlen) R(strlen) R(strchr)

#define DEFINE(name) static __typeof__(&plain_##name) real_##name = plain_##name;
ROUTINES(DEFINE)

#define FIND(name)                       \
    if ((found = find_past_ours(#name))) \
        real_##name = found;

/* By now libc can choose among its versions of each. */
__attribute__((constructor)) static void find_routines(void)
{
    void *found;
    ROUTINES(FIND)
}

/* Every copy allows for an overlap, so that the program gets what it meant. Old glibc's memmove()
 * for ARM leaves a copy that can go forwards to memcpy(), and would find ours. */
static void *move_bytes(void *to, const void *from, size_t size)
{
#ifdef __arm__
    if ((uintptr_t)to - (uintptr_t)from >= size || to == from)
        return ((uintptr_t)from - (uintptr_t)to < size ? plain_memcpy : real_memcpy)(to, from,
                                                                                     size);
#endif
    return real_memmove(to, from, size);
}

/* A call of the program's, or of the library's own if `site` is 0. */
struct call {
    const char *name;
    uintptr_t site;
};

#define CALL(name) ((struct call){name, checks_want(PRELOAD_SITE()) ? PRELOAD_SITE() : 0})

ALWAYS_INLINE void check(struct call call, const void *address, size_t size, enum use use)
{
    if (call.site)
        checks_access((struct access){(uintptr_t)address, size, call.site, call.name, use});
}

ALWAYS_INLINE void check_overlap(struct call call, void *to, size_t to_size, const void *from,
                                 size_t from_size)
{
    if (call.site)
        accesses_check_overlap(
            (struct access){(uintptr_t)to, to_size, call.site, call.name, USE_WRITE},
            (uintptr_t)from, from_size);
}

static void *move(struct call call, void *to, const void *from, size_t size)
{
    check(call, from, size, USE_COPY);
    check(call, to, size, USE_WRITE);
    if (call.site && checks_classes & EVENTS_ACCESSES)
        accesses_copy((uintptr_t)to, (uintptr_t)from, size);
    return move_bytes(to, from, size);
}

/* Compilers copy a structure onto itself with memcpy(). */
static void *copy(struct call call, void *to, const void *from, size_t size)
{
    if (to != from)
        check_overlap(call, to, size, from, size);
    return move(call, to, from, size);
}

static void *set(struct call call, void *to, int byte, size_t size)
{
    check(call, to, size, USE_WRITE);
    return real_memset(to, byte, size);
}

WRAPPER(void *, memcpy, void *to, const void *from, size_t size)
{
    return copy(CALL("memcpy"), to, from, size);
}

WRAPPER(void *, mempcpy, void *to, const void *from, size_t size)
{
    return (char *)copy(CALL("mempcpy"), to, from, size) + size;
}

WRAPPER(void *, memmove, void *to, const void *from, size_t size)
{
    return move(CALL("memmove"), to, from, size);
}

WRAPPER(void *, memset, void *to, int byte, size_t size)
{
    return set(CALL("memset"), to, byte, size);
}

WRAPPER(void, bzero, void *to, size_t size)
{
    set(CALL("bzero"), to, 0, size);
}

/* Searching and comparing, which read only as far as they must. */

static size_t measure(struct call call, const char *text, size_t most)
{
    const size_t length = most == SIZE_MAX ? real_strlen(text) : real_strnlen(text, most);
    check(call, text, length + (length < most), USE_READ);
    return length;
}

WRAPPER(size_t, strlen, const char *text)
{
    return measure(CALL("strlen"), text, SIZE_MAX);
}

WRAPPER(size_t, strnlen, const char *text, size_t most)
{
    return measure(CALL("strnlen"), text, most);
}

WRAPPER(void *, memchr, const char *bytes, int byte, size_t size)
{
    char *found = real_memchr(bytes, byte, size);
    check(CALL("memchr"), bytes, found ? (size_t)(found + 1 - bytes) : size, USE_READ);
    return found;
}

WRAPPER(char *, strchr, const char *text, int byte)
{
    const struct call call = CALL("strchr");
    char *found = real_strchr(text, byte);
    if (call.site)
        check(call, text, (found ? (size_t)(found - text) : real_strlen(text)) + 1, USE_READ);
    return found;
}

static void check_compared(struct call call, const char *one, const char *other, size_t most,
                           bool is_text)
{
    size_t same = 0;
    while (call.site && same < most && one[same] == other[same] && (one[same] || !is_text))
        same++;
    check(call, one, same + (same < most), USE_READ);
    check(call, other, same + (same < most), USE_READ);
}

WRAPPER(int, memcmp, const void *one, const void *other, size_t size)
{
    check_compared(CALL("memcmp"), one, other, size, false);
    return real_memcmp(one, other, size);
}

WRAPPER(int, bcmp, const void *one, const void *other, size_t size)
{
    check_compared(CALL("memcmp"), one, other, size, false);
    return real_memcmp(one, other, size);
}

WRAPPER(int, strncmp, const char *one, const char *other, size_t most)
{
    check_compared(CALL("strncmp"), one, other, most, true);
    return real_strncmp(one, other, most);
}

WRAPPER(int, strcmp, const char *one, const char *other)
{
    check_compared(CALL("strcmp"), one, other, SIZE_MAX, true);
    return real_strncmp(one, other, SIZE_MAX / 2);
}

/* Copying text. */

/* Puts up to `most` bytes of `from` after the `kept` bytes at `to`, and then zeros: `padded` in all
 * if that is not 0, else one. Returns the text's end. */
static char *put_text(struct call call, char *to, size_t kept, const char *from, size_t most,
                      size_t padded)
{
    const size_t length = measure(call, from, most);
    const size_t written = padded ? padded : length + 1;
    check_overlap(call, to, kept + written, from, length + (length < most));
    check(call, to + kept, written, USE_WRITE);
    move_bytes(to + kept, from, length);
    real_memset(to + kept + length, 0, written - length);
    return to + kept + length;
}

WRAPPER(char *, strcpy, char *to, const char *from)
{
    put_text(CALL("strcpy"), to, 0, from, SIZE_MAX, 0);
    return to;
}

WRAPPER(char *, stpcpy, char *to, const char *from)
{
    return put_text(CALL("stpcpy"), to, 0, from, SIZE_MAX, 0);
}

WRAPPER(char *, strncpy, char *to, const char *from, size_t size)
{
    if (size)
        put_text(CALL("strncpy"), to, 0, from, size, size);
    return to;
}

WRAPPER(char *, strcat, char *to, const char *from)
{
    put_text(CALL("strcat"), to, measure(CALL("strcat"), to, SIZE_MAX), from, SIZE_MAX, 0);
    return to;
}

WRAPPER(char *, strncat, char *to, const char *from, size_t most)
{
    put_text(CALL("strncat"), to, measure(CALL("strncat"), to, SIZE_MAX), from, most, 0);
    return to;
}

/* Others that read a whole text. The compiler makes puts() of the simplest printf(). */

#define READS_TEXT(name)                                 \
    WRAPPER(long, name, WORDS)                           \
    {                                                    \
        measure(CALL(#name), (const char *)a, SIZE_MAX); \
        return CALL_WITH_WORDS(name);                    \
    }

READS_TEXT(puts)
READS_TEXT(fputs)
READS_TEXT(strdup)
READS_TEXT(__strdup)
READS_TEXT(strrchr)

/* The library's own mem* and str* functions. libc's may have been replaced, as by a sanitizer,
 * which is not ready for the first calls and would take the library's accesses for the program's.
 */
#include <stddef.h>

/* The checkers' library exports its own (checks/strings.c), which start out with these. */
#ifdef PRELOAD_CHECKS
#define memcpy plain_memcpy
#define memset plain_memset
#define memcmp plain_memcmp
#define memchr plain_memchr
#define strncmp plain_strncmp
#define strnlen plain_strnlen
#define strlen plain_strlen
#define strchr plain_strchr
#endif

/* Or the compiler would turn a loop into a call of the function that it is in. */
#define KEEP_AS_LOOP() __asm__ volatile("")

void *memcpy(void *to, const void *from, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        ((char *)to)[i] = ((const char *)from)[i];
        KEEP_AS_LOOP();
    }
    return to;
}

void *memset(void *to, int byte, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        ((char *)to)[i] = (char)byte;
        KEEP_AS_LOOP();
    }
    return to;
}

int memcmp(const void *one, const void *other, size_t size)
{
    for (const unsigned char *a = one, *b = other; size--; a++, b++)
        if (*a != *b)
            return *a - *b;
    return 0;
}

/* Compilers call it in place of strchr() on a constant. */
void *memchr(const void *bytes, int byte, size_t size)
{
    for (const char *at = bytes; size--; at++)
        if (*at == (char)byte)
            return (void *)at;
    return NULL;
}

int strncmp(const char *one, const char *other, size_t most)
{
    for (; most && *one && *one == *other; most--, one++)
        other++;
    return most ? (unsigned char)*one - (unsigned char)*other : 0;
}

size_t strnlen(const char *text, size_t most)
{
    size_t length = 0;
    for (; length < most && text[length]; length++)
        KEEP_AS_LOOP();
    return length;
}

size_t strlen(const char *text)
{
    return strnlen(text, (size_t)-1 / 2);
}

char *strchr(const char *text, int byte)
{
    while (*text && *text != (char)byte)
        text++;
    return *text == (char)byte ? (char *)text : NULL;
}

#include "format/classes.h"

static const char *const names[] = {"switches", "wakeups", "irqs",  "stacks",   "waits",
                                    "locks",    "heap",    "calls", "syscalls", "races",
                                    "accesses", "cache",   NULL};

struct class_list classes_text(unsigned classes)
{
    struct class_list list = {""};
    char *end = list.text;
    for (unsigned i = 0; names[i]; i++) {
        if (!(classes >> i & 1))
            continue;
        if (end != list.text)
            *end++ = ',';
        for (const char *letter = names[i]; *letter; letter++)
            *end++ = *letter;
    }
    return list;
}

unsigned class_named(const char *name, size_t length)
{
    for (unsigned i = 0; names[i]; i++)
        if (__builtin_strlen(names[i]) == length && __builtin_memcmp(names[i], name, length) == 0)
            return 1U << i;
    return 0;
}

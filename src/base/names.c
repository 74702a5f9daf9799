#include "base/names.h"

#include <stdlib.h>
#include <string.h>

/* Linux keeps only the start of a long name. */
#define KERNEL_NAME_KEPT 15

/* Not fnmatch(), to which the brackets in a thread's name are syntax, and whose tables of
 * characters would be a twentieth of an agent. */
bool name_matches(const char *wanted, const char *name)
{
    const char *after_star = NULL;
    const char *star_took_until = NULL;
    while (*name) {
        if (*wanted == '*') {
            after_star = ++wanted;
            star_took_until = name;
        } else if (*wanted == *name || *wanted == '?') {
            wanted++;
            name++;
        } else if (after_star) {
            wanted = after_star;
            name = ++star_took_until;
        } else {
            return false;
        }
    }
    while (*wanted == '*')
        wanted++;
    return !*wanted;
}

bool thread_matches(const char *wanted, int32_t id, const char *name)
{
    char *end;
    long long number = strtoll(wanted, &end, 10);
    return (*wanted && !*end && number == id) ||
           (strlen(name) == KERNEL_NAME_KEPT && strncmp(wanted, name, KERNEL_NAME_KEPT) == 0) ||
           name_matches(wanted, name);
}

bool module_matches(const char *wanted, const char *path)
{
    char name[256];
    size_t length = 0;
    for (; *path; path++) {
        length = *path == '/' ? 0 : length;
        if (*path != '/' && length < sizeof name - 1)
            name[length++] = *path;
    }
    name[length] = '\0';
    for (size_t end = length + 1; end-- > 1;) {
        bool begins_version = name[end] == '-' && name[end + 1] >= '0' && name[end + 1] <= '9';
        if (name[end] && name[end] != '.' && !begins_version)
            continue;
        name[end] = '\0';
        if (name_matches(wanted, name))
            return true;
    }
    return !*wanted;
}

#include "base/names.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

/* Linux keeps only the start of a long name. */
#define KERNEL_NAME_KEPT 15

bool name_matches(const char *wanted, const char *name)
{
    return strcmp(wanted, name) == 0 || fnmatch(wanted, name, FNM_NOESCAPE) == 0;
}

bool thread_matches(const char *wanted, int32_t id, const char *name)
{
    char *end;
    long long number = strtoll(wanted, &end, 10);
    return (*wanted && !*end && number == id) ||
           (strlen(name) == KERNEL_NAME_KEPT && strncmp(wanted, name, KERNEL_NAME_KEPT) == 0) ||
           name_matches(wanted, name);
}

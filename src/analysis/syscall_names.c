#include "analysis/syscall_names.h"

#include "base/error.h"
#include "format/kinds.h"

#include <glib.h>
#include <inttypes.h>
#include <string.h>

static const struct {
    const char *name;
    int32_t numbers[ABI_MIPS_O32 + 1];
} calls[] = {
#include "analysis/syscall_table.inc"
};

const char *syscall_name(uint64_t abi, uint64_t number)
{
    for (size_t i = 0; abi <= ABI_MIPS_O32 && number <= INT32_MAX && i < COUNT_OF(calls); i++)
        if (calls[i].numbers[abi] == (int32_t)number)
            return calls[i].name;
    g_autofree char *name = g_strdup_printf("syscall_%" PRId64, (int64_t)number);
    return g_intern_string(name);
}

/* Numbers up to 34 mean the same on every CPU, and beyond that on all but MIPS. */
const char *syscall_error_name(const char *machine, int64_t result)
{
    return result >= -34 || !strstr(machine, "mips") ? strerrorname_np((int)-result) : NULL;
}

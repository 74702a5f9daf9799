#include "trace/sites.h"

#include <string.h>

static const char *last_part(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static bool starts_with_any(const char *text, const char *const *prefixes)
{
    while (*prefixes && !g_str_has_prefix(text, *prefixes))
        prefixes++;
    return *prefixes;
}

bool frame_is_of_system(const struct catalog *catalog, const struct frame *frame)
{
    static const char *const modules[] = {
        "libc.so", "libc-",  "libpthread", "librt.",    "librt-", "libuClibc",     "ld-",
        "ld.so",   "[vdso]", "libgcc",     "libstdc++", "libc++", "stint-preload", NULL};
    static const char *const functions[] = {"std::", "__gthread_", "__gnu_cxx::", NULL};
    return starts_with_any(last_part(catalog_string(catalog, frame->module)), modules) ||
           starts_with_any(catalog_string(catalog, frame->function), functions) ||
           strstr(catalog_string(catalog, frame->file), "/c++/");
}

uint32_t site_of_stack(const struct catalog *catalog, uint64_t stack)
{
    for (uint64_t at = stack; at; at = catalog_stack(catalog, at)->caller) {
        const struct frame *frame = catalog_leaf(catalog, at);
        if (!(frame->flags & (FRAME_KERNEL | FRAME_CUT)) && !frame_is_of_system(catalog, frame))
            return (uint32_t)at;
    }
    return (uint32_t)stack;
}

char *frame_text(const struct catalog *catalog, const struct frame *frame)
{
    const char *function = catalog_string(catalog, frame->function);
    if (!frame->file || !frame->line)
        return g_strdup(function);
    return g_strdup_printf("%s (%s:%u)", function, last_part(catalog_string(catalog, frame->file)),
                           frame->line);
}

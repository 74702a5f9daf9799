#include "trace/sites.h"

#include <string.h>

static bool starts_with_any(const char *text, const char *const *prefixes)
{
    while (*prefixes && !g_str_has_prefix(text, *prefixes))
        prefixes++;
    return *prefixes;
}

bool frame_is_of_system(const struct catalog *catalog, const struct frame *frame)
{
    static const char *const modules[] = {"libc.so",
                                          "libc-",
                                          "libpthread",
                                          "librt.",
                                          "librt-",
                                          "libuClibc",
                                          "ld-",
                                          "ld.so",
                                          "[vdso]",
                                          "libgcc",
                                          "libstdc++",
                                          "libc++",
                                          "stint-preload",
                                          "libglib-2.",
                                          "libQtCore",
                                          "libQt5Core",
                                          "libQt6Core",
                                          OVERHEAD_FRAME_NAME,
                                          NULL};
    static const char *const functions[] = {"std::", "__gthread_", "__gnu_cxx::", "__tsan_", NULL};
    return starts_with_any(basename(catalog_string(catalog, frame->module)), modules) ||
           starts_with_any(catalog_string(catalog, frame->function), functions) ||
           strstr(catalog_string(catalog, frame->file), "/c++/") ||
           g_str_has_prefix(catalog_string(catalog, frame->file), "/rustc/");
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

/* The length of a function's name without the parameters and qualifiers that C++ puts after it. */
static int bare_length(const char *function)
{
    const char *at = strrchr(function, ')');
    int whole = (int)strlen(function);
    if (!at || (at[1] && at[1] != ' ') || strchr(at, '>'))
        return whole;
    for (int depth = 1; depth && at > function;) {
        at--;
        depth += (*at == ')') - (*at == '(');
    }
    int length = (int)(at - function);
    bool is_name = !length || at[-1] == ' ' || g_str_has_suffix(function, "operator()");
    return is_name ? whole : length;
}

char *frame_function(const struct catalog *catalog, const struct frame *frame)
{
    const char *function = catalog_string(catalog, frame_source_name(frame));
    return g_strndup(function, (size_t)bare_length(function));
}

char *frame_text(const struct catalog *catalog, const struct frame *frame)
{
    const char *function = catalog_string(catalog, frame_source_name(frame));
    if (!frame->file || !frame->line)
        return frame_function(catalog, frame);
    return g_strdup_printf("%.*s (%s:%u)", bare_length(function), function,
                           basename(catalog_string(catalog, frame->file)), frame->line);
}

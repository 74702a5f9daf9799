#include "trace/module_notes.h"

#include <string.h>

/* A fact's key ends at its first "=". */
static char *key_of(const char *path)
{
    g_autofree char *escaped = g_uri_escape_string(path, "/[]+", true);
    return g_strconcat("module:", escaped, NULL);
}

void module_note_set(struct catalog *catalog, const char *path, bool had_file, const char *reason,
                     const char *const *tried)
{
    g_autofree char *key = key_of(path);
    g_autoptr(GString) value = g_string_new(NULL);
    g_string_printf(value, "%s\n%s", had_file ? "found" : "absent", reason);
    for (; tried && *tried; tried++)
        g_string_append_printf(value, "\n%s", *tried);
    catalog_set_fact(catalog, key, value->str);
}

struct module_note module_note_get(const struct catalog *catalog, const char *path)
{
    static const char *const none[] = {NULL};
    g_autofree char *key = key_of(path);
    char **parts = g_strsplit(catalog_fact(catalog, key), "\n", 0);
    if (g_strv_length(parts) < 2)
        return (struct module_note){true, "", none, parts};
    return (struct module_note){strcmp(parts[0], "found") == 0, parts[1],
                                (const char *const *)parts + 2, parts};
}

void module_note_clear(struct module_note *note)
{
    g_clear_pointer(&note->parts, g_strfreev);
}

#include "text/escape.h"

#include <stdbool.h>
#include <string.h>

static bool is_unprintable(gunichar character)
{
    GUnicodeType type = g_unichar_type(character);
    return type == G_UNICODE_CONTROL || type == G_UNICODE_FORMAT ||
           type == G_UNICODE_LINE_SEPARATOR || type == G_UNICODE_PARAGRAPH_SEPARATOR;
}

/* As nearly every name is. */
static bool is_plain(const char *text)
{
    while (*text >= ' ' && *text <= '~')
        text++;
    return !*text;
}

static char *escape(const char *text, bool controls)
{
    if (is_plain(text))
        return g_strdup(text);
    GString *safe = g_string_sized_new(strlen(text));
    while (*text) {
        gunichar character = g_utf8_get_char_validated(text, -1);
        if (!g_unichar_validate(character) || (controls && is_unprintable(character))) {
            g_string_append_printf(safe, "\\x%02x", (unsigned char)*text++);
        } else {
            g_string_append_len(safe, text, g_utf8_next_char(text) - text);
            text = g_utf8_next_char(text);
        }
    }
    return g_string_free(safe, false);
}

char *escape_utf8(const char *text)
{
    return escape(text, false);
}

char *escape_line(const char *text)
{
    return escape(text, true);
}

char *escape_csv(const char *text)
{
    g_autofree char *line = escape_line(text);
    GString *cell = g_string_new(line);
    char first = line[strspn(line, " ")];
    if (first && strchr("=+-@", first))
        g_string_prepend_c(cell, '\'');
    if (strpbrk(line, ",;\"")) {
        g_string_replace(cell, "\"", "\"\"", 0);
        g_string_append_c(g_string_prepend_c(cell, '"'), '"');
    }
    return g_string_free(cell, false);
}

json_t *json_text(const char *text)
{
    g_autofree char *valid = escape_utf8(text);
    return json_string_nocheck(valid);
}

char *escape_json(const char *text)
{
    json_t *value = json_text(text);
    char *quoted = json_dumps(value, JSON_ENCODE_ANY);
    json_decref(value);
    return quoted;
}

int line_width(const char *line)
{
    int width = 0;
    for (; *line; line = g_utf8_next_char(line)) {
        gunichar character = g_utf8_get_char(line);
        width += g_unichar_iszerowidth(character) ? 0 : 1 + g_unichar_iswide(character);
    }
    return width;
}

const char *escaped_name_add(struct escaped_names *names, unsigned index, const char *name)
{
    if (!names->texts)
        names->texts = g_ptr_array_new_with_free_func(g_free);
    if (index >= names->texts->len)
        g_ptr_array_set_size(names->texts, (gint)index + 1);
    return names->texts->pdata[index] = names->escape(name);
}

void escaped_names_free(struct escaped_names *names)
{
    g_clear_pointer(&names->texts, g_ptr_array_unref);
}

/* Makes text from a target safe for where it is going, so that it stays text.
 * Each result is for g_free(). Bytes that are not UTF-8 become "\xff" and the like. */
#ifndef STINT_TEXT_ESCAPE_H
#define STINT_TEXT_ESCAPE_H

#include <glib.h>
#include <jansson.h>

/* Valid UTF-8, and otherwise unchanged. */
char *escape_utf8(const char *text);

/* One line for a terminal: control and direction characters are escaped too. */
char *escape_line(const char *text);

/* One CSV cell, quoted if need be. A ' goes before what a spreadsheet would run as a formula. */
char *escape_csv(const char *text);

/* A JSON string with its quotes. */
char *escape_json(const char *text);

/* A new JSON value. */
json_t *json_text(const char *text);

/* How many columns of a terminal an escaped line takes. */
int line_width(const char *line);

/* Names that are escaped once for a long listing. Set `escape`, and leave the rest zero. */
struct escaped_names {
    char *(*escape)(const char *text);
    GPtrArray *texts;
};

const char *escaped_name_add(struct escaped_names *names, unsigned index, const char *name);

/* NULL until it has been added. */
static inline const char *escaped_name_known(const struct escaped_names *names, unsigned index)
{
    return names->texts && index < names->texts->len ? names->texts->pdata[index] : NULL;
}

/* `index` is any small number that always goes with `name`, such as a thread's or a string's. */
static inline const char *escaped_name(struct escaped_names *names, unsigned index,
                                       const char *name)
{
    const char *text = escaped_name_known(names, index);
    return text ? text : escaped_name_add(names, index, name);
}

void escaped_names_free(struct escaped_names *names);

#endif

#include "text/table.h"

#include "base/duration.h"
#include "text/escape.h"
#include "text/printer.h"

#include <glib.h>
#include <math.h>
#include <unistd.h>

/* After a wider cell, such as a C++ name, its row goes on in the next line. */
#define COLUMN_WIDTH_MOST 64
#define JSON_DIGITS JSON_REAL_PRECISION(12)

const char *terminal_style(FILE *out, const char *sequence)
{
    bool wanted = !g_getenv("NO_COLOR") && g_strcmp0(g_getenv("TERM"), "dumb") != 0;
    return wanted && isatty(fileno(out)) ? sequence : "";
}

void json_put_number(json_t *object, const char *key, uint64_t number)
{
    json_put_number_if(object, key, number, true);
}

void json_put_number_if(json_t *object, const char *key, uint64_t number, bool known)
{
    json_object_set_new_nocheck(object, key,
                                known ? json_integer((json_int_t)number) : json_null());
}

json_int_t json_number_at(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

struct ranked_row {
    double rank;
    json_t *row;
};

static gint larger_first(gconstpointer one, gconstpointer other)
{
    double a = ((const struct ranked_row *)one)->rank;
    double b = ((const struct ranked_row *)other)->rank;
    return (a < b) - (a > b);
}

json_t *json_sort_descending(json_t *rows, const char *key)
{
    g_autoptr(GArray) ranked = g_array_new(false, false, sizeof(struct ranked_row));
    for (size_t i = 0; i < json_array_size(rows); i++) {
        json_t *row = json_incref(json_array_get(rows, i));
        const json_t *value = json_object_get(row, key);
        struct ranked_row item = {json_number_value(value) + json_is_true(value), row};
        g_array_append_val(ranked, item);
    }
    g_array_sort(ranked, larger_first);
    for (guint i = 0; i < ranked->len; i++)
        json_array_set_new(rows, i, g_array_index(ranked, struct ranked_row, i).row);
    return rows;
}

json_t *json_percent(double part, double whole)
{
    return json_real(whole > 0 ? round(1e5 * part / whole) / 1e3 : 0);
}

static int print_token(const char *token, size_t size, void *printer)
{
    print_bytes(printer, token, size);
    return 0;
}

void json_print(FILE *out, const json_t *value)
{
    struct printer printer = {out};
    json_dump_callback(value, print_token, &printer, JSON_INDENT(1) | JSON_DIGITS);
    print_char(&printer, '\n');
    printer_flush(&printer);
}

void json_list_begin(struct printer *out, const json_t *rest, const char *key)
{
    const char *name;
    json_t *value;
    print_char(out, '{');
    json_object_foreach ((json_t *)rest, name, value) {
        print_format(out, "\n \"%s\": ", name);
        if (json_array_size(value)) {
            print_char(out, '[');
            for (size_t i = 0; i < json_array_size(value); i++) {
                json_list_next(out, i);
                print_json(out, json_array_get(value, i));
            }
            print_text(out, "\n ]");
        } else {
            print_json(out, value);
        }
        print_char(out, ',');
    }
    print_format(out, "\n \"%s\": [", key);
}

void json_list_next(struct printer *out, size_t index)
{
    print_text(out, index ? ",\n  " : "\n  ");
}

void json_list_end(struct printer *out)
{
    print_text(out, "\n ]\n}\n");
    printer_flush(out);
}

void print_json(struct printer *out, const json_t *value)
{
    json_dump_callback(value, print_token, out, JSON_DIGITS | JSON_ENCODE_ANY);
}

static char *plain_cell(const json_t *value)
{
    if (json_is_integer(value))
        return g_strdup_printf("%" JSON_INTEGER_FORMAT, json_integer_value(value));
    if (json_is_real(value))
        return g_strdup_printf("%.12g", json_real_value(value));
    if (json_is_boolean(value))
        return g_strdup(json_is_true(value) ? "true" : "false");
    return g_strdup("");
}

static char *text_cell(const json_t *value, enum column_type type)
{
    json_int_t number = json_integer_value(value);
    uint64_t size = number < 0 ? 0 - (uint64_t)number : (uint64_t)number;
    if (json_is_string(value))
        return escape_line(json_string_value(value));
    if (json_is_number(value) && type == COLUMN_PERCENT)
        return g_strdup_printf("%.1f%%", json_number_value(value));
    if (json_is_integer(value) && (type == COLUMN_DURATION || type == COLUMN_BYTES))
        return g_strconcat(number < 0 ? "-" : "",
                           (type == COLUMN_BYTES ? size_label(size) : duration_label(size)).text,
                           NULL);
    return plain_cell(value);
}

static void print_line(FILE *out, const GPtrArray *shown, char **cells, const int *widths,
                       int indent)
{
    g_autoptr(GString) line = g_string_new(NULL);
    int column_end = 0;
    for (guint i = 0; i < shown->len; i++) {
        const struct column *column = shown->pdata[i];
        int padding = widths[i] - line_width(cells[i]);
        bool left = column->type == COLUMN_TEXT;
        int gap = i ? 2 : indent;
        column_end += gap + widths[i];
        g_string_append_printf(line, "%*s%s", gap + (left ? 0 : MAX(padding, 0)), "", cells[i]);
        if (padding < 0 && i + 1 < shown->len)
            g_string_append_printf(line, "\n%*s", column_end, "");
        else if (left && padding > 0)
            g_string_append_printf(line, "%*s", padding, "");
    }
    fputs(g_strchomp(line->str), out);
}

void table_print_text(FILE *out, const struct column *columns, const json_t *rows, size_t limit,
                      int indent)
{
    g_autoptr(GPtrArray) shown = g_ptr_array_new();
    g_autoptr(GPtrArray) cells = g_ptr_array_new_with_free_func(g_free);
    size_t count = limit ? MIN(limit, json_array_size(rows)) : json_array_size(rows);
    for (const struct column *column = columns; column->key; column++) {
        if (column->title) {
            g_ptr_array_add(shown, (gpointer)column);
            g_ptr_array_add(cells, g_strdup(column->title));
        }
    }
    for (size_t row = 0; row < count; row++) {
        for (guint i = 0; i < shown->len; i++) {
            const struct column *column = shown->pdata[i];
            g_ptr_array_add(
                cells,
                text_cell(json_object_get(json_array_get(rows, row), column->key), column->type));
        }
    }
    g_autofree int *widths = g_new0(int, shown->len);
    for (guint i = 0; i < shown->len; i++)
        for (guint cell = i; cell < cells->len; cell += shown->len)
            if (line_width(cells->pdata[cell]) <= COLUMN_WIDTH_MOST)
                widths[i] = MAX(widths[i], line_width(cells->pdata[cell]));
    for (size_t line = 0; line <= count; line++) {
        fputs(line ? "" : terminal_style(out, STYLE_BOLD), out);
        print_line(out, shown, (char **)cells->pdata + line * shown->len, widths, indent);
        fprintf(out, "%s\n", line ? "" : terminal_style(out, STYLE_PLAIN));
    }
    if (count < json_array_size(rows))
        fprintf(out, "%*s... and %zu more\n", indent, "", json_array_size(rows) - count);
}

void table_print_csv(FILE *out, const struct column *columns, const json_t *rows)
{
    for (const struct column *column = columns; column->key; column++)
        fprintf(out, "%s%c", column->key, column[1].key ? ',' : '\n');
    for (size_t row = 0; row < json_array_size(rows); row++) {
        for (const struct column *column = columns; column->key; column++) {
            const json_t *value = json_object_get(json_array_get(rows, row), column->key);
            g_autofree char *cell =
                json_is_string(value) ? escape_csv(json_string_value(value)) : plain_cell(value);
            fprintf(out, "%s%c", cell, column[1].key ? ',' : '\n');
        }
    }
}

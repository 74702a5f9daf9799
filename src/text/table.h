/* Prints rows, which are JSON objects, as an aligned table or as CSV. A command builds its result
 * once, as JSON, and all three formats come from that. */
#ifndef STINT_TEXT_TABLE_H
#define STINT_TEXT_TABLE_H

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

struct printer;

enum output_format {
    FORMAT_TEXT,
    FORMAT_JSON,
    FORMAT_CSV,
};

/* How a value looks in text. CSV has plain numbers. */
enum column_type {
    COLUMN_TEXT,
    COLUMN_NUMBER,
    COLUMN_DURATION, /* nanoseconds */
    COLUMN_BYTES,
    COLUMN_PERCENT, /* a real, where 100 is all */
};

/* A list of these ends with a zeroed one. */
struct column {
    const char *key;   /* in each row, and CSV's heading */
    const char *title; /* text's heading; NULL leaves the column out of text */
    enum column_type type;
};

/* Prints at most `limit` rows of text, or all if it is 0; each line starts with `indent` spaces. A
 * missing or null value is blank. */
void table_print_text(FILE *out, const struct column *columns, const json_t *rows, size_t limit,
                      int indent);
void table_print_csv(FILE *out, const struct column *columns, const json_t *rows);
void json_print(FILE *out, const json_t *value);

/* Prints an object whose last member is a list too long to gather: `rest`, which has its other
 * members; then each item, after json_list_next(); then the end. */
void json_list_begin(struct printer *out, const json_t *rest, const char *key);
void json_list_next(struct printer *out, size_t index);
void json_list_end(struct printer *out);
/* A value on one line. */
void print_json(struct printer *out, const json_t *value);

void json_put_number(json_t *object, const char *key, uint64_t number);
/* Null unless `known`. */
void json_put_number_if(json_t *object, const char *key, uint64_t number, bool known);
/* 0 if there is no such integer. */
json_int_t json_number_at(const json_t *object, const char *key);
/* Sorts rows in place by a number or a truth, largest first, keeping the order of equals. Returns
 * `rows`. */
json_t *json_sort_descending(json_t *rows, const char *key);

/* 100 * part / whole as a JSON real; 0 if `whole` is. */
json_t *json_percent(double part, double whole);

/* The escape sequence if `out` is a terminal that wants colour, else "". */
const char *terminal_style(FILE *out, const char *sequence);
#define STYLE_BOLD "\033[1m"
#define STYLE_DIM "\033[2m"
#define STYLE_RED "\033[31m"
#define STYLE_PLAIN "\033[0m"

#endif

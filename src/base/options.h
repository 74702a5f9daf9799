/* Command-line options as tables, from which both parsing and help are made. */
#ifndef STINT_BASE_OPTIONS_H
#define STINT_BASE_OPTIONS_H

#include "base/error.h"

#include <stddef.h>

enum option_type {
    OPTION_FLAG,     /* bool */
    OPTION_TEXT,     /* const char * */
    OPTION_LIST,     /* struct option_list: the option may be repeated */
    OPTION_NUMBER,   /* unsigned */
    OPTION_DURATION, /* uint64_t, in nanoseconds */
};

struct option_list {
    const char **items; /* followed by NULL, unless empty */
    size_t count;
};

/* A table of these ends with a zeroed row. */
struct option_spec {
    const char *name; /* without the dashes */
    char letter;      /* or 0 */
    enum option_type type;
    void *value;          /* holds the default until the option is given */
    const char *argument; /* its name in the help; NULL for a flag */
    const char *help;     /* NULL for one that only stint itself gives, to an agent */
};

#define OPTIONS_MOST 96

struct option_tables {
    struct option_spec specs[OPTIONS_MOST];
    size_t count;
};

/* Copies the rows of `table`, which may be NULL. */
void options_add(struct option_tables *options, const struct option_spec *table);

/* Stores the options in argv[1...] and returns the index of the first operand, having moved the
 * operands to the end; or -1. With `operands_end_options`, as for a command to be run, the first
 * operand and all after it are left alone. */
int options_parse(const struct option_tables *options, int argc, char **argv,
                  bool operands_end_options, struct error *error);

/* Calls `take` with what a command line must say for `defaults` to become `options`, which has the
 * same rows over other values; `text` is NULL for a flag. This is how settings reach an agent. */
void options_each_changed(const struct option_tables *options, const struct option_tables *defaults,
                          void (*take)(void *context, const char *name, const char *text),
                          void *context);

#endif

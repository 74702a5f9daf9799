#include "base/options.h"

#include "base/duration.h"
#include "base/memory.h"

#include <assert.h>
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    FIRST_LONG_ONLY = 256, /* getopt's codes for options without a letter */
};

void options_add(struct option_tables *options, const struct option_spec *table)
{
    for (; table && table->name; table++) {
        assert(options->count < OPTIONS_MOST);
        options->specs[options->count++] = *table;
    }
}

static bool store_number(const char *text, unsigned *value, struct error *error)
{
    char *end;
    errno = 0;
    unsigned long number = strtoul(text, &end, 10);
    if (*text < '0' || *text > '9' || *end || errno || number > INT_MAX)
        return error_set(error, "'%s' is not a whole number from 0 to %d", text, INT_MAX);
    *value = (unsigned)number;
    return true;
}

static bool store(const struct option_spec *spec, const char *text, struct error *error)
{
    struct option_list *list = spec->value;
    switch (spec->type) {
    case OPTION_FLAG:
        *(bool *)spec->value = true;
        break;
    case OPTION_TEXT:
        *(const char **)spec->value = text;
        break;
    case OPTION_LIST:
        list->items = memory_resize(list->items, list->count + 2, sizeof *list->items);
        list->items[list->count++] = text;
        list->items[list->count] = NULL;
        break;
    case OPTION_NUMBER:
        return store_number(text, spec->value, error);
    case OPTION_DURATION:
        return duration_parse(text, spec->value, error);
    }
    return true;
}

/* The tables as getopt_long wants them. */
struct getopt_tables {
    const struct option_spec *specs[OPTIONS_MOST];
    struct option longs[OPTIONS_MOST + 1];
    char letters[2 * OPTIONS_MOST + 3];
    size_t count;
};

static void add_for_getopt(struct getopt_tables *tables, const struct option_spec *spec)
{
    size_t at = tables->count++;
    tables->specs[at] = spec;
    tables->longs[at].name = spec->name;
    tables->longs[at].has_arg = spec->type == OPTION_FLAG ? no_argument : required_argument;
    tables->longs[at].val = spec->letter ? spec->letter : FIRST_LONG_ONLY + (int)at;
    if (spec->letter) {
        char *end = strchr(tables->letters, '\0');
        end[0] = spec->letter;
        end[1] = spec->type == OPTION_FLAG ? '\0' : ':';
    }
}

static const struct option_spec *spec_of(const struct getopt_tables *tables, int code)
{
    for (size_t i = 0; i < tables->count; i++)
        if (tables->longs[i].val == code)
            return tables->specs[i];
    return NULL;
}

int options_parse(const struct option_tables *options, int argc, char **argv,
                  bool operands_end_options, struct error *error)
{
    struct getopt_tables tables;
    memset(&tables, 0, sizeof tables);
    memcpy(tables.letters, operands_end_options ? "+:" : ":", 2);
    for (size_t i = 0; i < options->count; i++)
        add_for_getopt(&tables, &options->specs[i]);

    for (int code; (code = getopt_long(argc, argv, tables.letters, tables.longs, NULL)) != -1;) {
        const struct option_spec *spec = spec_of(&tables, code);
        const struct option_spec *misused = spec ? NULL : spec_of(&tables, optopt);
        if (spec && store(spec, optarg, error))
            continue;
        if (spec)
            error_prefix(error, "--%s", spec->name);
        else if (misused)
            error_set(error, "--%s %s", misused->name,
                      code == ':' ? "needs a value" : "takes no value");
        else if (optopt)
            error_set(error, "unknown option '-%c'", optopt);
        else
            error_set(error, "unknown option '%s'", argv[optind - 1]);
        return -1;
    }
    return optind;
}

/* The value of an option that has one, as it would be typed. */
static struct label value_text(const struct option_spec *spec)
{
    struct label label = {""};
    if (spec->type == OPTION_NUMBER)
        snprintf(label.text, sizeof label.text, "%u", *(unsigned *)spec->value);
    else if (spec->type == OPTION_DURATION)
        snprintf(label.text, sizeof label.text, "%" PRIu64 "ns", *(uint64_t *)spec->value);
    return label;
}

void options_each_changed(const struct option_tables *options, const struct option_tables *defaults,
                          void (*take)(void *context, const char *name, const char *text),
                          void *context)
{
    for (size_t i = 0; i < options->count; i++) {
        const struct option_spec *spec = &options->specs[i];
        const struct option_list *list = spec->value;
        const char *const *text = spec->value;
        struct label number = value_text(spec);
        if (spec->type == OPTION_FLAG && *(bool *)spec->value)
            take(context, spec->name, NULL);
        else if (spec->type == OPTION_TEXT && *text != *(const char **)defaults->specs[i].value)
            take(context, spec->name, *text);
        else if (strcmp(number.text, value_text(&defaults->specs[i]).text) != 0)
            take(context, spec->name, number.text);
        for (size_t item = 0; spec->type == OPTION_LIST && item < list->count; item++)
            take(context, spec->name, list->items[item]);
    }
}

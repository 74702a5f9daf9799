#include "analysis/functions.h"
#include "cli/reading.h"
#include "cli/stacks_json.h"
#include "text/escape.h"
#include "wording/checks_text.h"

#include <inttypes.h>

static unsigned limit = 10;
static const char *only;

static const struct table {
    const char *name, *key, *title;
} tables[] = {
    {"function", "functions", "FUNCTION"},
    {"line", "lines", "LINE"},
    {"data", "data", "DATA"},
};

static void add_options(struct option_tables *options)
{
    static const struct option_spec table[] = {
        {"by", 0, OPTION_TEXT, &only, "WHAT",
         "only the table by function, line or data (default: all; in CSV, function)"},
        {"limit", 'n', OPTION_NUMBER, &limit, "ROWS",
         "of each table in text (default: 10); 0 is all"},
        {0},
    };
    options_add(options, table);
    reading_options_add(options);
}

static json_t *misses_json(const struct cache *cache, uint64_t misses, uint64_t last_misses)
{
    json_t *row = json_pack(
        "{so}", "percent",
        json_percent((double)misses, (double)cache_both(&cache->total, CACHE_READ_MISSES)));
    json_put_number(row, "misses", misses);
    json_put_number_if(row, "last_misses", last_misses, cache->shapes[CACHE_LAST].bytes);
    return row;
}

static json_t *counts_json(const struct cache *cache, const struct cache_code *code)
{
    static const char *const keys[CACHE_COUNTS] = {"reads",
                                                   "writes",
                                                   "read_misses",
                                                   "write_misses",
                                                   "last_read_misses",
                                                   "last_write_misses",
                                                   "instruction_misses"};
    const uint64_t accesses = cache_both(code, CACHE_READS);
    const uint64_t misses = cache_both(code, CACHE_READ_MISSES);
    json_t *row = misses_json(cache, misses, cache_both(code, CACHE_LAST_READ_MISSES));
    json_put_number(row, "accesses", accesses);
    json_object_set_new(row, "miss_percent", json_percent((double)misses, (double)accesses));
    for (int i = 0; i < CACHE_COUNTS; i++)
        json_put_number(row, keys[i], code->counts[i]);
    return row;
}

static json_t *code_json(const struct catalog *catalog, const struct cache *cache, bool by_line)
{
    const GPtrArray *list = by_line ? cache->lines : cache->functions;
    json_t *rows = json_array();
    for (guint i = 0; i < list->len; i++) {
        const struct cache_code *code = list->pdata[i];
        const struct frame *frame = catalog_leaf(catalog, code->stack);
        json_t *row = counts_json(cache, code);
        json_t *function = json_text(function_name(catalog, frame));
        json_object_set_new(row, "name",
                            by_line ? site_json(catalog, code->stack) : json_incref(function));
        json_object_set_new(row, "function", function);
        json_object_set_new(row, "module", json_text(function_module(catalog, frame)));
        if (by_line) {
            json_object_set_new(row, "file", json_text(catalog_string(catalog, frame->file)));
            json_put_number_if(row, "line", frame->line, frame->line);
        }
        json_array_append_new(rows, row);
    }
    return rows;
}

static json_t *data_json(const struct catalog *catalog, const struct cache *cache)
{
    static const char *const kinds[DATA_PLACES] = {"other", "variable", "heap", "stack"};
    json_t *rows = json_array();
    for (guint i = 0; i < cache->data->len; i++) {
        const struct cache_data *data = cache->data->pdata[i];
        g_autofree char *name = cache_data_text(catalog, data);
        json_t *row = misses_json(cache, data->misses, data->last_misses);
        json_object_set_new(row, "name", json_text(name));
        json_object_set_new(row, "kind", json_string(kinds[data->place]));
        json_object_set_new(row, "allocated_at", site_json(catalog, data->allocated_at));
        json_array_append_new(rows, row);
    }
    return rows;
}

static json_t *shapes_json(const struct cache *cache)
{
    static const char *const levels[CACHE_LEVELS] = {"instructions", "data", "last"};
    static const char *const origins[] = {"given", "found", "guessed"};
    json_t *shapes = json_pack("{ss}", "origin", origins[cache->origin]);
    for (int level = 0; level < CACHE_LEVELS; level++) {
        const struct cache_shape *shape = &cache->shapes[level];
        json_object_set_new(shapes, levels[level],
                            shape->bytes
                                ? json_pack("{sI sI sI}", "bytes", (json_int_t)shape->bytes, "ways",
                                            (json_int_t)shape->ways, "line_bytes",
                                            (json_int_t)shape->line_bytes)
                                : json_null());
    }
    return shapes;
}

static void print_table(const struct table *table, const json_t *result, const struct cache *cache,
                        enum output_format format)
{
    const bool is_data = strcmp(table->name, "data") == 0;
    const struct column columns[] = {
        {"misses", "MISSES", COLUMN_NUMBER},
        {"percent", "SHARE", COLUMN_PERCENT},
        {"last_misses", cache->shapes[CACHE_LAST].bytes ? "LAST LEVEL" : NULL, COLUMN_NUMBER},
        {"accesses", is_data ? NULL : "ACCESSES", COLUMN_NUMBER},
        {"miss_percent", is_data ? NULL : "MISS RATE", COLUMN_PERCENT},
        {"instruction_misses", is_data ? NULL : "FETCH MISSES", COLUMN_NUMBER},
        {"name", table->title, COLUMN_TEXT},
        {0},
    };
    const json_t *rows = json_object_get(result, table->key);
    if (format == FORMAT_CSV) {
        table_print_csv(stdout, columns, rows);
    } else if (json_array_size(rows)) {
        putchar('\n');
        table_print_text(stdout, columns, rows, limit, 2);
    }
}

static void print_summary(const struct reading *reading, const struct cache *cache)
{
    g_autofree char *shapes = cache_shapes_text(cache);
    const uint64_t accesses = cache_both(&cache->total, CACHE_READS);
    const uint64_t misses = cache_both(&cache->total, CACHE_READ_MISSES);
    reading_print_fate(reading);
    printf("Simulated: %s\n%" PRIu64 " accesses, %" PRIu64 " misses (%.1f%%)", shapes, accesses,
           misses, accesses ? 100.0 * (double)misses / (double)accesses : 0);
    if (cache->shapes[CACHE_LAST].bytes)
        printf(", %" PRIu64 " in the last level",
               cache_both(&cache->total, CACHE_LAST_READ_MISSES));
    putchar('\n');
}

static void print(const struct reading *reading, const struct cache *cache, const json_t *result,
                  const struct table *chosen)
{
    if (reading->format == FORMAT_JSON) {
        json_print(stdout, result);
    } else if (reading->format == FORMAT_CSV) {
        print_table(chosen ? chosen : tables, result, cache, FORMAT_CSV);
    } else {
        print_summary(reading, cache);
        for (const struct table *table = tables; table < tables + COUNT_OF(tables); table++)
            if (!chosen || table == chosen)
                print_table(table, result, cache, FORMAT_TEXT);
    }
}

static int run(char **operands)
{
    struct reading reading;
    struct error error;
    const struct table *chosen = NULL;
    for (size_t i = 0; only && i < COUNT_OF(tables); i++)
        chosen = g_ascii_strcasecmp(only, tables[i].name) == 0 ? &tables[i] : chosen;
    if (only && !chosen) {
        error_set(&error, "--by: '%s' is not one of function, line, data", only);
        return fail_usage(&error);
    }
    int status = reading_open(&reading, operands[0], EVENTS_CACHE);
    if (status)
        return status;
    const struct catalog *catalog = reading.trace->catalog;
    struct cache *cache = cache_new(&reading.pass);
    struct checked *checked = checked_new(&reading.pass);
    pass_run(&reading.pass);
    json_t *notices = json_array();
    json_auto_t *result = json_pack(
        "{so so so so so so}", "caches", shapes_json(cache), "total",
        counts_json(cache, &cache->total), "functions", code_json(catalog, cache, false), "lines",
        code_json(catalog, cache, true), "data", data_json(catalog, cache), "notices", notices);
    checked_add_notices(checked, EVENTS_CACHE, notices);
    json_put_number(result, "lost", reading.pass.lost);
    reading_put_fate(&reading, result);
    reading_put_unseen(&reading, result);
    print(&reading, cache, result, chosen);
    reading_say_notices(notices);
    checked_free(checked);
    cache_free(cache);
    return reading_close(&reading, EXIT_SUCCESS);
}

const struct command command_cache = {
    .name = "cache",
    .operands = "[FILE]",
    .summary = "Show misses in simulated caches, by function, line and data.",
    .details = "The program must have been built with `stint cc`, and recorded with -e +cache. The "
               "caches are the target's own, unless `record` was given --cache.",
    .examples = "stint cc gcc -O2 -o app app.c\n"
                "stint record -e +cache --cache arm926 -- ./app\n"
                "stint cache --by line",
    .rank = 73,
    .most_operands = 1,
    .add_options = add_options,
    .run = run,
};

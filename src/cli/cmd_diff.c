#include "analysis/comparison.h"
#include "base/duration.h"
#include "cli/reading.h"
#include "text/escape.h"

#include <math.h>

static bool shows_all;

static const struct {
    const char *key, *title, *subject;
} sections[MEASURES] = {
    [MEASURE_THREAD] = {"threads", "Threads, by their share of a CPU", "THREAD"},
    [MEASURE_FUNCTION] = {"functions", "Functions, by their own time", "FUNCTION"},
    [MEASURE_LOCK] = {"locks", "Locks, by the share of the time spent waiting for them", "LOCK"},
    [MEASURE_LATENCY] = {"latency", "Threads, by their mean wait for a CPU", "THREAD"},
};

static void add_options(struct option_tables *options)
{
    static const struct option_spec table[] = {
        {"all", 0, OPTION_FLAG, &shows_all, NULL, "in text, also list what is within the noise"},
        {0},
    };
    options_add(options, table);
    reading_options_add(options);
}

static json_t *value_json(enum measure measure, double value)
{
    return measure == MEASURE_LATENCY ? json_integer(llround(value)) : json_percent(value, 100);
}

static json_t *rows_of(const struct measures *before, const struct measures *after,
                       enum measure measure)
{
    g_autoptr(GArray) differences = measures_compare(before, after, measure);
    json_t *rows = differences ? json_array() : json_null();
    for (guint i = 0; differences && i < differences->len; i++) {
        const struct difference *one = &g_array_index(differences, struct difference, i);
        const char *direction = one->after > one->before ? "up" : "down";
        json_t *row = json_pack("{ss so so so so so ss}", "measure", sections[measure].key, "name",
                                json_text(one->name), "before", value_json(measure, one->before),
                                "after", value_json(measure, one->after), "change",
                                value_json(measure, one->after - one->before), "noise",
                                value_json(measure, one->noise), "verdict",
                                one->changed ? direction : "same");
        if (measure == MEASURE_LATENCY) {
            json_put_number(row, "before_p99_ns", one->before_p99_ns);
            json_put_number(row, "after_p99_ns", one->after_p99_ns);
        }
        json_array_append_new(rows, row);
    }
    return rows;
}

static void print_rows(FILE *out, enum output_format format, enum measure measure,
                       const json_t *rows)
{
    bool of_latency = measure == MEASURE_LATENCY;
    enum column_type type = of_latency ? COLUMN_DURATION : COLUMN_PERCENT;
    const struct column columns[] = {
        {"measure", NULL, COLUMN_TEXT},
        {"verdict", "", COLUMN_TEXT},
        {"before", "BEFORE", type},
        {"after", "AFTER", type},
        {"change", "CHANGE", type},
        {"noise", "NOISE", type},
        {"before_p99_ns", of_latency ? "P99 BEFORE" : NULL, COLUMN_DURATION},
        {"after_p99_ns", of_latency ? "P99 AFTER" : NULL, COLUMN_DURATION},
        {"name", sections[measure].subject, COLUMN_TEXT},
        {0},
    };
    if (format == FORMAT_CSV)
        table_print_csv(out, columns, rows);
    else
        table_print_text(out, columns, rows, 0, 2);
}

static void print_section(enum measure measure, const json_t *rows)
{
    json_auto_t *shown = json_array();
    size_t index;
    json_t *row;
    json_array_foreach (rows, index, row)
        if (shows_all || strcmp(json_string_value(json_object_get(row, "verdict")), "same") != 0)
            json_array_append(shown, row);
    printf("\n%s:", sections[measure].title);
    if (json_is_null(rows)) {
        printf(" not recorded alike in both, or mostly lost.\n");
    } else if (!json_array_size(rows)) {
        printf(" none to compare.\n");
    } else if (!json_array_size(shown)) {
        printf(" no change beyond the noise, among %zu.\n", json_array_size(rows));
    } else {
        putchar('\n');
        print_rows(stdout, FORMAT_TEXT, measure, shown);
    }
}

static void print_result(enum output_format format, const json_t *result)
{
    json_auto_t *all = json_array();
    if (format == FORMAT_JSON) {
        json_print(stdout, result);
        return;
    }
    if (format == FORMAT_TEXT)
        printf("Comparing %s before with %s after.\n",
               duration_label((uint64_t)json_number_at(result, "before_ns")).text,
               duration_label((uint64_t)json_number_at(result, "after_ns")).text);
    for (enum measure measure = 0; measure < MEASURES; measure++) {
        json_t *rows = json_object_get(result, sections[measure].key);
        json_array_extend(all, rows);
        if (format == FORMAT_TEXT)
            print_section(measure, rows);
    }
    if (format == FORMAT_CSV)
        print_rows(stdout, format, MEASURE_THREAD, all);
}

static int run(char **operands)
{
    struct reading readings[2];
    int status = reading_open(&readings[0], operands[0], 0);
    if (status)
        return status;
    status = reading_open(&readings[1], operands[1], 0);
    if (status)
        return reading_close(&readings[0], status);

    struct measures *before = measures_take(&readings[0].pass);
    struct measures *after = measures_take(&readings[1].pass);
    json_auto_t *result = json_object();
    json_put_number(result, "before_ns",
                    readings[0].selection.end_ns - readings[0].selection.begin_ns);
    json_put_number(result, "after_ns",
                    readings[1].selection.end_ns - readings[1].selection.begin_ns);
    for (enum measure measure = 0; measure < MEASURES; measure++)
        json_object_set_new(result, sections[measure].key, rows_of(before, after, measure));
    print_result(readings[0].format, result);
    measures_free(before);
    measures_free(after);
    return reading_close(&readings[1], reading_close(&readings[0], EXIT_SUCCESS));
}

const struct command command_diff = {
    .name = "diff",
    .operands = "BEFORE AFTER",
    .summary = "Show what changed between two traces, apart from noise.",
    .details = "Threads, functions and locks are matched by name, and every figure is a share or a "
               "mean, so the traces can differ in length. Filters apply to both.",
    .examples = "stint diff trace.stint.old trace.stint\n"
                "stint diff v1.stint v2.stint --process encoder --from 5s",
    .rank = 90,
    .least_operands = 2,
    .most_operands = 2,
    .add_options = add_options,
    .run = run,
};

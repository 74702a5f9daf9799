#include "analysis/comparison.h"
#include "base/duration.h"
#include "cli/reading.h"
#include "text/escape.h"
#include "trace/namesakes.h"

#include <math.h>

#define BYSTANDERS_SHOWN 3

static bool shows_all, checks;

static const struct section {
    const char *key, *title, *subject;
    enum column_type type;
    bool is_counted; /* for each second, or over a whole run */
} sections[MEASURES] = {
    [MEASURE_RUN] = {"run", "The whole run", "TIME", COLUMN_DURATION},
    [MEASURE_THREAD] = {"threads", "Threads, by their share of a CPU", "THREAD", COLUMN_PERCENT},
    [MEASURE_FUNCTION] = {"functions", "Functions, by their own time", "FUNCTION", COLUMN_PERCENT},
    [MEASURE_WAIT] = {"waits", "Waits, by their share of the time", "CALL < CALLER",
                      COLUMN_PERCENT},
    [MEASURE_BLOCKED] = {"blocked", "Threads, by the share of the time blocked, as on a disk",
                         "THREAD", COLUMN_PERCENT},
    [MEASURE_LOCK] = {"locks", "Locks, by the share of the time spent waiting for them", "LOCK",
                      COLUMN_PERCENT},
    [MEASURE_LATENCY] = {"latency", "Threads, by their mean wait for a CPU", "THREAD",
                         COLUMN_DURATION},
    [MEASURE_SYSCALL] = {"syscalls", "System calls", "SYSTEM CALL", COLUMN_NUMBER, true},
    [MEASURE_SYSCALL_TIME] = {"syscall_time", "System calls, by their share of the time",
                              "SYSTEM CALL", COLUMN_PERCENT},
    [MEASURE_CALL] = {"calls", "Calls", "FUNCTION", COLUMN_NUMBER, true},
    [MEASURE_CALL_TIME] = {"call_time", "Calls, by their own time", "FUNCTION", COLUMN_PERCENT},
    [MEASURE_HEAP] = {"heap", "The heap", "BYTES", COLUMN_BYTES},
    [MEASURE_ALLOCATION] = {"allocations", "Allocations", "FUNCTION", COLUMN_NUMBER, true},
    [MEASURE_ALLOCATED] = {"allocated_bytes", "Bytes allocated", "FUNCTION", COLUMN_BYTES, true},
};

static void add_options(struct option_tables *options)
{
    static const struct option_spec table[] = {
        {"all", 0, OPTION_FLAG, &shows_all, NULL,
         "in text, also list what is within the noise, and every bystander"},
        {"check", 0, OPTION_FLAG, &checks, NULL,
         "exit with 1 if the program got worse, or nothing could be compared"},
        {0},
    };
    options_add(options, table);
    reading_options_add(options);
}

static json_t *value_json(enum measure measure, double value)
{
    return sections[measure].type == COLUMN_PERCENT ? json_percent(value, 100)
                                                    : json_integer(llround(value));
}

static json_t *rows_of(const struct measures *before, const struct measures *after,
                       enum measure measure)
{
    g_autoptr(GArray) differences = measures_compare(before, after, measure);
    json_t *rows = differences ? json_array() : json_null();
    for (guint i = 0; differences && i < differences->len; i++) {
        const struct difference *one = &g_array_index(differences, struct difference, i);
        const char *direction = one->after > one->before ? "up" : "down";
        json_t *row =
            json_pack("{ss so so so so so ss sb sb}", "measure", sections[measure].key, "name",
                      json_text(one->name), "before", value_json(measure, one->before), "after",
                      value_json(measure, one->after), "change",
                      value_json(measure, one->after - one->before), "noise",
                      value_json(measure, one->noise), "verdict", one->changed ? direction : "same",
                      "traced", one->is_of_program, "regression", one->is_regression);
        if (measure == MEASURE_LATENCY) {
            json_put_number(row, "before_p99_ns", one->before_p99_ns);
            json_put_number(row, "after_p99_ns", one->after_p99_ns);
        }
        json_array_append_new(rows, row);
    }
    return rows;
}

static void print_rows(enum output_format format, enum measure measure, const json_t *rows)
{
    bool of_latency = measure == MEASURE_LATENCY;
    enum column_type type = sections[measure].type;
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
        {"regression", NULL, COLUMN_TEXT},
        {0},
    };
    if (format == FORMAT_CSV)
        table_print_csv(stdout, columns, rows);
    else
        table_print_text(stdout, columns, rows, 0, 2);
}

static bool is_true_at(const json_t *row, const char *key)
{
    return json_is_true(json_object_get(row, key));
}

/* The rows that text shows, with "worse" as the verdict of a regression. */
static json_t *shown_rows(const json_t *rows, size_t *bystanders)
{
    json_t *shown = json_array();
    size_t index;
    json_t *row;
    json_array_foreach (rows, index, row) {
        bool is_same = strcmp(json_string_value(json_object_get(row, "verdict")), "same") == 0;
        if (!shows_all &&
            (is_same || (!is_true_at(row, "traced") && ++*bystanders > BYSTANDERS_SHOWN)))
            continue;
        if (is_true_at(row, "regression"))
            json_object_set_new(row, "verdict", json_string("worse"));
        json_array_append(shown, row);
    }
    return shown;
}

static void print_section(enum measure measure, const json_t *result)
{
    const struct section *section = &sections[measure];
    const json_t *rows = json_object_get(result, section->key);
    size_t bystanders = 0;
    json_auto_t *shown = shown_rows(rows, &bystanders);
    if (json_is_array(rows) && !json_array_size(rows))
        return;
    printf("\n%s%s:", section->title,
           section->is_counted && !is_true_at(result, "whole_runs") ? ", each second" : "");
    if (json_is_null(rows)) {
        printf(" not recorded alike in both, or mostly lost.\n");
    } else if (!json_array_size(shown)) {
        printf(" no change beyond the noise, among %zu.\n", json_array_size(rows));
    } else {
        putchar('\n');
        print_rows(FORMAT_TEXT, measure, shown);
    }
    if (bystanders > BYSTANDERS_SHOWN)
        printf("  ... and %zu more of other programs\n", bystanders - BYSTANDERS_SHOWN);
}

static void print_result(enum output_format format, const json_t *result,
                         const struct measures *before, const struct measures *after)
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
        if (format == FORMAT_CSV)
            json_array_extend(all, json_object_get(result, sections[measure].key));
        else if (measures_have(before, measure) || measures_have(after, measure))
            print_section(measure, result);
    }
    if (format == FORMAT_CSV)
        print_rows(format, MEASURE_THREAD, all);
}

static int check(const json_t *result)
{
    size_t compared = 0;
    size_t regressions = 0;
    size_t index;
    const json_t *row;
    for (enum measure measure = 0; measure < MEASURES; measure++) {
        json_array_foreach (json_object_get(result, sections[measure].key), index, row) {
            compared += is_true_at(row, "traced");
            regressions += is_true_at(row, "regression");
        }
    }
    fflush(stdout);
    if (regressions)
        sayf("check failed: %zu figure%s got worse", regressions, regressions == 1 ? "" : "s");
    else if (!compared)
        sayf("check failed: the traces have nothing that can be compared");
    return regressions || !compared ? EXIT_FAILURE : EXIT_SUCCESS;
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

    namesakes_tell_apart(readings[0].trace->catalog, readings[1].trace->catalog);
    namesakes_tell_apart(readings[1].trace->catalog, readings[0].trace->catalog);
    struct measures *before = measures_take(&readings[0].pass);
    struct measures *after = measures_take(&readings[1].pass);
    json_auto_t *result =
        json_pack("{sb}", "whole_runs", measures_are_of_whole_runs(before, after));
    json_put_number(result, "before_ns",
                    readings[0].selection.end_ns - readings[0].selection.begin_ns);
    json_put_number(result, "after_ns",
                    readings[1].selection.end_ns - readings[1].selection.begin_ns);
    for (enum measure measure = 0; measure < MEASURES; measure++)
        json_object_set_new(result, sections[measure].key, rows_of(before, after, measure));
    print_result(readings[0].format, result, before, after);
    if (checks)
        status = reading_check_fate(&readings[1], check(result));
    measures_free(before);
    measures_free(after);
    return reading_close(&readings[1], reading_close(&readings[0], status));
}

const struct command command_diff = {
    .name = "diff",
    .operands = "BEFORE AFTER",
    .summary = "Show what changed between two traces, apart from noise.",
    .details = "It compares threads, functions, waits, locks, system calls, calls and the heap, as "
               "far as both traces have them, by name. Figures are shares, rates or means, so the "
               "traces can differ in length. If both are of a command that ran to its end, counts "
               "are totals, and the time that it took is compared too. Filters apply to both.",
    .examples = "stint diff trace.stint.old trace.stint\n"
                "stint diff v1.stint v2.stint --process encoder --from 5s\n"
                "stint diff --check baseline.stint trace.stint",
    .rank = 90,
    .least_operands = 2,
    .most_operands = 2,
    .add_options = add_options,
    .run = run,
};

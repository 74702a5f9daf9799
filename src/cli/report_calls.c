#include "cli/report_calls.h"

#include "analysis/functions.h"
#include "base/duration.h"
#include "text/escape.h"

static const struct column columns[] = {
    {"calls", "CALLS", COLUMN_NUMBER},
    {"self_ns", "SELF", COLUMN_DURATION},
    {"self_percent", "SELF%", COLUMN_PERCENT},
    {"total_ns", "TOTAL", COLUMN_DURATION},
    {"name", "FUNCTION", COLUMN_TEXT},
    {"module", "MODULE", COLUMN_TEXT},
    {0},
};

void report_calls_add(const struct calls *calls, json_t *report)
{
    const struct catalog *catalog = calls->catalog;
    if (!(catalog_classes(catalog) & EVENTS_CALLS))
        return;
    g_autoptr(GArray) functions = functions_of(calls_part(calls), BY_FUNCTION);
    json_t *rows = json_array();
    for (guint i = 0; i < functions->len; i++) {
        const struct function_cost *cost = &g_array_index(functions, struct function_cost, i);
        json_t *row = json_pack("{so so}", "name", json_text(function_name(catalog, cost->frame)),
                                "module", json_text(function_module(catalog, cost->frame)));
        json_put_number(row, "calls", cost->self.samples);
        json_put_number(row, "self_ns", cost->self.weight);
        json_put_number(row, "total_ns", cost->total.weight);
        json_object_set_new(row, "self_percent",
                            json_percent((double)cost->self.weight, (double)calls->total.weight));
        json_array_append_new(rows, row);
    }
    json_object_set_new(report, "calls", rows);
}

void report_calls_print(const struct calls *calls, const json_t *report, size_t limit)
{
    const json_t *rows = json_object_get(report, "calls");
    uint64_t depth = catalog_fact_number(calls->catalog, "call_depth");
    uint64_t least_ns = catalog_fact_number(calls->catalog, "call_least_ns");
    if (!rows)
        return;
    if (!json_array_size(rows)) {
        printf(
            "\nThere are no calls here; they need a program built with -finstrument-functions.\n");
        return;
    }
    printf("\n%llu call%s", (unsigned long long)calls->total.samples,
           calls->total.samples == 1 ? "" : "s");
    if (least_ns)
        printf(" of at least %s", duration_label(least_ns).text);
    if (depth)
        printf(" in the outer %llu levels", (unsigned long long)depth);
    printf(", for %s %s\n", duration_label(calls->total.weight).text,
           calls->is_cpu_time ? "on the CPU" : "with their waits, since the trace has no switches");
    table_print_text(stdout, columns, rows, limit, 0);
}

void report_calls_print_csv(const json_t *report)
{
    table_print_csv(stdout, columns, json_object_get(report, "calls"));
}

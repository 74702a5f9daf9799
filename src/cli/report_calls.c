#include "cli/report_calls.h"

#include "analysis/functions.h"
#include "base/duration.h"
#include "text/escape.h"
#include "text/labels.h"

static const struct column columns[] = {
    {"calls", "CALLS", COLUMN_NUMBER},
    {"self_ns", "SELF", COLUMN_DURATION},
    {"self_percent", "SELF%", COLUMN_PERCENT},
    {"total_ns", "TOTAL", COLUMN_DURATION},
    {"name", "FUNCTION", COLUMN_TEXT},
    {"module", "MODULE", COLUMN_TEXT},
    {"median_ns"},
    {"p99_ns"},
    {"worst_ns"},
    {"worst_begin_ns"},
    {"worst_tid"},
    {"worst_running_ns"},
    {"worst_ready_ns"},
    {"worst_waiting_ns"},
    {0},
};

static json_t *function_json(const struct catalog *catalog, const struct frame *frame)
{
    return json_pack("{so so}", "name", json_text(function_name(catalog, frame)), "module",
                     json_text(function_module(catalog, frame)));
}

static void put_times(json_t *row, const struct calls *calls, const struct frame *frame)
{
    static const struct call_times none;
    const struct call_times *found = calls_times_of(calls, frame), *times = found ? found : &none;
    const bool is_split = found && calls->is_cpu_time;
    const uint64_t worst_ns = times->durations.most;
    json_put_number_if(row, "median_ns", histogram_percentile(&times->durations, 0.5), found);
    json_put_number_if(row, "p99_ns", histogram_percentile(&times->durations, 0.99), found);
    json_put_number_if(row, "worst_ns", worst_ns, found);
    json_put_number_if(row, "worst_begin_ns", times->worst.begin_ns, found);
    json_put_number_if(row, "worst_tid", found ? (uint64_t)times->worst.thread->tid : 0, found);
    json_put_number_if(row, "worst_running_ns", times->worst.running_ns, is_split);
    json_put_number_if(row, "worst_ready_ns", times->worst.ready_ns, is_split);
    json_put_number_if(row, "worst_waiting_ns",
                       worst_ns - times->worst.running_ns - times->worst.ready_ns, is_split);
}

static json_t *untraced_json(const struct calls *calls)
{
    json_t *rows = json_array();
    for (guint i = 0; i < calls->untraced->len; i++) {
        const struct untraced_function *function =
            &g_array_index(calls->untraced, struct untraced_function, i);
        json_t *row = function_json(calls->catalog, function->frame);
        json_object_set_new(row, "reason", json_string(patch_refusal_text(function->refusal)));
        json_array_append_new(rows, row);
    }
    return rows;
}

void report_calls_add(const struct calls *calls, json_t *report)
{
    const struct catalog *catalog = calls->catalog;
    if (!(catalog_classes(catalog) & EVENTS_CALLS))
        return;
    g_autoptr(GArray) functions = functions_of(calls_part(calls), BY_FUNCTION);
    json_t *rows = json_array();
    for (guint i = 0; i < functions->len; i++) {
        const struct function_cost *cost = &g_array_index(functions, struct function_cost, i);
        json_t *row = function_json(catalog, cost->frame);
        json_put_number(row, "calls", cost->self.samples);
        json_put_number(row, "self_ns", cost->self.weight);
        json_put_number(row, "total_ns", cost->total.weight);
        json_object_set_new(row, "self_percent",
                            json_percent((double)cost->self.weight, (double)calls->total.weight));
        put_times(row, calls, cost->frame);
        json_array_append_new(rows, row);
    }
    json_object_set_new(report, "calls", rows);
    json_put_number(report, "traced_functions", calls->patched_count);
    json_object_set_new(report, "untraced_functions", untraced_json(calls));
}

static void print_times(const struct calls *calls, const json_t *rows, uint64_t begin_ns,
                        size_t limit)
{
    const struct column times[] = {
        {"median_ns", "MEDIAN", COLUMN_DURATION},
        {"p99_ns", "P99", COLUMN_DURATION},
        {"worst_ns", "WORST", COLUMN_DURATION},
        {"worst_running_ns", calls->is_cpu_time ? "RUNNING" : NULL, COLUMN_DURATION},
        {"worst_ready_ns", calls->is_cpu_time ? "READY" : NULL, COLUMN_DURATION},
        {"worst_waiting_ns", calls->is_cpu_time ? "WAITING" : NULL, COLUMN_DURATION},
        {"at", "AT", COLUMN_TEXT},
        {"worst_tid", "TID", COLUMN_NUMBER},
        {"name", "FUNCTION", COLUMN_TEXT},
        {0},
    };
    json_auto_t *sorted = json_sort_descending(json_deep_copy(rows), "worst_ns");
    size_t index;
    json_t *row;
    json_array_foreach (sorted, index, row) {
        const uint64_t at_ns = (uint64_t)json_number_at(row, "worst_begin_ns");
        if (at_ns >= begin_ns && json_is_integer(json_object_get(row, "worst_ns")))
            json_object_set_new(row, "at",
                                json_sprintf("%.6f s", (double)(at_ns - begin_ns) / 1e9));
    }
    printf("\nFrom entry to return, and each function's worst call\n");
    table_print_text(stdout, times, sorted, limit, 0);
}

static void print_untraced(const json_t *report, size_t limit)
{
    static const struct column reasons[] = {
        {"reason", "REASON", COLUMN_TEXT},
        {"module", "MODULE", COLUMN_TEXT},
        {"name", "FUNCTION", COLUMN_TEXT},
        {0},
    };
    const json_t *rows = json_object_get(report, "untraced_functions");
    if (!json_array_size(rows))
        return;
    printf("\n%zu of %zu functions could not be traced; their time counts as their callers'\n",
           json_array_size(rows),
           json_array_size(rows) + (size_t)json_number_at(report, "traced_functions"));
    table_print_text(stdout, reasons, rows, limit, 0);
}

void report_calls_print(const struct calls *calls, const json_t *report, uint64_t begin_ns,
                        size_t limit)
{
    const json_t *rows = json_object_get(report, "calls");
    uint64_t depth = catalog_fact_number(calls->catalog, "call_depth");
    uint64_t least_ns = catalog_fact_number(calls->catalog, "call_least_ns");
    if (!rows)
        return;
    if (!json_array_size(rows)) {
        puts(calls->patched_count
                 ? "\nNone of the traced functions was called here."
                 : "\nThere are no calls here; they need a program's symbols, in its file or in "
                   "--debug-dir when recording.");
        print_untraced(report, limit);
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
    print_times(calls, rows, begin_ns, limit);
    print_untraced(report, limit);
}

void report_calls_print_csv(const json_t *report)
{
    table_print_csv(stdout, columns, json_object_get(report, "calls"));
}

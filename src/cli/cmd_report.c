#include "base/duration.h"
#include "cli/report_calls.h"
#include "cli/report_functions.h"
#include "cli/report_threads.h"
#include "text/escape.h"
#include "text/printer.h"

#include <string.h>

#define LEAST_BRANCH_PERCENT 0.5
/* A thread with less of the samples than this gets no table of its own in text. */
#define SLIGHT_THREAD_ONE_IN 200

static unsigned limit = 20;
static const char *by, *tree;
static bool wall, kernel_waits;

static void add_options(struct option_tables *options)
{
    static const struct option_spec table[] = {
        {"limit", 'n', OPTION_NUMBER, &limit, "ROWS",
         "of each table in text (default: 20); 0 is all"},
        {"by", 0, OPTION_TEXT, &by, "WHAT",
         "one table: thread (the default in CSV), process, program, irq, stack, function, line, "
         "module or "
         "call"},
        {"tree", 0, OPTION_TEXT, &tree, "WHICH",
         "callees, from each entry down; or callers, from each hot function up"},
        {"wall", 0, OPTION_FLAG, &wall, NULL, "count the time off the CPU too, where it was spent"},
        {"kernel-waits", 0, OPTION_FLAG, &kernel_waits, NULL,
         "with --wall, follow each wait into the kernel"},
        {0},
    };
    options_add(options, table);
    reading_options_add(options);
}

/* What the options ask for. */
struct request {
    bool one_table; /* of the profile */
    enum grouping grouping;
    enum tree_direction direction;
    const struct usage_table *usage_table; /* or one of these */
    bool calls_alone;
};

static const char *const grouping_names[] = {"function", "line", "module", NULL};
static const char *const grouping_keys[] = {"functions", "lines", "modules"};

static bool parse_request(struct request *request, struct error *error)
{
    enum output_format format;
    *request = (struct request){false, BY_FUNCTION, TREE_CALLEES};
    for (enum grouping grouping = 0; by && grouping_names[grouping]; grouping++)
        if (strcmp(by, grouping_names[grouping]) == 0)
            *request = (struct request){true, grouping, TREE_CALLEES};
    for (const struct usage_table *table = usage_tables; by && table->name; table++)
        if (strcmp(by, table->name) == 0)
            request->usage_table = table;
    request->calls_alone = by && strcmp(by, "call") == 0;
    if (by && !request->one_table && !request->usage_table && !request->calls_alone)
        return error_set(error,
                         "--by: '%s' is not one of thread, process, program, irq, stack, function, "
                         "line, module, call",
                         by);
    if (tree && strcmp(tree, "callers") == 0)
        request->direction = TREE_CALLERS;
    else if (tree && strcmp(tree, "callees") != 0)
        return error_set(error, "--tree: '%s' is not one of callees, callers", tree);
    if (!format_parse(&format, error))
        return false;
    if (tree && (by || format == FORMAT_CSV))
        return error_set(error, "--tree goes with neither --by nor --format csv");
    if (!by && format == FORMAT_CSV)
        request->usage_table = usage_tables;
    return true;
}

struct report {
    struct reading reading;
    struct request request;
    struct profile *profile;
    struct calls *calls;
    json_t *json;
    struct idmap threads; /* by the address of their rows */
};

/* A row takes a kilobyte, so those that text would not show are not made. */
static size_t rows_wanted(const struct report *report)
{
    return report->reading.format == FORMAT_TEXT ? limit : 0;
}

static bool extend_thread(void *context, const struct thread *thread, json_t *row)
{
    struct report *report = context;
    struct profile_part part = profile_part(report->profile, thread);
    json_put_number(row, "samples", part.total.samples);
    idmap_put(&report->threads, (uintptr_t)row, (void *)thread);
    return part.count;
}

static struct profile_part part_of_row(const struct report *report, const json_t *row)
{
    return profile_part(report->profile, idmap_get(&report->threads, (uintptr_t)row));
}

static void add_profile(struct report *report)
{
    const struct profile *profile = report->profile;
    enum grouping grouping = report->request.grouping;
    struct profile_part all = profile_part(profile, NULL);
    report_profile_facts(profile, report->json);
    json_object_set_new(report->json, "functions",
                        report_function_rows(profile, all, BY_FUNCTION, rows_wanted(report)));
    if (grouping != BY_FUNCTION)
        json_object_set_new(report->json, grouping_keys[grouping],
                            report_function_rows(profile, all, grouping, rows_wanted(report)));
    if (tree)
        json_object_set_new(report->json, "tree",
                            report_tree_rows(profile, report->request.direction,
                                             rows_wanted(report) ? LEAST_BRANCH_PERCENT : 0));
    json_object_set_new(report->json, "unnamed_modules", report_unnamed_rows(profile));
}

static void print_profile_heading(const struct report *report)
{
    const struct profile *profile = report->profile;
    double cut_percent = json_real_value(json_object_get(report->json, "cut_percent"));
    unsigned long long samples = profile->total.samples;
    if (wall)
        printf("%s of threads' time, on and off the CPU",
               duration_label(profile->total.weight).text);
    else if (profile->counter == COUNTER_TIME)
        printf("%llu sample%s, for %s on the CPU", samples, samples == 1 ? "" : "s",
               duration_label(profile->total.weight).text);
    else
        printf("%llu sample%s, for %llu %s", samples, samples == 1 ? "" : "s",
               (unsigned long long)profile->total.weight, counter_name(profile->counter));
    if (strcmp(catalog_fact(profile->catalog, "samples_kernel"), "0") == 0)
        printf(" (none in the kernel, which needs root)");
    if (cut_percent > 0)
        printf("; %.1f%% in stacks that lack their outer frames, under [cut]", cut_percent);
    printf("\n");
}

/* With one thread, the table of all would say the same again. */
static void print_each_thread(const struct report *report)
{
    const json_t *threads = json_object_get(report->json, "threads");
    g_autoptr(GPtrArray) sampled = g_ptr_array_new();
    size_t shown = (limit + 3) / 4;
    uint64_t least_weight = limit ? report->profile->total.weight / SLIGHT_THREAD_ONE_IN : 0;
    size_t index;
    json_t *row;
    json_array_foreach (threads, index, row)
        if (!json_is_null(row) && part_of_row(report, row).total.weight > least_weight)
            g_ptr_array_add(sampled, row);
    for (guint i = 0; sampled->len > 1 && i < sampled->len && (!limit || i < shown); i++) {
        row = sampled->pdata[i];
        g_autofree char *name = escape_line(json_string_value(json_object_get(row, "name")));
        json_auto_t *functions =
            report_function_rows(report->profile, part_of_row(report, row), BY_FUNCTION, shown);
        printf("\nIn %s (%lld):\n", name, json_number_at(row, "tid"));
        report_functions_print(report->profile, functions, BY_FUNCTION, shown, 2);
    }
}

/* Each thread's functions are made as it is printed: thousands of threads have 100 MB of them. */
static void print_as_json(const struct report *report)
{
    json_auto_t *threads = json_incref(json_object_get(report->json, "threads"));
    struct printer out = {stdout};
    size_t index;
    json_t *row;
    json_object_del(report->json, "threads");
    json_list_begin(&out, report->json, "threads");
    json_array_foreach (threads, index, row) {
        json_object_set_new(
            row, "functions",
            report_function_rows(report->profile, part_of_row(report, row), BY_FUNCTION, 0));
        json_list_next(&out, index);
        print_json(&out, row);
        json_object_clear(row);
    }
    json_list_end(&out);
}

static void print_as_text(const struct report *report)
{
    const struct request *request = &report->request;
    bool alone = tree || request->one_table;
    if (!alone) {
        report_threads_print(&report->reading, report->json, limit);
        report_calls_print(report->calls, report->json, report->reading.trace->begin_ns, limit);
    }
    if (!report->profile->entries->len) {
        if (catalog_classes(report->profile->catalog) & EVENTS_STACKS)
            printf("%sThere are no samples here; -F takes them more often.\n", alone ? "" : "\n");
        return;
    }
    if (!alone)
        putchar('\n');
    print_profile_heading(report);
    if (tree)
        report_tree_print(json_object_get(report->json, "tree"), request->direction);
    else
        report_functions_print(report->profile,
                               json_object_get(report->json, grouping_keys[request->grouping]),
                               request->grouping, limit, 0);
    if (!alone)
        print_each_thread(report);
    report_unnamed_print(json_object_get(report->json, "unnamed_modules"), (limit + 3) / 4);
}

static void print(const struct report *report)
{
    enum grouping grouping = report->request.grouping;
    const struct usage_table *table = report->request.usage_table;
    bool is_csv = report->reading.format == FORMAT_CSV;
    if (report->reading.format == FORMAT_JSON)
        print_as_json(report);
    else if (table && is_csv)
        table_print_csv(stdout, table->columns, json_object_get(report->json, table->key));
    else if (table)
        table_print_text(stdout, table->columns, json_object_get(report->json, table->key), limit,
                         0);
    else if (report->request.calls_alone && is_csv)
        report_calls_print_csv(report->json);
    else if (report->request.calls_alone)
        report_calls_print(report->calls, report->json, report->reading.trace->begin_ns, limit);
    else if (is_csv)
        report_functions_print_csv(
            report->profile, json_object_get(report->json, grouping_keys[grouping]), grouping);
    else
        print_as_text(report);
}

static int run(char **operands)
{
    struct report report = {0};
    struct reading *reading = &report.reading;
    struct error error;
    if (!parse_request(&report.request, &error))
        return fail_usage(&error);
    bool needs_stacks = wall || tree || report.request.one_table;
    int status = reading_open(reading, operands[0],
                              needs_stacks                 ? EVENTS_STACKS
                              : report.request.calls_alone ? EVENTS_CALLS
                                                           : 0);
    if (status)
        return status;
    if (wall && !(catalog_classes(reading->trace->catalog) & EVENTS_SWITCHES)) {
        error_set(&error, "--wall needs switches, and %s has none; record it with -e +switches",
                  reading->path);
        return reading_close(reading, fail(&error));
    }
    struct usage *usage = usage_new(&reading->pass);
    report.profile = profile_new(&reading->pass, wall ? PROFILE_WALL : PROFILE_CPU);
    report.profile->waits_in_user_code = !kernel_waits;
    report.calls = calls_new(&reading->pass);
    pass_run(&reading->pass);
    report.json = report_threads_json(reading, usage, limit, extend_thread, &report);
    add_profile(&report);
    report_calls_add(report.calls, report.json);
    print(&report);
    json_decref(report.json);
    idmap_free(&report.threads, NULL);
    profile_free(report.profile);
    calls_free(report.calls);
    usage_free(usage);
    return reading_close(reading, status);
}

const struct command command_report = {
    .name = "report",
    .operands = "[FILE]",
    .summary = "Show where the time went: threads, processes and functions.",
    .details = "READY is the time that a thread wanted a CPU and did not have one; MEDIAN, P99 and "
               "WORST are of its single waits. %CPU is of one CPU. A PROGRAM is all the processes "
               "of one name. A function's SELF is the share of "
               "samples in its own code, and TOTAL adds what it calls.",
    .examples = "stint report\n"
                "stint report --process encoder --from 2s --format json\n"
                "stint report --by line --called-by encode_frame\n"
                "stint report --wall --tree callees --thread encoder",
    .rank = 40,
    .most_operands = 1,
    .add_options = add_options,
    .run = run,
};

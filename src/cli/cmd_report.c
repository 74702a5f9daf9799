#include "cli/report_threads.h"

static unsigned limit = 20;
static const char *by = "thread";

static void add_options(struct option_tables *options)
{
    static const struct option_spec table[] = {
        {"limit", 'n', OPTION_NUMBER, &limit, "ROWS",
         "of each table in text (default: 20); 0 is all"},
        {"by", 0, OPTION_TEXT, &by, "WHAT",
         "the rows of CSV: thread (the default), process or irq"},
        {0},
    };
    options_add(options, table);
    reading_options_add(options);
}

static bool extend_thread(void *context, const struct thread *thread, json_t *row)
{
    (void)context;
    (void)thread;
    (void)row;
    return false;
}

static int run(char **operands)
{
    struct reading reading;
    struct error error;
    int status = reading_open(&reading, operands[0], 0);
    if (status)
        return status;
    struct usage *usage = usage_new(&reading.pass);
    pass_run(&reading.pass);
    json_auto_t *report = report_threads_json(&reading, usage, extend_thread, NULL);
    if (reading.format == FORMAT_JSON) {
        json_print(stdout, report);
    } else if (reading.format == FORMAT_TEXT) {
        report_threads_print(&reading, report, limit);
    } else if (!report_threads_print_csv(report, by)) {
        error_set(&error, "--by: '%s' is not one of thread, process, irq", by);
        status = fail_usage(&error);
    }
    usage_free(usage);
    return reading_close(&reading, status);
}

const struct command command_report = {
    .name = "report",
    .operands = "[FILE]",
    .summary = "Show where the time went: threads, processes and functions.",
    .details = "READY is the time that a thread wanted a CPU and did not have one; MEDIAN, P99 and "
               "WORST are of its single waits. %CPU is of one CPU.",
    .examples = "stint report\n"
                "stint report --process encoder --from 2s --format json",
    .rank = 40,
    .most_operands = 1,
    .add_options = add_options,
    .run = run,
};

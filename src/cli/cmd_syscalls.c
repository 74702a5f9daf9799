#include "analysis/syscall_names.h"
#include "analysis/syscalls.h"
#include "base/duration.h"
#include "cli/reading.h"
#include "text/escape.h"
#include "text/printer.h"

static bool lists;
static uint64_t least_ns;

struct syscall_listing {
    const struct reading *reading;
    struct escaped_names names;
    uint64_t count;
    struct printer out;
};

static void add_options(struct option_tables *options)
{
    static const struct option_spec table[] = {
        {"list", 'l', OPTION_FLAG, &lists, NULL, "each call as it returns, instead of the totals"},
        {"longer-than", 0, OPTION_DURATION, &least_ns, "TIME",
         "list only calls that took this long"},
        {0},
    };
    options_add(options, table);
    reading_options_add(options);
}

static void print_call_text(struct syscall_listing *listing, const struct syscall *call,
                            const char *name)
{
    struct printer *out = &listing->out;
    print_fixed(out, (int64_t)(call->begin_ns - listing->reading->trace->begin_ns) / 1000, 6, 12);
    print_fixed(out, call->thread->tid, 0, 8);
    print_spaces(out, 2);
    print_text(out, name);
    print_spaces(out, MAX(17 - line_width(name), 1));
    print_text(out, call->total->name);
    print_spaces(out, 20 - (int)strlen(call->total->name));
    if (call->timed)
        print_fixed(out, (int64_t)(call->end_ns - call->begin_ns) / 100, 1, 12);
    print_spaces(out, call->timed ? 2 : 14);
    print_number(out, call->result);
    const char *error =
        syscall_failed(call->result)
            ? syscall_error_name(catalog_fact(listing->reading->trace->catalog, "machine"),
                                 call->result)
            : NULL;
    if (error) {
        print_char(out, ' ');
        print_text(out, error);
    }
    print_char(out, '\n');
}

static void print_call(void *context, const struct syscall *call)
{
    static const char *const json[] = {
        "\n{\"time_ns\":", ",\"tid\":", ",\"thread\":", ",\"name\":\"", "\",\"duration_ns\":",
        ",\"result\":",    "}"};
    static const char *const csv[] = {"", ",", ",", ",", ",", ",", "\n"};
    struct syscall_listing *listing = context;
    struct printer *out = &listing->out;
    enum output_format format = listing->reading->format;
    const char *const *before = format == FORMAT_JSON ? json : csv;
    const char *name = escaped_name(&listing->names, call->thread->index, call->thread->name);
    if (call->end_ns - call->begin_ns < least_ns)
        return;
    if (format == FORMAT_TEXT) {
        print_call_text(listing, call, name);
        return;
    }
    if (format == FORMAT_JSON && listing->count++)
        print_char(out, ',');
    print_text(out, *before++);
    print_number(out, (int64_t)call->begin_ns);
    print_text(out, *before++);
    print_number(out, call->thread->tid);
    print_text(out, *before++);
    print_text(out, name);
    print_text(out, *before++);
    print_text(out, call->total->name);
    print_text(out, *before++);
    if (call->timed)
        print_number(out, (int64_t)(call->end_ns - call->begin_ns));
    else if (format == FORMAT_JSON)
        print_text(out, "null");
    print_text(out, *before++);
    print_number(out, call->result);
    print_text(out, *before);
}

static void list_calls(struct reading *reading, struct syscalls *syscalls)
{
    static const char *const heads[] = {
        [FORMAT_TEXT] =
            "    TIME (s)     TID  THREAD           CALL                   TOOK (us)  RESULT\n",
        [FORMAT_JSON] = "{\"calls\":[",
        [FORMAT_CSV] = "time_ns,tid,thread,name,duration_ns,result\n",
    };
    static char *(*const escapes[])(const char *) = {
        [FORMAT_TEXT] = escape_line, [FORMAT_JSON] = escape_json, [FORMAT_CSV] = escape_csv};
    g_autofree struct syscall_listing *listing = g_new0(struct syscall_listing, 1);
    listing->reading = reading;
    listing->names.escape = escapes[reading->format];
    listing->out.stream = stdout;
    syscalls->take = print_call;
    syscalls->context = listing;
    reading_will_list(reading);
    print_text(&listing->out, heads[reading->format]);
    pass_run(&reading->pass);
    print_text(&listing->out, reading->format == FORMAT_JSON ? "\n]}\n" : "");
    printer_flush(&listing->out);
    escaped_names_free(&listing->names);
}

static void print_totals(const struct reading *reading, const struct syscalls *syscalls)
{
    static const struct column columns[] = {
        {"name", "CALL", COLUMN_TEXT},
        {"calls", "CALLS", COLUMN_NUMBER},
        {"errors", "ERRORS", COLUMN_NUMBER},
        {"time_ns", "TIME", COLUMN_DURATION},
        {"percent", "SHARE", COLUMN_PERCENT},
        {"median_ns", "MEDIAN", COLUMN_DURATION},
        {"p99_ns", "P99", COLUMN_DURATION},
        {"worst_ns", "WORST", COLUMN_DURATION},
        {0},
    };
    json_t *rows = json_array();
    json_auto_t *result =
        json_pack("{sI so}", "lost", (json_int_t)reading->pass.lost, "syscalls", rows);
    uint64_t all_ns = 0;
    for (guint i = 0; i < syscalls->totals->len; i++)
        all_ns += ((struct syscall_total *)syscalls->totals->pdata[i])->durations.sum;
    for (guint i = 0; i < syscalls->totals->len; i++) {
        const struct syscall_total *total = syscalls->totals->pdata[i];
        const struct histogram *durations = &total->durations;
        json_t *row = json_pack("{ss}", "name", total->name);
        json_put_number(row, "calls", total->calls);
        json_put_number(row, "errors", total->errors);
        json_put_number(row, "time_ns", durations->sum);
        json_object_set_new(row, "percent", json_percent((double)durations->sum, (double)all_ns));
        json_put_number_if(row, "median_ns", histogram_percentile(durations, 0.5),
                           durations->count);
        json_put_number_if(row, "p99_ns", histogram_percentile(durations, 0.99), durations->count);
        json_put_number_if(row, "worst_ns", durations->most, durations->count);
        json_array_append_new(rows, row);
    }
    json_sort_descending(rows, "time_ns");
    if (reading->format == FORMAT_JSON)
        json_print(stdout, result);
    else if (reading->format == FORMAT_CSV)
        table_print_csv(stdout, columns, rows);
    else
        table_print_text(stdout, columns, rows, 0, 0);
}

static int run(char **operands)
{
    struct reading reading;
    int status = reading_open(&reading, operands[0], EVENTS_SYSCALLS);
    if (status)
        return status;
    struct syscalls *syscalls = syscalls_new(&reading.pass);
    if (lists || least_ns) {
        list_calls(&reading, syscalls);
    } else {
        pass_run(&reading.pass);
        print_totals(&reading, syscalls);
    }
    syscalls_free(syscalls);
    return reading_close(&reading, EXIT_SUCCESS);
}

const struct command command_syscalls = {
    .name = "syscalls",
    .operands = "[FILE]",
    .summary = "Sum or list system calls, with their times and results.",
    .details = "The trace must have been recorded with -e +syscalls. A call's time runs from its "
               "entry to its return, sleep included.",
    .examples = "stint record -e +syscalls -- sqlite3 test.db vacuum\n"
                "stint syscalls\n"
                "stint syscalls --thread encoder --longer-than 5ms",
    .rank = 75,
    .most_operands = 1,
    .add_options = add_options,
    .run = run,
};

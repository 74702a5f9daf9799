#include "cli/reading.h"

#include "analysis/unseen.h"
#include "base/duration.h"
#include "base/file.h"
#include "cli/status.h"
#include "format/area.h"
#include "format/chunk.h"
#include "format/classes.h"
#include "resolve/open.h"
#include "text/escape.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static struct filter filter;
static struct resolve_options naming;
static struct option_list debug_dirs;
static const char *format_name = "text";

/* What goes into a pipe is likely to come out on the terminal. */
static bool result_may_reach_terminal(void)
{
    struct stat out;
    return isatty(STDOUT_FILENO) || fstat(STDOUT_FILENO, &out) != 0 || S_ISFIFO(out.st_mode) ||
           S_ISSOCK(out.st_mode);
}

static void show_progress(const char *purpose, double share)
{
    if (share >= 1 && result_may_reach_terminal())
        status_clear();
    else
        status_show_progress(purpose, share);
}

void reading_will_list(struct reading *reading)
{
    if (result_may_reach_terminal())
        reading->selection.progress = NULL;
}

void naming_options_add(struct option_tables *options)
{
    static const struct option_spec table[] = {
        {"sysroot", 0, OPTION_TEXT, &naming.sysroot, "DIR", "a copy of the target's root folder"},
        {"debug-dir", 0, OPTION_LIST, &debug_dirs, "DIR",
         "where else to look for programs and debug files; may be repeated"},
        {"kernel-symbols", 0, OPTION_TEXT, &naming.kernel_symbols, "FILE",
         "the target's System.map or vmlinux"},
        {0},
    };
    options_add(options, table);
}

struct resolve_options naming_options(void)
{
    naming.debug_dirs = debug_dirs.items;
    naming.notice = say;
    naming.progress = show_progress;
    return naming;
}

void filter_options_add(struct option_tables *options)
{
    static const struct option_spec table[] = {
        {"thread", 0, OPTION_LIST, &filter.threads, "TID|NAME",
         "only this thread; may be repeated, and a name may have * and ?"},
        {"process", 0, OPTION_LIST, &filter.processes, "PID|NAME", "only this process, likewise"},
        {"from", 0, OPTION_DURATION, &filter.from_ns, "TIME", "start this long into the trace"},
        {"to", 0, OPTION_DURATION, &filter.to_ns, "TIME", "end this long into the trace"},
        {"called-by", 0, OPTION_TEXT, &filter.called_by, "FUNCTION",
         "only stacks that pass through this function"},
        {0},
    };
    options_add(options, table);
    naming_options_add(options);
}

void format_option_add(struct option_tables *options)
{
    static const struct option_spec table[] = {
        {"format", 0, OPTION_TEXT, &format_name, "FORMAT", "text (the default), json or csv"},
        {0},
    };
    options_add(options, table);
}

bool format_parse(enum output_format *format, struct error *error)
{
    static const char *const names[] = {
        [FORMAT_TEXT] = "text", [FORMAT_JSON] = "json", [FORMAT_CSV] = "csv"};
    for (*format = 0; *format < COUNT_OF(names); ++*format)
        if (g_ascii_strcasecmp(format_name, names[*format]) == 0)
            return true;
    return error_set(error, "--format: '%s' is not one of text, json, csv", format_name);
}

void reading_options_add(struct option_tables *options)
{
    format_option_add(options);
    filter_options_add(options);
}

bool reading_check_classes(const struct reading *reading, unsigned needed, struct error *error)
{
    unsigned recorded = catalog_classes(reading->trace->catalog);
    unsigned first = needed & (0 - needed);
    return !needed || (recorded & needed) ||
           error_set(error, "%s has no %s events%s%s; record it with -e +%s", reading->path,
                     classes_text(first).text, recorded ? ", only " : "",
                     recorded ? classes_text(recorded).text : "", classes_text(first).text);
}

int reading_open(struct reading *reading, const char *path, unsigned needed)
{
    struct error error;
    struct resolve_options options = naming_options();
    *reading = (struct reading){.path = path ? path : "trace.stint"};
    if (!format_parse(&reading->format, &error))
        return fail_usage(&error);
    status_is_due(); /* starts its clock */
    reading->trace = trace_open(reading->path, &options, &error);
    if (!reading->trace || !reading_check_classes(reading, needed, &error) ||
        !selection_init(&reading->selection, reading->trace, &filter, &error)) {
        selection_free(&reading->selection);
        trace_close(reading->trace);
        return fail(&error);
    }
    reading->selection.progress = show_progress;
    pass_init(&reading->pass, &reading->selection);
    return 0;
}

bool reading_is_from(const struct reading *reading, const char *path)
{
    struct stat in;
    struct stat other;
    return stat(reading->path, &in) == 0 && stat(path, &other) == 0 && in.st_dev == other.st_dev &&
           in.st_ino == other.st_ino;
}

static bool holds_trace(const char *path)
{
    char start[sizeof PREAMBLE_MAGIC];
    return g_file_test(path, G_FILE_TEST_IS_REGULAR) &&
           file_read_text(path, start, sizeof start) > 0 && strcmp(start, PREAMBLE_MAGIC) == 0;
}

bool reading_check_output(const struct reading *reading, const char *output, struct error *error)
{
    if (reading_is_from(reading, output))
        return error_set(error, "-o %s would overwrite the trace itself", output);
    return strcmp(output, "-") == 0 || !holds_trace(output) ||
           error_set(error, "-o %s would overwrite another trace", output);
}

static const char *fatal_signal_of(const struct reading *reading)
{
    const char *name = catalog_fact(reading->trace->catalog, "fatal_signal");
    return *name ? name : NULL;
}

void reading_print_fate(const struct reading *reading)
{
    if (!fatal_signal_of(reading))
        return;
    g_autofree char *name = escape_line(fatal_signal_of(reading));
    printf("The program died of %s.\n", name);
}

void reading_put_fate(const struct reading *reading, json_t *result)
{
    const char *name = fatal_signal_of(reading);
    json_object_set_new(result, "fatal_signal", name ? json_text(name) : json_null());
}

int reading_check_fate(const struct reading *reading, int status)
{
    if (!fatal_signal_of(reading))
        return status;
    fflush(stdout);
    sayf("check failed: the program died of %s", fatal_signal_of(reading));
    return EXIT_FAILURE;
}

void reading_put_unseen(const struct reading *reading, json_t *result)
{
    g_autoptr(GArray) unseen = unseen_programs(&reading->selection);
    json_t *rows = json_array();
    for (guint i = 0; i < unseen->len; i++) {
        const struct unseen_program *program = &g_array_index(unseen, struct unseen_program, i);
        json_array_append_new(rows, json_pack("{so so}", "name", json_text(program->name), "reason",
                                              json_text(program->reason)));
    }
    json_object_set_new(result, "unseen", rows);
}

void reading_say_notices(const json_t *notices)
{
    fflush(stdout);
    for (size_t i = 0; i < json_array_size(notices); i++)
        say(json_string_value(json_array_get(notices, i)));
}

static void say_unseen(const struct reading *reading)
{
    g_autoptr(GArray) unseen = unseen_programs(&reading->selection);
    for (guint i = 0; i < unseen->len; i++) {
        const struct unseen_program *program = &g_array_index(unseen, struct unseen_program, i);
        sayf(UNSEEN_NOTICE, program->name, program->reason);
    }
}

int reading_close(struct reading *reading, int status)
{
    const struct trace *trace = reading->trace;
    fflush(stdout);
    status_clear();
    say_unseen(reading);
    if (trace->damaged_bytes)
        sayf("%s is damaged: %" PRIu64
             " bytes are unreadable, and what they held counts as unknown",
             reading->path, trace->damaged_bytes);
    else if (reading->pass.lost)
        sayf("%s: at least %" PRIu64 " events were lost (%s); the gaps count as unknown",
             reading->path, reading->pass.lost,
             classes_text(reading->pass.lost_classes & catalog_classes(trace->catalog)).text);
    if (trace->cut)
        sayf("%s was cut short after %s: the recording was not finished", reading->path,
             duration_label(trace->end_ns - trace->begin_ns).text);
    if (!status && trace->damaged_bytes)
        status = EXIT_FAILURE;
    pass_free(&reading->pass);
    selection_free(&reading->selection);
    trace_close(reading->trace);
    return status;
}

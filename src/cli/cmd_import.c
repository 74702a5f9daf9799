#include "base/duration.h"
#include "base/trace_file.h"
#include "cli/command.h"
#include "cli/status.h"
#include "import/import.h"
#include "import/unpack.h"

#include <fcntl.h>
#include <glib.h>
#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *output = "trace.stint";

static void add_options(struct option_tables *options)
{
    static const struct option_spec table[] = {
        {"output", 'o', OPTION_TEXT, &output, "FILE", "the trace (default: trace.stint)"},
        {0},
    };
    options_add(options, table);
}

static int input_fd;
static uint64_t input_bytes; /* 0 if that is not known */

static void show_progress(uint64_t bytes)
{
    if (input_bytes && bytes <= input_bytes) /* more comes out of a file that is packed */
        status_show_progress("importing", (double)bytes / (double)input_bytes);
    else if (status_is_due())
        status_show("importing: %s", size_label(bytes).text);
}

/* A pipe such as trace_pipe has no end but Ctrl-C, so that makes the next read find one. */
static void end_input(int number)
{
    (void)number;
    dup2(open("/dev/null", O_RDONLY), input_fd);
}

static bool convert(FILE *input, int trace, struct import_summary *summary, struct error *error)
{
    struct unpacking *unpacking = unpacking_begin(input, error);
    if (!unpacking)
        return false;
    bool imported =
        import_text(unpacking_text(unpacking), trace, output, show_progress, summary, error);
    return unpacking_end(unpacking, summary->events, error) && imported;
}

static bool import(FILE *input, const char *name, struct import_summary *summary,
                   struct error *error)
{
    struct staged_file file;
    if (!staged_file_open(&file, output, 0600, error))
        return false;
    struct stat status = {0};
    input_fd = fileno(input);
    if (fstat(input_fd, &status) == 0 && S_ISDIR(status.st_mode)) {
        staged_file_discard(&file);
        return error_set(error, "%s is a folder; if it is a CTF trace, stint only exports those",
                         name);
    }
    if (S_ISREG(status.st_mode))
        input_bytes = (uint64_t)status.st_size;
    else
        signal(SIGINT, end_input);
    if (convert(input, fileno(file.stream), summary, error) || error_prefix(error, "%s", name))
        return trace_file_commit(&file, error);
    staged_file_discard(&file);
    return false;
}

static int run(char **operands)
{
    struct error error;
    struct import_summary summary;
    bool is_stdin = strcmp(operands[0], "-") == 0;
    FILE *input = is_stdin ? stdin : fopen(operands[0], "re");
    if (!input) {
        error_set_errno(&error, "cannot open %s", operands[0]);
        return fail(&error);
    }
    bool imported = import(input, is_stdin ? "standard input" : operands[0], &summary, &error);
    fclose(input);
    if (!imported)
        return fail(&error);
    if (summary.skipped)
        sayf("skipped %" PRIu64 " line%s; the first is line %" PRIu64 ": %s", summary.skipped,
             summary.skipped == 1 ? "" : "s", summary.first_skipped_line, summary.first_skipped);
    if (summary.other_samples)
        sayf("%" PRIu64 " samples are of other events than the first, and count only as marks",
             summary.other_samples);
    sayf("wrote %s: %" PRIu64 " events", output, summary.events);
    return EXIT_SUCCESS;
}

const struct command command_import = {
    .name = "import",
    .operands = "INPUT",
    .summary = "Make a trace from what ftrace, trace-cmd, systrace or perf recorded.",
    .details = "INPUT is their text, a perf.data or a trace.dat, and may be compressed; - is "
               "standard input. Events that stint has no use for become "
               "marks. Lines that are not events are counted, and the first is shown.",
    .examples = "stint import serial.log -o board.stint\n"
                "stint import perf.data",
    .rank = 110,
    .least_operands = 1,
    .most_operands = 1,
    .add_options = add_options,
    .run = run,
};

#include "base/trace_file.h"
#include "cli/reading.h"
#include "resolve/refine.h"

#include <unistd.h>

static const char *output;

static void add_options(struct option_tables *options)
{
    static const struct option_spec table[] = {
        {"output", 'o', OPTION_TEXT, &output, "FILE",
         "the resolved trace; it may be the input, and another is kept as FILE.old"},
        {0},
    };
    options_add(options, table);
    naming_options_add(options);
}

static bool copy_trace(const struct trace *trace, FILE *out, struct error *error)
{
    uint8_t bytes[64 * 1024];
    ssize_t size;
    for (off_t offset = 0; (size = pread(trace->fd, bytes, sizeof bytes, offset)) > 0;
         offset += size)
        fwrite(bytes, 1, (size_t)size, out);
    return size == 0 || error_set_errno(error, "cannot read the trace");
}

/* Opening does this only if it is told where to look, but files may have been installed since. */
static bool refine(struct reading *reading, struct error *error)
{
    const struct resolve_options options = naming_options();
    if (options.sysroot || options.debug_dirs || options.kernel_symbols)
        return true;
    pass_free(&reading->pass);
    selection_free(&reading->selection);
    reading->trace = trace_refine(reading->trace, &options, error);
    if (!reading->trace ||
        !selection_init(&reading->selection, reading->trace, &(struct filter){0}, error))
        return false;
    pass_init(&reading->pass, &reading->selection);
    return true;
}

static int run(char **operands)
{
    struct error error;
    struct staged_file file;
    if (!output) {
        error_set(&error, "resolve needs -o FILE");
        return fail_usage(&error);
    }
    struct reading reading;
    int status = reading_open(&reading, operands[0], 0);
    if (status)
        return status;
    if (!refine(&reading, &error))
        return fail(&error);
    if (!staged_file_open(&file, output, 0600, &error) ||
        !copy_trace(reading.trace, file.stream, &error) ||
        !(reading_is_from(&reading, output) ? staged_file_commit : trace_file_commit)(&file,
                                                                                      &error)) {
        staged_file_discard(&file);
        status = fail(&error);
    }
    return reading_close(&reading, status);
}

const struct command command_resolve = {
    .name = "resolve",
    .operands = "FILE",
    .summary = "Put the names into a trace that was copied from a board.",
    .details = "The result is compressed and indexed, and opens on a machine that has none of the "
               "target's programs. Run again with a better --sysroot or --debug-dir, it names what "
               "was left without names and finishes stacks that were cut.",
    .examples = "stint resolve board.stint --sysroot rootfs -o named.stint",
    .rank = 120,
    .least_operands = 1,
    .most_operands = 1,
    .add_options = add_options,
    .run = run,
};

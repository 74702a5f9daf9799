#include "base/file.h"
#include "cli/reading.h"
#include "cli/status.h"
#include "export/export.h"

#include <unistd.h>

static const char *format;
static const char *output = "-";
static const char *profile;
static const char *device;

static void add_options(struct option_tables *options)
{
    static const struct option_spec table[] = {
        {"format", 0, OPTION_TEXT, &format, "FORMAT",
         "perfetto, chrome, paje, ctf or tables for the timeline; callgrind, pprof or folded for a "
         "profile"},
        {"output", 'o', OPTION_TEXT, &output, "OUT",
         "a file, or for ctf and tables a folder (default: standard output)"},
        {"profile", 0, OPTION_TEXT, &profile, "KIND",
         "cpu, wall, contention, calls, cache, heap, heap-peak or heap-unfreed (default: calls, "
         "cache or heap if "
         "recorded, else cpu)"},
        {"device", 0, OPTION_TEXT, &device, "NAME",
         "for tables and ctf (default: the target's host name)"},
        {0},
    };
    options_add(options, table);
    filter_options_add(options);
}

static const struct exporter *choose_exporter(struct error *error)
{
    g_autoptr(GString) known = g_string_new(NULL);
    for (const struct exporter *const *each = exporters; *each; each++) {
        if (format && g_ascii_strcasecmp(format, (*each)->name) == 0)
            return *each;
        g_string_append_printf(known, "%s%s", known->len ? ", " : "", (*each)->name);
    }
    error_set(error, "--format must be one of %s", known->str);
    return NULL;
}

static const struct weights_type *weights_type_named(const char *name)
{
    for (const struct weights_type *type = weights_types; type->name; type++)
        if (strcmp(name, type->name) == 0)
            return type;
    return NULL;
}

static bool check_options(const struct exporter *exporter, struct error *error)
{
    bool to_stdout = strcmp(output, "-") == 0;
    if (to_stdout && exporter->files)
        return error_set(error, "%s is a folder, so it needs -o FOLDER", exporter->name);
    if (to_stdout && exporter->is_binary && isatty(STDOUT_FILENO))
        return error_set(error, "%s is not text, so it needs -o FILE or a pipe", exporter->name);
    if (profile && !exporter->is_profile)
        return error_set(error, "--profile is for callgrind, pprof and folded");
    return !profile || weights_type_named(profile) ||
           error_set(error,
                     "--profile: '%s' is not one of cpu, wall, contention, calls, cache, heap, "
                     "heap-peak, "
                     "heap-unfreed",
                     profile);
}

/* What was recorded beyond the default is what the user came for. */
static const struct weights_type *choose_weights(const struct catalog *catalog)
{
    for (const struct weights_type *type = weights_types; !profile && type->name; type++)
        if (type->needs & catalog_classes(catalog) & (EVENTS_CALLS | EVENTS_CACHE | EVENTS_HEAP))
            return type;
    return weights_type_named(profile ? profile : "cpu");
}

static bool write_file(const struct exporter *exporter, struct export_job *job, struct error *error)
{
    struct staged_file file;
    if (!staged_file_open(&file, output, 0666, error))
        return false;
    g_autofree struct printer *out = g_new0(struct printer, 1);
    out->stream = file.stream;
    job->out = out;
    exporter->write(job);
    printer_flush(out);
    return staged_file_commit(&file, error);
}

static bool write_folder(const struct exporter *exporter, struct export_job *job,
                         struct error *error)
{
    job->folder = folder_open(output, exporter->files, error);
    if (!job->folder)
        return false;
    exporter->write(job);
    return folder_close(job->folder, error);
}

static bool export(const struct exporter *exporter, struct reading *reading, struct error *error)
{
    struct export_job job = {
        .pass = &reading->pass, .catalog = reading->trace->catalog, .device = device};
    g_autoptr(GArray) entries = NULL;
    g_autoptr(GArray) more = NULL;
    if (!device)
        job.device =
            *catalog_fact(job.catalog, "host") ? catalog_fact(job.catalog, "host") : reading->path;
    if (!reading_check_output(reading, output, error))
        return false;
    reading->pass.purpose = "exporting";
    if (strcmp(output, "-") != 0)
        reading->selection.progress = status_show_progress;
    else if (!exporter->is_profile)
        reading_will_list(reading);
    if (exporter->is_profile) {
        const struct weights_type *type = choose_weights(job.catalog);
        if (!reading_check_classes(reading, type->needs, error))
            return false;
        job.weights = type->collect(job.pass);
        entries = job.weights.entries;
        more = job.weights.more;
    }
    return (exporter->files ? write_folder : write_file)(exporter, &job, error);
}

static int run(char **operands)
{
    struct error error;
    struct reading reading;
    const struct exporter *exporter = choose_exporter(&error);
    if (!exporter || !check_options(exporter, &error))
        return fail_usage(&error);
    int status = reading_open(&reading, operands[0], 0);
    if (status)
        return status;
    return reading_close(&reading,
                         export(exporter, &reading, &error) ? EXIT_SUCCESS : fail(&error));
}

const struct command command_export = {
    .name = "export",
    .operands = "[FILE]",
    .summary = "Write a trace for Perfetto, KCachegrind, ViTE, pprof, Trace Compass or a database.",
    .examples = "stint export --format perfetto -o trace.pftrace\n"
                "stint export --format callgrind -o callgrind.out && kcachegrind callgrind.out\n"
                "stint export --format folded --profile wall | flamegraph.pl > wall.svg\n"
                "stint export cam7.stint --format tables --device cam7 -o fleet/cam7",
    .rank = 100,
    .most_operands = 1,
    .add_options = add_options,
    .run = run,
};

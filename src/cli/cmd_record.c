#include "base/clock.h"
#include "base/duration.h"
#include "base/trace_file.h"
#include "cli/recording.h"
#include "cli/remote.h"
#include "cli/status.h"
#include "symbols/trace_lists.h"

#include <inttypes.h>
#include <unistd.h>

static struct record_settings settings;

static void add_options(struct option_tables *options)
{
    recording_options_add(options, &settings);
    flight_options_add(options, &settings);
}

static bool show_status(struct recording *recording)
{
    const uint64_t *begin_ns = recording->context;
    struct capture_status status = capture_status(recording->capture);
    status_show("recording: %" PRIu64 " s, %" PRIu64 " events, %s, %" PRIu64
                " lost; Ctrl-C ends it",
                (clock_now_ns() - *begin_ns) / NS_PER_S, status.counts.events,
                size_label(status.bytes).text, status.counts.lost);
    return true;
}

static int run(char **operands)
{
    struct error error;
    struct error close_error;
    struct resolve_options options;
    struct capture_status status;
    const struct route *route = recording_choose(&settings, operands, &options, &error);
    if (route && file_is_stdout(settings.output) && isatty(STDOUT_FILENO)) {
        route = NULL;
        error_set(&error, "-o %s would write the trace to the terminal", settings.output);
    }
    if (!route)
        return fail_usage(&error);

    const struct program_places places = {!remote_chosen(), options.sysroot, options.debug_dirs};
    if (!trace_lists_find(&settings, &places, say, &error))
        return fail(&error);

    uint64_t begin_ns = clock_now_ns();
    struct recording recording = {
        &settings,    capture_to_file(settings.output, &options, settings.detach),
        show_status,  &begin_ns,
        EXIT_SUCCESS, false};
    bool recorded = route->run(&recording, &error);
    status_show("naming the stacks...");
    bool saved = capture_close(recording.capture, recording.finished, &status, &close_error);
    status_clear();
    /* A command that could not be run leaves no END, unlike one that exits with such a status. */
    bool never_ran =
        !status.counts.finished && (recording.status == 126 || recording.status == 127);
    if (never_ran || (!status.counts.events && !(recorded && saved)))
        trace_file_undo();
    else if (!saved)
        trace_file_set_aside(&close_error);
    else
        trace_file_keep();
    if (!recorded || !saved) {
        fail(saved ? &error : &close_error);
        return recording.status && !recorded ? recording.status : EXIT_FAILURE;
    }
    if (status.bytes && !never_ran)
        sayf("wrote %s: %" PRIu64 " events, %s, %" PRIu64 " lost", settings.output,
             status.counts.events, size_label(status.bytes).text, status.counts.lost);
    return recording.status;
}

const struct command command_record = {
    .name = "record",
    .operands = "[-- COMMAND...]",
    .summary = "Record a command, a running process or a whole system.",
    .details =
        "Switches cover every CPU where privilege allows; stacks, locks and the heap cover "
        "the named program and its children. With neither a command nor -p, the whole system "
        "is recorded. Ctrl-C finishes the trace, and a trace that was already there is kept "
        "as FILE.old. The exit status is the command's.",
    .examples = "stint record -- make -j2\n"
                "stint record -p encoder -d 10s -o encoder.stint\n"
                "stint record -a -d 5s --ssh root@board",
    .rank = 10,
    .runs_command = true,
    .add_options = add_options,
    .run = run,
};

#include "base/clock.h"
#include "base/duration.h"
#include "base/trace_file.h"
#include "cli/command.h"
#include "recorder/output/destination.h"
#include "recorder/recorder.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct record_settings settings;

static void add_options(struct option_tables *options)
{
    settings = record_defaults;
    record_options_add(options, &settings);
    flight_options_add(options, &settings);
}

/* Once a second, since a board's console is slow and printing to it shows in the trace. */
static void show_status(void *context, struct recorder *recorder)
{
    uint64_t *shown_s = context;
    uint64_t seconds = (recorder->now_ns - recorder->begin_ns) / NS_PER_S;
    if (seconds == *shown_s || tcgetpgrp(STDERR_FILENO) != getpgrp())
        return;
    *shown_s = seconds;
    fprintf(stderr, "recording: %" PRIu64 " s, %" PRIu64 " records, %s, %" PRIu64 " lost  \r",
            seconds, recorder->stream.records, size_label(recorder->stream.bytes).text,
            recorder->lost);
    fflush(stderr);
}

static int run(char **operands)
{
    struct error error;
    struct destination destination;
    struct recorder recorder;
    uint64_t shown_s = 0;
    if (!record_settings_finish(&settings, operands, &error))
        return fail_usage(&error);
    /* Whoever reads a stream finds the notices in it. */
    bool streaming = strcmp(settings.output, "-") == 0;
    recorder_init(&recorder, &settings, destination_open(&destination, settings.output));
    if (!streaming) {
        recorder.notice = say;
        recorder.progress = show_status;
        recorder.context = &shown_s;
    }
    bool recorded = recorder_open(&recorder, &error) && recorder_run(&recorder, &error) &&
                    destination_close(&destination, &error);
    if (recorded)
        trace_file_keep();
    else if (recorder.failure_status != EXIT_FAILURE) /* the command could not be run */
        trace_file_undo();
    else
        trace_file_set_aside(&error);
    if (!recorded)
        say(error.text);
    else if (!streaming)
        sayf("wrote %s: %" PRIu64 " records, %s, %" PRIu64 " lost", settings.output,
             recorder.stream.records, size_label(destination.bytes).text, recorder.lost);
    int status = recorded ? recorder_exit_status(&recorder) : recorder.failure_status;
    recorder_free(&recorder);
    return status;
}

const struct command command_record = {
    .name = "record",
    .operands = "[-- COMMAND...]",
    .summary = "Record a command, a running process or the whole board.",
    .details = "Copy the file to a host, where every stint command reads it.",
    .examples = "stint-agent -a -d 10s -o /tmp/trace.stint\n"
                "stint-agent -o - -- ./encoder | nc host 7000",
    .runs_command = true,
    .add_options = add_options,
    .run = run,
};

/* Recording this machine, with the recorder in this process. */
#include "cli/recording.h"
#include "recorder/recorder.h"

static bool write_to_capture(void *capture, const uint8_t *bytes, size_t size, struct error *error)
{
    return capture_write(capture, bytes, size, error);
}

static void tick(void *context, struct recorder *recorder)
{
    struct recording *recording = context;
    if (!recording->tick(recording))
        recorder->stop_ns = 0;
}

static bool run(struct recording *recording, struct error *error)
{
    struct recorder recorder;
    recorder_init(&recorder, recording->settings,
                  (struct output){recording->capture, write_to_capture});
    recorder.progress = tick;
    recorder.context = recording;
    bool recorded = recorder_open(&recorder, error) && recorder_run(&recorder, error);
    recording->status = recorded ? recorder_exit_status(&recorder) : recorder.failure_status;
    recorder_free(&recorder);
    /* Resolving the rest can take a while. Signals so far were for the recorder; a new one ends it.
     */
    sigprocmask(SIG_SETMASK, &recorder.original_signals, NULL);
    signal(SIGINT, SIG_DFL);
    signal(SIGTERM, SIG_DFL);
    return recorded;
}

const struct route route_local = {.run = run};

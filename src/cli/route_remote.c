/* Recording a Linux board, with the recorder in an agent there. */
#include "cli/recording.h"
#include "cli/remote.h"
#include "format/block.h"
#include "recorder/preload/library.h"

#include <string.h>

static void add_option(void *arguments, const char *name, const char *text)
{
    if (strcmp(name, "output") != 0)
        g_ptr_array_add(arguments,
                        g_strdup_printf("--%s%s%s", name, text ? "=" : "", text ? text : ""));
}

static GPtrArray *agent_arguments(struct record_settings settings)
{
    GPtrArray *arguments = g_ptr_array_new_with_free_func(g_free);
    struct record_settings defaults = record_defaults;
    struct option_tables asked = {0};
    struct option_tables unchanged = {0};
    g_ptr_array_add(arguments, g_strdup("record"));
    g_ptr_array_add(arguments, g_strdup("--output=-"));
    record_options_add(&asked, &settings);
    flight_options_add(&asked, &settings);
    record_options_add(&unchanged, &defaults);
    flight_options_add(&unchanged, &defaults);
    options_each_changed(&asked, &unchanged, add_option, arguments);
    g_ptr_array_add(arguments, g_strdup("--"));
    for (char **word = settings.command; word && *word; word++)
        g_ptr_array_add(arguments, g_strdup(*word));
    g_ptr_array_add(arguments, NULL);
    return arguments;
}

static bool take_trace(void *context, const uint8_t *bytes, size_t size, struct error *error)
{
    return capture_write(((struct recording *)context)->capture, bytes, size, error);
}

static bool tick(void *context)
{
    struct recording *recording = context;
    return recording->tick(recording);
}

static bool run(struct recording *recording, struct error *error)
{
    g_autoptr(GPtrArray) arguments = agent_arguments(*recording->settings);
    struct remote_job job = {
        .arguments = (const char *const *)arguments->pdata,
        .runs_command = recording->settings->command != NULL,
        .library = recording->settings->command && recording->settings->classes & EVENTS_PRELOADED
                       ? preload_library_name(recording->settings->classes)
                       : NULL,
        .take_trace = take_trace,
        .tick = tick,
        .context = recording,
    };
    bool ran = remote_run(&job, error);
    recording->status = job.status;
    return ran;
}

static void prepare(struct resolve_options *options)
{
    options->fetch = remote_fetch;
}

const struct route route_remote = {remote_options, remote_chosen, prepare, run};

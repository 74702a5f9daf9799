#include "recorder/settings.h"

#include "format/classes.h"
#include "recorder/source.h"
#include "recorder/stacks/sampling.h"

#include <stdio.h>
#include <string.h>

enum {
    DEFAULT_CLASSES = EVENTS_SWITCHES | EVENTS_WAKEUPS | EVENTS_IRQS | EVENTS_STACKS | EVENTS_WAITS,
    MOST_BUFFER_KB = 1 << 20,
};

struct record_settings record_settings = {.output = "trace.stint", .source = "auto"};

static const struct option_spec shared_options[] = {
    {"pid", 'p', OPTION_TEXT, &record_settings.process, "PID|NAME", "record a running process"},
    {"all", 'a', OPTION_FLAG, &record_settings.all, NULL, "record the whole system"},
    {"duration", 'd', OPTION_DURATION, &record_settings.duration_ns, "TIME",
     "stop after this long; a COMMAND is then sent SIGTERM"},
    {"output", 'o', OPTION_TEXT, &record_settings.output, "FILE",
     "the trace (default: trace.stint); - is standard output"},
    {"events", 'e', OPTION_TEXT, &record_settings.event_list, "LIST",
     "of switches,wakeups,irqs,stacks,waits (the default) and locks,heap,calls,syscalls; "
     "+heap adds to the default, -irqs takes from it"},
    {"source", 0, OPTION_TEXT, &record_settings.source, "NAME",
     "where switches come from: auto, bpf, ftrace, perf, poll or mem"},
    {"buffer", 0, OPTION_NUMBER, &record_settings.buffer_kb, "KB",
     "the size of the kernel's ring on each CPU, and of the preload library's pool"},
    {0},
};

void record_options_add(struct option_tables *options)
{
    options_add(options, shared_options);
    for (const struct source *const *source = sources_by_rank(); *source; source++)
        options_add(options, (*source)->options);
}

static bool parse_classes(struct record_settings *settings, const char *list, struct error *error)
{
    static const char separators[] = ", ";
    list += strspn(list, separators);
    settings->classes = *list == '+' || *list == '-' ? DEFAULT_CLASSES : 0;
    while (*list) {
        bool removes = *list == '-';
        list += removes || *list == '+';
        size_t length = strcspn(list, separators);
        unsigned named = class_named(list, length);
        if (!named)
            return error_set(error, "-e: no events are called '%.*s'; there are %s", (int)length,
                             list, classes_text(EVENTS_ALL).text);
        settings->classes = removes ? settings->classes & ~named : settings->classes | named;
        settings->named_classes |= named;
        list += length + strspn(list + length, separators);
    }
    settings->named_classes &= settings->classes;
    /* Wakeups and interrupts come with the switches, and the waits with the locks. */
    if (settings->classes & (EVENTS_WAKEUPS | EVENTS_IRQS))
        settings->classes |= EVENTS_SWITCHES;
    if (settings->classes & EVENTS_LOCKS)
        settings->classes |= EVENTS_WAITS;
    return settings->classes || error_set(error, "-e leaves nothing to record");
}

static bool check_source(const char *name, struct error *error)
{
    char known[128] = "auto";
    bool found = strcmp(name, known) == 0;
    for (const struct source *const *source = sources_by_rank(); *source; source++) {
        size_t used = strlen(known);
        if (!((*source)->provides & EVENTS_SWITCHES))
            continue;
        found = found || strcmp(name, (*source)->name) == 0;
        snprintf(known + used, sizeof known - used, ", %s", (*source)->name);
    }
    return found || error_set(error, "--source: '%s' is not one of %s", name, known);
}

bool record_settings_finish(char **operands, struct error *error)
{
    struct record_settings *settings = &record_settings;
    settings->command = *operands ? operands : NULL;
    settings->classes = DEFAULT_CLASSES;
    if (settings->command && settings->process)
        return error_set(error, "give either a command or -p, not both");
    if (!settings->command && !settings->process)
        settings->all = true;
    if (settings->buffer_kb > MOST_BUFFER_KB)
        return error_set(error, "--buffer: the most is %d", MOST_BUFFER_KB);
    return check_source(settings->source, error) &&
           (!settings->event_list || parse_classes(settings, settings->event_list, error)) &&
           sampling_settings_finish(settings, error);
}

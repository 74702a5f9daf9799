#include "recorder/doctor.h"

#include "linux/cpus.h"
#include "recorder/recorder.h"
#include "recorder/switches/poll/abilities.h"
#include "recorder/traps/kernel_calls.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>

struct findings {
    struct buffer *text;
    const char *label; /* of the line before, which is not repeated */
    const char *source;
    bool exact, polled, reads_memory, samples_by_perf;
    struct poll_abilities abilities;
};

static void add(struct findings *findings, const char *label, const char *format, ...)
    PRINTF_LIKE(3);

static void add(struct findings *findings, const char *label, const char *format, ...)
{
    char line[768];
    va_list arguments;
    int used = snprintf(line, sizeof line, "%-12s", strcmp(label, findings->label) ? label : "");
    va_start(arguments, format);
    vsnprintf(line + used, sizeof line - (size_t)used, format, arguments);
    va_end(arguments);
    buffer_append(findings->text, line, strlen(line));
    buffer_append(findings->text, "\n", 1);
    findings->label = label;
}

static bool has_fact(const struct recorder *recorder, const char *fact)
{
    const char *facts = (const char *)recorder->facts.bytes;
    for (size_t at = 0; at < recorder->facts.size; at += strlen(facts + at) + 1)
        if (strcmp(facts + at, fact) == 0)
            return true;
    return false;
}

static bool exists(const char *path)
{
    return access(path, F_OK) == 0;
}

static bool discard(void *self, const uint8_t *bytes, size_t size, struct error *error)
{
    (void)self, (void)bytes, (void)size, (void)error;
    return true;
}

static void describe_system(struct findings *findings)
{
    struct utsname system;
    struct cpu_list online;
    cpus_online(&online);
    int cpus = cpu_list_end(&online);
    uname(&system);
    add(findings, "system", "%s %s on %s, %d CPU%s, %s", system.sysname, system.release,
        system.machine, cpus, cpus == 1 ? "" : "s", geteuid() ? "without root" : "as root");
}

static void describe_switches(struct findings *findings)
{
    if (!findings->polled) {
        add(findings, "switches", "from %s: exact, %s", findings->source,
            findings->exact ? "every switch on every CPU" : "for the recorded program's threads");
        return;
    }
    const struct poll_abilities *abilities = &findings->abilities;
    struct poll_outlook outlook = poll_outlook(abilities, findings->reads_memory);
    add(findings, "switches", "from %s: %s", findings->source, outlook.method);
    add(findings, "accuracy", "%s", outlook.result);
}

static void describe_class(struct findings *findings, const struct recorder *recorder,
                           const char *label, enum event_class class, const char *how)
{
    const char *refusal = recorder_refusal(recorder, class);
    if (recorder->claimed & class)
        add(findings, label, "%s", how);
    else if (class & (EVENTS_WAKEUPS | EVENTS_IRQS) || !*refusal)
        add(findings, label, "not available");
    else
        add(findings, label, "not available: %s", refusal);
}

static void describe_the_rest(struct findings *findings, const struct recorder *recorder)
{
    const char *notices = (const char *)recorder->notices.bytes;
    describe_class(findings, recorder, "wakeups", EVENTS_WAKEUPS,
                   findings->polled ? "inferred, without the waker" : "each, with its waker");
    describe_class(findings, recorder, "interrupts", EVENTS_IRQS,
                   findings->polled ? "counted for each interval" : "each, as a span");
    describe_class(findings, recorder, "stacks", EVENTS_STACKS,
                   findings->samples_by_perf              ? "sampled by perf events"
                   : has_fact(recorder, "sampler=ptrace") ? "sampled by brief ptrace stops"
                                                          : "the innermost function, from /proc");
    for (size_t at = 0; at < recorder->notices.size; at += strlen(notices + at) + 1)
        if (strncmp(notices + at, "not recording", strlen("not recording")) != 0)
            add(findings, "note", "%s", notices + at);
}

static void describe_tracing(struct findings *findings)
{
    static const char *const kernel_ways[] = {("needs " KERNEL_CALLS_OPTIONS), "by kprobes",
                                              "by the function-graph tracer",
                                              "by kprobes, or the function-graph tracer"};
    struct error error;
    const int tracefs = tracefs_open(&error);
    const unsigned ways = kernel_calls_ways(tracefs);
    add(findings, "functions", "--trace by patching a dynamic command; %s",
        ways & BY_UPROBES ? "else by uprobes" : "no uprobes for -p or a static one");
    add(findings, "functions", "--trace-kernel %s",
        geteuid() ? "needs root" : kernel_ways[ways & (BY_KPROBES | BY_GRAPH)]);
    close(tracefs);
}

static void try_recording(struct findings *findings, const struct record_settings *settings)
{
    struct recorder recorder;
    struct error error;
    recorder_init(&recorder, settings, (struct output){NULL, discard});
    if (recorder_open(&recorder, &error)) {
        findings->source = recorder.switch_source;
        findings->exact = has_fact(&recorder, "exact=1");
        findings->samples_by_perf = has_fact(&recorder, "sampler=perf");
        findings->reads_memory = strcmp(findings->source, "mem") == 0;
        findings->polled = (findings->reads_memory || strcmp(findings->source, "poll") == 0) &&
                           poll_abilities_measure(&findings->abilities, &error);
        describe_switches(findings);
        describe_the_rest(findings, &recorder);
    } else {
        add(findings, "switches", "%s", error.text);
    }
    recorder_free(&recorder);
}

/* Asks each source that `record` passed over for its reason. */
static void explain_choice(struct findings *findings, const struct record_settings *settings)
{
    for (const struct source *const *each = all_sources; *each; each++) {
        const struct source *source = *each;
        struct recorder recorder;
        struct error error;
        if (!(source->provides & EVENTS_SWITCHES))
            continue;
        if (strcmp(source->name, findings->source) == 0)
            return;
        recorder_init(&recorder, settings, (struct output){NULL, discard});
        void *opened = source->open(&recorder, &error);
        if (opened)
            source->close(opened);
        else
            add(findings, "not used", "%s: %s", source->name, error.text);
        recorder_free(&recorder);
    }
}

static void suggest_rebuild(struct findings *findings, bool has_perf)
{
    const struct poll_abilities *abilities = &findings->abilities;
    if (!findings->exact && !has_perf && !exists("/sys/kernel/tracing")) {
        add(findings, "to improve", "if you can rebuild the kernel, these make the trace exact:");
        add(findings, "to improve", "    CONFIG_FTRACE=y");
        add(findings, "to improve", "    CONFIG_ENABLE_DEFAULT_TRACERS=y");
        add(findings, "to improve", "    CONFIG_DEBUG_FS=y");
        if (findings->polled && !findings->reads_memory && !abilities->has_sched) {
            add(findings, "to improve", "or, with no cost when not recording, nearly exact:");
            add(findings, "to improve", "    CONFIG_DEBUG_KERNEL=y");
            add(findings, "to improve", "    CONFIG_SCHED_DEBUG=y");
        }
    }
    if (findings->polled && abilities->coarse_timers) {
        add(findings, "to improve", "this lets polls come more often than the tick:");
        add(findings, "to improve", "    CONFIG_HIGH_RES_TIMERS=y");
    }
    if (!has_perf) {
        add(findings, "to improve",
            "this gives stacks without stopping threads, and the kernel's:");
        add(findings, "to improve", "    CONFIG_PERF_EVENTS=y");
    }
}

static void suggest(struct findings *findings)
{
    bool has_perf = exists("/proc/sys/kernel/perf_event_paranoid") ||
                    exists("/proc/sys/kernel/perf_counter_paranoid");
    if (geteuid() != 0 && !findings->exact)
        add(findings, "to improve", "run as root, for %s",
            has_perf || exists("/sys/kernel/tracing") ? "every switch of every process"
                                                      : "polling at real-time priority");
    suggest_rebuild(findings, has_perf);
}

bool doctor_examine(struct buffer *text)
{
    static char *command[] = {"/proc/self/exe", NULL};
    struct record_settings settings = record_defaults;
    settings.command = command;
    settings.classes = EVENTS_SWITCHES | EVENTS_WAKEUPS | EVENTS_IRQS | EVENTS_STACKS;
    struct findings findings = {.text = text, .label = "", .source = ""};
    describe_system(&findings);
    try_recording(&findings, &settings);
    if (HAS_TRAPS)
        describe_tracing(&findings);
    else
        add(&findings, "functions", WITHOUT_TRAPS_TEXT);
    explain_choice(&findings, &settings);
    suggest(&findings);
    return *findings.source;
}

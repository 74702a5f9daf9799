#include "recorder/settings.h"

#include "format/cache_shape.h"
#include "format/classes.h"
#include "recorder/preload/plan.h"
#include "recorder/source.h"
#include "recorder/traps/traps.h"

#include <stdio.h>
#include <string.h>

enum {
    DEFAULT_CLASSES = EVENTS_SWITCHES | EVENTS_WAKEUPS | EVENTS_IRQS | EVENTS_STACKS | EVENTS_WAITS,
    MOST_BUFFER_KB = 1 << 20,
    MOST_MEMORY_MB = 2047, /* so that it fits a 32-bit size_t, with room */
    MOST_HZ = 100000,      /* the kernel's default perf_event_max_sample_rate */
};

const struct record_settings record_defaults = {
    .output = "trace.stint",
    .source = "auto",
    .sampling = {.counter_name = "time", .method = "auto"},
    .poll = {.shortest_period_ns = 400 * NS_PER_US},
};

void record_options_add(struct option_tables *options, struct record_settings *settings)
{
    const struct option_spec table[] = {
        {"pid", 'p', OPTION_TEXT, &settings->process, "PID|NAME", "record a running process"},
        {"all", 'a', OPTION_FLAG, &settings->all, NULL, "record the whole system"},
        {"duration", 'd', OPTION_DURATION, &settings->duration_ns, "TIME",
         "stop after this long; a COMMAND is then sent SIGTERM"},
        {"output", 'o', OPTION_TEXT, &settings->output, "FILE",
         "the trace (default: trace.stint); - is standard output"},
        {"events", 'e', OPTION_TEXT, &settings->event_list, "LIST",
         "of switches,wakeups,irqs,stacks,waits (the default) and locks,heap,calls,syscalls,"
         "races,accesses,cache; +heap adds to the default, -irqs takes from it"},
        {"source", 0, OPTION_TEXT, &settings->source, "NAME",
         "where switches come from: auto, bpf, ftrace, perf, poll or mem"},
        {"buffer", 0, OPTION_NUMBER, &settings->buffer_kb, "KB",
         "the size of the kernel's ring on each CPU, and of the preload library's pool"},
        {"poll-cpu", 0, OPTION_NUMBER, &settings->poll.share_percent, "PERCENT",
         "The share of one CPU that polling may take, up to 25; by default 3.2 to 8.5"},
        {"poll-period", 0, OPTION_DURATION, &settings->poll.shortest_period_ns, "TIME",
         "Poll no more often than this"},
        {"trace", 0, OPTION_LIST, &settings->trace, "PATTERN[@DEADLINE]",
         "time every call of these functions, such as 'encode_*,libz:deflate@20ms'"},
        {"trace-kernel", 0, OPTION_LIST, &settings->trace_kernel, "PATTERN[@DEADLINE]",
         "the same for the kernel's functions, in every thread"},
        {"trace-found", 0, OPTION_LIST, &settings->trace_found, "LINES", NULL},
        {"call-depth", 0, OPTION_NUMBER, &settings->call_depth, "N",
         "with -e calls, only the outer N levels"},
        {"call-least", 0, OPTION_DURATION, &settings->call_least_ns, "TIME",
         "with -e calls, only those that last this long"},
        {"cache", 0, OPTION_TEXT, &settings->cache, "CPU|GEOMETRY",
         "for -e cache: such as arm926, or 32k,8,64/1m,16,64 (default: the target's own)"},
        {"check-memory", 0, OPTION_NUMBER, &settings->check_memory_mb, "MB",
         "the most that checking adds to a process (default: a third of the machine's)"},
        {"frequency", 'F', OPTION_NUMBER, &settings->sampling.hz, "HZ",
         "stack samples a second (default: 997; fewer on a small board, or by ptrace)"},
        {"sample-on", 0, OPTION_TEXT, &settings->sampling.counter_name, "EVENT",
         "time (the default), page-faults, major-faults, cycles, instructions, cache-misses or "
         "branch-misses"},
        {"sampler", 0, OPTION_TEXT, &settings->sampling.method, "NAME",
         "where stacks come from: auto, perf, ptrace or proc"},
        {"stack-kb", 0, OPTION_NUMBER, &settings->sampling.stack_kb, "KB",
         "the most of a stack to copy (default: 32 by perf, 256 by ptrace)"},
        {"snapshots", 0, OPTION_NUMBER, &settings->sampling.snapshots, "COUNT",
         "take every thread's stack so many times, running or not, and then end"},
        {0},
    };
    options_add(options, table);
}

void flight_options_add(struct option_tables *options, struct record_settings *settings)
{
    const struct option_spec table[] = {
        {"last", 0, OPTION_DURATION, &settings->flight.last_ns, "TIME",
         "keep only this much, in memory, and save it on a missed deadline, a crash or SIGUSR1"},
        {"until-stall", 0, OPTION_DURATION, &settings->flight.stall_ns, "TIME",
         "also save when a thread is held up for this long (implies --last 2s)"},
        {"thread", 0, OPTION_LIST, &settings->flight.threads, "TID|NAME",
         "the thread to watch for that; may be repeated, and a name may have * and ?"},
        {"memory", 0, OPTION_NUMBER, &settings->flight.memory_mb, "MB",
         "the most that --last keeps (default: 64, or an eighth of a small machine's)"},
        {"detach", 0, OPTION_FLAG, &settings->detach, NULL,
         "record in the background, and print the recorder's pid"},
        {0},
    };
    options_add(options, table);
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
    /* Wakeups and interrupts come with the switches, the waits with the locks, and the heap with
     * its accesses. */
    if (settings->classes & (EVENTS_WAKEUPS | EVENTS_IRQS))
        settings->classes |= EVENTS_SWITCHES;
    if (settings->classes & EVENTS_LOCKS)
        settings->classes |= EVENTS_WAITS;
    if (settings->classes & EVENTS_ACCESSES)
        settings->classes |= EVENTS_HEAP;
    return settings->classes || error_set(error, "-e leaves nothing to record");
}

static bool check_source(const char *name, struct error *error)
{
    char known[128] = "auto";
    bool found = strcmp(name, known) == 0;
    for (const struct source *const *source = all_sources; *source; source++) {
        size_t used = strlen(known);
        if (!((*source)->provides & EVENTS_SWITCHES))
            continue;
        found = found || strcmp(name, (*source)->name) == 0;
        snprintf(known + used, sizeof known - used, ", %s", (*source)->name);
    }
    return found || error_set(error, "--source: '%s' is not one of %s", name, known);
}

static int index_of(const char *name, const char *const *names, int count)
{
    while (count-- && strcmp(name, names[count]) != 0) {
    }
    return count;
}

static bool finish_sampling(struct record_settings *recording, struct error *error)
{
    static const char *const counters[] = {COUNTER_NAMES};
    static const char *const methods[] = {"auto", "perf", "ptrace", "proc"};
    struct sampling_settings *settings = &recording->sampling;
    int found = index_of(settings->counter_name, counters, COUNT_OF(counters));
    if (found < 0)
        return error_set(error,
                         "--sample-on: '%s' is not one of time, page-faults, major-faults, cycles, "
                         "instructions, cache-misses, branch-misses",
                         settings->counter_name);
    settings->counter = (enum sample_counter)found;
    if (settings->counter != COUNTER_TIME || strcmp(settings->method, "auto") != 0)
        recording->named_classes |= recording->classes & EVENTS_STACKS;
    if (index_of(settings->method, methods, COUNT_OF(methods)) < 0)
        return error_set(error, "--sampler: '%s' is not one of auto, perf, ptrace, proc",
                         settings->method);
    if (settings->hz > MOST_HZ)
        return error_set(error, "-F: the most is %d", MOST_HZ);
    if (settings->snapshots && !recording->command && !recording->process)
        return error_set(error, "--snapshots needs a command or -p");
    if (settings->snapshots &&
        (settings->counter != COUNTER_TIME || strcmp(settings->method, "perf") == 0) &&
        strcmp(settings->method, "proc") != 0)
        return error_set(error,
                         "--snapshots are taken by ptrace or from /proc, and count no events");
    return settings->stack_kb <= STACK_COPY_MOST / 1024 ||
           error_set(error, "--stack-kb: the most is %d", STACK_COPY_MOST / 1024);
}

/* An agent, which has no room for the table of CPUs, leaves the rest to the checkers' library. */
static bool check_cache(const struct record_settings *settings, struct error *error)
{
    if (!settings->cache)
        return true;
    if (!(settings->classes & EVENTS_CACHE))
        return error_set(error, "--cache needs -e +cache");
#ifndef STINT_AGENT
    struct cache_shape shapes[CACHE_LEVELS];
    char names[256] = "";
    for (const struct cache_cpu *cpu = cache_cpus; cpu->name; cpu++)
        snprintf(names + strlen(names), sizeof names - strlen(names), "%s, ", cpu->name);
    if (strlen(settings->cache) >= CACHE_TEXT_SIZE || !cache_shapes_parse(settings->cache, shapes))
        return error_set(error,
                         "--cache: '%s' is not one of %sor SIZE,WAYS,LINE[/LAST[/INSTRUCTIONS]] "
                         "with a power of two of sets",
                         settings->cache, names);
#endif
    return true;
}

static bool check_flight(const struct record_settings *settings, struct error *error)
{
    const struct flight_settings *flight = &settings->flight;
    if (!flight->last_ns && !flight->stall_ns && (flight->threads.count || flight->memory_mb))
        return error_set(error, "%s needs --until-stall or --last",
                         flight->memory_mb ? "--memory" : "--thread");
    if (flight->memory_mb > MOST_MEMORY_MB)
        return error_set(error, "--memory: the most is %d", MOST_MEMORY_MB);
    return !settings->detach || strcmp(settings->output, "-") != 0 ||
           error_set(error, "--detach needs a file to write; on a board, run stint-agent there");
}

static bool finish_tracing(struct record_settings *settings, struct error *error)
{
    struct buffer plan = {0};
    if (!HAS_TRAPS && settings->trace_kernel.count)
        return error_set(error, WITHOUT_TRAPS_TEXT);
    settings->traces_own = settings->classes & EVENTS_CALLS;
    if (settings->trace.count) {
        settings->classes |= EVENTS_CALLS;
        settings->named_classes |= EVENTS_CALLS;
    }
    bool is_sound = plan_add_patterns(&settings->trace, &plan, error) &&
                    plan_add_patterns(&settings->trace_kernel, &plan, error);
    buffer_free(&plan);
    return is_sound;
}

bool record_settings_finish(struct record_settings *settings, char **command, struct error *error)
{
    settings->command = *command ? command : NULL;
    settings->classes = DEFAULT_CLASSES;
    if (settings->command && settings->process)
        return error_set(error, "give either a command or -p, not both");
    if (!settings->command && !settings->process)
        settings->all = true;
    if (settings->buffer_kb > MOST_BUFFER_KB)
        return error_set(error, "--buffer: the most is %d", MOST_BUFFER_KB);
    if (settings->event_list && !parse_classes(settings, settings->event_list, error))
        return false;
    if (!finish_tracing(settings, error))
        return false;
    if ((settings->call_depth || settings->call_least_ns) && !(settings->classes & EVENTS_CALLS))
        return error_set(error, "--call-depth and --call-least need -e +calls or --trace");
    if (settings->classes & EVENTS_CALLS && settings->classes & EVENTS_CHECKS)
        return error_set(error, "record calls apart from races, accesses and cache");
    return check_cache(settings, error) && check_source(settings->source, error) &&
           finish_sampling(settings, error) && check_flight(settings, error);
}

#include "recorder/traps/kernel_calls.h"

#include "base/names.h"
#include "recorder/preload/plan.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    /* Functions go by their numbers from here, since the kernel may hide their addresses. No kernel
     * lies so low, and kernel_names_stand_in() counts from 1. */
    FIRST_STAND_IN = 1 << 29,
    /* With more, the graph tracer is so much quicker to set up that it is worth its sharing. */
    KPROBES_PREFERRED_MOST = 32,
    GRAPHED_FUNCTIONS_MOST = 4096,
};

unsigned kernel_calls_ways(int tracefs)
{
    static const char *const files[] = {"kprobe_events", "set_graph_function", "uprobe_events"};
    unsigned ways = 0;
    for (unsigned i = 0; i < COUNT_OF(files); i++)
        ways |= (unsigned)(faccessat(tracefs, files[i], W_OK, 0) == 0) << i;
    return ways;
}

/* The graph tracer goes through all of the kernel's functions for each line of its filter, so it is
 * given a whole pattern where every kernel would read that as we do. */
static bool suits_filter(const struct trace_pattern *pattern)
{
    const char *rest = pattern->name + (*pattern->name == '*');
    const size_t plain = strcspn(rest, "*?![:");
    return !*pattern->module && plain && (!rest[plain] || strcmp(rest + plain, "*") == 0);
}

/* "c0008000 T _stext", and for a module a tab and "[name]". */
static void take_symbol(struct traps *traps, char *line, char *patterns)
{
    char *name;
    struct trap trap = {strtoull(line, &name, 16)};
    struct trace_pattern pattern;
    if (strnlen(name, 4) < 4 || !strchr("tTwW", name[1]))
        return;
    name += 3;
    char *module = name + strcspn(name, "[");
    module[strcspn(module, "]")] = '\0';
    name[strcspn(name, "\t\n")] = '\0';
    if (strstr(name, ".cold") || text_starts_with(name, "__pfx_"))
        return;
    while (plan_take_pattern(&patterns, &pattern)) {
        if (name_matches(pattern.name, name) &&
            module_matches(pattern.module, *module ? module + 1 : "vmlinux")) {
            *pattern.letter = PLAN_MATCHED_PATTERN;
            trap.name = name;
            trap.place = suits_filter(&pattern) ? (char *)pattern.name : name;
            trap.deadline_ns = pattern.deadline_ns ? pattern.deadline_ns : trap.deadline_ns;
        }
    }
    if (trap.name && traps->count <= GRAPHED_FUNCTIONS_MOST)
        traps_add(traps, trap);
}

static bool find_functions(struct traps *traps, struct error *error)
{
    struct buffer plan = {0};
    struct trace_pattern pattern;
    char line[640];
    bool is_found = plan_add_patterns(&traps->recorder->settings->trace_kernel, &plan, error);
    FILE *file = fopen("/proc/kallsyms", "re");
    buffer_append(&plan, "", 1);
    while (file && fgets(line, sizeof line, file))
        take_symbol(traps, line, (char *)plan.bytes);
    if (file)
        fclose(file);
    for (char *item = (char *)plan.bytes; is_found && plan_take_pattern(&item, &pattern);)
        is_found = *pattern.letter == PLAN_MATCHED_PATTERN ||
                   error_set(error, "'%s' matches no function in /proc/kallsyms", pattern.name);
    buffer_free(&plan);
    return is_found;
}

bool kernel_calls_choose(struct kernel_calls *calls, struct recorder *recorder, int tracefs,
                         struct error *error)
{
    struct traps *traps = &calls->traps;
    const unsigned ways = kernel_calls_ways(tracefs);
    traps->recorder = recorder;
    if (!(ways & (BY_KPROBES | BY_GRAPH)))
        return error_set(error, "it needs " KERNEL_CALLS_OPTIONS);
    if (!find_functions(traps, error))
        return false;
    calls->by_graph = ways & BY_GRAPH && traps->list->address &&
                      (!(ways & BY_KPROBES) || traps->count > KPROBES_PREFERRED_MOST);
    const size_t most = calls->by_graph ? GRAPHED_FUNCTIONS_MOST : PROBED_FUNCTIONS_MOST;
    return traps->count <= most ||
           error_set(error, "more than %zu functions match, which is the limit here", most);
}

/* Static functions can share a name, which a probe takes for the first's. So those are named by
 * their addresses. */
static bool enable_probes(struct traps *traps, const struct ftrace_control *control, size_t index,
                          struct buffer *format)
{
    struct trap *trap = &traps->list[index];
    char file[64];
    const char *place = trap->name;
    snprintf(file, sizeof file, "0x%llx", (unsigned long long)trap->address);
    for (const struct trap *other = traps->list; other < traps->list + traps->count; other++)
        if (other != trap && strcmp(other->name, trap->name) == 0)
            place = file;
    free(trap->place);
    trap->place = memory_copy_text(place);
    for (unsigned edge = 2; edge > 0; edge--) {
        snprintf(file, sizeof file, "events/%s/e%zu/enable", traps->group, 2 * index + edge);
        if (!traps_probe(traps, index, edge == 2, format) ||
            !ftrace_control_set(control, file, "1"))
            return false;
    }
    return true;
}

static bool add_to_filter(const struct traps *traps, int filter, size_t index)
{
    const char *place = traps->list[index].place;
    char line[640];
    for (size_t i = 0; i < index && strchr(place, '*'); i++)
        if (strcmp(traps->list[i].place, place) == 0)
            return true;
    snprintf(line, sizeof line, "%s\n", place);
    if (write(filter, line, strlen(line)) > 0)
        return true;
    *traps->list[index].place = '\0'; /* so that it does not vouch for later ones */
    return false;
}

static void learn_graph_records(struct kernel_calls *calls, int tracefs, struct buffer *format)
{
    static const char *const paths[] = {"ftrace/funcgraph_entry", "ftrace/funcgraph_exit"};
    for (size_t i = 0; i < COUNT_OF(paths); i++)
        if ((calls->graph_ids[i] = tracepoint_read_format(tracefs, paths[i], format)))
            calls->graph_fields[i] = trace_field_find((char *)format->bytes, "func");
}

bool kernel_calls_enable(struct kernel_calls *calls, const struct ftrace_control *control,
                         struct error *error)
{
    struct traps *traps = &calls->traps;
    struct buffer format = {0};
    size_t refused = 0;
    const char *example = "";
    /* The kernel applies a filter when it is closed, which takes long, so that is done once. */
    int filter = calls->by_graph ? openat(control->directory, "set_ftrace_filter",
                                          O_WRONLY | O_TRUNC | O_CLOEXEC)
                                 : -1;
    if (calls->by_graph)
        learn_graph_records(calls, control->tracefs, &format);
    else if (!traps_begin_probes(traps, control->tracefs, "kprobe_events"))
        return error_set_errno(error, "cannot use kprobes");
    for (size_t i = 0; i < traps->count; i++) {
        if (calls->by_graph ? !add_to_filter(traps, filter, i)
                            : !enable_probes(traps, control, i, &format)) {
            example = traps->list[i].name;
            refused++;
        }
    }
    close(filter);
    buffer_free(&format);
    /* With an empty filter, it would trace every function. */
    if (refused == traps->count)
        return error_set(error, "the kernel does not let %s be traced", example);
    if (refused)
        recorder_notice(traps->recorder,
                        "the kernel does not let %zu of %zu functions be traced, such as %s",
                        refused, traps->count, example);
    return !calls->by_graph || ftrace_control_set(control, "current_tracer", "function_graph") ||
           error_set_errno(error, "cannot start the function-graph tracer");
}

/* The graph tracer gives the place of its own hook, a few bytes into the function. */
static const struct trap *trap_at(struct kernel_calls *calls, uint64_t site)
{
    struct trap *found = idmap_get(&calls->sites, site);
    if (found)
        return found;
    for (struct trap *trap = calls->traps.list; trap < calls->traps.list + calls->traps.count;
         trap++)
        if (trap->address <= site && (!found || trap->address > found->address))
            found = trap;
    if (found)
        idmap_put(&calls->sites, site, found);
    return found;
}

bool kernel_calls_take(struct kernel_calls *calls, const uint8_t *record, size_t size, int cpu,
                       struct moment when)
{
    const struct trace_entry *entry = trace_entry_of(record, size);
    bool returns = false;
    const struct trap *trap = entry ? traps_find(&calls->traps, entry->id, &returns) : NULL;
    if (entry && calls->by_graph) {
        returns = entry->id == calls->graph_ids[1];
        const struct trace_field field = calls->graph_fields[returns];
        const uint64_t site = (uint64_t)trace_field_read(field, record, size);
        if (entry->id == calls->graph_ids[returns])
            trap = trap_at(calls, field.size == 4 ? (uint32_t)site : site);
    }
    if (!trap)
        return false;
    struct event event = event_make(KIND_TRAP, when.time, cpu, entry->tid);
    event.as.trap.kernel_function = FIRST_STAND_IN + (size_t)(trap - calls->traps.list);
    event.as.trap.flags = returns ? TRAP_RETURNS : 0;
    traps_emit(&calls->traps, trap, &event);
    return true;
}

void kernel_calls_emit_names(const struct kernel_calls *calls)
{
    struct recorder *recorder = calls->traps.recorder;
    for (size_t i = 0; i < calls->traps.count; i++) {
        struct event record =
            event_make(KIND_KERNEL_SYMBOL, recorder->now_ns, CPU_NONE, TID_UNKNOWN);
        record.as.kernel_symbol.start = FIRST_STAND_IN + i;
        record.as.kernel_symbol.length = 1;
        event_set_text(&record, calls->traps.list[i].name);
        recorder_emit(recorder, &record);
    }
}

void kernel_calls_free(struct kernel_calls *calls)
{
    traps_free(&calls->traps);
    idmap_free(&calls->sites, NULL);
}

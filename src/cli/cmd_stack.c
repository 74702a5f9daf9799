#include "analysis/functions.h"
#include "analysis/stack_groups.h"
#include "cli/reading.h"
#include "cli/recording.h"
#include "cli/remote.h"
#include "text/escape.h"
#include "trace/module_notes.h"

#include <string.h>

enum {
    THREADS_NAMED = 8 /* in the heading of a group */
};

static unsigned count = 1, frequency = 10;
static bool with_lines, with_kernel;

static void add_options(struct option_tables *options)
{
    static const struct option_spec table[] = {
        {"count", 'n', OPTION_NUMBER, &count, "TIMES",
         "take the stacks so many times, and add them up"},
        {"frequency", 'F', OPTION_NUMBER, &frequency, "HZ", "so many times a second (default: 10)"},
        {"lines", 'l', OPTION_FLAG, &with_lines, NULL,
         "read the debug data, for files, lines and inlined functions"},
        {"kernel", 'k', OPTION_FLAG, &with_kernel, NULL,
         "show where waiting threads are in the kernel"},
        {0},
    };
    options_add(options, table);
    format_option_add(options);
    options_add(options, remote_options);
    naming_options_add(options);
}

static json_t *frame_rows(const struct catalog *catalog, uint32_t stack)
{
    json_t *rows = json_array();
    for (; stack; stack = catalog_stack(catalog, stack)->caller) {
        const struct frame *frame = catalog_leaf(catalog, stack);
        json_t *row =
            json_pack("{so so so sb}", "name", json_text(function_name(catalog, frame)), "module",
                      json_text(function_module(catalog, frame)), "file",
                      frame->file ? json_text(catalog_string(catalog, frame->file)) : json_null(),
                      "inlined", frame->flags & FRAME_INLINED);
        json_put_number_if(row, "line", frame->line, frame->line);
        json_put_number_if(row, "offset", frame->offset,
                           !(frame->flags & (FRAME_KERNEL | FRAME_CUT)));
        json_array_append_new(rows, row);
    }
    return rows;
}

static json_t *group_row(const struct catalog *catalog, const struct stack_group *group)
{
    json_t *threads = json_array();
    for (guint i = 0; i < group->threads->len; i++) {
        const struct thread *thread = group->threads->pdata[i];
        json_array_append_new(
            threads, json_pack("{si so}", "tid", thread->tid, "name", json_text(thread->name)));
    }
    return json_pack("{si ss so so}", "count", group->count, "state",
                     group->running ? "running" : "waiting", "threads", threads, "frames",
                     frame_rows(catalog, group->stack));
}

static void print_heading(const struct stack_groups *groups, const struct stack_group *group)
{
    g_autoptr(GString) line = g_string_new(NULL);
    guint threads = group->threads->len;
    if (count > 1)
        g_string_printf(line, "%u times (%.1f%%), ", group->count,
                        100.0 * group->count / groups->count);
    g_string_append_printf(line, "%u thread%s %s:", threads, threads == 1 ? "" : "s",
                           group->running ? "running" : "waiting");
    for (guint i = 0; i < MIN(threads, THREADS_NAMED); i++) {
        const struct thread *thread = group->threads->pdata[i];
        const struct thread *before = i ? group->threads->pdata[i - 1] : NULL;
        if (!before || strcmp(before->name, thread->name) != 0)
            g_string_append_printf(line, "%s %s", i ? "," : "", thread->name);
        g_string_append_printf(line, " %d", thread->tid);
    }
    if (threads > THREADS_NAMED)
        g_string_append_printf(line, " and %u more", threads - THREADS_NAMED);
    g_autofree char *safe = escape_line(line->str);
    printf("%s%s%s\n", terminal_style(stdout, STYLE_BOLD), safe,
           terminal_style(stdout, STYLE_PLAIN));
}

static void print_frames(const struct catalog *catalog, uint32_t stack)
{
    for (; stack; stack = catalog_stack(catalog, stack)->caller) {
        const struct frame *frame = catalog_leaf(catalog, stack);
        g_autofree char *name = escape_line(function_name(catalog, frame));
        g_autofree char *module = escape_line(function_module(catalog, frame));
        g_autofree char *file = escape_line(catalog_string(catalog, frame->file));
        printf("  %s%s", name, terminal_style(stdout, STYLE_DIM));
        if (*file)
            printf("  %s:%u%s", file, frame->line,
                   frame->flags & FRAME_INLINED ? " (inlined)" : "");
        else if (*module && !(frame->flags & FRAME_UNNAMED))
            printf("  %s", module);
        printf("%s\n", terminal_style(stdout, STYLE_PLAIN));
    }
}

static void explain_unnamed(const struct catalog *catalog)
{
    g_autoptr(GHashTable) told = g_hash_table_new(NULL, NULL);
    for (guint id = 1; id < catalog->frames->len; id++) {
        const struct frame *frame = catalog_frame(catalog, id);
        if (!(frame->flags & FRAME_UNNAMED) || (frame->flags & FRAME_KERNEL && !with_kernel) ||
            !g_hash_table_add(told, GUINT_TO_POINTER(frame->module)))
            continue;
        struct module_note note = module_note_get(catalog, catalog_string(catalog, frame->module));
        sayf("%s lacks names: %s", catalog_string(catalog, frame->module), note.reason);
        module_note_clear(&note);
    }
}

static void print(const struct stack_groups *groups, enum output_format format)
{
    json_auto_t *rows = json_array();
    stack_groups_sort(groups);
    for (guint i = 0; i < groups->all->len; i++) {
        const struct stack_group *group = groups->all->pdata[i];
        if (format == FORMAT_JSON) {
            json_array_append_new(rows, group_row(groups->catalog, group));
            continue;
        }
        if (i)
            putchar('\n');
        print_heading(groups, group);
        print_frames(groups->catalog, group->stack);
    }
    if (format == FORMAT_JSON) {
        json_auto_t *result = json_pack("{sO}", "stacks", rows);
        json_print(stdout, result);
    }
    fflush(stdout);
    explain_unnamed(groups->catalog);
}

static bool go_on(struct recording *recording)
{
    (void)recording;
    return true;
}

/* It is a recording, so that it can go by any route. Returns the exit status. The groups are to be
 * freed even after a failure. */
static int take_stacks(const char *process, unsigned times, const char *sampler,
                       struct stack_groups *groups)
{
    struct error error;
    struct error close_error;
    struct resolve_options naming;
    stack_groups_init(groups, with_kernel);
    struct record_settings settings = record_defaults;
    settings.process = process;
    settings.event_list = "stacks";
    settings.sampling.snapshots = times;
    settings.sampling.hz = frequency;
    settings.sampling.method = sampler;
    const struct route *route = recording_choose(&settings, (char *[]){NULL}, &naming, &error);
    if (!route)
        return fail_usage(&error);
    naming.without_lines = !with_lines;
    naming.with_libc_lines = with_lines;
    struct recording recording = {
        &settings,
        capture_to_sink(groups->catalog, (struct event_sink){groups, stack_groups_take}, &naming),
        go_on};
    bool recorded = route->run(&recording, &error);
    capture_close(recording.capture, recording.finished, NULL, &close_error);
    if (recorded && !recording.status && !groups->count)
        recorded = error_set(&error, "process %s ended before its stacks were taken", process);
    return recorded ? recording.status : fail(&error);
}

static int run(char **operands)
{
    struct error error;
    struct stack_groups groups;
    enum output_format format;
    if (!format_parse(&format, &error))
        return fail_usage(&error);
    if (format == FORMAT_CSV || !count) {
        error_set(&error, count ? "--format: stacks come as text or json" : "-n: the least is 1");
        return fail_usage(&error);
    }
    int status = take_stacks(operands[0], 1, "auto", &groups);
    bool stops = stack_groups_need_stops(&groups);
    if (!status && (stops || count > 1)) {
        stack_groups_free(&groups);
        status = take_stacks(operands[0], count, stops ? "ptrace" : "auto", &groups);
    }
    if (!status)
        print(&groups, format);
    stack_groups_free(&groups);
    return status;
}

const struct command command_stack = {
    .name = "stack",
    .operands = "PID|NAME",
    .summary = "Show every thread's stack, now.",
    .details = "Threads with the same stack are grouped, innermost function first. A thread is "
               "stopped only if that is needed, and only while its registers and stack are copied.",
    .examples = "stint stack encoder\n"
                "stint stack 1234 --lines -n 50\n"
                "stint stack encoder --ssh root@board --sysroot rootfs",
    .rank = 130,
    .least_operands = 1,
    .most_operands = 1,
    .add_options = add_options,
    .run = run,
};

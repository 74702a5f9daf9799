#include "analysis/functions.h"
#include "analysis/live.h"
#include "base/clock.h"
#include "cli/recording.h"
#include "cli/status.h"
#include "cli/top_screen.h"
#include "text/escape.h"
#include "text/labels.h"
#include "text/table.h"

#include <string.h>

#define LEAST_INTERVAL_NS (10 * NS_PER_MS)

static struct record_settings settings;
static uint64_t interval_ns = NS_PER_S;
static const char *format_name = "text";
static struct top_screen *screen;
static gint output_failed;

static void add_options(struct option_tables *options)
{
    static const struct option_spec table[] = {
        {"interval", 0, OPTION_DURATION, &interval_ns, "TIME", "between refreshes (default: 1s)"},
        {"format", 0, OPTION_TEXT, &format_name, "FORMAT",
         "text (the default), or json for one line at each refresh"},
        {0},
    };
    options_add(options, table);
    recording_options_add(options, &settings);
}

static bool wants_json(void)
{
    return g_ascii_strcasecmp(format_name, "json") == 0;
}

static json_t *thread_json(const struct live_stretch *stretch, const struct live_thread *live)
{
    const struct thread *thread = live->thread;
    json_t *row = json_pack(
        "{so si so ss so so so}", "name", json_text(thread->name), "tid", thread->tid, "process",
        json_text(catalog_process_of(stretch->catalog, thread)->name), "priority",
        priority_label(thread->policy, thread->prio).text, "cpu_percent",
        json_percent((double)live->run_ns, (double)stretch->length_ns), "function",
        live->hottest ? json_text(function_name(stretch->catalog, live->hottest)) : json_null(),
        "function_percent",
        live->hottest ? json_percent((double)live->hottest_weight, (double)live->weight)
                      : json_null());
    json_object_set_new(row, "traced", json_boolean(thread->flags & THREAD_TRACED));
    json_put_number(row, "run_ns", live->run_ns);
    json_put_number_if(row, "switches", live->switches, stretch->has_switches);
    json_put_number_if(row, "wait_ns", live->wait_ns, live->wait_ns);
    json_put_number_if(row, "worst_ns", live->worst_ns, live->worst_ns);
    return row;
}

/* One line of --format json, which the screen and the text are drawn from too. */
static json_t *stretch_json(const struct live_stretch *stretch)
{
    const struct catalog *catalog = stretch->catalog;
    json_t *rows = json_array();
    for (guint i = 0; i < stretch->threads->len; i++)
        json_array_append_new(
            rows, thread_json(stretch, &g_array_index(stretch->threads, struct live_thread, i)));
    json_t *frame =
        json_pack("{so so si sb sb so}", "system", json_text(catalog_fact(catalog, "system")),
                  "source", json_text(catalog_fact(catalog, "source")), "cpus",
                  (int)CLAMP(catalog_fact_number(catalog, "cpus"), 1, CPU_LIMIT), "exact",
                  catalog_fact_number(catalog, "exact") != 0, "has_switches", stretch->has_switches,
                  "threads", json_sort_descending(rows, "run_ns"));
    json_put_number(frame, "unknown_ns", stretch->unknown_ns);
    json_put_number(frame, "elapsed_ns", stretch->elapsed_ns);
    json_put_number(frame, "interval_ns", stretch->length_ns);
    json_put_number(frame, "busy_ns", stretch->busy_ns);
    json_put_number(frame, "switches", stretch->switches);
    json_put_number(frame, "lost", stretch->lost);
    return frame;
}

static void show(const struct live_stretch *stretch)
{
    json_t *frame = stretch_json(stretch);
    if (screen) {
        top_screen_show(screen, frame);
        return;
    }
    if (wants_json())
        json_dumpf(frame, stdout, JSON_COMPACT);
    else
        top_print(stdout, frame);
    json_decref(frame);
    if (putchar('\n') == EOF || fflush(stdout) != 0)
        g_atomic_int_set(&output_failed, true);
}

static void notice(const char *text)
{
    top_screen_notice(screen, text);
}

static bool goes_on(struct recording *recording)
{
    (void)recording;
    return screen ? !top_screen_wants_to_quit(screen) : !g_atomic_int_get(&output_failed);
}

static bool check_options(struct error *error)
{
    if (strcmp(settings.output, "trace.stint") != 0)
        return error_set(error, "-o: top keeps no trace; use stint record for that");
    if (interval_ns < LEAST_INTERVAL_NS)
        return error_set(error, "--interval: the least is 10ms");
    return wants_json() || g_ascii_strcasecmp(format_name, "text") == 0 ||
           error_set(error, "--format: '%s' is not one of text, json", format_name);
}

static int run(char **operands)
{
    struct error error;
    struct error close_error;
    struct resolve_options options;
    if (!settings.event_list)
        settings.event_list = "-waits"; /* no column uses them */
    const struct route *route = recording_choose(&settings, operands, &options, &error);
    if (!route || !check_options(&error))
        return fail_usage(&error);

    screen = wants_json() ? NULL : top_screen_new();
    if (screen) {
        options.notice = notice;
        status_show("measuring...");
    }
    struct catalog *catalog = catalog_new();
    struct live *live = live_new(catalog, interval_ns, show);
    struct recording recording = {&settings, capture_to_sink(catalog, live_sink(live), &options),
                                  goes_on};
    bool recorded = route->run(&recording, &error);
    capture_close(recording.capture, true, NULL, &close_error);
    live_finish(live);
    if (screen)
        top_screen_close(screen);
    live_free(live);
    catalog_free(catalog);
    return recorded ? EXIT_SUCCESS : fail(&error);
}

const struct command command_top = {
    .name = "top",
    .operands = "",
    .summary = "Watch threads live: CPU, switches, worst wait and hottest function.",
    .details = "It watches whatever record can: this machine, a board or firmware. WAIT is a "
               "thread's longest wait for a CPU since the last refresh, and MAX WAIT its longest "
               "since top began. %CPU is of one CPU. Into a pipe or file, each refresh is printed.",
    .examples = "stint top\n"
                "stint top -p encoder --ssh root@board\n"
                "stint top -d 10s --format json",
    .rank = 20,
    .add_options = add_options,
    .run = run,
};

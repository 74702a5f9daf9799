#include "analysis/unseen.h"
#include "base/duration.h"
#include "cli/reading.h"
#include "cli/why_threads.h"
#include "text/escape.h"
#include "trace/sites.h"
#include "wording/stall_json.h"
#include "wording/stall_text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* More stalls than this would make JSON that nobody reads. */
#define JSON_STALLS 1000
#define TEXT_GROUPS 5

static uint64_t deadline_ns;
static bool check, details, whole_stacks;
static unsigned limit = UINT_MAX;

static void add_options(struct option_tables *options)
{
    static const struct option_spec table[] = {
        {"deadline", 0, OPTION_DURATION, &deadline_ns, "TIME",
         "count being held up for this long as a stall (default: by each thread's habits)"},
        {"check", 0, OPTION_FLAG, &check, NULL,
         "exit with 1 if there is a stall, or if the trace could hide one"},
        {"details", 0, OPTION_FLAG, &details, NULL,
         "show each thread's latency histogram and competitors, as --thread does"},
        {"stacks", 0, OPTION_FLAG, &whole_stacks, NULL,
         "show the whole stack at each step of a chain"},
        {"limit", 'n', OPTION_NUMBER, &limit, "COUNT",
         "of kinds of stall in text (default: 5), or of stalls in JSON (1000) and CSV; 0 is all"},
        {0},
    };
    options_add(options, table);
    reading_options_add(options);
}

static size_t limit_or(size_t usual)
{
    return limit == UINT_MAX ? usual : limit ? limit : SIZE_MAX;
}

/* Takes over `text`, and prints nothing if it is NULL. */
static bool print_line(int indent, const char *before, char *text, const char *style)
{
    g_autofree char *taken = text;
    if (!taken)
        return false;
    g_autofree char *line = escape_line(taken);
    printf("%*s%s%s%s%s\n", indent, "", before, terminal_style(stdout, style), line,
           terminal_style(stdout, *style ? STYLE_PLAIN : ""));
    return true;
}

static void print_stack(int indent, const struct catalog *catalog, uint32_t stack)
{
    for (; whole_stacks && stack; stack = catalog_stack(catalog, stack)->caller) {
        const struct frame *frame = catalog_leaf(catalog, stack);
        g_autofree char *place = frame_text(catalog, frame);
        print_line(indent, "| ",
                   g_strjoin("  ", place, basename(catalog_string(catalog, frame->module)), NULL),
                   "");
    }
}

static void print_group(const struct stalls *stalls, const struct stall_group *group)
{
    const struct stall *stall = group->worst;
    const struct catalog *catalog = stalls->selection->catalog;
    int indent = 2;
    print_line(0, "", stall_headline(stalls, stall, group), STYLE_BOLD);
    print_line(2, "", stall_symptom_text(stalls, stall), "");
    for (unsigned at = 0; at < stall->links; at++) {
        print_line(indent, at ? "└ " : "", link_text(stalls, &stall->chain[at]), "");
        indent += at ? 2 : 0;
        print_stack(indent + 2, catalog, stall->chain[at].stack);
        print_line(indent, "└ ", link_lead_text(stalls, &stall->chain[at]), "");
        indent += 2;
        print_stack(indent, catalog, stall->chain[at].other_stack);
    }
    print_line(2, "in all: ", stall_split_text(stall), "");
    print_line(2, "try: ", stall_remedy(stalls, stall), "");
    putchar('\n');
}

static void print_text(const struct stalls *stalls)
{
    const struct selection *selection = stalls->selection;
    size_t shown = MIN(stalls->groups->len, limit_or(TEXT_GROUPS));
    const char *trigger = catalog_fact(selection->catalog, "trigger");
    if (*trigger && print_line(0, "Saved because ", g_strconcat(trigger, ".", NULL), ""))
        putchar('\n');
    if (!stalls->list->len)
        printf("No stall%s%s in %u thread%s over %s.\n\n", deadline_ns ? " of " : "",
               deadline_ns ? duration_label(deadline_ns).text : "", stalls->watched,
               stalls->watched == 1 ? "" : "s",
               duration_label(selection->end_ns - selection->begin_ns).text);
    if (!stalls->list->len &&
        print_line(0, "But the trace could hide one: ", doubt_text(stalls), ""))
        putchar('\n');
    for (size_t i = 0; i < shown; i++)
        print_group(stalls, &g_array_index(stalls->groups, struct stall_group, i));
    if (shown < stalls->groups->len)
        printf("There are %zu more kinds of stall, none over %s; -n 0 shows them.\n\n",
               stalls->groups->len - shown,
               duration_label(stall_duration_ns(
                                  g_array_index(stalls->groups, struct stall_group, shown).worst))
                   .text);
    why_threads_print(stalls, details || selection->threads);
}

static void print_csv(const struct stalls *stalls)
{
    static const struct column columns[] = {
        {"begin_ns"},    {"duration_ns"},  {"uncertainty_ns"}, {"tid"},     {"name"},  {"cause"},
        {"culprit_tid"}, {"culprit_name"}, {"confident"},      {"symptom"}, {"group"}, {0}};
    json_auto_t *rows = json_array();
    for (size_t i = 0; i < MIN(stalls->list->len, limit_or(SIZE_MAX)); i++) {
        json_auto_t *stall = stall_json(stalls, stalls->list->pdata[i]);
        json_t *culprit = json_object_get(stall, "culprit");
        json_t *row = json_pack("{sO sO}", "culprit_tid", json_object_get(culprit, "tid"),
                                "culprit_name", json_object_get(culprit, "name"));
        json_object_update(stall, json_object_get(stall, "thread"));
        for (const struct column *column = columns; column->key; column++)
            if (json_object_get(stall, column->key))
                json_object_set(row, column->key, json_object_get(stall, column->key));
        json_array_append_new(rows, row);
    }
    table_print_csv(stdout, columns, rows);
}

/* A gate passes only on what was seen. */
static int check_status(const struct reading *reading, const struct stalls *stalls)
{
    uint64_t count = stalls->list->len + stalls->omitted;
    g_autofree char *doubt = doubt_text(stalls);
    g_autoptr(GArray) unseen = unseen_programs(&reading->selection);
    if (count)
        sayf("check failed: %" PRIu64 " stall%s, the worst of %s", count, count == 1 ? "" : "s",
             duration_label(stall_duration_ns(stalls->list->pdata[0])).text);
    else if (stalls->lost_classes & (EVENTS_SWITCHES | EVENTS_WAKEUPS | EVENTS_WAITS))
        sayf("check failed: no stall was seen, but %s has gaps that could hide one", reading->path);
    else if (reading->trace->cut)
        sayf("check failed: no stall was seen, but the end of %s is missing", reading->path);
    else if (deadline_ns && !(catalog_classes(reading->trace->catalog) & EVENTS_SWITCHES))
        sayf("check failed: %s has no switches to hold to the deadline", reading->path);
    else if (doubt)
        sayf("check failed: no stall was seen, but %s cannot tell: %s", reading->path, doubt);
    else if (unseen->len && !deadline_ns)
        sayf("check failed: no stall was seen, but nor were the deadlines that a program without "
             "the "
             "preload library may have set; give --deadline, or select the others with --process");
    else if (!stalls->watched)
        sayf("check failed: %s has no thread to check", reading->path);
    else
        return 0;
    return EXIT_FAILURE;
}

static int run(char **operands)
{
    struct reading reading;
    int status = reading_open(&reading, operands[0], EVENTS_SWITCHES | EVENTS_WAITS | EVENTS_LOCKS);
    if (status)
        return status;
    struct stalls *stalls = stalls_find(&reading.selection, deadline_ns, false);
    reading.pass.lost = stalls->lost;
    reading.pass.lost_classes = stalls->lost_classes;
    if (reading.format == FORMAT_JSON) {
        json_auto_t *result = stalls_json(stalls, limit_or(JSON_STALLS));
        json_object_set_new(result, "exact", json_boolean(stalls->saw_every_switch));
        reading_put_fate(&reading, result);
        json_print(stdout, result);
    } else if (reading.format == FORMAT_CSV) {
        print_csv(stalls);
    } else {
        reading_print_fate(&reading);
        print_text(stalls);
    }
    fflush(stdout);
    g_auto(GStrv) lacking = stalls_lacking(stalls);
    for (char **line = lacking; *line; line++)
        sayf("%s has %s", reading.path, *line);
    if (stalls->omitted)
        sayf("%" PRIu64 " stalls beyond the worst %u were only counted; --thread, --from and "
             "--to narrow the search",
             stalls->omitted, stalls->list->len);
    if (check)
        status = reading_check_fate(&reading, check_status(&reading, stalls));
    stalls_free(stalls);
    return reading_close(&reading, status);
}

const struct command command_why = {
    .name = "why",
    .operands = "[FILE]",
    .summary = "Find the stalls, worst first, and follow each to its cause.",
    .details =
        "A thread idles in its usual wait for work, which is no stall. A stall is a time in "
        "which it was ready but not running, or waited anywhere else; a piece of work far "
        "longer than its usual ones; a late cycle of a periodic thread; or a missed stint.h "
        "deadline. It looks at the recorded program's threads, or at those named.\n\n"
        "MEDIAN, P99 and WORST are of the latency from being woken to running. LATE BY is "
        "the most that the thread was held up, or that its work took beyond the usual. JITTER "
        "is the standard deviation of the time from one cycle's start to the next.",
    .examples = "stint why\n"
                "stint why --thread encoder\n"
                "stint why --deadline 5ms --check",
    .rank = 45,
    .most_operands = 1,
    .add_options = add_options,
    .run = run,
};

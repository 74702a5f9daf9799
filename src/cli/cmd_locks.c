#include "base/duration.h"
#include "cli/checking.h"
#include "cli/locks_json.h"
#include "cli/stacks_json.h"
#include "text/escape.h"

#include <string.h>

enum {
    DETAILED_LOCKS = 5,
    DETAILED_SITES = 3,
    CALLERS_SHOWN = 3,
    FRAMES_SHOWN = 12,
    OPEN_WAITS_SHOWN = 8,
};

static unsigned limit = 20;

static void add_options(struct option_tables *options)
{
    static const struct option_spec table[] = {
        {"limit", 'n', OPTION_NUMBER, &limit, "ROWS",
         "of each table in text (default: 20); 0 is all, with every site"},
        {0},
    };
    options_add(options, table);
    checking_options_add(options);
    reading_options_add(options);
}

/* Prints `before` and the text, if there is any. */
static void print_text(const char *before, const json_t *text)
{
    if (!json_is_string(text))
        return;
    g_autofree char *line = escape_line(json_string_value(text));
    printf("%s%s", before, line);
}

static void print_key(const char *before, const json_t *object, const char *key)
{
    print_text(before, json_object_get(object, key));
}

static bool has(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return value && !json_is_null(value);
}

static bool is(const json_t *object, const char *key, const char *text)
{
    return g_strcmp0(json_string_value(json_object_get(object, key)), text) == 0;
}

static void print_thread(const char *before, const json_t *object, const char *key)
{
    const json_t *thread = json_object_get(object, key);
    if (!has(object, key))
        return;
    print_key(before, thread, "name");
    printf(" [%" JSON_INTEGER_FORMAT "]", json_number_at(thread, "tid"));
}

static void print_lock(const char *before, const json_t *lock)
{
    print_key(before, lock, "type");
    print_key(" ", lock, "name");
    if (json_number_at(lock, "instances") > 1)
        print_key(" at ", lock, "address");
}

static struct label duration_at(const json_t *object, const char *key)
{
    return duration_label((uint64_t)json_number_at(object, key));
}

static void print_findings(const struct reading *reading, const GPtrArray *findings)
{
    const struct trace *trace = reading->trace;
    for (guint i = 0; i < findings->len && (!limit || i < limit); i++) {
        struct finding_text text = lock_finding_text(trace->catalog, findings->pdata[i]);
        printf("%s%s%s at %.3f s", terminal_style(stdout, STYLE_BOLD STYLE_RED), text.title,
               terminal_style(stdout, STYLE_PLAIN),
               (double)(text.time_ns - MIN(trace->begin_ns, text.time_ns)) / 1e9);
        if (text.count > 1)
            printf(", and %" G_GUINT64_FORMAT " more like it", text.count - 1);
        putchar('\n');
        finding_parts_print(trace->catalog, &text, 2, limit ? FRAMES_SHOWN : 0);
        putchar('\n');
        finding_text_clear(&text);
    }
    if (limit && findings->len > limit)
        printf("%u more findings; -n 0 shows all.\n\n", findings->len - limit);
}

static void print_wait_site(const json_t *lock, const json_t *site)
{
    const json_t *stack = json_object_get(site, "stack");
    json_int_t waits = json_number_at(site, "waits");
    printf("  %" JSON_INTEGER_FORMAT " wait%s, %s", waits, waits == 1 ? "" : "s",
           duration_at(site, "wait_ns").text);
    for (size_t i = 0; i < json_array_size(stack) && i < CALLERS_SHOWN; i++)
        print_text(i ? " < " : ", in ", json_array_get(stack, i));
    printf("\n    worst %s", duration_at(site, "worst_wait_ns").text);
    print_thread(": ", site, "worst_waiter");
    bool is_held =
        is(lock, "type", "mutex") || is(lock, "type", "rwlock") || is(lock, "type", "spinlock");
    print_thread(is_held ? " behind " : " woken by ", site, "other");
    print_key(is_held ? ", which took it in " : " in ", site, "other_site");
    putchar('\n');
}

static void print_details(const json_t *lock)
{
    const json_t *sites = json_object_get(lock, "wait_sites");
    const json_t *longest = json_array_get(json_object_get(lock, "take_sites"), 0);
    printf("\n%s", terminal_style(stdout, STYLE_BOLD));
    print_lock("", lock);
    printf("%s\n", terminal_style(stdout, STYLE_PLAIN));
    for (size_t i = 0; i < json_array_size(sites) && (!limit || i < DETAILED_SITES); i++)
        print_wait_site(lock, json_array_get(sites, i));
    if (has(longest, "hold_ns")) {
        printf("  held for %s", duration_at(longest, "hold_ns").text);
        print_key(" from ", longest, "site");
        printf("\n    worst %s", duration_at(longest, "worst_hold_ns").text);
        print_thread(": ", longest, "worst_holder");
        putchar('\n');
    }
}

/* A copy of the rows in which each name says its process, if there are several, and its number. */
static json_t *with_labels(const json_t *rows)
{
    json_t *labelled = json_deep_copy(rows);
    bool has_several = false;
    size_t i;
    json_t *row;
    json_array_foreach (labelled, i, row)
        has_several |= !json_equal(json_object_get(row, "process"),
                                   json_object_get(json_array_get(rows, 0), "process"));
    json_array_foreach (labelled, i, row) {
        g_autoptr(GString) label = g_string_new(json_string_value(json_object_get(row, "name")));
        if (json_number_at(row, "instances") > 1 && !is(row, "type", "thread"))
            g_string_append_printf(label, " x%" JSON_INTEGER_FORMAT,
                                   json_number_at(row, "instances"));
        if (has_several)
            g_string_append_printf(label, " in %s",
                                   json_string_value(json_object_get(row, "process")));
        json_object_set_new(row, "name", json_text(label->str));
    }
    return labelled;
}

static void print_tables(const struct reading *reading, const json_t *result)
{
    bool has_holds = catalog_classes(reading->trace->catalog) & EVENTS_LOCKS;
    const struct column held_columns[] = {
        {"name", "LOCK", COLUMN_TEXT},
        {"type", "TYPE", COLUMN_TEXT},
        {"acquisitions", "TAKEN", COLUMN_NUMBER},
        {"waits", "WAITS", COLUMN_NUMBER},
        {"wait_ns", "WAITED", COLUMN_DURATION},
        {"worst_wait_ns", "WORST", COLUMN_DURATION},
        {"hold_ns", has_holds ? "HELD" : NULL, COLUMN_DURATION},
        {"worst_hold_ns", has_holds ? "LONGEST" : NULL, COLUMN_DURATION},
        {0},
    };
    static const struct column idle_columns[] = {
        {"name", "WAITED ON", COLUMN_TEXT},
        {"type", "TYPE", COLUMN_TEXT},
        {"waits", "WAITS", COLUMN_NUMBER},
        {"timeouts", "TIMEOUTS", COLUMN_NUMBER},
        {"wait_ns", "WAITED", COLUMN_DURATION},
        {"worst_wait_ns", "WORST", COLUMN_DURATION},
        {0},
    };
    json_auto_t *rows = with_labels(json_object_get(result, "locks"));
    json_auto_t *held = json_array();
    json_auto_t *idle = json_array();
    size_t i;
    json_t *row;
    json_array_foreach (rows, i, row) {
        bool is_idle = json_is_true(json_object_get(row, "for_work"));
        if (!is_idle || json_number_at(row, "waits") || !limit)
            json_array_append(is_idle ? idle : held, row);
    }
    if (json_array_size(held))
        table_print_text(stdout, held_columns, held, 0, 0);
    printf("%s", json_array_size(held) && json_array_size(idle) ? "\n" : "");
    if (json_array_size(idle))
        table_print_text(stdout, idle_columns, idle, 0, 0);
    json_int_t left_out =
        json_number_at(result, "left_out") +
        (json_int_t)(json_array_size(rows) - json_array_size(held) - json_array_size(idle));
    if (left_out)
        printf("%" JSON_INTEGER_FORMAT " more; -n 0 shows all.\n", left_out);
    if (!json_array_size(rows))
        puts(json_is_true(json_object_get(result, "saw_all"))
                 ? "No lock was used through the C library."
                 : "No lock was seen, but the recording did not see everything.");
    size_t detailed = 0;
    json_array_foreach (rows, i, row)
        if (json_number_at(row, "waits") && !is(row, "type", "thread") &&
            (!limit || detailed++ < DETAILED_LOCKS))
            print_details(row);
}

static void print_open_waits(const json_t *waits)
{
    const size_t count = json_array_size(waits);
    if (count)
        printf("\nStill waiting on a futex at the end, as idle threads also are:\n");
    for (size_t i = 0; i < count && (!limit || i < OPEN_WAITS_SHOWN); i++) {
        const json_t *wait = json_array_get(waits, i);
        print_thread("  ", wait, "thread");
        print_lock(" on ", json_object_get(wait, "lock"));
        print_text(", in ", json_array_get(json_object_get(wait, "stack"), 0));
        putchar('\n');
    }
    if (limit && count > OPEN_WAITS_SHOWN)
        printf("  and %zu more; -n 0 shows all.\n", count - OPEN_WAITS_SHOWN);
}

static void print_csv(const json_t *rows)
{
    static const struct column columns[] = {
        {"name"},         {"type"},          {"pid"},     {"process"},       {"instances"},
        {"acquisitions"}, {"waits"},         {"wait_ns"}, {"worst_wait_ns"}, {"timeouts"},
        {"hold_ns"},      {"worst_hold_ns"}, {0},
    };
    table_print_csv(stdout, columns, rows);
}

static void drop_accepted(struct checking *checking, GPtrArray *findings)
{
    for (guint i = 0; i < findings->len;) {
        const struct lock_finding *finding = findings->pdata[i];
        g_autofree uint32_t *stacks = g_new(uint32_t, finding->steps->len);
        for (guint at = 0; at < finding->steps->len; at++) {
            const struct finding_step *step =
                &g_array_index(finding->steps, struct finding_step, at);
            stacks[at] = step->stack ? step->stack : step->held_site;
        }
        if (checking_accepts(checking, finding_kind_name(finding->kind), stacks,
                             finding->steps->len))
            g_ptr_array_remove_index(findings, i);
        else
            i++;
    }
}

static const char *doubt_of(const struct catalog *catalog, const struct locks *locks)
{
    if (*catalog_fact(catalog, "pid") && !*catalog_fact(catalog, "command"))
        return "a program that stint did not start shows only its waits";
    return locks->order_search_was_cut ? "not every cycle was examined" : NULL;
}

static int run(char **operands)
{
    struct reading reading;
    struct checking checking;
    struct error error;
    int status = reading_open(&reading, operands[0], 0);
    if (status)
        return status;
    bool has_all_waits = reading_check_classes(&reading, EVENTS_WAITS | EVENTS_LOCKS, &error);
    if (!has_all_waits && !catalog_fact_number(reading.trace->catalog, "glimpsed_waits"))
        return reading_close(&reading, fail(&error));
    if ((status = checking_open(&checking, &reading, EVENTS_WAITS | EVENTS_LOCKS)))
        return status;
    struct locks *locks = locks_new(&reading.pass);
    pass_run(&reading.pass);
    drop_accepted(&checking, locks->findings);
    checking.doubt =
        has_all_waits ? doubt_of(reading.trace->catalog, locks) : "short waits were not seen";
    json_auto_t *result = locks_json(&reading, locks);
    if (reading.format != FORMAT_JSON)
        locks_json_add_rows(&reading, locks, reading.format == FORMAT_TEXT ? limit : 0, result);
    checking_put_json(&checking, result);
    if (reading.format == FORMAT_JSON) {
        locks_json_print(&reading, locks, result);
    } else if (reading.format == FORMAT_CSV) {
        print_csv(json_object_get(result, "locks"));
    } else {
        reading_print_fate(&reading);
        print_findings(&reading, locks->findings);
        print_tables(&reading, result);
        print_open_waits(json_object_get(result, "open_futex_waits"));
    }
    if (locks->order_search_was_cut)
        say("the locks are nested in too many ways to examine every cycle");
    if (!has_all_waits)
        sayf("%s has only the long waits on futexes that looks from outside found", reading.path);
    status = checking_close(&checking);
    locks_free(locks);
    return reading_close(&reading, status);
}

const struct command command_locks = {
    .name = "locks",
    .operands = "[FILE]",
    .summary = "Show who waited for which lock, and find deadlocks and misuse.",
    .details = "A lock is named by its variable, or by where it was made or first used; xN means "
               "that N locks share the name. How long locks are held is known only if the trace "
               "was recorded with -e +locks.",
    .examples = "stint record -- ./server\n"
                "stint locks\n"
                "stint locks --thread encoder --from 2s --format json",
    .rank = 65,
    .most_operands = 1,
    .add_options = add_options,
    .run = run,
};

#include "cli/report_functions.h"

#include "base/error.h"
#include "text/escape.h"
#include "trace/module_notes.h"

#include <string.h>

enum {
    PATHS_SHOWN = 4,
    PATHS_FROM_PERCENT = 5,
    INDENT_MOST = 40, /* levels */
};

static bool is_timed(const struct profile *profile)
{
    return profile->counter == COUNTER_TIME;
}

static void put_costs(json_t *row, const struct profile *profile, struct cost self,
                      struct cost total, struct cost all)
{
    json_put_number(row, "self", self.samples);
    json_put_number(row, "total", total.samples);
    json_put_number(row, is_timed(profile) ? "self_ns" : "self_events", self.weight);
    json_put_number(row, is_timed(profile) ? "total_ns" : "total_events", total.weight);
    json_object_set_new(row, "self_percent", json_percent((double)self.weight, (double)all.weight));
    json_object_set_new(row, "total_percent",
                        json_percent((double)total.weight, (double)all.weight));
}

static json_t *function_row(const struct catalog *catalog, const struct frame *frame)
{
    return json_pack("{so so}", "name", json_text(function_name(catalog, frame)), "module",
                     json_text(function_module(catalog, frame)));
}

static void put_line(json_t *row, const struct catalog *catalog, const struct frame *frame)
{
    const char *file = catalog_string(catalog, frame->file);
    g_autofree char *base = g_path_get_basename(file);
    g_autofree char *place = *file ? g_strdup_printf("%s:%u", base, frame->line) : g_strdup("");
    json_object_set_new(row, "file", *file ? json_text(file) : json_null());
    json_put_number_if(row, "line", frame->line, frame->line);
    json_object_set_new(row, "place", json_text(place));
}

json_t *report_function_rows(const struct profile *profile, struct profile_part part,
                             enum grouping grouping, size_t most)
{
    g_autoptr(GArray) functions = functions_of(part, grouping);
    json_t *rows = json_array();
    for (guint i = 0; i < functions->len; i++) {
        const struct function_cost *cost = &g_array_index(functions, struct function_cost, i);
        if (cost->frame->flags & FRAME_CUT && grouping != BY_FUNCTION)
            continue;
        if (most && json_array_size(rows) >= most) {
            json_array_append_new(rows, json_null());
            continue;
        }
        json_t *row = function_row(part.catalog, cost->frame);
        if (grouping == BY_MODULE)
            json_object_del(row, "name");
        if (grouping == BY_LINE)
            put_line(row, part.catalog, cost->frame);
        put_costs(row, profile, cost->self, cost->total, part.total);
        json_array_append_new(rows, row);
    }
    return rows;
}

json_t *report_unnamed_rows(const struct profile *profile)
{
    const struct catalog *catalog = profile->catalog;
    g_autoptr(GArray) modules = functions_of(profile_part(profile, NULL), BY_UNNAMED_MODULE);
    json_t *rows = json_array();
    for (guint i = 0; i < modules->len; i++) {
        const struct function_cost *cost = &g_array_index(modules, struct function_cost, i);
        const char *path = catalog_string(catalog, cost->frame->module);
        struct module_note note = module_note_get(catalog, path);
        json_t *tried = json_array();
        for (const char *const *each = note.tried; *each; each++)
            json_array_append_new(tried, json_text(*each));
        json_t *row =
            json_pack("{so so so so}", "module", json_text(function_module(catalog, cost->frame)),
                      "path", json_text(path), "reason", json_text(note.reason), "tried", tried);
        put_costs(row, profile, cost->self, cost->total, profile->total);
        json_array_append_new(rows, row);
        module_note_clear(&note);
    }
    return rows;
}

void report_profile_facts(const struct profile *profile, json_t *report)
{
    struct profile_part all = profile_part(profile, NULL);
    uint64_t cut = 0;
    for (size_t i = 0; i < all.count; i++)
        cut += stack_is_cut(all.catalog, all.entries[i].stack) ? all.entries[i].cost.weight : 0;
    json_object_set_new(report, "profile",
                        json_string(profile->kind == PROFILE_CPU ? "cpu" : "wall"));
    json_object_set_new(report, "sampler", json_text(catalog_fact(all.catalog, "sampler")));
    json_object_set_new(report, "sampled_on", json_string(counter_name(profile->counter)));
    json_put_number(report, "samples", all.total.samples);
    json_put_number(report, is_timed(profile) ? "sampled_ns" : "sampled_events", all.total.weight);
    json_object_set_new(report, "cut_percent", json_percent((double)cut, (double)all.total.weight));
}

/* NOLINTNEXTLINE(misc-no-recursion): a tree's depth is bounded */
static json_t *child_rows(const struct profile *profile, const struct call_node *node,
                          double least_weight)
{
    json_t *rows = json_array();
    for (size_t i = 0;
         i < node->child_count && (double)node->children[i]->total.weight >= least_weight; i++) {
        const struct call_node *child = node->children[i];
        json_t *row = function_row(profile->catalog, child->frame);
        put_costs(row, profile, child->self, child->total, profile->total);
        json_object_set_new(row, "children", child_rows(profile, child, least_weight));
        json_array_append_new(rows, row);
    }
    return rows;
}

json_t *report_tree_rows(const struct profile *profile, enum tree_direction direction,
                         double least_percent)
{
    struct call_node *root = call_tree_of(profile_part(profile, NULL), direction);
    json_t *rows = child_rows(profile, root, (double)profile->total.weight * least_percent / 100);
    call_tree_free(root);
    return rows;
}

#define COLUMNS_MOST 12

/* The name comes last in text, since a C++ name can be longer than a line. */
static void choose_columns(const struct profile *profile, enum grouping grouping, bool for_text,
                           struct column *columns)
{
    bool timed = is_timed(profile);
    const struct column all[] = {
        {"self_percent", "SELF", COLUMN_PERCENT},
        {"total_percent", "TOTAL", COLUMN_PERCENT},
        {"self", profile->kind == PROFILE_CPU ? "SAMPLES" : NULL, COLUMN_NUMBER},
        {"total", NULL, COLUMN_NUMBER},
        {timed ? "self_ns" : "self_events", timed ? "SELF TIME" : "EVENTS",
         timed ? COLUMN_DURATION : COLUMN_NUMBER},
        {timed ? "total_ns" : "total_events", NULL, COLUMN_NUMBER},
        {"module", "MODULE", COLUMN_TEXT},
    };
    memcpy(columns, all, sizeof all);
    columns += COUNT_OF(all);
    if (grouping == BY_LINE && for_text) {
        *columns++ = (struct column){"place", "LINE", COLUMN_TEXT};
    } else if (grouping == BY_LINE) {
        *columns++ = (struct column){"file", NULL, COLUMN_TEXT};
        *columns++ = (struct column){"line", NULL, COLUMN_NUMBER};
    }
    if (grouping != BY_MODULE)
        *columns++ = (struct column){"name", "FUNCTION", COLUMN_TEXT};
    *columns = (struct column){0};
}

void report_functions_print(const struct profile *profile, const json_t *rows,
                            enum grouping grouping, size_t limit, int indent)
{
    struct column columns[COLUMNS_MOST];
    choose_columns(profile, grouping, true, columns);
    table_print_text(stdout, columns, rows, limit, indent);
}

void report_functions_print_csv(const struct profile *profile, const json_t *rows,
                                enum grouping grouping)
{
    struct column columns[COLUMNS_MOST];
    choose_columns(profile, grouping, false, columns);
    table_print_csv(stdout, columns, rows);
}

static char *line_at(const json_t *row, const char *key)
{
    return escape_line(json_string_value(json_object_get(row, key)));
}

static double real_at(const json_t *row, const char *key)
{
    return json_real_value(json_object_get(row, key));
}

void report_unnamed_print(const json_t *rows, size_t limit)
{
    for (size_t i = 0; i < json_array_size(rows) && (!limit || i < limit); i++) {
        const json_t *row = json_array_get(rows, i);
        const json_t *tried = json_object_get(row, "tried");
        g_autofree char *path = line_at(row, "path");
        g_autofree char *reason = line_at(row, "reason");
        if (i == 0)
            printf("\nModules that lack names (see --sysroot and --debug-dir):\n");
        printf("%5.1f%% self %5.1f%% total  %s%s%s\n", real_at(row, "self_percent"),
               real_at(row, "total_percent"), path, *reason ? ": " : "", reason);
        size_t paths = !limit                                                         ? SIZE_MAX
                       : i == 0 || real_at(row, "self_percent") >= PATHS_FROM_PERCENT ? PATHS_SHOWN
                                                                                      : 0;
        for (size_t j = 0; j < MIN(json_array_size(tried), paths); j++) {
            g_autofree char *each = escape_line(json_string_value(json_array_get(tried, j)));
            printf("%26s%s %s\n", "", j ? "     " : "tried", each);
        }
    }
}

/* A chain of calls that does not branch stays at one depth, so that deep stacks fit on a screen. */
/* NOLINTNEXTLINE(misc-no-recursion): a tree's depth is bounded */
static void print_branches(const json_t *rows, bool shows_self, GString *indent)
{
    size_t shown = json_array_size(rows);
    for (size_t i = 0; i < shown; i++) {
        const json_t *row = json_array_get(rows, i);
        g_autofree char *name = line_at(row, "name");
        gsize length = indent->len;
        bool is_last = i + 1 == shown;
        printf("%5.1f%%  ", real_at(row, "total_percent"));
        if (shows_self)
            printf("%5.1f%%  ", real_at(row, "self_percent"));
        printf("%s%s%s\n", indent->str, shown == 1 ? "" : is_last ? "└ " : "├ ", name);
        if (shown > 1 && g_utf8_strlen(indent->str, -1) < 2L * INDENT_MOST)
            g_string_append(indent, is_last ? "  " : "│ ");
        print_branches(json_object_get(row, "children"), shows_self, indent);
        g_string_truncate(indent, length);
    }
}

void report_tree_print(const json_t *rows, enum tree_direction direction)
{
    g_autoptr(GString) indent = g_string_new(NULL);
    printf("%s%s%s\n", terminal_style(stdout, STYLE_BOLD),
           direction == TREE_CALLEES ? " TOTAL    SELF  FUNCTION, ABOVE WHAT IT CALLS"
                                     : " SHARE  FUNCTION, ABOVE ITS CALLERS",
           terminal_style(stdout, STYLE_PLAIN));
    print_branches(rows, direction == TREE_CALLEES, indent);
}

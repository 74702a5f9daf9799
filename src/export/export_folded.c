/* Folded stacks, for flamegraph.pl, inferno and speedscope: "thread;main;work 12". */
#include "analysis/functions.h"
#include "export/export.h"
#include "text/escape.h"

static char *escape_frame(const char *name)
{
    g_autofree char *line = escape_line(name);
    GString *safe = g_string_new(line);
    g_string_replace(safe, ";", "\\x3b", 0);
    return g_string_free(safe, false);
}

static gint by_text(gconstpointer one, gconstpointer other, gpointer unused)
{
    (void)unused;
    return strcmp(one, other);
}

/* Stacks that differ only in their lines, or in threads of one name, fold into one. */
static void write_folded(struct export_job *job)
{
    const struct catalog *catalog = job->catalog;
    struct escaped_names threads = {escape_frame};
    struct escaped_names functions = {escape_frame};
    g_autoptr(GTree) sums = g_tree_new_full(by_text, NULL, g_free, g_free);
    g_autoptr(GPtrArray) parts = g_ptr_array_new();
    g_autoptr(GString) line = g_string_new(NULL);
    for (guint i = 0; i < job->weights.entries->len; i++) {
        const struct profile_entry *entry =
            &g_array_index(job->weights.entries, struct profile_entry, i);
        uint32_t stack = entry->stack;
        do {
            const struct frame *frame = catalog_leaf(catalog, stack);
            g_ptr_array_add(parts, (gpointer)escaped_name(&functions, frame->function,
                                                          function_name(catalog, frame)));
        } while ((stack = catalog_stack(catalog, stack)->caller));
        if (entry->thread)
            g_ptr_array_add(
                parts, (gpointer)escaped_name(&threads, entry->thread->index, entry->thread->name));
        g_string_assign(line, g_ptr_array_steal_index(parts, parts->len - 1));
        while (parts->len)
            g_string_append(g_string_append_c(line, ';'),
                            g_ptr_array_steal_index(parts, parts->len - 1));
        uint64_t *sum = g_tree_lookup(sums, line->str);
        if (!sum)
            g_tree_insert(sums, g_strdup(line->str), sum = g_new0(uint64_t, 1));
        *sum += job->weights.sampled ? entry->cost.samples : entry->cost.weight;
    }
    for (GTreeNode *node = g_tree_node_first(sums); node; node = g_tree_node_next(node)) {
        uint64_t sum = *(uint64_t *)g_tree_node_value(node);
        if (!sum)
            continue;
        print_text(job->out, g_tree_node_key(node));
        print_char(job->out, ' ');
        print_number(job->out, (int64_t)sum);
        print_char(job->out, '\n');
    }
    escaped_names_free(&threads);
    escaped_names_free(&functions);
}

const struct exporter export_folded = {.name = "folded", .is_profile = true, .write = write_folded};

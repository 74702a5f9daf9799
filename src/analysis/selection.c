#include "analysis/selection.h"

#include "base/duration.h"
#include "base/names.h"

#include <string.h>

enum {
    NEAREST_SHOWN = 5,
    COMPARED_MOST = 64, /* bytes of each name */
};

/* Levenshtein's distance, ignoring case; a name that contains the other is nearest of all. */
static unsigned distance(const char *wanted, const char *name)
{
    unsigned row[COMPARED_MOST + 1];
    size_t length = strnlen(name, COMPARED_MOST);
    if (strcasestr(name, wanted))
        return 0;
    for (unsigned j = 0; j <= length; j++)
        row[j] = j;
    for (unsigned i = 0; wanted[i] && i < COMPARED_MOST; i++) {
        unsigned diagonal = row[0]++;
        for (size_t j = 0; j < length; j++) {
            unsigned replaced = diagonal + (g_ascii_tolower(wanted[i]) != g_ascii_tolower(name[j]));
            diagonal = row[j + 1];
            row[j + 1] = MIN(replaced, MIN(row[j], diagonal) + 1);
        }
    }
    return row[length];
}

static gint nearer_first(gconstpointer one, gconstpointer other, gpointer distances)
{
    int order = GPOINTER_TO_INT(g_hash_table_lookup(distances, one)) -
                GPOINTER_TO_INT(g_hash_table_lookup(distances, other));
    return order ? order : strcmp(one, other);
}

static bool refuse(const char *what, const char *wanted, GHashTable *names, struct error *error)
{
    g_autoptr(GHashTable) distances = g_hash_table_new(NULL, NULL);
    g_autoptr(GList) sorted = g_hash_table_get_keys(names);
    for (GList *name = sorted; name; name = name->next)
        g_hash_table_insert(distances, name->data, GUINT_TO_POINTER(distance(wanted, name->data)));
    sorted = g_list_sort_with_data(sorted, nearer_first, distances);
    g_autoptr(GString) nearest = g_string_new(NULL);
    int shown = 0;
    for (GList *name = sorted; name && shown < NEAREST_SHOWN; name = name->next)
        if (*(char *)name->data)
            g_string_append_printf(nearest, "%s%s", shown++ ? ", " : "; the nearest are ",
                                   (char *)name->data);
    return error_set(error, "no %s matches '%s'%s", what, wanted, nearest->str);
}

static const char *name_of(const struct catalog *catalog, const struct thread *thread,
                           bool by_process)
{
    return (by_process ? catalog_process_of(catalog, thread) : thread)->name;
}

/* Whether a name, and not a pattern, is one in the recorded program. */
static bool is_traced_name(const struct catalog *catalog, const char *wanted, bool by_process)
{
    for (guint index = 0; index < catalog->threads->len; index++) {
        const struct thread *thread = catalog_thread(catalog, index);
        if (thread->flags & THREAD_TRACED &&
            strcmp(name_of(catalog, thread, by_process), wanted) == 0)
            return true;
    }
    return false;
}

/* Marks the threads that any of `wanted` names, by their own id and name or their process's. */
static bool mark_threads(const struct catalog *catalog, const struct option_list *wanted,
                         bool by_process, bool *marks, struct error *error)
{
    for (size_t i = 0; i < wanted->count; i++) {
        g_autoptr(GHashTable) names = g_hash_table_new(g_str_hash, g_str_equal);
        bool traced_only = is_traced_name(catalog, wanted->items[i], by_process);
        bool found = false;
        for (guint index = 0; index < catalog->threads->len; index++) {
            const struct thread *thread = catalog_thread(catalog, index);
            const char *name = name_of(catalog, thread, by_process);
            if ((!traced_only || thread->flags & THREAD_TRACED) &&
                thread_matches(wanted->items[i], by_process ? thread->pid : thread->tid, name))
                found = marks[index] = true;
            else
                g_hash_table_add(names, (gpointer)name);
        }
        if (!found)
            return refuse(by_process ? "process" : "thread", wanted->items[i], names, error);
    }
    return true;
}

static bool select_threads(struct selection *selection, const struct filter *filter,
                           struct error *error)
{
    const struct catalog *catalog = selection->catalog;
    guint count = selection->thread_count = catalog->threads->len;
    g_autofree bool *named = g_new0(bool, count);
    selection->threads = g_new0(bool, count);
    if (!mark_threads(catalog, &filter->threads, false, named, error) ||
        !mark_threads(catalog, &filter->processes, true, selection->threads, error))
        return false;
    for (guint i = 0; i < count; i++)
        selection->threads[i] = (!filter->processes.count || selection->threads[i]) &&
                                (!filter->threads.count || named[i]);
    return true;
}

/* A C++ function can be named without its parameters. */
static bool function_matches(const char *wanted, const char *name)
{
    return (g_str_has_prefix(name, wanted) && name[strlen(wanted)] == '(') ||
           name_matches(wanted, name);
}

static bool select_stacks(struct selection *selection, const char *wanted, struct error *error)
{
    const struct catalog *catalog = selection->catalog;
    g_autoptr(GHashTable) names = g_hash_table_new(g_str_hash, g_str_equal);
    g_autofree bool *frames = g_new0(bool, catalog->frames->len);
    bool found = false;
    if (catalog->stacks->len == 1)
        return error_set(error, "--called-by needs stacks, and the trace has none; "
                                "record a command or -p PID with -e +stacks");
    for (guint id = 1; id < catalog->frames->len; id++) {
        const struct frame *frame = catalog_frame(catalog, id);
        const char *name = catalog_string(catalog, frame->function);
        found |= frames[id] =
            function_matches(wanted, name) ||
            function_matches(wanted, catalog_string(catalog, frame_source_name(frame)));
        g_hash_table_add(names, (gpointer)name);
    }
    selection->stacks = g_new0(bool, catalog->stacks->len);
    for (guint id = 1; id < catalog->stacks->len; id++) {
        const struct stack *stack = catalog_stack(catalog, id);
        selection->stacks[id] = frames[stack->frame] || selection->stacks[stack->caller];
    }
    return found || refuse("function", wanted, names, error);
}

bool selection_init(struct selection *selection, struct trace *trace, const struct filter *filter,
                    struct error *error)
{
    uint64_t length_ns = trace->end_ns - trace->begin_ns;
    *selection = (struct selection){
        .trace = trace,
        .catalog = trace->catalog,
        .filter = *filter,
        .begin_ns = trace->begin_ns + filter->from_ns,
        .end_ns = filter->to_ns ? trace->begin_ns + MIN(filter->to_ns, length_ns) : trace->end_ns,
    };
    if (filter->from_ns > length_ns)
        return error_set(error,
                         "--from is past the end: it counts from the start of the trace, "
                         "which lasts %s",
                         duration_label(length_ns).text);
    if (selection->begin_ns > selection->end_ns)
        return error_set(error, "--from is after --to");
    return ((!filter->threads.count && !filter->processes.count) ||
            select_threads(selection, filter, error)) &&
           (!filter->called_by || select_stacks(selection, filter->called_by, error));
}

void selection_free(struct selection *selection)
{
    g_clear_pointer(&selection->threads, g_free);
    g_clear_pointer(&selection->stacks, g_free);
}

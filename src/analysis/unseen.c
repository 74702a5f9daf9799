#include "analysis/unseen.h"

#include "format/area.h"

#include <string.h>

/* The kernel keeps so much of a program's name as its process's. */
#define NAME_KEPT 15

/* One is left out only if it is known to be a process that was not selected. */
static bool may_be_selected(const struct selection *selection, const char *name)
{
    bool is_known = false;
    for (guint i = 0; selection->threads && i < selection->catalog->threads->len; i++) {
        const struct thread *thread = catalog_thread(selection->catalog, i);
        if (strncmp(catalog_process_of(selection->catalog, thread)->name, name, NAME_KEPT) != 0)
            continue;
        if (selection_has_thread(selection, thread))
            return true;
        is_known = true;
    }
    return !is_known;
}

static gint by_name(gconstpointer one, gconstpointer other)
{
    return strcmp(((const struct unseen_program *)one)->name,
                  ((const struct unseen_program *)other)->name);
}

GArray *unseen_programs(const struct selection *selection)
{
    GArray *programs = g_array_new(false, false, sizeof(struct unseen_program));
    GHashTableIter facts;
    gpointer key;
    gpointer value;
    g_hash_table_iter_init(&facts, selection->catalog->facts);
    /* A trace with none of the library's classes of events claims nothing about them. */
    while (catalog_classes(selection->catalog) & EVENTS_PRELOADED &&
           g_hash_table_iter_next(&facts, &key, &value)) {
        if (!g_str_has_prefix(key, UNSEEN_FACT))
            continue;
        struct unseen_program program = {(const char *)key + strlen(UNSEEN_FACT), value};
        if (may_be_selected(selection, program.name))
            g_array_append_val(programs, program);
    }
    g_array_sort(programs, by_name);
    return programs;
}

#include "analysis/checked.h"

#include <string.h>

#define NOT_LIMITS (CHECK_BEGAN | CHECK_REBUILT | CHECK_ENDED)

struct checked_process {
    const struct thread *thread;
    unsigned notes;
};

struct noting {
    struct checked checked;
    const struct selection *selection;
    struct idmap processes; /* by the index of the main thread */
};

static void take_note(void *self, const struct event *event, const struct thread *thread,
                      bool selected)
{
    (void)selected;
    struct noting *noting = self;
    const struct thread *leader = catalog_process_of(noting->selection->catalog, thread);
    struct checked_process *process = idmap_get(&noting->processes, leader->index);
    if (!process) {
        process = g_new0(struct checked_process, 1);
        process->thread = leader;
        idmap_put(&noting->processes, leader->index, process);
    }
    process->notes |= (unsigned)event->as.check_note.notes;
}

static gint by_text(gconstpointer one, gconstpointer other)
{
    return strcmp(*(char *const *)one, *(char *const *)other);
}

static void add_process(struct checked *checked, const struct checked_process *process)
{
    const bool is_rebuilt = process->notes & CHECK_REBUILT;
    char *name = (char *)process->thread->name;
    checked->limits |= process->notes & ~(unsigned)NOT_LIMITS;
    checked->has_rebuilt |= is_rebuilt;
    checked->has_unfinished |= is_rebuilt && !(process->notes & CHECK_ENDED);
    if (!is_rebuilt &&
        !g_ptr_array_find_with_equal_func(checked->unrebuilt, name, g_str_equal, NULL))
        g_ptr_array_add(checked->unrebuilt, name);
}

/* A process counts if any of its threads is selected. */
static void end(void *self)
{
    struct noting *noting = self;
    const struct catalog *catalog = noting->selection->catalog;
    for (guint i = 0; i < catalog->threads->len; i++) {
        const struct thread *thread = catalog_thread(catalog, i);
        if (!selection_has_thread(noting->selection, thread))
            continue;
        g_autofree struct checked_process *process =
            idmap_remove(&noting->processes, catalog_process_of(catalog, thread)->index);
        if (process)
            add_process(&noting->checked, process);
    }
    g_ptr_array_sort(noting->checked.unrebuilt, by_text);
}

struct checked *checked_new(struct pass *pass)
{
    static const uint8_t kinds[] = {KIND_CHECK_NOTE, 0};
    struct noting *noting = g_new0(struct noting, 1);
    noting->selection = pass->selection;
    noting->checked.unrebuilt = g_ptr_array_new();
    if (catalog_classes(pass->selection->catalog) & EVENTS_CHECKS) {
        pass->from_start = true;
        pass_add(pass, (struct visitor){noting, kinds, take_note, NULL, NULL, end});
    }
    return &noting->checked;
}

void checked_free(struct checked *checked)
{
    idmap_free(&((struct noting *)checked)->processes, g_free);
    g_ptr_array_unref(checked->unrebuilt);
    g_free(checked);
}

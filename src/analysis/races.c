#include "analysis/races.h"

#include "trace/sites.h"

#include <string.h>

/* More than a thread can tell of, so only a damaged trace has more. */
#define LOCKS_MOST 64

struct racing {
    struct races races;
    const struct selection *selection;
    struct idmap coming; /* by thread index: the race whose locks have been told */
    GHashTable *known;   /* by variable and lines */
};

int race_variable_length(const struct race *race)
{
    const char *offset = g_strrstr(race->variable, "+0x");
    return (int)(offset ? (size_t)(offset - race->variable) : strlen(race->variable));
}

uint64_t race_offset(const struct race *race)
{
    return race->block ? race->address - race->block
                       : g_ascii_strtoull(race->variable + race_variable_length(race), NULL, 16);
}

static void clear_lock(void *lock)
{
    g_free(((struct race_lock *)lock)->variable);
}

static void free_race(void *pointer)
{
    struct race *race = pointer;
    g_array_unref(race->accesses[0].locks);
    g_array_unref(race->accesses[1].locks);
    g_free(race->variable);
    g_free(race);
}

static struct race *coming_race(struct racing *racing, const struct thread *thread)
{
    struct race *race = idmap_get(&racing->coming, thread->index);
    if (race)
        return race;
    race = g_new0(struct race, 1);
    for (int i = 0; i < 2; i++) {
        race->accesses[i].locks = g_array_new(false, false, sizeof(struct race_lock));
        g_array_set_clear_func(race->accesses[i].locks, clear_lock);
    }
    idmap_put(&racing->coming, thread->index, race);
    return race;
}

static char *text_of(const struct event *event)
{
    return g_strndup(event->size ? (const char *)event->data : "", event->size);
}

static void add_lock(struct race *race, const struct event *event)
{
    GArray *locks = race->accesses[event->as.race_lock.is_earlier != 0].locks;
    if (locks->len == LOCKS_MOST || !LOCK_TYPE_IS_HELD(event->as.race_lock.type))
        return;
    struct race_lock lock = {text_of(event), event->as.race_lock.lock,
                             (enum lock_type)event->as.race_lock.type,
                             (uint32_t)event->as.race_lock.site};
    g_array_append_val(locks, lock);
}

static void describe(struct race *race, struct catalog *catalog, const struct event *event,
                     const struct thread *thread)
{
    const int32_t earlier_tid = (int32_t)event->as.race.earlier_tid;
    const int32_t stack_tid = (int32_t)event->as.race.stack_tid;
    race->time_ns = event->time_ns;
    race->address = event->as.race.address;
    race->variable = text_of(event);
    race->block = event->as.race.block;
    race->block_size = event->as.race.block_size;
    race->allocated_at = (uint32_t)event->as.race.allocated_at;
    race->stack_thread = stack_tid ? catalog_thread_at(catalog, stack_tid, event->time_ns) : NULL;
    race->accesses[0].thread = thread;
    race->accesses[0].stack = (uint32_t)event->as.race.stack;
    race->accesses[0].flags = ACCESS_FLAGS(event->as.race.how);
    race->accesses[1].thread =
        earlier_tid ? catalog_thread_at(catalog, earlier_tid, event->time_ns) : NULL;
    race->accesses[1].stack = (uint32_t)event->as.race.earlier_site;
    race->accesses[1].flags = ACCESS_FLAGS(event->as.race.earlier_how);
}

/* The earlier access has no callers, so the two are told apart by their own places alone. */
static char *key_of(const struct catalog *catalog, const struct race *race)
{
    g_autofree char *one = frame_text(catalog, catalog_leaf(catalog, race->accesses[0].stack));
    g_autofree char *other = frame_text(catalog, catalog_leaf(catalog, race->accesses[1].stack));
    g_autofree char *made = site_text(catalog, race->allocated_at);
    const bool is_in_order = strcmp(one, other) < 0;
    return g_strdup_printf("%.*s\n%s\n%s\n%s", race_variable_length(race), race->variable, made,
                           is_in_order ? one : other, is_in_order ? other : one);
}

static bool is_selected(const struct selection *selection, const struct race *race)
{
    bool has_thread = false;
    bool has_stack = false;
    for (int i = 0; i < 2; i++) {
        const struct race_access *access = &race->accesses[i];
        has_thread |= access->thread && selection_has_thread(selection, access->thread);
        has_stack |= selection_has_stack(selection, access->stack);
    }
    return has_thread && has_stack && race->time_ns >= selection->begin_ns;
}

static void take_event(void *self, const struct event *event, const struct thread *thread,
                       bool selected)
{
    (void)selected;
    struct racing *racing = self;
    struct race *race = coming_race(racing, thread);
    if (event->kind == KIND_RACE_LOCK) {
        add_lock(race, event);
        return;
    }
    idmap_remove(&racing->coming, thread->index);
    describe(race, racing->selection->catalog, event, thread);
    if (!is_selected(racing->selection, race)) {
        free_race(race);
        return;
    }
    char *key = key_of(racing->selection->catalog, race);
    struct race *known = g_hash_table_lookup(racing->known, key);
    (known ? known : race)->count++;
    if (known) {
        g_free(key);
        free_race(race);
    } else {
        g_hash_table_insert(racing->known, key, race);
        g_ptr_array_add(racing->races.findings, race);
    }
}

struct races *races_new(struct pass *pass)
{
    static const uint8_t kinds[] = {KIND_RACE_LOCK, KIND_RACE, 0};
    struct racing *racing = g_new0(struct racing, 1);
    racing->selection = pass->selection;
    racing->races.findings = g_ptr_array_new_with_free_func(free_race);
    racing->known = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    if (catalog_classes(pass->selection->catalog) & EVENTS_RACES)
        pass_add(pass, (struct visitor){racing, kinds, take_event});
    return &racing->races;
}

void races_free(struct races *races)
{
    struct racing *racing = (struct racing *)races;
    idmap_free(&racing->coming, free_race);
    g_hash_table_unref(racing->known);
    g_ptr_array_unref(races->findings);
    g_free(racing);
}

#include "analysis/locks/registry.h"

#include <inttypes.h>
#include <string.h>

const char *lock_type_name(unsigned type)
{
    static const char *const names[] = {"mutex",     "rwlock",  "rwlock", "spinlock", "condition",
                                        "semaphore", "barrier", "thread", "futex"};
    return type < G_N_ELEMENTS(names) ? names[type] : "lock";
}

static void free_total(gpointer self)
{
    struct lock_total *total = self;
    idmap_free(&total->wait_sites, g_free);
    idmap_free(&total->take_sites, g_free);
    g_free(total->name);
    g_free(total);
}

void lock_process_clear(struct lock_process *process)
{
    idmap_free(&process->names, g_free);
    idmap_free(&process->totals, NULL);
    idmap_free(&process->handles, NULL);
    idmap_free(&process->conditions, g_free);
    g_clear_pointer(&process->order, lock_order_free);
}

static void free_process(gpointer process)
{
    lock_process_clear(process);
    g_free(process);
}

void registry_init(struct lock_registry *registry, const struct catalog *catalog)
{
    *registry = (struct lock_registry){
        .catalog = catalog,
        .totals = g_ptr_array_new_with_free_func(free_total),
        .by_name = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
        .processes = g_ptr_array_new_with_free_func(free_process),
        .key = g_string_new(NULL),
    };
}

void registry_free(struct lock_registry *registry)
{
    g_ptr_array_unref(registry->processes);
    g_ptr_array_unref(registry->totals);
    g_hash_table_unref(registry->by_name);
    idmap_free(&registry->current, NULL);
    g_string_free(registry->key, true);
}

struct lock_process *registry_add_process(struct lock_registry *registry,
                                          const struct thread *thread)
{
    struct lock_process *process = g_new0(struct lock_process, 1);
    process->main = catalog_process_of(registry->catalog, thread);
    g_ptr_array_add(registry->processes, process);
    idmap_put(&registry->current, (uint32_t)thread->pid, process);
    return process;
}

/* A name comes without a type, so its total is found at the lock's next use. */
void registry_name(struct lock_process *process, const struct event *naming)
{
    uint64_t address = naming->as.lock_name.lock;
    g_free(idmap_remove(&process->names, address));
    if (naming->size)
        idmap_put(&process->names, address, g_strndup((const char *)naming->data, naming->size));
}

static struct lock_total *total_named(struct lock_registry *registry,
                                      const struct lock_process *process, unsigned type,
                                      const char *name, size_t size)
{
    GString *key = g_string_assign(registry->key, process->main->name);
    g_string_append_c(g_string_append_c(key, '\n'), (char)('a' + type));
    g_string_append_len(key, name, (gssize)size);
    struct lock_total *total = g_hash_table_lookup(registry->by_name, key->str);
    if (total)
        return total;
    total = g_new0(struct lock_total, 1);
    total->index = registry->totals->len;
    total->name = g_strndup(name, size);
    total->process = process->main;
    total->type = (uint8_t)type;
    g_ptr_array_add(registry->totals, total);
    g_hash_table_insert(registry->by_name, g_strdup(key->str), total);
    return total;
}

struct lock_total *registry_find(struct lock_registry *registry, struct lock_process *process,
                                 uint64_t address, unsigned type, const char *name, size_t size)
{
    struct lock_total *known = idmap_get(&process->totals, address);
    char *given = process->names.count ? idmap_remove(&process->names, address) : NULL;
    char number[24];
    type = type == LOCK_READ ? LOCK_WRITE : MIN(type, LOCK_FUTEX);
    if (known && !given && !size && known->type == type)
        return known;
    if (!size) {
        name = given ? given : known ? known->name : number;
        g_snprintf(number, sizeof number, "0x%" PRIx64, address);
        size = strlen(name);
    }
    struct lock_total *total = total_named(registry, process, type, name, size);
    g_free(given);
    if (total != known) {
        total->instances++;
        idmap_put(&process->totals, address, total);
    }
    return total;
}

#include "analysis/locks/futexes.h"

#include "trace/sites.h"

#include <string.h>

/* A wait for a lock that has lasted this long is not expected to end. */
#define LOCK_STUCK_NS 1000000000
/* Likewise if all of a process's threads have waited this long. It is longer than the threads of a
 * process take to end after one of them has called exit(). */
#define ALL_STUCK_NS 300000000

static bool has_any(const char *text, const char *const *parts)
{
    while (*parts && !strcasestr(text, *parts))
        parts++;
    return *parts;
}

enum futex_role futex_role_at(const struct catalog *catalog, uint32_t stack)
{
    static const char *const for_work[] = {"cond_",          "condvar", "condition",   "future",
                                           "futex_unsigned", "park",    "semaphore",   "sem_",
                                           "barrier",        "join",    "atomic_wait", NULL};
    static const char *const for_lock[] = {"mutex", "rwlock", "bit_lock", "lll_lock", NULL};
    const uint32_t site = site_of_stack(catalog, stack);
    const struct frame *leaf = catalog_leaf(catalog, stack);
    /* Of GLib's functions that wait on a futex, only that of GMutex has no exported name. */
    bool is_for_lock =
        leaf->flags & FRAME_UNNAMED &&
        g_str_has_prefix(basename(catalog_string(catalog, leaf->module)), "libglib-2");
    for (; stack && stack != site; stack = catalog_stack(catalog, stack)->caller) {
        g_autofree char *function = frame_function(catalog, catalog_leaf(catalog, stack));
        /* The innermost that says anything: a wait on a condition ends by taking a mutex. */
        if (!is_for_lock && has_any(function, for_work))
            return FUTEX_FOR_WORK;
        is_for_lock |= has_any(function, for_lock);
    }
    return is_for_lock ? FUTEX_FOR_LOCK : FUTEX_FOR_UNKNOWN;
}

/* The waits that one process ended in. */
struct ending {
    GPtrArray *waits; /* struct stuck_thread * */
    uint64_t quiet_ns,
        end_ns;        /* when its last thread stopped running, and its first wait was cut */
    bool can_be_woken; /* from outside */
};

static void free_ending(void *ending)
{
    g_ptr_array_unref(((struct ending *)ending)->waits);
    g_free(ending);
}

static void add_ending(struct findings *findings, const struct ending *ending)
{
    g_autoptr(GArray) steps = g_array_new(false, false, sizeof(struct finding_step));
    const bool is_hung = ending->waits->len > 1 && !ending->can_be_woken &&
                         ending->end_ns >= ending->quiet_ns + ALL_STUCK_NS;
    bool has_futex = false;
    for (guint i = 0; i < ending->waits->len; i++) {
        const struct stuck_thread *stuck = ending->waits->pdata[i];
        bool is_futex = stuck->type == LOCK_FUTEX;
        if (!is_hung &&
            !(is_futex && stuck->end_ns >= stuck->wait.time_ns + LOCK_STUCK_NS &&
              futex_role_at(findings->selection->catalog, stuck->wait.stack) == FUTEX_FOR_LOCK))
            continue;
        has_futex |= is_futex;
        g_array_append_val(steps, stuck->wait);
    }
    if (has_futex)
        findings_add(findings, FINDING_STUCK, (struct finding_step *)steps->data, steps->len);
}

void findings_add_stuck(struct findings *findings, const struct stuck_thread *threads, size_t count,
                        const uint64_t *exits_ns)
{
    const struct catalog *catalog = findings->selection->catalog;
    g_autoptr(GPtrArray) endings = g_ptr_array_new_with_free_func(free_ending);
    g_autofree bool *is_waiting = g_new0(bool, catalog->threads->len);
    struct idmap by_process = {0}; /* by the index of its main thread */
    for (size_t i = 0; i < count; i++) {
        const struct stuck_thread *stuck = &threads[i];
        uint32_t process = catalog_process_of(catalog, stuck->wait.thread)->index;
        struct ending *ending = idmap_get(&by_process, process);
        if (!ending) {
            ending = g_new(struct ending, 1);
            *ending = (struct ending){g_ptr_array_new(), 0, UINT64_MAX};
            idmap_put(&by_process, process, ending);
            g_ptr_array_add(endings, ending);
        }
        g_ptr_array_add(ending->waits, (void *)stuck);
        ending->quiet_ns = MAX(ending->quiet_ns, stuck->wait.time_ns);
        ending->end_ns = MIN(ending->end_ns, stuck->end_ns);
        ending->can_be_woken |= stuck->type == LOCK_SEMAPHORE; /* as by a signal handler */
        is_waiting[stuck->wait.thread->index] = true;
    }
    for (guint i = 0; count && i < catalog->threads->len; i++) {
        const struct thread *thread = catalog_thread(catalog, i);
        const struct thread *process = catalog_process_of(catalog, thread);
        struct ending *ending = is_waiting[i] ? NULL : idmap_get(&by_process, process->index);
        /* One whose exit was not seen has ended by the time that its tid is another's. */
        uint64_t end_ns = thread->later ? thread->later->first_ns : findings->selection->end_ns;
        if (ending)
            ending->quiet_ns = MAX(ending->quiet_ns, exits_ns[i] ? exits_ns[i] : end_ns);
    }
    for (guint i = 0; i < endings->len; i++)
        add_ending(findings, endings->pdata[i]);
    idmap_free(&by_process, NULL);
}

#include "analysis/locks/findings.h"

const char *finding_kind_name(enum finding_kind kind)
{
    static const char *const names[FINDING_KINDS] = {
        "deadlock",     "stuck",        "lock-order",           "unlock-by-non-owner",
        "destroy-held", "exit-holding", "condition-two-mutexes"};
    return names[kind];
}

static void free_finding(gpointer finding)
{
    g_array_unref(((struct lock_finding *)finding)->steps);
    g_free(finding);
}

void findings_init(struct findings *findings, const struct selection *selection)
{
    *findings = (struct findings){selection, g_ptr_array_new_with_free_func(free_finding)};
}

void findings_add(struct findings *findings, enum finding_kind kind,
                  const struct finding_step *steps, size_t count)
{
    const struct selection *selection = findings->selection;
    uint64_t key = kind;
    bool is_selected = false;
    for (const struct finding_step *step = steps; step < steps + count; step++) {
        /* A sum, so that it does not matter where a cycle starts. */
        key += hash_in(hash_in(hash_in(1, step->stack), step->held_site),
                       step->stack || !step->lock.total ? 0 : step->lock.total->index);
        is_selected |= selection_has_thread(selection, step->thread) &&
                       selection_has_stack(selection, step->stack);
    }
    if (!is_selected)
        return;
    struct lock_finding *finding = idmap_get(&findings->by_stacks, key);
    if (!finding) {
        finding = g_new0(struct lock_finding, 1);
        finding->kind = kind;
        finding->steps = g_array_new(false, false, sizeof *steps);
        g_array_append_vals(finding->steps, steps, (guint)count);
        idmap_put(&findings->by_stacks, key, finding);
        g_ptr_array_add(findings->list, finding);
    }
    finding->count++;
}

static gint gravest_first(gconstpointer one, gconstpointer other)
{
    return (int)(*(struct lock_finding *const *)one)->kind -
           (int)(*(struct lock_finding *const *)other)->kind;
}

void findings_sort(struct findings *findings)
{
    g_ptr_array_sort(findings->list, gravest_first);
}

void findings_free(struct findings *findings)
{
    g_ptr_array_unref(findings->list);
    idmap_free(&findings->by_stacks, NULL);
}

/* Deadlocks: a depth-first search of who waits for whom. */

struct blocker {
    size_t thread;
    const struct hold *hold; /* NULL where the thread itself is waited for */
    struct blocker *next;
};

struct visit {
    size_t thread;
    const struct blocker *blocker; /* the one being followed */
};

struct deadlock_search {
    struct findings *findings;
    const struct stuck_thread *threads;
    struct idmap blockers; /* by what they block */
    size_t *depths; /* for each thread: 0 unseen, SIZE_MAX done, else its place in `path` + 1 */
    GArray *path;   /* struct visit */
};

static uint64_t key_of_lock(const void *process, uint64_t address)
{
    return hash_in(hash_in(0, (uintptr_t)process), address);
}

static void add_blocker(struct deadlock_search *search, uint64_t key, size_t thread,
                        const struct hold *hold)
{
    struct blocker *blocker = g_new(struct blocker, 1);
    *blocker = (struct blocker){thread, hold, idmap_get(&search->blockers, key)};
    idmap_put(&search->blockers, key, blocker);
}

static void free_blockers(void *first)
{
    for (struct blocker *blocker = first, *next; blocker; blocker = next) {
        next = blocker->next;
        g_free(blocker);
    }
}

static void enter(struct deadlock_search *search, size_t index)
{
    const struct stuck_thread *stuck = &search->threads[index];
    uint64_t key = stuck->wait.other ? (uintptr_t)stuck->wait.other
                                     : key_of_lock(stuck->process, stuck->wait.lock.address);
    struct visit visit = {index, idmap_get(&search->blockers, key)};
    g_array_append_val(search->path, visit);
    search->depths[index] = search->path->len;
}

static void report_cycle(struct deadlock_search *search, size_t first)
{
    size_t count = search->path->len - first;
    g_autofree struct finding_step *steps = g_new(struct finding_step, count);
    for (size_t i = 0; i < count; i++) {
        const struct visit *visit = &g_array_index(search->path, struct visit, first + i);
        steps[i] = search->threads[visit->thread].wait;
        steps[i].other = search->threads[visit->blocker->thread].wait.thread;
        steps[i].held_site = visit->blocker->hold ? visit->blocker->hold->site : 0;
    }
    findings_add(search->findings, FINDING_DEADLOCK, steps, count);
}

static void search_from(struct deadlock_search *search, size_t root)
{
    for (enter(search, root); search->path->len;) {
        struct visit *visit = &g_array_index(search->path, struct visit, search->path->len - 1);
        const struct blocker *blocker = visit->blocker;
        if (!blocker) {
            search->depths[visit->thread] = SIZE_MAX;
            search->path->len--;
            continue;
        }
        size_t depth = search->depths[blocker->thread];
        bool blocks = !blocker->hold ||
                      modes_conflict(search->threads[visit->thread].type, blocker->hold->type);
        if (blocks && !depth) {
            enter(search, blocker->thread);
            continue;
        }
        if (blocks && depth != SIZE_MAX) {
            report_cycle(search, depth - 1);
            visit->blocker = NULL; /* one cycle is enough for a thread */
        } else {
            visit->blocker = blocker->next;
        }
    }
}

void findings_add_deadlocks(struct findings *findings, const struct stuck_thread *threads,
                            size_t count)
{
    struct deadlock_search search = {findings,
                                     threads,
                                     {0},
                                     g_new0(size_t, count),
                                     g_array_new(false, false, sizeof(struct visit))};
    for (size_t i = 0; i < count; i++) {
        add_blocker(&search, (uintptr_t)threads[i].wait.thread, i, NULL);
        for (guint at = 0; at < threads[i].holds->len; at++) {
            const struct hold *hold = &g_array_index(threads[i].holds, struct hold, at);
            add_blocker(&search, key_of_lock(threads[i].process, hold->lock.address), i, hold);
        }
    }
    for (size_t i = 0; i < count; i++)
        if (!search.depths[i])
            search_from(&search, i);
    idmap_free(&search.blockers, free_blockers);
    g_free(search.depths);
    g_array_unref(search.path);
}

/* The second pass's list of the worst stalls, and its budget for explaining them. */
#include "analysis/stalls/watch.h"

static gint longest_first(gconstpointer one, gconstpointer other)
{
    uint64_t first_ns = stall_duration_ns(*(const struct stall *const *)one);
    uint64_t second_ns = stall_duration_ns(*(const struct stall *const *)other);
    return (first_ns < second_ns) - (first_ns > second_ns);
}

void stalls_sort(GPtrArray *list)
{
    g_ptr_array_sort(list, longest_first);
}

void finder_trim(struct finder *finder)
{
    GPtrArray *list = finder->stalls->list;
    if (list->len <= finder->kept_most)
        return;
    stalls_sort(list);
    finder->stalls->omitted += list->len - finder->kept_most;
    g_ptr_array_set_size(list, finder->kept_most);
    finder->kept_from_ns = stall_duration_ns(list->pdata[finder->kept_most - 1]) + 1;
}

/* --called-by keeps the stalls that have the function somewhere in their chain. */
static bool is_selected(const struct selection *selection, const struct stall *stall)
{
    for (unsigned at = 0; at < stall->links; at++)
        if (selection_has_stack(selection, stall->chain[at].stack) ||
            selection_has_stack(selection, stall->chain[at].other_stack))
            return true;
    return false;
}

void finder_keep(struct finder *finder, const struct stall *stall)
{
    if (!is_selected(finder->stalls->selection, stall)) {
        g_free(stall->chain);
        return;
    }
    g_ptr_array_add(finder->stalls->list, g_memdup2(stall, sizeof *stall));
    if (finder->steps > finder->steps_granted && finder->kept_most > STALLS_KEPT_LEAST) {
        finder->kept_most =
            MAX(MIN(finder->kept_most, finder->stalls->list->len) / 2, STALLS_KEPT_LEAST);
        finder->steps_granted = finder->steps + STEPS_AFTER_CUT;
        finder_trim(finder);
    } else if (finder->stalls->list->len >= 2 * finder->kept_most)
        finder_trim(finder);
}

void finder_doubt(struct finder *finder, enum doubt_kind kind, const struct thread *thread,
                  uint64_t begin_ns, uint64_t end_ns)
{
    struct doubt *longest = &finder->stalls->doubt;
    if (end_ns - begin_ns > longest->end_ns - longest->begin_ns)
        *longest = (struct doubt){kind, thread, begin_ns, end_ns};
}

/* The usual errors of a time's two edges seldom add up, but an edge that polls could hardly place
 * may be anywhere in its range. */
bool finder_is_sure_of(struct finder *finder, const struct stall *stall, uint64_t measured_ns,
                       uint64_t least_ns)
{
    uint64_t error_ns =
        stall->uncertainty_ns - MIN(stall->uncertainty_ns / 2, finder->survey->blur_ns);
    if (measured_ns >= least_ns + error_ns)
        return true;
    if (measured_ns >= least_ns && habits_of(finder->survey, stall->thread)->threshold_is_given)
        finder_doubt(finder, DOUBT_BLURRED, stall->thread, stall->begin_ns, stall->end_ns);
    return false;
}

void finder_blame(struct finder *finder, struct cause_tree *tree, uint64_t begin_ns,
                  uint64_t end_ns)
{
    uint64_t steps_left = finder->steps_granted - MIN(finder->steps, finder->steps_granted);
    finder->steps += tree_blame(tree, begin_ns, end_ns, steps_left);
}

bool finder_conclude(struct finder *finder, struct cause_tree *tree, struct stall *stall,
                     uint64_t allowance_ns, uint64_t least_ns)
{
    stall->unfinished = stall->end_ns >= finder->end_ns;
    if (tree_conclude(tree, stall, allowance_ns) >= MAX(least_ns, 1))
        return true;
    g_clear_pointer(&stall->chain, g_free);
    return false;
}

bool finder_explain(struct finder *finder, struct stall *stall, uint64_t allowance_ns,
                    uint64_t least_ns)
{
    struct cause_tree *tree =
        tree_new(finder->survey, &finder->history, stall, finder->stalls->with_pieces);
    finder_blame(finder, tree, stall->begin_ns, stall->end_ns);
    bool was_lost = finder_conclude(finder, tree, stall, allowance_ns, least_ns);
    tree_free(tree);
    return was_lost;
}

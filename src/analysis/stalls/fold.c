#include "analysis/stalls/fold.h"

/* The list, sorted by thread and then by end. */
struct folding {
    struct stall **stalls;
    guint count;
    bool *folded;
};

static gint by_thread_and_end(gconstpointer one, gconstpointer other)
{
    const struct stall *first = *(const struct stall *const *)one;
    const struct stall *second = *(const struct stall *const *)other;
    if (first->thread != second->thread)
        return first->thread->index < second->thread->index ? -1 : 1;
    return (first->end_ns > second->end_ns) - (first->end_ns < second->end_ns);
}

/* The place of a thread's first stall that ends after `time_ns`. */
static guint seek(const struct folding *folding, const struct thread *thread, uint64_t time_ns)
{
    guint first = 0;
    for (guint past = folding->count; first < past;) {
        guint middle = first + (past - first) / 2;
        const struct stall *stall = folding->stalls[middle];
        if (stall->thread == thread ? stall->end_ns > time_ns
                                    : stall->thread->index > thread->index)
            past = middle;
        else
            first = middle + 1;
    }
    return first;
}

static bool begins_before(const struct folding *folding, guint at, const struct thread *thread,
                          uint64_t time_ns)
{
    return at < folding->count && folding->stalls[at]->thread == thread &&
           folding->stalls[at]->begin_ns < time_ns;
}

static uint64_t shared_ns(const struct stall *stall, uint64_t begin_ns, uint64_t end_ns)
{
    begin_ns = MAX(begin_ns, stall->begin_ns);
    end_ns = MIN(end_ns, stall->end_ns);
    return end_ns - MIN(begin_ns, end_ns);
}

/* A missed deadline says more than a long cycle around it, or a wait inside it. */
static void fold_into_deadline(struct folding *folding, const struct stall *missed)
{
    for (guint at = seek(folding, missed->thread, missed->begin_ns);
         begins_before(folding, at, missed->thread, missed->end_ns); at++) {
        const struct stall *other = folding->stalls[at];
        folding->folded[at] |= other->symptom != SYMPTOM_DEADLINE &&
                               2 * shared_ns(other, missed->begin_ns, missed->end_ns) >
                                   MIN(stall_duration_ns(other), stall_duration_ns(missed));
    }
}

/* A less urgent holder's stall is told as part of its waiter's. So is a long job or a sleep of any
 * thread that was waited for, which is a fault only because it was. */
static bool is_told_by_waiter(const struct stall *waiter, const struct stall *other)
{
    return other->prio > waiter->prio ||
           (other->prio == waiter->prio && other->culprit == other->thread &&
            other->symptom != SYMPTOM_BACKLOG &&
            (other->cause == CAUSE_OVERRUN || other->cause >= CAUSE_SLEEP));
}

static void fold_along(struct folding *folding, guint own, const struct stall_link *link)
{
    const struct stall *stall = folding->stalls[own];
    for (guint at = seek(folding, link->other, link->begin_ns);
         begins_before(folding, at, link->other, link->end_ns); at++) {
        const struct stall *other = folding->stalls[at];
        uint64_t twice_ns = 2 * shared_ns(other, link->begin_ns, link->end_ns);
        if (other->culprit != stall->culprit || other->cause == CAUSE_DEADLOCK ||
            folding->folded[at] || folding->folded[own])
            continue;
        if (stall->symptom == SYMPTOM_LATE_START && twice_ns > stall_duration_ns(stall))
            folding->folded[own] = true; /* its work came late, from a thread that was stalled */
        else if (other->symptom != SYMPTOM_DEADLINE && is_told_by_waiter(stall, other) &&
                 twice_ns > MIN(stall_duration_ns(other), stall_duration_ns(stall)))
            folding->folded[at] = true;
    }
}

void stalls_fold(GPtrArray *list)
{
    g_ptr_array_sort(list, by_thread_and_end);
    bool *folded = g_new0(bool, list->len);
    struct folding folding = {(struct stall **)list->pdata, list->len, folded};
    for (guint at = 0; at < list->len; at++) {
        const struct stall *stall = list->pdata[at];
        if (stall->symptom == SYMPTOM_DEADLINE)
            fold_into_deadline(&folding, stall);
        for (unsigned link = 0; link + 1 < stall->links; link++)
            fold_along(&folding, at, &stall->chain[link]);
    }
    for (guint at = list->len; at-- > 0;)
        if (folded[at])
            g_ptr_array_remove_index_fast(list, at);
    g_free(folded);
}

/* Guesses who ended a wait, where wakeups are not recorded: a thread that had a job in hand all
 * through it, and that is likely to have business with the one that waited. */
#include "analysis/stalls/tree.h"

/* Besides those that had a CPU near the end of the wait, so many of the watched threads are tried,
 * since polls may have missed the moment in which one let go of a lock. */
#define STINTS_TRIED 32
#define WATCHED_TRIED 32

struct guess {
    const struct thread *thread;
    double score;
};

/* Whether a thread can have ended the wait at all. One that computes from start to end is always
 * busy, so that says nothing of it, unless the wait must be for a sibling. */
static bool is_candidate(const struct cause_tree *tree, const struct trail *trail,
                         const struct phase *wait, const struct thread *thread, bool is_new)
{
    const struct wait_place *place = place_at(&tree->survey->places, wait->place);
    bool needs_sibling = place->kind == PLACE_CONDITION || place->kernel_key == PLACE_FUTEX;
    if (thread->index <= THREAD_INDEX_IDLE || !is_user_thread(thread) ||
        find_on_trail(trail, thread))
        return false;
    if (needs_sibling && thread->pid == trail->thread->pid)
        return true;
    /* Processes can share a lock, but then both are of the program. */
    return (!needs_sibling || thread->flags & THREAD_TRACED) &&
           (is_new || habits_of(tree->survey, thread)->routine.jobs);
}

/* How much of a phase speaks for the thread's being what the wait was for. */
static uint64_t weight_ns(const struct cause_tree *tree, const struct phase_walk *walk,
                          const struct phase *phase, const struct phase *wait, bool is_new)
{
    const struct habit_survey *survey = tree->survey;
    /* One that was kept from a CPU or a lock had more reason to be late than the one that kept it.
     */
    if (phase->doing == DOING_READY ||
        (phase->doing == DOING_LOCK &&
         place_at(&survey->places, wait->place)->kind == PLACE_CONDITION))
        return phase_ns(phase) / 4 * 5;
    if (phase->doing == DOING_UNKNOWN || phase->doing == DOING_DEAD)
        return 0;
    if (phase->doing != DOING_SLEEP || is_new ||
        !survey_idles_in(survey, walk->thread, &walk->whole))
        return phase_ns(phase);
    /* What passes for idling may still be the cause, if it ends just as the wait does. */
    bool ends_with_wait =
        walk->whole.end_ns + 4 * survey->blur_ns >= wait->end_ns &&
        walk->whole.end_ns <= wait->end_ns + survey->blur_ns &&
        state_of(tree->history->state, walk->thread)->open.begin_ns >= walk->whole.end_ns;
    return ends_with_wait && phase_ns(phase) > phase_ns(wait) / 2 ? phase_ns(phase) / 4 * 3 : 0;
}

static void try_thread(struct cause_tree *tree, const struct trail *trail, const struct phase *wait,
                       const struct thread *thread, struct guess *best)
{
    /* A child that was started for this has nothing else to do. */
    bool is_new = thread->start_ns && thread->pid != trail->thread->pid &&
                  !habits_of(tree->survey, thread)->has_routine &&
                  thread->start_ns + 10 * ORDINARY_NS >= wait->begin_ns;
    if (thread == best->thread || !is_candidate(tree, trail, wait, thread, is_new))
        return;
    uint64_t busy_ns = 0;
    struct phase_walk walk = walk_thread(tree->history, thread, wait->begin_ns, wait->end_ns);
    for (struct phase phase; walk_next(&walk, &phase); tree->steps++)
        busy_ns += weight_ns(tree, &walk, &phase, wait, is_new);
    bool is_related = thread->pid == trail->thread->pid || habits_of(tree->survey, thread)->watched;
    double score = (double)busy_ns / (double)phase_ns(wait) + is_related;
    if (busy_ns >= phase_ns(wait) / 3 && score > best->score)
        *best = (struct guess){thread, score};
}

const struct thread *guess_waker(struct cause_tree *tree, const struct trail *trail,
                                 const struct phase *wait)
{
    const struct habit_survey *survey = tree->survey;
    struct guess best = {0};
    if (!(wait->flags & PHASE_NEVER_READY) || wait->flags & PHASE_UNFINISHED ||
        wait->other != THREAD_INDEX_UNKNOWN || !phase_ns(wait) ||
        place_at(&survey->places, wait->place)->kind == PLACE_TIMER)
        return NULL;
    for (int cpu = 0; cpu < tree->history->state->cpu_count; cpu++) {
        const struct time_ring *stints = &tree->history->cpus[cpu].stints;
        uint32_t past = MIN(ring_seek(stints, wait->end_ns) + 1, stints->count);
        for (uint32_t at = past - MIN(past, STINTS_TRIED); at < past; at++) {
            const struct phase *stint = ring_at(stints, at);
            if (stint->end_ns > wait->begin_ns)
                try_thread(tree, trail, wait, catalog_thread(survey->catalog, stint->other), &best);
        }
    }
    for (guint i = 0; survey->watched->len <= WATCHED_TRIED && i < survey->watched->len; i++)
        try_thread(tree, trail, wait, survey->watched->pdata[i], &best);
    return best.thread;
}

#include "analysis/stalls.h"

#include "analysis/stalls/finder.h"
#include "analysis/stalls/fold.h"
#include "analysis/stalls/traced_calls.h"
#include "trace/own_code.h"

#include <inttypes.h>
#include <math.h>

#define COMPETITORS_MOST 48

static void stall_free(gpointer stall)
{
    if (stall)
        g_free(((struct stall *)stall)->chain);
    g_free(stall);
}

/* A lock's name stands for it if it has one, since each worker of a pool may have its own. */
static char *group_key(const struct stalls *stalls, const struct stall *stall)
{
    const struct stall_link *first = stall->chain;
    const struct stall_link *last = &stall->chain[stall->links - 1];
    const struct catalog *catalog = stalls->selection->catalog;
    /* A thread's own sleeps in different functions are different faults. */
    uint32_t own_function =
        stall->links == 1 && stall->cause >= CAUSE_SLEEP
            ? catalog_leaf(catalog, own_part_of_stack(catalog, last->stack))->function
            : 0;
    bool is_one_of_many = stall->cause == CAUSE_PREEMPTED && !stall->confident;
    return g_strdup_printf("%s\n%s\n%s\n%d %d %d %p %" PRIx64 " %p %p %u", stall->thread->name,
                           catalog_process_of(stalls->selection->catalog, stall->thread)->name,
                           is_one_of_many || !stall->culprit ? "" : stall->culprit->name,
                           *stall->thread->name ? 0 : stall->thread->tid,
                           habits_of(stalls->survey, stall->thread)->prio, stall->cause,
                           (const void *)first->lock_name, first->lock_name ? 0 : first->lock,
                           last->kind == LINK_IRQ ? (const void *)last->irq_name : NULL,
                           (const void *)stall->span, own_function);
}

static void group_stalls(struct stalls *stalls)
{
    g_autoptr(GHashTable) groups = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    struct idmap members = {0}; /* by group and thread */
    for (guint i = 0; i < stalls->list->len; i++) {
        struct stall *stall = stalls->list->pdata[i];
        char *key = group_key(stalls, stall);
        guint after = GPOINTER_TO_UINT(g_hash_table_lookup(groups, key));
        if (!after) {
            struct stall_group added = {.worst = stall};
            after = g_array_append_val(stalls->groups, added)->len;
        }
        g_hash_table_insert(groups, key, GUINT_TO_POINTER(after));
        stall->group = after - 1;
        struct stall_group *group = &g_array_index(stalls->groups, struct stall_group, after - 1);
        uint64_t member = (uint64_t)after << 32 | stall->thread->index;
        group->count++;
        group->total_ns += stall_duration_ns(stall);
        group->threads += !idmap_get(&members, member);
        idmap_put(&members, member, stall);
    }
    idmap_free(&members, NULL);
}

static void note_name(GHashTable *first_by_name, GHashTable *shared, const struct thread *thread)
{
    const struct thread *first = thread ? g_hash_table_lookup(first_by_name, thread->name) : NULL;
    if (thread && !first)
        g_hash_table_insert(first_by_name, (gpointer)thread->name, (gpointer)thread);
    else if (first != thread)
        g_hash_table_add(shared, (gpointer)thread->name);
}

/* Bystanders count only if they are in a chain, or what is said of a program would depend on what
 * else was running. */
static GHashTable *shared_names_in(const struct stalls *stalls)
{
    const struct habit_survey *survey = stalls->survey;
    g_autoptr(GHashTable) first_by_name = g_hash_table_new(g_str_hash, g_str_equal);
    GHashTable *shared = g_hash_table_new(g_str_hash, g_str_equal);
    struct idmap processes = {0};
    for (guint i = 0; i < survey->watched->len; i++)
        idmap_put(&processes, (uint32_t)((struct thread *)survey->watched->pdata[i])->pid, shared);
    for (uint32_t i = 0; i < survey->thread_count; i++) {
        const struct thread *thread = catalog_thread(survey->catalog, i);
        if (thread->flags & THREAD_TRACED || idmap_get(&processes, (uint32_t)thread->pid))
            note_name(first_by_name, shared, thread);
    }
    for (guint i = 0; i < stalls->list->len; i++) {
        const struct stall *stall = stalls->list->pdata[i];
        for (unsigned at = 0; at < stall->links; at++)
            note_name(first_by_name, shared, stall->chain[at].other);
    }
    idmap_free(&processes, NULL);
    return shared;
}

/* Timings. */

static gint most_urgent_first(gconstpointer one, gconstpointer other, gpointer survey)
{
    const struct habits *first = habits_of(survey, *(const struct thread *const *)one);
    const struct habits *second = habits_of(survey, *(const struct thread *const *)other);
    if (first->prio != second->prio)
        return first->prio < second->prio ? -1 : 1;
    return (first->run_ns < second->run_ns) - (first->run_ns > second->run_ns);
}

static gint longest_handler_first(gconstpointer one, gconstpointer other)
{
    uint64_t first_ns = ((const struct competitor *)one)->longest_ns;
    uint64_t second_ns = ((const struct competitor *)other)->longest_ns;
    return (first_ns < second_ns) - (first_ns > second_ns);
}

static GArray *competitors_of(const struct habit_survey *survey, const struct thread *thread,
                              const GPtrArray *by_urgency)
{
    GArray *competitors = g_array_new(false, false, sizeof(struct competitor));
    uint64_t cpus = habits_of(survey, thread)->cpus;
    const struct irq_habits *irq;
    IDMAP_EACH (&survey->irqs, irq) {
        struct competitor handler = {NULL,        PRIO_UNKNOWN,    irq->name,
                                     irq->run_ns, irq->longest_ns, 0};
        if (irq->cpus & cpus)
            g_array_append_val(competitors, handler);
    }
    g_array_sort(competitors, longest_handler_first);
    g_array_set_size(competitors, MIN(competitors->len, COMPETITORS_MOST / 4));
    for (guint i = 0; i < by_urgency->len && competitors->len < COMPETITORS_MOST; i++) {
        const struct thread *other = by_urgency->pdata[i];
        const struct habits *habits = habits_of(survey, other);
        if (other == thread || !(habits->cpus & cpus))
            continue;
        struct competitor competitor = {other,
                                        habits->prio,
                                        NULL,
                                        habits->run_ns,
                                        habits->longest_stint_ns,
                                        survey_preemptions(survey, thread, other)};
        g_array_append_val(competitors, competitor);
    }
    return competitors;
}

static void add_cycles(struct thread_timing *timing, const struct habits *habits,
                       const struct cycle_starts *starts)
{
    if (!starts->regular_gaps)
        return;
    double gaps = (double)starts->gaps;
    double shift_ns = (double)starts->total_ns / gaps - (double)habits->routine.period_ns;
    timing->period_ns = starts->regular_ns / starts->regular_gaps;
    timing->jitter_ns = (uint64_t)sqrt(fmax(starts->squares / gaps - shift_ns * shift_ns, 0));
    timing->longest_gap_ns = starts->longest_ns;
}

static void complete_timings(struct stalls *stalls, struct timekeeping *timekeeping)
{
    for (guint i = 0; i < stalls->list->len; i++) {
        const struct stall *stall = stalls->list->pdata[i];
        uint64_t *worst_ns = &timekeeping[stall->thread->index].worst_late_ns;
        *worst_ns = MAX(*worst_ns, stall_duration_ns(stall) -
                                       MIN(stall->expected_ns, stall_duration_ns(stall)));
    }
    for (guint i = 0; i < stalls->timings->len; i++) {
        struct thread_timing *timing = &g_array_index(stalls->timings, struct thread_timing, i);
        const struct habits *habits = habits_of(stalls->survey, timing->thread);
        const struct timekeeping *own = &timekeeping[timing->thread->index];
        add_cycles(timing, habits, &own->starts);
        timing->worst_late_ns = MAX(own->worst_late_ns, habits->most_held_ns);
    }
}

/* What no single moment of the trace gives cause to doubt. */
static void doubt_whole_trace(struct stalls *stalls, uint64_t threshold_ns)
{
    const struct habit_survey *survey = stalls->survey;
    const struct selection *selection = stalls->selection;
    int laxest_periodic = INT_MIN;
    struct doubt doubt = {DOUBT_NONE, NULL, selection->begin_ns, selection->end_ns};
    for (guint i = 0; i < survey->watched->len; i++) {
        const struct habits *habits = habits_of(survey, survey->watched->pdata[i]);
        /* Polls may time its cycles too roughly to find the period, and still see its timer. */
        if (habits->has_routine && habits->routine.idle_kind != PLACE_PARKED &&
            (habits->routine.period_ns || habits->routine.idle_kind == PLACE_TIMER))
            laxest_periodic = MAX(laxest_periodic, habits->prio);
    }
    /* It may be a stage that was too slow for the periodic one from before the trace began. */
    for (guint i = 0; i < survey->watched->len; i++) {
        const struct habits *habits = habits_of(survey, survey->watched->pdata[i]);
        if (!habits->has_routine && habits->prio <= laxest_periodic &&
            habits->run_ns > (doubt.end_ns - doubt.begin_ns) / 2) {
            doubt.kind = DOUBT_NEVER_IDLED;
            doubt.thread = survey->watched->pdata[i];
        }
    }
    if (survey->blur_ns > threshold_ns)
        doubt = (struct doubt){DOUBT_BLURRED, NULL, doubt.begin_ns, doubt.end_ns};
    if (doubt.kind)
        stalls->doubt = doubt;
}

/* With all that the survey knows; the second pass adds the rest. */
static void list_timings(struct stalls *stalls)
{
    const struct habit_survey *survey = stalls->survey;
    g_autoptr(GPtrArray) by_urgency = g_ptr_array_new();
    for (uint32_t i = THREAD_INDEX_IDLE + 1; i < survey->thread_count; i++) {
        stalls->watched += survey->threads[i].watched;
        if (survey->threads[i].cpus)
            g_ptr_array_add(by_urgency, catalog_thread(survey->catalog, i));
    }
    g_ptr_array_sort_with_data(by_urgency, most_urgent_first, stalls->survey);
    for (guint i = 0; i < by_urgency->len; i++) {
        const struct thread *thread = by_urgency->pdata[i];
        const struct habits *habits = habits_of(survey, thread);
        stalls->untimed += habits->watched && stalls->timings->len == TIMINGS_MOST;
        if (!habits->watched || stalls->untimed)
            continue;
        struct thread_timing timing = {.thread = thread,
                                       .prio = habits->prio,
                                       .latency = &habits->latency,
                                       .cycles = habits->routine.waits_in_jobs
                                                     ? MIN(habits->routine.jobs, habits->wakeups)
                                                     : habits->wakeups,
                                       .threshold_ns = habits->threshold_ns,
                                       .competitors = competitors_of(survey, thread, by_urgency)};
        g_array_append_val(stalls->timings, timing);
    }
}

struct stalls *stalls_find(const struct selection *selection, uint64_t threshold_ns,
                           bool with_pieces)
{
    struct stalls *stalls = g_new0(struct stalls, 1);
    stalls->with_pieces = with_pieces;
    struct selection everyone = *selection;
    everyone.threads = NULL;
    stalls->selection = selection;
    stalls->list = g_ptr_array_new_with_free_func(stall_free);
    stalls->groups = g_array_new(false, false, sizeof(struct stall_group));
    stalls->timings = g_array_new(false, false, sizeof(struct thread_timing));
    stalls->names = g_string_chunk_new(1024);
    stalls->survey = survey_run(selection, &everyone, threshold_ns, stalls->names);

    stalls->exact = stalls->survey->exact;
    stalls->saw_every_switch = stalls->survey->saw_every_switch;
    stalls->blur_ns = stalls->survey->blur_ns;
    stalls->lost = stalls->survey->lost;
    stalls->lost_classes = stalls->survey->lost_classes;

    g_autofree struct timekeeping *timekeeping =
        g_new0(struct timekeeping, stalls->survey->thread_count);
    list_timings(stalls);
    finder_run(stalls, &everyone, timekeeping);
    complete_timings(stalls, timekeeping);
    stalls_fold(stalls->list);
    stalls_sort(stalls->list);
    group_stalls(stalls);
    stalls_name_traced_calls(stalls, &everyone);
    stalls->shared_names = shared_names_in(stalls);
    if (threshold_ns)
        doubt_whole_trace(stalls, threshold_ns);
    return stalls;
}

void stalls_free(struct stalls *stalls)
{
    if (!stalls)
        return;
    for (guint i = 0; i < stalls->timings->len; i++)
        g_array_unref(g_array_index(stalls->timings, struct thread_timing, i).competitors);
    g_hash_table_unref(stalls->shared_names);
    g_array_unref(stalls->timings);
    g_array_unref(stalls->groups);
    g_ptr_array_unref(stalls->list);
    survey_free(stalls->survey);
    g_string_chunk_free(stalls->names);
    g_free(stalls);
}

#include "analysis/stalls.h"

#include "analysis/stalls/finder.h"
#include "analysis/stalls/fold.h"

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
    bool is_one_of_many = stall->cause == CAUSE_PREEMPTED && !stall->confident;
    return g_strdup_printf("%s\n%s\n%s\n%d %d %d %p %" PRIx64 " %p %p", stall->thread->name,
                           catalog_process_of(stalls->selection->catalog, stall->thread)->name,
                           is_one_of_many || !stall->culprit ? "" : stall->culprit->name,
                           *stall->thread->name ? 0 : stall->thread->tid,
                           habits_of(stalls->survey, stall->thread)->prio, stall->cause,
                           (const void *)first->lock_name, first->lock_name ? 0 : first->lock,
                           last->kind == LINK_IRQ ? (const void *)last->irq_name : NULL,
                           (const void *)stall->span);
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

/* Bystanders do not count, or what is said of a program would depend on what else was running. */
static GHashTable *shared_names_in(const struct habit_survey *survey)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
    GHashTable *shared = g_hash_table_new(g_str_hash, g_str_equal);
    struct idmap processes = {0};
    for (uint32_t i = 0; i < survey->thread_count; i++)
        if (survey->threads[i].watched)
            idmap_put(&processes, (uint32_t)catalog_thread(survey->catalog, i)->pid, &processes);
    for (uint32_t i = 0; i < survey->thread_count; i++) {
        struct thread *thread = catalog_thread(survey->catalog, i);
        if ((thread->flags & THREAD_TRACED || idmap_get(&processes, (uint32_t)thread->pid)) &&
            !g_hash_table_add(seen, thread->name))
            g_hash_table_add(shared, thread->name);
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

static void add_rhythm(struct thread_timing *timing, const struct habits *habits,
                       const struct cycle_starts *rhythm)
{
    if (!rhythm->regular_gaps || habits->is_loose)
        return;
    double gaps = (double)rhythm->gaps;
    double shift_ns = (double)rhythm->total_ns / gaps - (double)habits->period_ns;
    timing->period_ns = rhythm->regular_ns / rhythm->regular_gaps;
    timing->jitter_ns = (uint64_t)sqrt(fmax(rhythm->squares / gaps - shift_ns * shift_ns, 0));
    timing->longest_gap_ns = rhythm->longest_ns;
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
                                       .cycles = habits->cycles,
                                       .threshold_ns = habits->threshold_ns,
                                       .competitors = competitors_of(survey, thread, by_urgency)};
        g_array_append_val(stalls->timings, timing);
    }
}

struct stalls *stalls_find(const struct selection *selection, uint64_t threshold_ns)
{
    struct stalls *stalls = g_new0(struct stalls, 1);
    struct selection everyone = *selection;
    everyone.threads = NULL;
    stalls->selection = selection;
    stalls->list = g_ptr_array_new_with_free_func(stall_free);
    stalls->groups = g_array_new(false, false, sizeof(struct stall_group));
    stalls->timings = g_array_new(false, false, sizeof(struct thread_timing));
    stalls->names = g_string_chunk_new(1024);
    stalls->survey = survey_run(selection, &everyone, threshold_ns, stalls->names);
    stalls->shared_names = shared_names_in(stalls->survey);
    stalls->exact = stalls->survey->exact;
    stalls->saw_every_switch = stalls->survey->saw_every_switch;
    stalls->blur_ns = stalls->survey->blur_ns;
    stalls->lost = stalls->survey->lost;
    stalls->lost_classes = stalls->survey->lost_classes;

    g_autofree struct cycle_starts *rhythms =
        g_new0(struct cycle_starts, stalls->survey->thread_count);
    list_timings(stalls);
    finder_run(stalls, &everyone, rhythms);
    stalls_fold(stalls->list);
    stalls_sort(stalls->list);
    group_stalls(stalls);
    for (guint i = 0; i < stalls->timings->len; i++) {
        struct thread_timing *timing = &g_array_index(stalls->timings, struct thread_timing, i);
        add_rhythm(timing, habits_of(stalls->survey, timing->thread),
                   &rhythms[timing->thread->index]);
    }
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

/* Tells threads apart where the kernel does not time them, by their counts of switches.
 *
 * Each poll preempts the thread that is running, so the one whose count has grown is the one that
 * ran. Counts are dear, so they are read only where states and priorities leave a doubt. */
#include "recorder/switches/poll/poller.h"

#define AUDIT_NS (300 * NS_PER_MS)
#define MEMORY_AUDIT_NS (16 * NS_PER_MS)
#define QUIET_AUDIT_NS (50 * NS_PER_MS)
#define PEEK_NS (16 * NS_PER_MS)
#define MOST_COUNTING_NS (4 * NS_PER_MS)

static bool is_untimed(const struct poller *poller, const struct polled_thread *thread)
{
    return poller->abilities.coarse_accounting || thread->process->growth_ns;
}

/* Counts may take half of what polling does. More would make polls so rare that less is seen. */
static bool may_count(const struct poller *poller)
{
    return poller->counting_ns > 0 && poller_has_time(poller);
}

static bool count(struct poller *poller, struct polled_thread *thread)
{
    uint64_t before_ns = clock_now_ns();
    bool missed = thread_count(poller, thread);
    poller->counting_ns -= (int64_t)(clock_now_ns() - before_ns);
    return missed;
}

/* Of the threads that could each have had a CPU, the counts of all but one show which did. */
static void settle_contests(struct poller *poller)
{
    const struct list *ready = &poller->ready;
    for (unsigned i = 0; i < ready->count; i++) {
        struct polled_thread *thread = ready->items[i];
        bool has_rival = false;
        bool is_outranked = false;
        for (unsigned j = 0; j < ready->count && is_untimed(poller, thread); j++) {
            const struct polled_thread *other = ready->items[j];
            if (other->cpu != thread->cpu ||
                (other->process != thread->process && !poller->abilities.coarse_accounting))
                continue;
            /* A brief thread is no rival, but is looked at now and then in case it is not brief. */
            bool is_rival = thread_is_brief(thread) ? j != i && poller->number % 8 == 0
                                                    : j < i && !thread_is_brief(other);
            has_rival |= is_rival && thread_rank(other) == thread_rank(thread);
            is_outranked |= thread_rank(other) < thread_rank(thread);
        }
        if (has_rival && !is_outranked && may_count(poller))
            count(poller, thread);
    }
}

static bool has_thread_awake(const struct polled_process *process)
{
    for (unsigned i = 0; i < process->threads.count; i++) {
        const struct polled_thread *thread = process->threads.items[i];
        if (thread->state == STATE_READY || (thread->sighting.made && thread->sighting.was_ready))
            return true;
    }
    return false;
}

/* A process ran although its threads slept at both polls: one of them has slept once more. Another
 * may have too, unseen, while a sibling ran; so all are read if there is time. */
static void find_brief_runner(struct poller *poller, const struct polled_process *process)
{
    struct polled_thread *found = NULL;
    for (unsigned i = 0; i < process->threads.count; i++) {
        struct polled_thread *thread = process->threads.items[i];
        if (found && !thread_is_active(poller, thread))
            break;
        if (poller->counting_ns <= 0 || ((found || i > 2) && !poller_has_time(poller)))
            return;
        if (!count(poller, thread))
            continue;
        if (found)
            return;
        found = thread;
    }
    if (found)
        found->sighting.flags |= POLL_SOLE;
}

/* A real-time thread is never seen running by a recorder that it outranks; it only makes it late.
 */
static void find_who_delayed(struct poller *poller)
{
    for (unsigned i = 0; i < poller->active.count; i++) {
        const struct polled_process *process = poller->active.items[i];
        for (unsigned j = 0; j < process->threads.count; j++) {
            struct polled_thread *thread = process->threads.items[j];
            if (thread->prio < PRIO_FIRST_NICE && is_untimed(poller, thread) &&
                poller_has_time(poller))
                thread_count(poller, thread);
        }
    }
}

/* Counts are read now and then even where nothing seems amiss, to find runs between polls. */
static void audit(struct poller *poller)
{
    bool coarse = poller->abilities.coarse_accounting;
    uint64_t pause_ns = poller->is_last ? 0 : poller->memory ? MEMORY_AUDIT_NS : AUDIT_NS;
    if (poller->audited_ns + pause_ns / 32 > poller->now_ns)
        return;
    poller->audited_ns = poller->now_ns;
    for (unsigned i = 0; i < poller->active.count; i++) {
        const struct polled_process *process = poller->active.items[i];
        for (unsigned j = 0; (coarse || process->threads.count > 1) && j < process->threads.count;
             j++) {
            struct polled_thread *thread = process->threads.items[j];
            if (!thread_is_active(poller, thread))
                break;
            if (thread->counted_ns + pause_ns < poller->now_ns &&
                (coarse || thread->counted_ns < process->active_ns)) {
                thread_count(poller, thread);
                if (!poller->is_last)
                    return;
            }
        }
    }
}

static void audit_quiet(struct poller *poller)
{
    const struct list *all = &poller->threads;
    if (!all->count ||
        poller->quiet_audited_ns + (poller->memory ? QUIET_AUDIT_NS / 16 : QUIET_AUDIT_NS) >
            poller->now_ns)
        return;
    poller->quiet_audited_ns = poller->now_ns;
    if (++poller->audit_cursor >= all->count)
        poller->audit_cursor = 0;
    struct polled_thread *thread = all->items[poller->audit_cursor];
    const struct polled_process *process = thread->process;
    if (poller->abilities.coarse_accounting ||
        (process->threads.count > 1 && thread->counted_ns < process->active_ns))
        thread_count(poller, thread);
}

/* A short run can end in a long wait, as in a driver, with no clock to show whose it was. */
static void peek_at_sleepers(struct poller *poller)
{
    if (poller->peeked_ns + NS_PER_MS > poller->now_ns)
        return;
    poller->peeked_ns = poller->now_ns;
    struct polled_thread *stalest = NULL;
    for (unsigned i = 0; i < poller->active.count; i++) {
        const struct polled_process *process = poller->active.items[i];
        for (unsigned j = 0; j < process->threads.count; j++) {
            struct polled_thread *thread = process->threads.items[j];
            if (!thread->traced || !thread_is_active(poller, thread))
                break;
            bool may_have_run =
                poller->abilities.coarse_accounting || thread->checked_ns < process->active_ns;
            if (may_have_run && thread->state != STATE_READY &&
                (!stalest || thread->checked_ns < stalest->checked_ns))
                stalest = thread;
        }
    }
    if (stalest && stalest->checked_ns + PEEK_NS < poller->now_ns)
        thread_check_state(poller, stalest);
}

/* In the kernel's memory, counts come free with the state. */
static void count_all_read(struct poller *poller)
{
    for (unsigned i = 0; i < poller->ready.count; i++)
        thread_count(poller, poller->ready.items[i]);
    for (unsigned i = 0; i < poller->sighted.count; i++)
        thread_count(poller, poller->sighted.items[i]);
}

/* Counts that are read after a thread may have run do not show in which interval it did. */
static void note_uncounted(struct poller *poller)
{
    for (unsigned i = 0; i < poller->ready.count; i++) {
        struct polled_thread *thread = poller->ready.items[i];
        thread->may_have_run |=
            thread->counted_poll != poller->number && is_untimed(poller, thread);
    }
    for (unsigned i = 0; i < poller->sighted.count; i++) {
        struct polled_thread *thread = poller->sighted.items[i];
        thread->may_have_run |=
            thread->counted_poll != poller->number && thread->sighting.was_ready;
    }
}

void counting_tell_apart(struct poller *poller)
{
    if (poller->counting_ns < (int64_t)MOST_COUNTING_NS)
        poller->counting_ns +=
            (int64_t)((poller->now_ns - poller->last_ns) * poller->pace.share_permille >> 11);
    if (poller->memory)
        count_all_read(poller);
    else
        settle_contests(poller);
    if (poller->late_ns)
        find_who_delayed(poller);
    for (unsigned i = 0; i < poller->grown.count; i++) {
        const struct polled_process *process = poller->grown.items[i];
        if (process->growth_ns && !has_thread_awake(process))
            find_brief_runner(poller, process);
    }
    audit(poller);
    audit_quiet(poller);
    if (!poller->memory)
        peek_at_sleepers(poller);
    for (unsigned i = 0; i < poller->sighted.count; i++)
        if (((struct polled_thread *)poller->sighted.items[i])->sighting.moved_ns)
            thread_count(poller, poller->sighted.items[i]);
    note_uncounted(poller);
}

/* Tells threads apart where the kernel does not time them, by their counts of switches.
 *
 * Each poll preempts the thread that is running, so the one whose count has grown is the one that
 * ran. Counts are dear, so they are read only where states and priorities leave a doubt. */
#include "recorder/switches/poll/proc/proc_poller.h"

#define AUDIT_NS (300 * NS_PER_MS)
#define QUIET_AUDIT_NS (50 * NS_PER_MS)
#define PEEK_NS (16 * NS_PER_MS)
#define MOST_COUNTING_NS (4 * NS_PER_MS)

static bool is_untimed(const struct proc_poller *proc, const struct polled_thread *thread)
{
    return proc->poller->abilities.coarse_accounting || thread->process->growth_ns;
}

/* Counts may take half of what polling does. More would make polls so rare that less is seen. */
static bool may_count(const struct proc_poller *proc)
{
    return proc->counting_ns > 0 && proc_has_time(proc);
}

static bool count(struct proc_poller *proc, struct polled_thread *thread)
{
    uint64_t before_ns = clock_now_ns();
    bool missed = thread_count(proc, thread);
    proc->counting_ns -= (int64_t)(clock_now_ns() - before_ns);
    return missed;
}

/* Of the threads that could each have had a CPU, the counts of all but one show which did. */
static void settle_contests(struct proc_poller *proc)
{
    const struct list *ready = &proc->ready;
    for (unsigned i = 0; i < ready->count; i++) {
        struct polled_thread *thread = ready->items[i];
        bool has_rival = false;
        bool is_outranked = false;
        for (unsigned j = 0; j < ready->count && is_untimed(proc, thread); j++) {
            const struct polled_thread *other = ready->items[j];
            if (other->cpu != thread->cpu ||
                (other->process != thread->process && !proc->poller->abilities.coarse_accounting))
                continue;
            /* A brief thread is no rival, but is looked at now and then in case it is not brief. */
            bool is_rival = thread_is_brief(thread) ? j != i && proc->poller->number % 8 == 0
                                                    : j < i && !thread_is_brief(other);
            has_rival |= is_rival && thread_rank(other) == thread_rank(thread);
            is_outranked |= thread_rank(other) < thread_rank(thread);
        }
        if (has_rival && !is_outranked && may_count(proc))
            count(proc, thread);
    }
}

static bool has_thread_awake(const struct polled_process *process)
{
    for (unsigned i = 0; i < process->threads.count; i++) {
        const struct polled_thread *thread = process->threads.items[i];
        if (thread->watched.state == STATE_READY || (thread->news.exists && thread->news.was_ready))
            return true;
    }
    return false;
}

/* A process ran although its threads slept at both polls: one of them has slept once more. Another
 * may have too, unseen, while a sibling ran; so all are read if there is time. */
static void find_brief_runner(struct proc_poller *proc, const struct polled_process *process)
{
    struct polled_thread *found = NULL;
    for (unsigned i = 0; i < process->threads.count; i++) {
        struct polled_thread *thread = process->threads.items[i];
        if (found && !thread_is_active(proc, thread))
            break;
        if (proc->counting_ns <= 0 || ((found || i > 2) && !proc_has_time(proc)))
            return;
        if (!count(proc, thread))
            continue;
        if (found)
            return;
        found = thread;
    }
    if (found)
        found->news.flags |= POLL_SOLE;
}

/* A real-time thread is never seen running by a poller that it outranks; it only makes it late.
 */
static void find_who_delayed(struct proc_poller *proc)
{
    for (unsigned i = 0; i < proc->active.count; i++) {
        const struct polled_process *process = proc->active.items[i];
        for (unsigned j = 0; j < process->threads.count; j++) {
            struct polled_thread *thread = process->threads.items[j];
            if (thread->prio < PRIO_FIRST_NICE && is_untimed(proc, thread) && proc_has_time(proc))
                thread_count(proc, thread);
        }
    }
}

/* Counts are read now and then even where nothing seems amiss, to find runs between polls. */
static void audit(struct proc_poller *proc)
{
    bool coarse = proc->poller->abilities.coarse_accounting;
    uint64_t pause_ns = proc->poller->is_last ? 0 : AUDIT_NS;
    if (proc->audited_ns + pause_ns / 32 > proc->poller->now_ns)
        return;
    proc->audited_ns = proc->poller->now_ns;
    for (unsigned i = 0; i < proc->active.count; i++) {
        const struct polled_process *process = proc->active.items[i];
        for (unsigned j = 0; (coarse || process->threads.count > 1) && j < process->threads.count;
             j++) {
            struct polled_thread *thread = process->threads.items[j];
            if (!thread_is_active(proc, thread))
                break;
            if (thread->counted_ns + pause_ns < proc->poller->now_ns &&
                (coarse || thread->counted_ns < process->active_ns)) {
                thread_count(proc, thread);
                if (!proc->poller->is_last)
                    return;
            }
        }
    }
}

static void audit_quiet(struct proc_poller *proc)
{
    const struct list *all = &proc->threads;
    if (!all->count || proc->quiet_audited_ns + QUIET_AUDIT_NS > proc->poller->now_ns)
        return;
    proc->quiet_audited_ns = proc->poller->now_ns;
    if (++proc->audit_cursor >= all->count)
        proc->audit_cursor = 0;
    struct polled_thread *thread = all->items[proc->audit_cursor];
    const struct polled_process *process = thread->process;
    if (proc->poller->abilities.coarse_accounting ||
        (process->threads.count > 1 && thread->counted_ns < process->active_ns))
        thread_count(proc, thread);
}

/* A short run can end in a long wait, as in a driver, with no clock to show whose it was. */
static void peek_at_sleepers(struct proc_poller *proc)
{
    if (proc->peeked_ns + NS_PER_MS > proc->poller->now_ns)
        return;
    proc->peeked_ns = proc->poller->now_ns;
    struct polled_thread *stalest = NULL;
    for (unsigned i = 0; i < proc->active.count; i++) {
        const struct polled_process *process = proc->active.items[i];
        for (unsigned j = 0; j < process->threads.count; j++) {
            struct polled_thread *thread = process->threads.items[j];
            if (!thread->watched.is_traced || !thread_is_active(proc, thread))
                break;
            bool may_have_run = proc->poller->abilities.coarse_accounting ||
                                thread->checked_ns < process->active_ns;
            if (may_have_run && thread->watched.state != STATE_READY &&
                (!stalest || thread->checked_ns < stalest->checked_ns))
                stalest = thread;
        }
    }
    if (stalest && stalest->checked_ns + PEEK_NS < proc->poller->now_ns)
        thread_check_state(proc, stalest);
}

/* Counts that are read after a thread may have run do not show in which interval it did. */
static void note_uncounted(struct proc_poller *proc)
{
    for (unsigned i = 0; i < proc->ready.count; i++) {
        struct polled_thread *thread = proc->ready.items[i];
        thread->may_have_run |=
            thread->counted_poll != proc->poller->number && is_untimed(proc, thread);
    }
    for (unsigned i = 0; i < proc->with_news.count; i++) {
        struct polled_thread *thread = proc->with_news.items[i];
        thread->may_have_run |=
            thread->counted_poll != proc->poller->number && thread->news.was_ready;
    }
}

void counting_tell_apart(struct proc_poller *proc)
{
    if (proc->counting_ns < (int64_t)MOST_COUNTING_NS)
        proc->counting_ns += (int64_t)((proc->poller->now_ns - proc->poller->last_ns) *
                                           proc->poller->pace.share_permille >>
                                       11);
    settle_contests(proc);
    if (proc->late_ns)
        find_who_delayed(proc);
    for (unsigned i = 0; i < proc->grown.count; i++) {
        const struct polled_process *process = proc->grown.items[i];
        if (process->growth_ns && !has_thread_awake(process))
            find_brief_runner(proc, process);
    }
    /* Reading `status` takes most of a glance, so an audit needs one that has had little to do. */
    if (proc->poller->is_last || clock_now_ns() < proc->poller->now_ns + GLANCE_NS / 3)
        audit(proc);
    if (clock_now_ns() < proc->poller->now_ns + GLANCE_NS / 3)
        audit_quiet(proc);
    peek_at_sleepers(proc);
    for (unsigned i = 0; i < proc->with_news.count; i++)
        if (((struct polled_thread *)proc->with_news.items[i])->news.moved_ns)
            thread_count(proc, proc->with_news.items[i]);
    note_uncounted(proc);
}

/* Finds who ran in an interval.
 *
 * A process's CPU clock is the one cheap reading, so clocks go first and show where to look
 * further. Active processes are read until the interval is accounted for, and the rest in turn. */
#include "recorder/switches/poll/proc/proc_poller.h"

/* Less than this is taken for the error of a measurement. */
#define UNACCOUNTED_NS (6 * NS_PER_US)
#define SWEEP_SHIFT 26 /* the quiet are all read in 2^26 ns, or 67 ms */
#define DOZING_NS (500 * NS_PER_MS)

static uint64_t read_clock(struct proc_poller *proc, struct polled_process *process)
{
    uint64_t since_ns = process->read_ns;

    uint64_t run_ns;
    process->read_ns = proc->poller->now_ns;
    if (!process_run_ns(process->pid, &run_ns)) {
        for (unsigned i = 0; i < process->threads.count; i++)
            thread_set_state(proc, process->threads.items[i], STATE_DEAD);
        return 0;
    }
    int64_t growth_ns = (int64_t)(run_ns - process->run_ns);
    if (growth_ns <= 0) {
        if (process->owed_ns > 0)
            list_add(&proc->grown, process);
        return 0;
    }
    process->run_ns = run_ns;
    process->growth_ns = (uint64_t)growth_ns;

    if (process->owed_ns <= 0)
        process->since_ns = since_ns;
    list_add(&proc->grown, process);
    return process->growth_ns;
}

static void sweep(struct proc_poller *proc, unsigned wanted)
{
    const struct list *all = &proc->processes;
    for (unsigned i = 0; i < wanted && i < all->count; i++) {
        if (++proc->sweep_cursor >= all->count)
            proc->sweep_cursor = 0;
        struct polled_process *process = all->items[proc->sweep_cursor];
        if (!process->active && process->read_ns != proc->poller->now_ns)
            read_clock(proc, process);
    }
}

/* Returns whether the whole interval is accounted for. */
static bool read_clocks(struct proc_poller *proc)
{
    /* With several CPUs, the clocks of those that are running lag by up to a tick. */
    uint64_t wanted_ns = proc_is_smp(proc) ? NEVER_NS : proc->others_ns;
    uint64_t found_ns = UNACCOUNTED_NS;
    for (unsigned i = 0; i < proc->active.count; i++) {
        struct polled_process *process = proc->active.items[i];
        /* One that has not run lately is read at every fourth poll. */
        if (process->active_ns + DOZING_NS < proc->poller->now_ns && (proc->poller->number + i) % 4)
            continue;
        if (found_ns < wanted_ns || process->read_ns != proc->poller->last_ns ||
            process->owed_ns > 0) {
            bool is_punctual = process->read_ns == proc->poller->last_ns;
            uint64_t growth_ns = read_clock(proc, process);
            found_ns += is_punctual ? growth_ns : 0;
        } else {
            process->read_ns = proc->poller->now_ns;
        }
    }
    bool accounted = found_ns >= wanted_ns;
    uint64_t due =
        (proc->poller->now_ns - proc->poller->last_ns) * proc->processes.count >> SWEEP_SHIFT;
    /* With the kernel's record of when a thread left, finding it later loses nothing. */
    due >>= accounted ? 2 : proc->poller->abilities.has_sched;
    sweep(proc, 1 + (unsigned)due);
    return accounted;
}

/* Gives a process's growth to its only thread. `throughout`: it had the CPU for the whole interval.
 */
static void credit(struct proc_poller *proc, struct polled_thread *thread, bool throughout)
{
    struct polled_process *process = thread->process;
    struct thread_news *news = thread_news(proc, thread);
    news->flags |= POLL_RAN;
    news->run_ns = process->growth_ns;
    news->since_ns = process->since_ns;
    news->ran_throughout = throughout;
    process->growth_ns = 0;
    if (throughout)
        thread->state_poll = proc->poller->number;

    thread_check_state(proc, thread);
}

/* Whether it is plain when a runnable thread ran: from the start if it was runnable then, and else
 * up to this poll. Of equals that both ran, all but one must be read. */
static bool is_plainly_placed(const struct proc_poller *proc, const struct polled_thread *thread)
{
    bool has_woken = thread->news.exists && !thread->news.was_ready;
    bool is_elder = true;
    for (unsigned i = 0; i < proc->ready.count; i++) {
        const struct polled_thread *other = proc->ready.items[i];
        if (other == thread)
            is_elder = false;
        else if (other->process->active_ns != proc->poller->now_ns)
            continue;
        else if (thread_rank(other) == thread_rank(thread)
                     ? is_elder
                     : has_woken && thread_rank(other) < thread_rank(thread))
            return false;
    }
    return true;
}

/* `sched` is dear, and one reading as a thread falls asleep tells of its whole burst. While there
 * are threads that only frequent polls can place, even that is spared where the clocks tell all. */
static bool is_worth_detailing(const struct proc_poller *proc, const struct polled_thread *thread)
{
    bool is_thrifty = proc->no_times_ns && proc->no_times_ns + ACTIVE_NS > proc->poller->now_ns;
    if (thread->news.since_ns != proc->poller->last_ns ||
        thread->counted_ns + ACTIVE_NS / 2 < proc->poller->now_ns)
        return true;
    if (thread->has_no_times)
        return false;
    if (thread->watched.state == STATE_READY)
        return !is_plainly_placed(proc, thread);
    return !is_thrifty || !thread->news.was_ready || proc->grown.count > 1;
}

static void detail_credited(struct proc_poller *proc)
{
    for (unsigned i = 0; i < proc->with_news.count; i++) {
        struct polled_thread *thread = proc->with_news.items[i];
        const struct thread_news *news = &thread->news;
        if (!news->run_ns || thread->counted_poll == proc->poller->number)
            continue;
        if (proc->poller->abilities.has_sched && is_worth_detailing(proc, thread)) {
            thread_detail(proc, thread);
            continue;
        }
        thread->may_have_run |= !news->ran_throughout;
        thread->counters.run_ns += proc_times_threads(proc) ? news->run_ns : 0;
        thread->counters.preemptions += thread->watched.state == STATE_READY; /* by this poll */
    }
}

/* The threads of a process, from the likeliest to have run to the least. */
enum suspects {
    SEEN_AWAKE,
    UNREAD_FOR_OLD_GROWTH, /* or else a poll that runs out of time would never get to the last */
    DUE_TO_WAKE,
    ALL_THE_REST,
};

static bool is_suspect(const struct proc_poller *proc, const struct polled_thread *thread,
                       enum suspects suspects)
{
    uint64_t since_ns = thread->process->since_ns;
    bool is_unread = thread->counted_ns <= since_ns;
    if (thread->counted_poll == proc->poller->number ||
        (!is_unread && !thread_is_active(proc, thread)))
        return false;
    return suspects == SEEN_AWAKE ? thread->watched.state == STATE_READY || thread->news.exists
           : suspects == UNREAD_FOR_OLD_GROWTH ? is_unread && since_ns < proc->poller->last_ns
           : suspects == DUE_TO_WAKE           ? thread_is_due(proc, thread)
                                               : true;
}

/* Reads threads until they explain the process's growth. Returns false if time ran out first. */
static bool time_threads(struct proc_poller *proc, struct polled_process *process)
{
    const struct list *threads = &process->threads;
    unsigned searched = 0;
    for (enum suspects suspects = 0; suspects <= ALL_THE_REST; suspects++) {
        for (unsigned i = 0; i < threads->count; i++) {
            struct polled_thread *thread = threads->items[i];
            /* The process's clock misses the last moments of a thread that ends. */
            if (process->owed_ns <= 0 &&
                !(thread_is_active(proc, thread) && process->changed_poll == proc->poller->number))
                break;
            if (!is_suspect(proc, thread, suspects))
                continue;
            if (suspects != SEEN_AWAKE && searched++ && !proc_has_time(proc))
                return false;
            process->owed_ns -= (int64_t)thread_time(proc, thread, process->since_ns);
        }
    }
    return true;
}

static void explain_growth(struct proc_poller *proc, struct polled_process *process)
{
    process->owed_ns += (int64_t)process->growth_ns;
    process->growth_ns = 0;
    if (!time_threads(proc, process))
        return;
    /* What is left belongs to threads that have ended. */
    if (process->owed_ns > 0)
        process->growth_ns = (uint64_t)process->owed_ns;
    /* Threads on other CPUs run on between the readings, and are owed for by the next. */
    if (process->owed_ns > 0 || !proc_is_smp(proc))
        process->owed_ns = 0;
}

void accounting_read_clocks(struct proc_poller *proc)
{
    if (proc->poller->abilities.coarse_accounting)
        return;
    bool undisturbed = read_clocks(proc) && proc->grown.count == 1;
    bool is_timed = proc_times_threads(proc);
    for (unsigned i = 0; i < proc->grown.count; i++) {
        struct polled_process *process = proc->grown.items[i];
        struct polled_thread *first = process->threads.items[0];
        roster_activate(proc, process);
        if (process->threads.count == 1 && !process->owed_ns && !(is_timed && proc_is_smp(proc)))
            credit(proc, first, undisturbed && first->watched.state == STATE_READY);
        else if (is_timed)
            explain_growth(proc, process);
    }
}

void accounting_tell_apart(struct proc_poller *proc)
{
    detail_credited(proc);
    if (!proc_times_threads(proc))
        counting_tell_apart(proc);
}

/* Finds who ran in an interval.
 *
 * A process's CPU clock is the one cheap reading, so clocks go first and show where to look
 * further. Active processes are read until the interval is accounted for, and the rest in turn. */
#include "recorder/switches/poll/poller.h"

/* Less than this is taken for the error of a measurement. */
#define UNACCOUNTED_NS (6 * NS_PER_US)
#define OWN_PROCESS_ERROR_NS (20 * NS_PER_US)
#define SWEEP_SHIFT 26 /* the quiet are all read in 2^26 ns, or 67 ms */
#define DOZING_NS (500 * NS_PER_MS)

static uint64_t read_clock(struct poller *poller, struct polled_process *process)
{
    uint64_t since_ns = process->read_ns;
    uint64_t least_ns = 1;
    uint64_t run_ns;
    process->read_ns = poller->now_ns;
    if (!process_run_ns(process->pid, &run_ns)) {
        for (unsigned i = 0; i < process->threads.count; i++)
            thread_set_state(poller, process->threads.items[i], STATE_DEAD);
        return 0;
    }
    if (process->pid == poller->own.pid) {
        run_ns -= own_run_ns();
        least_ns = OWN_PROCESS_ERROR_NS;
    }
    int64_t growth_ns = (int64_t)(run_ns - process->run_ns);
    if (growth_ns < (int64_t)least_ns) {
        if (process->owed_ns > 0)
            list_add(&poller->grown, process);
        return 0;
    }
    process->run_ns = run_ns;
    process->growth_ns = (uint64_t)growth_ns;

    if (process->owed_ns <= 0)
        process->since_ns = since_ns;
    list_add(&poller->grown, process);
    return process->growth_ns;
}

static void sweep(struct poller *poller, unsigned wanted)
{
    const struct list *all = &poller->processes;
    for (unsigned i = 0; i < wanted && i < all->count; i++) {
        if (++poller->sweep_cursor >= all->count)
            poller->sweep_cursor = 0;
        struct polled_process *process = all->items[poller->sweep_cursor];
        if (!process->active && process->read_ns != poller->now_ns)
            read_clock(poller, process);
    }
}

/* Returns whether the whole interval is accounted for. */
static bool read_clocks(struct poller *poller)
{
    /* With several CPUs, the clocks of those that are running lag by up to a tick. */
    uint64_t wanted_ns = poller_is_smp(poller) ? NEVER_NS : poller->others_ns;
    uint64_t found_ns = UNACCOUNTED_NS;
    for (unsigned i = 0; i < poller->active.count; i++) {
        struct polled_process *process = poller->active.items[i];
        /* One that has not run lately is read at every fourth poll. */
        if (process->active_ns + DOZING_NS < poller->now_ns && (poller->number + i) % 4)
            continue;
        if (found_ns < wanted_ns || process->read_ns != poller->last_ns || process->owed_ns > 0) {
            bool is_punctual = process->read_ns == poller->last_ns;
            uint64_t growth_ns = read_clock(poller, process);
            found_ns += is_punctual ? growth_ns : 0;
        } else {
            process->read_ns = poller->now_ns;
        }
    }
    bool accounted = found_ns >= wanted_ns;
    uint64_t due = (poller->now_ns - poller->last_ns) * poller->processes.count >> SWEEP_SHIFT;
    /* With the kernel's record of when a thread left, finding it later loses nothing. */
    due >>= accounted ? 2 : poller->memory || poller->abilities.has_sched;
    sweep(poller, 1 + (unsigned)due);
    return accounted;
}

/* Gives a process's growth to its only thread. `throughout`: it had the CPU for the whole interval.
 */
static void credit(struct poller *poller, struct polled_thread *thread, bool throughout)
{
    struct polled_process *process = thread->process;
    struct sighting *sighting = thread_sight(poller, thread);
    sighting->flags |= POLL_RAN;
    sighting->run_ns = process->growth_ns;
    sighting->since_ns = process->since_ns;
    sighting->throughout = throughout;
    process->growth_ns = 0;
    if (throughout)
        thread->state_poll = poller->number;
    else if (poller->memory)
        thread_detail(poller, thread);
    thread_check_state(poller, thread);
}

/* Whether it is plain when a runnable thread ran: from the start if it was runnable then, and else
 * up to this poll. Of equals that both ran, all but one must be read. */
static bool is_plainly_placed(const struct poller *poller, const struct polled_thread *thread)
{
    bool has_woken = thread->sighting.made && !thread->sighting.was_ready;
    bool is_elder = true;
    for (unsigned i = 0; i < poller->ready.count; i++) {
        const struct polled_thread *other = poller->ready.items[i];
        if (other == thread)
            is_elder = false;
        else if (other->process->active_ns != poller->now_ns)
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
static bool is_worth_detailing(const struct poller *poller, const struct polled_thread *thread)
{
    bool is_thrifty = poller->unanchored_ns && poller->unanchored_ns + ACTIVE_NS > poller->now_ns;
    if (thread->sighting.since_ns != poller->last_ns ||
        thread->counted_ns + ACTIVE_NS / 2 < poller->now_ns)
        return true;
    if (thread->unanchored)
        return false;
    if (thread->state == STATE_READY)
        return !is_plainly_placed(poller, thread);
    return !is_thrifty || !thread->sighting.was_ready || poller->grown.count > 1;
}

static void detail_credited(struct poller *poller)
{
    for (unsigned i = 0; i < poller->sighted.count; i++) {
        struct polled_thread *thread = poller->sighted.items[i];
        const struct sighting *sighting = &thread->sighting;
        if (!sighting->run_ns || thread->counted_poll == poller->number)
            continue;
        if (poller->abilities.has_sched && is_worth_detailing(poller, thread)) {
            thread_detail(poller, thread);
            continue;
        }
        thread->may_have_run |= !sighting->throughout;
        thread->counters.run_ns += poller_times_threads(poller) ? sighting->run_ns : 0;
        thread->counters.preemptions += thread->state == STATE_READY; /* by this poll */
    }
}

/* Reads threads until they explain the process's growth. Returns false if time ran out first. */
static bool time_threads(struct poller *poller, struct polled_process *process, int64_t error_ns)
{
    const struct list *threads = &process->threads;
    /* Those seen awake are the likeliest to have run, and then those that are due to. */
    for (int pass = 0; pass < 3; pass++) {
        for (unsigned i = 0; i < threads->count; i++) {
            struct polled_thread *thread = threads->items[i];
            bool active = thread_is_active(poller, thread);
            /* The process's clock misses the last moments of a thread that ends. */
            if (process->owed_ns <= error_ns &&
                !(active && process->changed_poll == poller->number))
                break;
            bool is_likely = thread->state == STATE_READY || thread->sighting.made ||
                             (pass == 1 && thread_is_due(poller, thread));
            if (thread->counted_poll == poller->number || (pass < 2 && !is_likely) ||
                (!active && thread->counted_ns > process->since_ns))
                continue;
            if (pass && i > 1 && !poller_has_time(poller))
                return false;
            process->owed_ns -= (int64_t)thread_time(poller, thread, process->since_ns);
        }
    }
    return true;
}

static void explain_growth(struct poller *poller, struct polled_process *process)
{
    int64_t error_ns = process->pid == poller->own.pid ? (int64_t)OWN_PROCESS_ERROR_NS : 0;
    process->owed_ns += (int64_t)process->growth_ns;
    process->growth_ns = 0;
    if (!time_threads(poller, process, error_ns))
        return;
    /* What is left belongs to threads that have ended. */
    if (process->owed_ns > error_ns)
        process->growth_ns = (uint64_t)process->owed_ns;
    /* Threads on other CPUs run on between the readings, and are owed for by the next. */
    if (process->owed_ns > 0 || !poller_is_smp(poller))
        process->owed_ns = 0;
}

void accounting_read_clocks(struct poller *poller)
{
    if (poller->abilities.coarse_accounting)
        return;
    bool undisturbed = read_clocks(poller) && poller->grown.count == 1;
    bool is_timed = poller_times_threads(poller);
    for (unsigned i = 0; i < poller->grown.count; i++) {
        struct polled_process *process = poller->grown.items[i];
        struct polled_thread *first = process->threads.items[0];
        roster_activate(poller, process);
        if (process->threads.count == 1 && !process->owed_ns &&
            !(is_timed && poller_is_smp(poller)))
            credit(poller, first, undisturbed && first->state == STATE_READY);
        else if (is_timed)
            explain_growth(poller, process);
    }
}

void accounting_tell_apart(struct poller *poller)
{
    detail_credited(poller);
    if (!poller_times_threads(poller))
        counting_tell_apart(poller);
}

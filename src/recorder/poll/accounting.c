/* Finds who ran in an interval.
 *
 * A process's CPU clock is the one cheap reading, so clocks go first and show where to look
 * further. Active processes are read until the interval is accounted for, and the rest in turn. */
#include "recorder/poll/poller.h"

/* Less than this is taken for the error of a measurement. */
#define UNACCOUNTED_NS (6 * NS_PER_US)
#define OWN_PROCESS_ERROR_NS (20 * NS_PER_US)
#define SWEEP_SHIFT 25 /* the quiet are all read in 2^25 ns, or 34 ms */
#define AUDIT_NS (100 * NS_PER_MS)
#define QUIET_AUDIT_NS (20 * NS_PER_MS)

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

static void sweep(struct poller *poller, unsigned count)
{
    const struct list *all = &poller->processes;
    for (unsigned i = 0; i < count && i < all->count; i++) {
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
    sweep(poller, 1 + (unsigned)(accounted ? due / 4 : due));
    return accounted;
}

static void credit(struct poller *poller, struct polled_thread *thread, bool stays_ready)
{
    struct polled_process *process = thread->process;
    struct sighting *sighting = thread_sight(poller, thread);
    sighting->flags |= POLL_RAN;
    sighting->run_ns = process->growth_ns;
    sighting->since_ns = process->since_ns;
    thread->may_have_run = true;
    if (poller_times_threads(poller)) {
        thread->counters.run_ns += process->growth_ns;
        thread->counters.preemptions++; /* by this poll */
    }
    process->growth_ns = 0;
    if (stays_ready)
        thread->state_poll = poller->number;
    thread_check_state(poller, thread);
}

/* Reads threads until they explain the process's growth. Returns false if time ran out first. */
static bool time_threads(struct poller *poller, struct polled_process *process, int64_t error_ns)
{
    const struct list *threads = &process->threads;
    /* The runnable are the likeliest to have run, and then those that ran last. */
    for (int pass = 0; pass < 2; pass++) {
        for (unsigned i = 0; i < threads->count && process->owed_ns > error_ns; i++) {
            struct polled_thread *thread = threads->items[i];
            bool active = thread_is_active(poller, thread);
            if (thread->counted_poll == poller->number || (!pass && thread->state != STATE_READY) ||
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
    for (unsigned i = 0; i < poller->grown.count; i++) {
        struct polled_process *process = poller->grown.items[i];
        struct polled_thread *first = process->threads.items[0];
        bool alone = process->threads.count == 1;
        /* A thread that had the CPU all the time has nothing more to tell. */
        bool throughout = undisturbed && alone && first->state == STATE_READY && !process->owed_ns;
        roster_activate(poller, process);
        if (throughout || (alone && !poller_times_threads(poller)))
            credit(poller, first, throughout);
        else if (poller_times_threads(poller))
            explain_growth(poller, process);
    }
}

/* Threads of different real-time priorities run in that order; the rest take turns. */
static int rank_of(const struct polled_thread *thread)
{
    return thread->prio < PRIO_FIRST_NICE ? thread->prio : PRIO_FIRST_NICE;
}

static bool is_untimed(const struct poller *poller, const struct polled_thread *thread)
{
    return poller->abilities.coarse_accounting || thread->process->growth_ns;
}

/* Of the threads that could each have had a CPU, the counts of all but one show which did. */
static void settle_contests(struct poller *poller)
{
    const struct list *ready = &poller->ready;
    for (unsigned i = 0; i < ready->count; i++) {
        struct polled_thread *thread = ready->items[i];
        bool has_elder_rival = false;
        bool is_outranked = false;
        for (unsigned j = 0; j < ready->count && is_untimed(poller, thread); j++) {
            const struct polled_thread *other = ready->items[j];
            if (other->cpu != thread->cpu ||
                (other->process != thread->process && !poller->abilities.coarse_accounting))
                continue;
            has_elder_rival |= j < i && rank_of(other) == rank_of(thread);
            is_outranked |= rank_of(other) < rank_of(thread);
        }
        if (has_elder_rival && !is_outranked && poller_has_time(poller))
            thread_count(poller, thread);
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

/* A process ran although its threads slept at both polls: one of them has slept once more. */
static void find_brief_runner(struct poller *poller, const struct polled_process *process)
{
    for (unsigned i = 0; i < process->threads.count && (i < 2 || poller_has_time(poller)); i++)
        if (thread_count(poller, process->threads.items[i]))
            return;
}

/* Counts are read now and then even where nothing seems amiss, to find runs between polls. */
static void audit(struct poller *poller)
{
    bool coarse = poller->abilities.coarse_accounting;
    for (unsigned i = 0; i < poller->active.count; i++) {
        const struct polled_process *process = poller->active.items[i];
        for (unsigned j = 0; (coarse || process->threads.count > 1) && j < process->threads.count;
             j++) {
            struct polled_thread *thread = process->threads.items[j];
            if (!thread_is_active(poller, thread))
                break;
            if (poller->memory) {
                thread_count(poller, thread);
            } else if (thread->counted_ns + AUDIT_NS < poller->now_ns &&
                       (coarse || thread->counted_ns < process->active_ns) &&
                       poller->audited_ns + AUDIT_NS / 16 < poller->now_ns) {
                thread_count(poller, thread);
                poller->audited_ns = poller->now_ns;
            }
        }
    }
}

static void audit_quiet(struct poller *poller)
{
    const struct list *all = &poller->threads;
    if (!all->count ||
        (!poller->memory && poller->quiet_audited_ns + QUIET_AUDIT_NS > poller->now_ns))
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

void accounting_tell_apart(struct poller *poller)
{
    if (poller_times_threads(poller))
        return;
    settle_contests(poller);
    for (unsigned i = 0; i < poller->grown.count; i++) {
        const struct polled_process *process = poller->grown.items[i];
        if (process->growth_ns && !has_thread_awake(process))
            find_brief_runner(poller, process);
    }
    audit(poller);
    audit_quiet(poller);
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

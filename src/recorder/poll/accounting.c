/* Finds who ran in an interval.
 *
 * A process's CPU clock is the one cheap reading, so clocks go first and show where to look
 * further. Active processes are read until the interval is accounted for, and the rest in turn. */
#include "recorder/poll/poller.h"

/* Less than this is taken for the error of a measurement. */
#define UNACCOUNTED_NS (6 * NS_PER_US)
#define OWN_PROCESS_ERROR_NS (20 * NS_PER_US)
#define SWEEP_SHIFT 26 /* the quiet are all read in 2^26 ns, or 67 ms */
#define PUT_OFF_NS (50 * NS_PER_MS)
#define AUDIT_NS (300 * NS_PER_MS)
#define MEMORY_AUDIT_NS (16 * NS_PER_MS)
#define QUIET_AUDIT_NS (50 * NS_PER_MS)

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
    process->grew_ns = since_ns;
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

/* Whether a runnable thread that ran must be the one that this poll interrupted. */
static bool is_plain_who_runs(const struct poller *poller)
{
    return poller->ready.count == 1 || poller->grown.count == 1;
}

/* `sched` is dear, and one reading as a thread falls asleep tells of its whole burst. */
static void detail_credited(struct poller *poller)
{
    for (unsigned i = 0; i < poller->sighted.count; i++) {
        struct polled_thread *thread = poller->sighted.items[i];
        const struct sighting *sighting = &thread->sighting;
        if (!sighting->run_ns || thread->counted_poll == poller->number)
            continue;
        if (poller->abilities.has_sched &&
            (thread->state != STATE_READY || sighting->since_ns != poller->last_ns ||
             !is_plain_who_runs(poller))) {
            thread_detail(poller, thread);
            continue;
        }
        thread->may_have_run |= !sighting->throughout;
        thread->counters.run_ns += poller_times_threads(poller) ? sighting->run_ns : 0;
        thread->counters.preemptions++; /* by this poll */
    }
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

/* While just one thread of a process is runnable, the process's clock tells nearly all. */
static bool may_put_off(const struct poller *poller, const struct polled_process *process)
{
    unsigned ready = 0;
    if (poller->memory || poller_is_smp(poller) || poller->late_ns || !process->growth_ns ||
        !is_plain_who_runs(poller) ||
        (process->pooled ? process->since_ns + PUT_OFF_NS < poller->now_ns
                         : process->since_ns != poller->last_ns))
        return false;
    for (unsigned i = 0; i < poller->ready.count; i++)
        ready += ((const struct polled_thread *)poller->ready.items[i])->process == process;
    for (unsigned i = 0; i < poller->sighted.count; i++) {
        const struct polled_thread *thread = poller->sighted.items[i];
        if (thread->process == process && thread->state != STATE_READY)
            return false;
    }
    return ready == 1;
}

static void explain_growth(struct poller *poller, struct polled_process *process)
{
    int64_t error_ns = process->pid == poller->own.pid ? (int64_t)OWN_PROCESS_ERROR_NS : 0;
    process->owed_ns += (int64_t)process->growth_ns;
    if (may_put_off(poller, process)) {
        process->pooled = true;
        return;
    }
    if (!process->pooled)
        process->growth_ns = 0;
    if (!time_threads(poller, process, error_ns))
        return;
    /* What is left belongs to threads that have ended. */
    if (process->owed_ns > error_ns && !process->pooled) {
        process->growth_ns = (uint64_t)process->owed_ns;
        process->grew_ns = process->since_ns;
    }
    /* Threads on other CPUs run on between the readings, and are owed for by the next. */
    if (process->owed_ns > 0 || !poller_is_smp(poller))
        process->owed_ns = 0;
    process->pooled = false;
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
        else if (is_timed && (poller->memory || poller_is_smp(poller)))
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

/* A process ran although its threads slept at both polls: one of them has slept once more. Another
 * may have too, unseen, while a sibling ran; so all are read if there is time. */
static void find_brief_runner(struct poller *poller, const struct polled_process *process)
{
    struct polled_thread *found = NULL;
    for (unsigned i = 0; i < process->threads.count; i++) {
        struct polled_thread *thread = process->threads.items[i];
        if (found && !thread_is_active(poller, thread))
            break;
        if ((found || i > 2) && !poller_has_time(poller))
            return;
        if (!thread_count(poller, thread))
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
    uint64_t pause_ns = poller->memory ? MEMORY_AUDIT_NS : AUDIT_NS;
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

/* In the kernel's memory, counts come free with the state. */
static void count_all_read(struct poller *poller)
{
    for (unsigned i = 0; i < poller->ready.count; i++)
        thread_count(poller, poller->ready.items[i]);
    for (unsigned i = 0; i < poller->sighted.count; i++)
        thread_count(poller, poller->sighted.items[i]);
}

void accounting_tell_apart(struct poller *poller)
{
    detail_credited(poller);
    if (poller_times_threads(poller)) {
        for (unsigned i = 0; !poller->memory && !poller_is_smp(poller) && i < poller->grown.count;
             i++)
            explain_growth(poller, poller->grown.items[i]);
        return;
    }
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

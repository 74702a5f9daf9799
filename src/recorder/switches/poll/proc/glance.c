/* The frame of one poll of /proc, and the poller's own part in the interval. */
#include "linux/cpus.h"
#include "recorder/switches/poll/proc/proc_poller.h"

#include <sched.h>

#define CHORES_NS (100 * NS_PER_MS)
/* A poll that took this much longer than its CPU time was interrupted. */
#define INTERRUPTION_NS (40 * NS_PER_US)
/* Timers are often later than asked for, but by less than this. */
#define LATE_NS (300 * NS_PER_US)

/* A sleep costs the same on the way out and on the way in, near enough. Where the CPU clock is too
 * coarse to show that cost, it is a multiple of a call that does not sleep. */
static uint64_t measure_lead(const struct poll_abilities *abilities)
{
    bool coarse = abilities->coarse_accounting;
    const struct timespec nap = clock_timespec(coarse ? 0 : 200 * NS_PER_US);
    uint64_t least_ns = INTERRUPTION_NS;
    for (int i = 0; i < 2; i++) {
        uint64_t before_ns = coarse ? clock_now_ns() : own_run_ns();
        if (coarse)
            poll(NULL, 0, 0);
        else
            nanosleep(&nap, NULL);
        uint64_t taken_ns = (coarse ? clock_now_ns() : own_run_ns()) - before_ns;
        least_ns = taken_ns < least_ns ? taken_ns : least_ns;
    }
    return coarse ? 2 * least_ns : least_ns / 2;
}

static void read_baselines(struct proc_poller *proc)
{
    for (unsigned i = 0; i < proc->threads.count; i++) {
        struct polled_thread *thread = proc->threads.items[i];
        if (proc_times_threads(proc))
            thread_time(proc, thread, proc->poller->now_ns);
        else if (thread->watched.is_traced)
            thread_count(proc, thread);
        /* With no clocks to go by, searches must be quick, so the files are opened now. */
        if (proc->poller->abilities.coarse_accounting)
            thread_check_state(proc, thread);
    }
    for (unsigned i = 0; i < proc->processes.count; i++) {
        struct polled_process *process = proc->processes.items[i];
        process_run_ns(process->pid, &process->run_ns);
    }
}

static void *prepare(struct poller *poller, const void *unused)
{
    struct proc_poller *proc = memory_new(1, sizeof *proc);
    struct cpu_list online;
    (void)unused;
    proc->poller = poller;
    proc->deadline_ns = NEVER_NS;
    cpus_online(&online);
    proc->cpus = cpu_list_end(&online);
    proc->clocks = memory_new((size_t)proc->cpus, sizeof *proc->clocks);
    thread_files_init(&proc->own, poller->own_tid, poller->own_tid);
    poller->number = 1;
    census_begin(proc);
    roster_begin(proc);
    read_baselines(proc);
    proc->lead_ns = measure_lead(&poller->abilities);
    scheduler_clocks_begin(proc);
    return proc;
}

/* Describes the interval that this poll ends, and the poller's own part in it. */
static struct event begin_poll(struct proc_poller *proc, uint64_t woke_ns)
{
    struct poller *poller = proc->poller;
    const struct poll_abilities *abilities = &poller->abilities;
    uint64_t run_ns = abilities->coarse_accounting ? 0 : own_run_ns() - proc->lead_ns;
    uint64_t began_ns = woke_ns - proc->lead_ns;
    bool is_first = !poller->ended_ns;
    poller->last_ns = is_first ? began_ns : poller->now_ns;
    poller->now_ns = began_ns > poller->ended_ns ? began_ns : poller->ended_ns;
    uint64_t due_ns = poller->ended_ns + poller->slept_ns +
                      (abilities->coarse_timers ? 2 * abilities->timer_step_ns : 0);
    proc->late_ns = !is_first && woke_ns > due_ns + LATE_NS ? woke_ns - due_ns : 0;

    uint64_t length_ns = poller->now_ns - poller->last_ns;
    uint64_t polled_ns = is_first ? 0 : poller->ended_ns - poller->last_ns + proc->lead_ns;
    uint64_t used_ns = abilities->coarse_accounting ? polled_ns : run_ns - proc->own_run_ns;
    poller->cost_ns = used_ns < length_ns ? used_ns : length_ns;
    proc->own_run_ns = run_ns;
    proc->others_ns = length_ns - poller->cost_ns;
    /* Where polls are rare, searches that were broken off would take too long to end. */
    proc->deadline_ns = poller->now_ns + (length_ns / 32 > GLANCE_NS ? length_ns / 32 : GLANCE_NS);
    proc->flags = poller_clock_flags(poller);
    proc->cpu = proc_is_smp(proc) ? (int)((unsigned)sched_getcpu() % (unsigned)proc->cpus) : 0;

    struct event record = event_make(KIND_POLL, poller->now_ns, proc->cpu, poller->own_tid);
    record.as.poll.own_ns = poller->cost_ns;
    record.as.poll.late_ns = proc->late_ns;
    record.as.poll.other_cpus = (unsigned)proc->cpus - 1;
    /* If the last poll was interrupted, its readings were not all of one moment. */
    record.as.poll.blur_ns =
        polled_ns > poller->cost_ns + INTERRUPTION_NS ? polled_ns : poller_blur_ns(poller);
    return record;
}

static void do_chores(struct proc_poller *proc)
{
    if (proc->poller->now_ns < proc->chores_ns || proc->poller->is_hurried)
        return;
    proc->chores_ns = proc->poller->now_ns + CHORES_NS;
    scheduler_clock_keep(proc, proc->chores++);
    roster_cool(proc);
}

static void glance(void *self, uint64_t woke_ns)
{
    struct proc_poller *proc = self;
    struct poller *poller = proc->poller;
    struct event record = begin_poll(proc, woke_ns);
    census_find_newborn(proc);
    accounting_read_clocks(proc);
    census_take(proc);
    accounting_tell_apart(proc);
    for (unsigned i = 0; poller->begins_batch && i < proc->ready.count; i++)
        thread_news(proc, proc->ready.items[i]);
    record.as.poll.flags = proc->flags;
    poller_report(poller, &record);
    report_news(proc);
    poller->is_hurried = clock_now_ns() > poller->now_ns + GLANCE_NS / 2;
    do_chores(proc);
    poller->settled_ns = proc->census.greeted_ns;
}

const struct poll_method proc_method = {prepare, glance, true};

/* Finds the threads that are new, and those that want to run.
 *
 * /proc/loadavg has the newest thread id and the number of runnable threads. While that number
 * agrees with the threads known to be runnable, no other needs to be read. */
#include "recorder/switches/poll/proc/proc_poller.h"

#include <fcntl.h>

#define BUSY_CENSUS_NS (3 * NS_PER_MS)
#define IDLE_CENSUS_NS (8 * NS_PER_MS)
#define STRANGERS_NS (250 * NS_PER_MS)

void census_begin(struct proc_poller *proc)
{
    struct census *census = &proc->census;
    census->fd = open("/proc/loadavg", O_RDONLY | O_CLOEXEC);
    census->greeted_ns = proc->poller->now_ns;
    load_read(census->fd, &census->load);
}

static void read_load(struct proc_poller *proc)
{
    struct census *census = &proc->census;

    if (census->load_poll == proc->poller->number || !load_read(census->fd, &census->load))
        return;
    census->load_poll = proc->poller->number;
    roster_add_newborn(proc);
}

/* Ids are given out in order, so a new thread that still lives can be had for one system call. */
void census_find_newborn(struct proc_poller *proc)
{
    roster_add_awaited(proc);
    if (proc->census.greeted_tid != proc->census.load.last_tid ||
        (!proc->poller->abilities.coarse_accounting &&
         thread_exists(proc->census.load.last_tid + 1)))
        read_load(proc);
}

/* Runnable threads that are not known to be; negative if too many are thought to be. */
static int surplus_of(const struct proc_poller *proc)
{
    return (int)proc->census.load.runnable - 1 - (int)proc->ready.count;
}

static bool has_untimed_growth(const struct proc_poller *proc)
{
    for (unsigned i = 0; i < proc->grown.count; i++)
        if (((const struct polled_process *)proc->grown.items[i])->growth_ns)
            return true;
    return false;
}

static bool is_due(const struct proc_poller *proc)
{
    const struct census *census = &proc->census;
    uint64_t pause_ns = proc->ready.count ? BUSY_CENSUS_NS : IDLE_CENSUS_NS;
    /* A thread that wakes on another CPU shows in its clock only at the next tick. */
    bool clocks_lag = proc->poller->abilities.coarse_accounting ||
                      (proc_is_smp(proc) && !proc_times_threads(proc));
    return clocks_lag || census->load_poll == proc->poller->number ||
           census->surplus > census->strangers ||
           census->taken_ns + pause_ns <= proc->poller->now_ns ||
           (proc->ready.count && !proc->grown.count) || has_untimed_growth(proc);
}

/* The list shrinks as they are read, so it is walked from its end. */
static void recheck_ready(struct proc_poller *proc, bool all)
{
    for (unsigned i = proc->ready.count; i-- > 0;) {
        struct polled_thread *thread = proc->ready.items[i];
        if (all || thread->process->growth_ns)
            thread_check_state(proc, thread);
    }
}

/* `wchan` says "0" of a zombie too, and of every thread to one who lacks the right to it. */
static void doubt_ready(struct proc_poller *proc)
{
    for (unsigned i = proc->ready.count; i-- > 0 && surplus_of(proc) < 0;) {
        struct polled_thread *thread = proc->ready.items[i];
        if (thread->described_ns == proc->poller->now_ns)
            continue;
        thread_describe(proc, thread);
        thread->trusts_wchan &= thread->watched.state == STATE_READY;
    }
}

static void search_process(struct proc_poller *proc, const struct polled_process *process,
                           bool only_due, int allowed)
{
    for (unsigned i = 0; i < process->threads.count && surplus_of(proc) > allowed; i++) {
        struct polled_thread *thread = process->threads.items[i];
        if ((!process->growth_ns && !thread_is_active(proc, thread)) ||
            (i % 8 == 7 && !proc_has_time(proc)))
            break;
        if (!only_due || thread_is_due(proc, thread))
            thread_check_state(proc, thread);
    }
}

static void search_active(struct proc_poller *proc, int allowed)
{
    for (int only_due = 1; only_due >= 0; only_due--) {
        for (unsigned i = 0; i < proc->grown.count; i++) {
            const struct polled_process *process = proc->grown.items[i];
            if (process->growth_ns)
                search_process(proc, process, only_due, 0);
        }
        for (unsigned i = 0; i < proc->active.count && surplus_of(proc) > allowed; i++) {
            if (i % 8 == 7 && !proc_has_time(proc))
                break;
            search_process(proc, proc->active.items[i], only_due, allowed);
        }
    }
}

/* Newer threads come first. A thread can wake just after its turn, but those still missing after
 * two rounds are in another pid namespace or hidden, and are not looked for again for a while. */
static void search_all(struct proc_poller *proc)
{
    struct census *census = &proc->census;
    const struct list *all = &proc->threads;
    while (surplus_of(proc) > (int)census->strangers) {
        if (census->searched >= 2 * all->count) {
            census->strangers = (unsigned)surplus_of(proc);
            census->strangers_ns = proc->poller->now_ns;
            break;
        }
        if (census->searched % 4 == 3 && !proc_has_time(proc))
            return;
        thread_check_state(proc, all->items[all->count - 1 - census->searched++ % all->count]);
    }
    census->searched = 0;
}

void census_take(struct proc_poller *proc)
{
    struct census *census = &proc->census;
    if (!is_due(proc))
        return;
    read_load(proc);
    census->taken_ns = proc->poller->now_ns;
    recheck_ready(proc, proc->poller->abilities.coarse_accounting);
    if (surplus_of(proc) < 0)
        recheck_ready(proc, true);
    if (surplus_of(proc) < 0)
        doubt_ready(proc);
    if (census->strangers_ns + STRANGERS_NS < proc->poller->now_ns)
        census->strangers = 0;
    /* Other CPUs change the number between readings, so there a surplus must last to count. Where
     * `sched` will tell when a thread ran, one that waits only briefly is not worth a search. */
    bool is_patient = proc_times_threads(proc);
    bool lasts = census->surplus || !(proc_is_smp(proc) || is_patient);
    if (lasts || !is_patient)
        search_active(proc, (int)census->strangers);
    if (lasts)
        search_all(proc);
    census->surplus = surplus_of(proc) > 0 ? (unsigned)surplus_of(proc) : 0;
    if (census->strangers > census->surplus)
        census->strangers = census->surplus;
    proc->flags |= !census->surplus ? POLL_SETTLED : lasts ? POLL_STRANGERS : 0;
}

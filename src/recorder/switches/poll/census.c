/* Finds the threads that are new, and those that want to run.
 *
 * /proc/loadavg has the newest thread id and the number of runnable threads. While that number
 * agrees with the threads known to be runnable, no other needs to be read. */
#include "recorder/switches/poll/poller.h"

#include <fcntl.h>

#define BUSY_CENSUS_NS (3 * NS_PER_MS)
#define IDLE_CENSUS_NS (8 * NS_PER_MS)
#define STRANGERS_NS (250 * NS_PER_MS)

bool census_begin(struct poller *poller)
{
    struct census *census = &poller->census;
    census->fd = open("/proc/loadavg", O_RDONLY | O_CLOEXEC);
    census->loaded_ns = poller->now_ns;
    return load_read(census->fd, &census->load);
}

static void read_load(struct poller *poller)
{
    struct census *census = &poller->census;
    int32_t former_tid = census->load.last_tid;
    if (census->load_poll == poller->number || !load_read(census->fd, &census->load))
        return;
    census->load_poll = poller->number;
    if (census->load.last_tid != former_tid)
        roster_add_newborn(poller, former_tid, census->load.last_tid);
    census->loaded_ns = poller->now_ns;
}

/* Ids are given out in order, so a new thread that still lives can be had for one system call. */
void census_find_newborn(struct poller *poller)
{
    roster_add_awaited(poller);
    if (!poller->abilities.coarse_accounting && thread_exists(poller->census.load.last_tid + 1))
        read_load(poller);
}

/* Runnable threads that are not known to be; negative if too many are thought to be. */
static int surplus_of(const struct poller *poller)
{
    return (int)poller->census.load.runnable - 1 - (int)poller->ready.count;
}

static bool has_untimed_growth(const struct poller *poller)
{
    for (unsigned i = 0; i < poller->grown.count; i++)
        if (((const struct polled_process *)poller->grown.items[i])->growth_ns)
            return true;
    return false;
}

static bool is_due(const struct poller *poller)
{
    const struct census *census = &poller->census;
    uint64_t pause_ns = poller->ready.count ? BUSY_CENSUS_NS : IDLE_CENSUS_NS;
    /* A thread that wakes on another CPU shows in its clock only at the next tick. */
    bool clocks_lag = poller->abilities.coarse_accounting ||
                      (poller_is_smp(poller) && !poller_times_threads(poller));
    return clocks_lag || census->load_poll == poller->number ||
           census->surplus > census->strangers || census->taken_ns + pause_ns <= poller->now_ns ||
           (poller->ready.count && !poller->grown.count) || has_untimed_growth(poller);
}

/* The list shrinks as they are read, so it is walked from its end. */
static void recheck_ready(struct poller *poller, bool all)
{
    for (unsigned i = poller->ready.count; i-- > 0;) {
        struct polled_thread *thread = poller->ready.items[i];
        if (all || thread->process->growth_ns)
            thread_check_state(poller, thread);
    }
}

/* `wchan` says "0" of a zombie too, and of every thread to one who lacks the right to it. */
static void doubt_ready(struct poller *poller)
{
    for (unsigned i = poller->ready.count; i-- > 0 && surplus_of(poller) < 0;) {
        struct polled_thread *thread = poller->ready.items[i];
        if (thread->described_ns == poller->now_ns)
            continue;
        thread_describe(poller, thread);
        if (thread->state != STATE_READY && thread->wchan == WCHAN_WORKS)
            thread->wchan = WCHAN_UNTESTED;
    }
}

static void search_process(struct poller *poller, const struct polled_process *process,
                           bool only_due, int allowed)
{
    for (unsigned i = 0; i < process->threads.count && surplus_of(poller) > allowed; i++) {
        struct polled_thread *thread = process->threads.items[i];
        if ((!process->growth_ns && !thread_is_active(poller, thread)) ||
            (i % 8 == 7 && !poller_has_time(poller)))
            break;
        if (!only_due || thread_is_due(poller, thread))
            thread_check_state(poller, thread);
    }
}

static void search_active(struct poller *poller, int allowed)
{
    for (int only_due = 1; only_due >= 0; only_due--) {
        for (unsigned i = 0; i < poller->grown.count; i++) {
            const struct polled_process *process = poller->grown.items[i];
            if (process->growth_ns)
                search_process(poller, process, only_due, 0);
        }
        for (unsigned i = 0; i < poller->active.count && surplus_of(poller) > allowed; i++) {
            if (i % 8 == 7 && !poller_has_time(poller))
                break;
            search_process(poller, poller->active.items[i], only_due, allowed);
        }
    }
}

/* Newer threads come first. A thread can wake just after its turn, but those still missing after
 * two rounds are in another pid namespace or hidden, and are not looked for again for a while. */
static void search_all(struct poller *poller)
{
    struct census *census = &poller->census;
    const struct list *all = &poller->threads;
    while (surplus_of(poller) > (int)census->strangers) {
        if (census->searched >= 2 * all->count) {
            census->strangers = (unsigned)surplus_of(poller);
            census->strangers_ns = poller->now_ns;
            break;
        }
        if (census->searched % 4 == 3 && !poller_has_time(poller))
            return;
        thread_check_state(poller, all->items[all->count - 1 - census->searched++ % all->count]);
    }
    census->searched = 0;
}

void census_take(struct poller *poller)
{
    struct census *census = &poller->census;
    if (!is_due(poller))
        return;
    read_load(poller);
    census->taken_ns = poller->now_ns;
    recheck_ready(poller, poller->abilities.coarse_accounting);
    if (surplus_of(poller) < 0)
        recheck_ready(poller, true);
    if (surplus_of(poller) < 0)
        doubt_ready(poller);
    if (census->strangers_ns + STRANGERS_NS < poller->now_ns)
        census->strangers = 0;
    /* Other CPUs change the number between readings, so there a surplus must last to count. Where
     * `sched` will tell when a thread ran, one that waits only briefly is not worth a search. */
    bool is_patient = !poller->memory && poller_times_threads(poller);
    bool lasts = census->surplus || !(poller_is_smp(poller) || is_patient);
    if (lasts || !is_patient)
        search_active(poller, (int)census->strangers);
    if (lasts)
        search_all(poller);
    census->surplus = surplus_of(poller) > 0 ? (unsigned)surplus_of(poller) : 0;
    if (census->strangers > census->surplus)
        census->strangers = census->surplus;
    poller->flags |= !census->surplus ? POLL_SETTLED : lasts ? POLL_STRANGERS : 0;
}

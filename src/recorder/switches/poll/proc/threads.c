/* Reading one thread's state and counters, from the cheapest place that has them. */
#include "recorder/switches/poll/proc/proc_poller.h"

#include <string.h>

struct thread_news *thread_news(struct proc_poller *proc, struct polled_thread *thread)
{
    struct thread_news *news = &thread->news;
    if (!news->exists) {
        news->exists = true;
        news->was_ready = thread->watched.state == STATE_READY;
        list_add(&proc->with_news, thread);
    }
    return news;
}

void thread_set_state(struct proc_poller *proc, struct polled_thread *thread, uint8_t state)
{
    if (state == thread->watched.state || thread->watched.state == STATE_DEAD)
        return;
    thread_news(proc, thread);
    if (thread->watched.state == STATE_READY)
        list_remove(&proc->ready, thread);
    if (state == STATE_READY)
        list_add(&proc->ready, thread);
    thread->ran_long = false;
    if (state == STATE_DEAD)
        thread->process->changed_poll = proc->poller->number;
    thread->watched.state = state;
}

static void set_prio(struct proc_poller *proc, struct polled_thread *thread, int prio)
{
    if (prio == PRIO_UNKNOWN || prio == thread->prio)
        return;
    thread->prio = prio;
    thread->described_ns = 0; /* to learn whether it was set or inherited */
    thread_news(proc, thread);
}

void thread_take_stat(struct proc_poller *proc, struct polled_thread *thread,
                      const struct proc_stat *stat, uint64_t time_ns)
{
    uint32_t description =
        channel_of(stat->name) + ((uint32_t)stat->base_prio << 8) + 2 * stat->policy;
    if (description != thread->description)
        poller_send_description(proc->poller, thread->watched.files.tid, stat, time_ns);
    thread->description = description;
    set_prio(proc, thread, stat->prio);
    thread->state_poll = proc->poller->number;
    thread->described_ns = proc->poller->now_ns;
    thread->boosted = stat->prio != stat->base_prio;
    thread->is_kernel = stat->is_kernel;
    if (stat->cpu != thread->cpu && stat->state == STATE_READY)
        thread_news(proc, thread);
    thread->cpu = stat->cpu;
    thread->is_located = true;
    thread_set_state(proc, thread, stat->state);
}

void thread_describe(struct proc_poller *proc, struct polled_thread *thread)
{
    const char *text = thread_files_read(&thread->watched.files, FILE_STAT);
    struct proc_stat stat;
    thread->state_poll = proc->poller->number;
    if (text && proc_parse_stat(text, &stat))
        thread_take_stat(proc, thread, &stat, proc->poller->now_ns);
    else
        thread_set_state(proc, thread, STATE_DEAD);
}

/* `wchan` tells runnable from waiting. Threads that wait in one function wait in one way, so `stat`
 * is needed only the first time that a function is seen. */
static void read_wchan(struct proc_poller *proc, struct polled_thread *thread)
{
    const char *name = thread_files_read(&thread->watched.files, FILE_WCHAN);
    if (name && strcmp(name, "0") == 0 && thread->trusts_wchan) {
        thread_set_state(proc, thread, STATE_READY);
    } else if (!name || !*name || strcmp(name, "0") == 0) {
        thread_describe(proc, thread);
        thread->trusts_wchan = thread->watched.has_wchan = thread->watched.state == STATE_READY;
    } else {
        thread->trusts_wchan = true;
        thread->watched.channel = channel_of(name);
        unsigned slot = thread->watched.channel / 2 % CHANNELS_KNOWN;
        if (proc->channels[slot].channel == thread->watched.channel) {
            thread_set_state(proc, thread, proc->channels[slot].state);
            return;
        }
        thread_describe(proc, thread);
        if (thread->watched.state == STATE_SLEEPING || thread->watched.state == STATE_BLOCKED) {
            proc->channels[slot].channel = thread->watched.channel;
            proc->channels[slot].state = thread->watched.state;
        }
    }
}

static bool has_stayed(const struct polled_thread *thread)
{
    return thread->news.flags & POLL_STAYED && thread->is_located;
}

/* Only `stat` says which CPU a thread is on. One that has a CPU to itself stays there. */
static bool may_have_moved(const struct proc_poller *proc, const struct polled_thread *thread)
{
    if (!proc_is_smp(proc))
        return false;
    if (thread->news.run_ns || thread->watched.state != STATE_READY)
        return thread->news.run_ns && !has_stayed(thread);
    bool has_rival = thread->process->growth_ns || thread->cpu == proc->cpu;
    for (unsigned i = 0; i < proc->ready.count; i++) {
        const struct polled_thread *other = proc->ready.items[i];
        has_rival |= other != thread && other->cpu == thread->cpu;
    }
    return has_rival;
}

void thread_check_state(struct proc_poller *proc, struct polled_thread *thread)
{
    if (thread->state_poll == proc->poller->number || thread->watched.state == STATE_DEAD)
        return;
    uint32_t former_channel = thread->watched.state == STATE_READY ? 0 : thread->watched.channel;
    uint64_t checked_ns = thread->checked_ns;
    thread->state_poll = proc->poller->number;
    thread->checked_ns = proc->poller->now_ns;
    thread->watched.channel = 0;
    bool was_ready = thread->watched.state == STATE_READY;
    if (may_have_moved(proc, thread) || !thread->watched.has_wchan)
        thread_describe(proc, thread);

    else
        read_wchan(proc, thread);
    if (proc_is_smp(proc) && !was_ready && thread->watched.state == STATE_READY &&
        thread->described_ns != proc->poller->now_ns && !has_stayed(thread))
        thread_describe(proc, thread);

    /* To sleep somewhere else, it must have run; which is news if no clock is its own. */
    if (former_channel && thread->watched.channel && thread->watched.channel != former_channel &&
        !proc_times_threads(proc) &&
        (proc->poller->abilities.coarse_accounting || thread->process->threads.count > 1))
        thread_news(proc, thread)->moved_ns = checked_ns;
}

/* Sets `growth` to what has been added to the counters. False if that cannot be known. */
static bool read_growth(struct proc_poller *proc, struct polled_thread *thread,
                        enum thread_file file, struct thread_counters *growth)
{
    struct thread_counters now;
    if (thread->watched.state == STATE_DEAD)
        return false;
    if (!thread_files_count(&thread->watched.files, file, &now)) {
        thread_set_state(proc, thread, STATE_DEAD);
        return false;
    }
    set_prio(proc, thread, now.prio);
    const struct thread_counters *before = &thread->counters;
    bool known = thread->counted_ns && now.run_ns >= before->run_ns;
    *growth = now;
    growth->run_ns -= before->run_ns;
    growth->cpus = now.cpus ? now.cpus - before->cpus + 1 : 0;
    thread->is_located &= growth->cpus == 1;
    /* The former counts include switches that were only presumed, so they can be ahead. */
    growth->sleeps = (int32_t)(now.sleeps - before->sleeps) > 0 ? now.sleeps - before->sleeps : 0;
    growth->preemptions = (int32_t)(now.preemptions - before->preemptions) > 0
                              ? now.preemptions - before->preemptions
                              : 0;
    thread->counters = now;
    thread->counted_ns = proc->poller->now_ns;
    thread->counted_poll = proc->poller->number;
    return known;
}

/* Adds to a news how the thread ran. Returns false if the kernel does not say. */
static bool add_detail(struct proc_poller *proc, struct polled_thread *thread,
                       const struct thread_counters *growth)
{
    struct thread_news *news = thread_news(proc, thread);
    if (!proc->poller->abilities.has_sched)
        return false;
    news->flags |= POLL_COUNTED | (growth->cpus == 1 ? POLL_STAYED : 0);
    news->sleeps = growth->sleeps;
    news->preemptions = growth->preemptions;
    news->left_ns = growth->left_ns;
    thread->has_no_times = !growth->left_ns;
    if (thread->has_no_times)
        proc->no_times_ns = proc->poller->now_ns;
    return true;
}

void thread_detail(struct proc_poller *proc, struct polled_thread *thread)
{
    bool ran_before = thread->may_have_run;
    struct thread_counters growth;
    thread->may_have_run = false;
    if (!read_growth(proc, thread, FILE_SCHED, &growth) || !add_detail(proc, thread, &growth))
        return;
    /* A sleep that no poll saw could have been in any interval since the last reading. */
    if (ran_before && growth.sleeps > (thread->watched.state != STATE_READY))
        thread->news.flags &= ~(unsigned)POLL_COUNTED;
}

uint64_t thread_time(struct proc_poller *proc, struct polled_thread *thread, uint64_t since_ns)
{
    enum thread_file file = proc->poller->abilities.has_sched ? FILE_SCHED : FILE_SCHEDSTAT;
    struct thread_counters growth;
    if (thread->counted_ns > since_ns)
        since_ns = thread->counted_ns;
    thread->may_have_run = false;
    if (!read_growth(proc, thread, file, &growth) || !growth.run_ns)
        return 0;
    struct thread_news *news = thread_news(proc, thread);
    news->flags |= POLL_RAN;
    news->run_ns = growth.run_ns;
    news->since_ns = since_ns;
    /* One that ran and never slept is still runnable. */
    if (add_detail(proc, thread, &growth) && !growth.sleeps && growth.preemptions &&
        !proc_is_smp(proc)) {
        thread->state_poll = proc->poller->number;
        thread_set_state(proc, thread, STATE_READY);
    }
    thread_check_state(proc, thread);
    return growth.run_ns;
}

bool thread_count(struct proc_poller *proc, struct polled_thread *thread)
{
    uint64_t since_ns = thread->counted_ns;
    bool is_fresh = !thread->may_have_run || since_ns == proc->poller->last_ns;
    struct thread_counters growth;
    if (thread->counted_poll == proc->poller->number)
        return false;
    thread->may_have_run = false;
    if (!read_growth(proc, thread, proc->poller->abilities.has_sched ? FILE_SCHED : FILE_STATUS,
                     &growth))
        return false;
    if (growth.sleeps)
        thread_check_state(proc, thread);
    else if (growth.preemptions)
        thread->ran_long = true;
    const struct thread_news *seen = &thread->news;
    bool fell_asleep = seen->exists && seen->was_ready && thread->watched.state != STATE_READY;
    bool is_awake = fell_asleep || thread->watched.state == STATE_READY;
    bool is_news = proc->ready.count > 1 || growth.preemptions != 1 || seen->exists;
    if (!growth.sleeps && (!is_awake || !is_fresh || !is_news))
        return false;

    struct thread_news *news = thread_news(proc, thread);
    bool missed = growth.sleeps > fell_asleep;
    if (missed && since_ns != proc->poller->last_ns) {
        news->flags |= POLL_MISSED;
        news->sleeps = growth.sleeps - fell_asleep;
        news->since_ns = since_ns;
    } else if (is_fresh) {
        news->flags |= POLL_COUNTED | (growth.sleeps || growth.preemptions ? POLL_RAN : 0);
        news->sleeps = growth.sleeps;
        news->preemptions = growth.preemptions;
    }
    return missed;
}

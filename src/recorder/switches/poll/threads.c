/* Reading one thread's state and counters, from the cheapest place that has them. */
#include "recorder/switches/poll/kernel_memory.h"
#include "recorder/switches/poll/poller.h"

#include <string.h>

struct sighting *thread_sight(struct poller *poller, struct polled_thread *thread)
{
    struct sighting *sighting = &thread->sighting;
    if (!sighting->made) {
        sighting->made = true;
        sighting->was_ready = thread->state == STATE_READY;
        list_add(&poller->sighted, thread);
    }
    return sighting;
}

void thread_set_state(struct poller *poller, struct polled_thread *thread, uint8_t state)
{
    if (state == thread->state || thread->state == STATE_DEAD)
        return;
    thread_sight(poller, thread);
    if (thread->state == STATE_READY)
        list_remove(&poller->ready, thread);
    if (state == STATE_READY)
        list_add(&poller->ready, thread);
    thread->ran_long = false;
    if (state == STATE_DEAD)
        thread->process->changed_poll = poller->number;
    thread->state = state;
}

static void set_prio(struct poller *poller, struct polled_thread *thread, int prio)
{
    if (prio == PRIO_UNKNOWN || prio == thread->prio)
        return;
    thread->prio = prio;
    thread->described_ns = 0; /* to learn whether it was set or inherited */
    thread_sight(poller, thread);
}

void thread_describe(struct poller *poller, struct polled_thread *thread)
{
    const struct moment now = {poller->now_ns, RAW_CLOCK_MONOTONIC};
    const char *text = thread_files_read(&thread->files, FILE_STAT);
    struct proc_stat stat;
    thread->state_poll = poller->number;
    if (!text || !proc_parse_stat(text, &stat)) {
        thread_set_state(poller, thread, STATE_DEAD);
        return;
    }
    tasks_update(poller->recorder, tasks_get(poller->recorder, thread->files.tid, now), &stat, now);
    set_prio(poller, thread, stat.prio);
    thread->described_ns = poller->now_ns;
    thread->boosted = stat.prio != stat.base_prio;
    if (stat.cpu != thread->cpu && stat.state == STATE_READY)
        thread_sight(poller, thread);
    thread->cpu = stat.cpu;
    thread->is_located = true;
    thread_set_state(poller, thread, stat.state);
}

/* False if the kernel's memory cannot tell, in which case /proc must. */
static bool read_memory(struct poller *poller, struct polled_thread *thread)
{
    const struct thread_files *id = &thread->files;
    struct thread_counters *counters = &thread->in_memory;
    uint8_t state;
    if (thread->memory_poll == poller->number)
        return true;
    if (!thread->address)
        thread->address = kernel_memory_find(poller->memory, id->pid, id->tid);
    if (!kernel_memory_read(poller->memory, thread->address, id->tid, counters, &state)) {
        thread_describe(poller, thread);
        if (thread->state != STATE_DEAD)
            poller_distrust_memory(poller, "a thread is not where it should be");
        return false;
    }
    if (state == STATE_UNKNOWN) {
        thread_describe(poller, thread);
    } else if (!poller_is_smp(poller)) {
        thread->state_poll = poller->number;
        thread->channel = 0;
        thread_set_state(poller, thread, state);
    }
    set_prio(poller, thread, counters->prio);
    thread->memory_poll = poller->number;
    return true;
}

uint32_t channel_of(const char *text)
{
    uint32_t hash = 5381;
    while (*text)
        hash = hash * 33 + (unsigned char)*text++;
    return hash | 1;
}

/* `wchan` tells runnable from waiting. Threads that wait in one function wait in one way, so `stat`
 * is needed only the first time that a function is seen. */
static void read_wchan(struct poller *poller, struct polled_thread *thread)
{
    const char *name = thread_files_read(&thread->files, FILE_WCHAN);
    if (name && strcmp(name, "0") == 0 && thread->wchan == WCHAN_WORKS) {
        thread_set_state(poller, thread, STATE_READY);
    } else if (!name || !*name || strcmp(name, "0") == 0) {
        thread_describe(poller, thread);
        thread->wchan = thread->state == STATE_READY ? WCHAN_WORKS : WCHAN_USELESS;
    } else {
        thread->wchan = WCHAN_WORKS;
        thread->channel = channel_of(name);
        unsigned slot = thread->channel / 2 % CHANNELS_KNOWN;
        if (poller->channels[slot].channel == thread->channel) {
            thread_set_state(poller, thread, poller->channels[slot].state);
            return;
        }
        thread_describe(poller, thread);
        if (thread->state == STATE_SLEEPING || thread->state == STATE_BLOCKED) {
            poller->channels[slot].channel = thread->channel;
            poller->channels[slot].state = thread->state;
        }
    }
}

static bool has_stayed(const struct polled_thread *thread)
{
    return thread->sighting.flags & POLL_STAYED && thread->is_located;
}

/* Only `stat` says which CPU a thread is on. One that has a CPU to itself stays there. */
static bool may_have_moved(const struct poller *poller, const struct polled_thread *thread)
{
    if (!poller_is_smp(poller))
        return false;
    if (thread->sighting.run_ns || thread->state != STATE_READY)
        return thread->sighting.run_ns && !has_stayed(thread);
    bool has_rival = thread->process->growth_ns || thread->cpu == poller->cpu;
    for (unsigned i = 0; i < poller->ready.count; i++) {
        const struct polled_thread *other = poller->ready.items[i];
        has_rival |= other != thread && other->cpu == thread->cpu;
    }
    return has_rival;
}

void thread_check_state(struct poller *poller, struct polled_thread *thread)
{
    if (thread->state_poll == poller->number || thread->state == STATE_DEAD)
        return;
    uint32_t former_channel = thread->state == STATE_READY ? 0 : thread->channel;
    uint64_t checked_ns = thread->checked_ns;
    thread->state_poll = poller->number;
    thread->checked_ns = poller->now_ns;
    thread->channel = 0;
    bool was_ready = thread->state == STATE_READY;
    if (may_have_moved(poller, thread) ||
        (poller->memory ? poller_is_smp(poller) : thread->wchan == WCHAN_USELESS))
        thread_describe(poller, thread);
    else if (poller->memory)
        read_memory(poller, thread);
    else
        read_wchan(poller, thread);
    if (poller_is_smp(poller) && !was_ready && thread->state == STATE_READY &&
        thread->described_ns != poller->now_ns && !has_stayed(thread))
        thread_describe(poller, thread);

    /* To sleep somewhere else, it must have run; which is news if no clock is its own. */
    if (former_channel && thread->channel && thread->channel != former_channel &&
        !poller_times_threads(poller) &&
        (poller->abilities.coarse_accounting || thread->process->threads.count > 1))
        thread_sight(poller, thread)->moved_ns = checked_ns;
}

/* Sets `growth` to what has been added to the counters. False if that cannot be known. */
static bool read_growth(struct poller *poller, struct polled_thread *thread, enum thread_file file,
                        struct thread_counters *growth)
{
    struct thread_counters now;
    if (thread->state == STATE_DEAD)
        return false;
    if (poller->memory) {
        if (!read_memory(poller, thread))
            return false;
        now = thread->in_memory;
    } else if (!thread_files_count(&thread->files, file, &now)) {
        thread_set_state(poller, thread, STATE_DEAD);
        return false;
    }
    set_prio(poller, thread, now.prio);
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
    thread->counted_ns = poller->now_ns;
    thread->counted_poll = poller->number;
    return known;
}

/* Adds to a sighting how the thread ran. Returns false if the kernel does not say. */
static bool add_detail(struct poller *poller, struct polled_thread *thread,
                       const struct thread_counters *growth)
{
    struct sighting *sighting = thread_sight(poller, thread);
    if (!poller->memory && !poller->abilities.has_sched)
        return false;
    sighting->flags |= POLL_COUNTED | (growth->cpus == 1 ? POLL_STAYED : 0);
    sighting->sleeps = growth->sleeps;
    sighting->preemptions = growth->preemptions;
    sighting->left_ns = growth->left_ns;
    thread->unanchored = !growth->left_ns;
    if (thread->unanchored)
        poller->unanchored_ns = poller->now_ns;
    return true;
}

void thread_detail(struct poller *poller, struct polled_thread *thread)
{
    bool ran_before = thread->may_have_run;
    struct thread_counters growth;
    thread->may_have_run = false;
    if (!read_growth(poller, thread, FILE_SCHED, &growth) || !add_detail(poller, thread, &growth))
        return;
    /* A sleep that no poll saw could have been in any interval since the last reading. */
    if (ran_before && growth.sleeps > (thread->state != STATE_READY))
        thread->sighting.flags &= ~(unsigned)POLL_COUNTED;
}

uint64_t thread_time(struct poller *poller, struct polled_thread *thread, uint64_t since_ns)
{
    enum thread_file file = poller->abilities.has_sched ? FILE_SCHED : FILE_SCHEDSTAT;
    struct thread_counters growth;
    if (thread->counted_ns > since_ns)
        since_ns = thread->counted_ns;
    thread->may_have_run = false;
    if (!read_growth(poller, thread, file, &growth) || !growth.run_ns)
        return 0;
    struct sighting *sighting = thread_sight(poller, thread);
    sighting->flags |= POLL_RAN;
    sighting->run_ns = growth.run_ns;
    sighting->since_ns = since_ns;
    /* One that ran and never slept is still runnable. */
    if (add_detail(poller, thread, &growth) && !growth.sleeps && growth.preemptions &&
        !poller_is_smp(poller)) {
        thread->state_poll = poller->number;
        thread_set_state(poller, thread, STATE_READY);
    }
    thread_check_state(poller, thread);
    return growth.run_ns;
}

bool thread_count(struct poller *poller, struct polled_thread *thread)
{
    uint64_t since_ns = thread->counted_ns;
    bool is_fresh = !thread->may_have_run || since_ns == poller->last_ns;
    struct thread_counters growth;
    if (thread->counted_poll == poller->number)
        return false;
    thread->may_have_run = false;
    if (!read_growth(poller, thread, poller->abilities.has_sched ? FILE_SCHED : FILE_STATUS,
                     &growth))
        return false;
    if (growth.sleeps)
        thread_check_state(poller, thread);
    else if (growth.preemptions)
        thread->ran_long = true;
    const struct sighting *seen = &thread->sighting;
    bool fell_asleep = seen->made && seen->was_ready && thread->state != STATE_READY;
    bool is_awake = fell_asleep || thread->state == STATE_READY;
    bool is_news = poller->ready.count > 1 || growth.preemptions != 1 || seen->made;
    if (!growth.sleeps && (!is_awake || !is_fresh || !is_news))
        return false;

    struct sighting *sighting = thread_sight(poller, thread);
    bool missed = growth.sleeps > fell_asleep;
    if (missed && since_ns != poller->last_ns) {
        sighting->flags |= POLL_MISSED;
        sighting->sleeps = growth.sleeps - fell_asleep;
        sighting->since_ns = since_ns;
    } else if (is_fresh) {
        sighting->flags |= POLL_COUNTED | (growth.sleeps || growth.preemptions ? POLL_RAN : 0);
        sighting->sleeps = growth.sleeps;
        sighting->preemptions = growth.preemptions;
    }
    return missed;
}

/* Emits what a poll has learnt. */
#include "linux/syscall_abi.h"
#include "recorder/switches/poll/poller.h"

#include <stdlib.h>
#include <string.h>

#define DESCRIBING_NS NS_PER_S
#define SUSPECT_DESCRIBING_NS (4 * NS_PER_MS)

static uint64_t earlier_ns(const struct poller *poller, uint64_t since_ns)
{
    return since_ns && since_ns < poller->last_ns ? poller->last_ns - since_ns : 0;
}

void sightings_emit_channel(struct poller *poller, struct polled_thread *thread)
{
    if (thread->wchan == WCHAN_USELESS ||
        (thread->channel && thread->channel == thread->emitted_channel))
        return;
    const char *name = thread_files_read(&thread->files, FILE_WCHAN);
    if (!name || !*name || strcmp(name, "0") == 0 ||
        (thread->channel = channel_of(name)) == thread->emitted_channel)
        return;
    struct event record =
        event_make(KIND_WAIT_CHANNEL, poller->now_ns, CPU_NONE, thread->files.tid);
    record.as.wait_channel.state = thread->state;
    event_set_text(&record, name);
    recorder_emit(poller->recorder, &record);
    thread->emitted_channel = thread->channel;
}

static void emit_syscall(struct poller *poller, struct polled_thread *thread)
{
    const char *text = thread_files_read(&thread->files, FILE_SYSCALL);
    uint64_t number;
    if (!text || *text < '0' || *text > '9')
        return; /* running after all, or in a page fault */
    struct event record =
        event_make(KIND_SYSCALL_SEEN, poller->now_ns, CPU_NONE, thread->files.tid);
    record.as.syscall_seen.first_argument = strtoull(proc_number(text, &number), NULL, 16);
    record.as.syscall_seen.number = number;
    record.as.syscall_seen.abi = syscall_abi_for(sizeof(long) == 8);
    recorder_emit(poller->recorder, &record);
}

static void emit_wait(struct poller *poller, struct polled_thread *thread)
{
    if (thread->traced || thread->state == STATE_BLOCKED)
        sightings_emit_channel(poller, thread);
    if (thread->traced && poller->abilities.has_syscall &&
        poller->recorder->settings->classes & (EVENTS_WAITS | EVENTS_SYSCALLS))
        emit_syscall(poller, thread);
}

static void emit_thread(struct poller *poller, const struct polled_thread *thread)
{
    const struct sighting *sighting = &thread->sighting;
    int cpu = thread->cpu < poller->recorder->cpus ? thread->cpu : 0;
    const struct scheduler_clock *clock = &poller->clocks[cpu];
    struct event record = event_make(KIND_POLL_THREAD, poller->now_ns, cpu, thread->files.tid);
    record.as.poll_thread.flags = sighting->flags;
    if (poller->abilities.coarse_accounting && thread_is_brief(thread))
        record.as.poll_thread.flags |= POLL_BRIEF;
    record.as.poll_thread.state = thread->state;
    record.as.poll_thread.prio = thread->prio;
    record.as.poll_thread.run_ns = sighting->run_ns;
    record.as.poll_thread.pid_below = thread->files.tid - thread->files.pid;
    record.as.poll_thread.sleeps = sighting->sleeps;
    record.as.poll_thread.preemptions = sighting->preemptions;
    record.as.poll_thread.earlier_ns = earlier_ns(poller, sighting->since_ns);
    if (sighting->left_ns && clock->known) {
        record.as.poll_thread.flags |= POLL_LEFT;
        record.as.poll_thread.left_ago_ns =
            (int64_t)(poller->now_ns - (sighting->left_ns + clock->offset_ns));
        record.as.poll_thread.left_error_ns = clock->drift_ns;
    } else if (sighting->moved_ns && sighting->flags & POLL_MISSED) {
        record.as.poll_thread.flags |= POLL_LEFT;
        record.as.poll_thread.left_error_ns = (poller->now_ns - sighting->moved_ns) / 2;
        record.as.poll_thread.left_ago_ns = (int64_t)record.as.poll_thread.left_error_ns;
    }
    recorder_emit(poller->recorder, &record);
}

static void emit_process(struct poller *poller, const struct polled_process *process)
{
    const struct polled_thread *likeliest = process->threads.items[0];
    struct event record =
        event_make(KIND_POLL_PROCESS, poller->now_ns, likeliest->cpu, process->pid);
    record.as.poll_process.run_ns = process->growth_ns;
    record.as.poll_process.earlier_ns = earlier_ns(poller, process->since_ns);
    recorder_emit(poller->recorder, &record);
}

/* Whether a more urgent thread waited while this one ran, as when it inherits a priority. */
static bool ran_out_of_turn(const struct poller *poller, const struct polled_thread *thread)
{
    bool ran = thread->sighting.flags & POLL_RAN || thread->process->growth_ns;
    bool was_ready = !thread->sighting.made || thread->sighting.was_ready;
    for (unsigned i = 0; ran && was_ready && i < poller->ready.count; i++) {
        const struct polled_thread *other = poller->ready.items[i];
        if (other->prio < thread->prio && other->prio < PRIO_FIRST_NICE &&
            other->cpu == thread->cpu && !other->sighting.made && !other->process->growth_ns)
            return true;
    }
    return false;
}

/* Names and priorities change seldom, except early in a thread's life. */
static bool needs_describing(const struct poller *poller, const struct polled_thread *thread)
{
    uint64_t age_ns = poller->now_ns - thread->described_ns;
    return thread->descriptions_due || age_ns >= DESCRIBING_NS ||
           age_ns >= thread->described_ns - thread->born_ns ||
           (age_ns >= SUSPECT_DESCRIBING_NS &&
            (thread->boosted || ran_out_of_turn(poller, thread)));
}

void sightings_emit(struct poller *poller)
{
    for (unsigned i = 0; i < poller->ready.count; i++) {
        struct polled_thread *thread = poller->ready.items[i];
        if ((thread->process->growth_ns || poller->abilities.coarse_accounting) &&
            needs_describing(poller, thread))
            thread_sight(poller, thread);
    }
    for (unsigned i = 0; i < poller->sighted.count; i++) {
        struct polled_thread *thread = poller->sighted.items[i];
        if (thread->state != STATE_DEAD && thread->described_ns != poller->now_ns &&
            needs_describing(poller, thread) &&
            (thread->descriptions_due || poller_has_time(poller))) {
            thread_describe(poller, thread);
            thread->descriptions_due -= thread->descriptions_due > 0;
        }
        emit_thread(poller, thread);
    }
    for (unsigned i = 0; i < poller->grown.count; i++) {
        struct polled_process *process = poller->grown.items[i];
        if (process->growth_ns)
            emit_process(poller, process);
        process->growth_ns = 0;
    }
    for (unsigned i = 0; i < poller->sighted.count; i++) {
        struct polled_thread *thread = poller->sighted.items[i];
        const struct sighting *sighting = &thread->sighting;
        bool was_awake = sighting->was_ready || sighting->flags & (POLL_RAN | POLL_MISSED);
        if (thread->state == STATE_DEAD) {
            /* It may have run, and written records of its own, since the poll began. */
            const struct moment now = {clock_now_ns(), RAW_CLOCK_MONOTONIC};
            tasks_exit(poller->recorder, thread->files.tid, now);
            roster_remove(poller, thread);
            continue;
        }
        if (!sighting->was_ready && (was_awake || thread->state == STATE_READY) &&
            thread_is_active(poller, thread))
            thread->usual_sleep_ns +=
                (poller->now_ns - thread->active_ns) / 4 - thread->usual_sleep_ns / 4;
        if (was_awake || thread->state == STATE_READY)
            roster_activate_thread(poller, thread);
        if (was_awake && thread->state != STATE_READY) {
            /* So that this sleep is not taken for a missed one when the counts are next read. */
            thread->counters.sleeps += thread->counted_poll != poller->number;
            emit_wait(poller, thread);
        }
        memset(&thread->sighting, 0, sizeof thread->sighting);
    }
    poller->sighted.count = poller->grown.count = 0;
}

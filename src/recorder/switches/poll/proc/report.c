/* Reports what a poll has learnt. */

#include "recorder/switches/poll/proc/proc_poller.h"

#include <string.h>

/* The recorder and the kernel's threads run for less than this, even on an idle board. */
#define BUSY_NS (600 * NS_PER_US)
#define DESCRIBING_NS NS_PER_S
#define SUSPECT_DESCRIBING_NS (4 * NS_PER_MS)
#define YOUTH_NS (200 * NS_PER_MS)

static uint64_t earlier_ns(const struct proc_poller *proc, uint64_t since_ns)
{
    return since_ns && since_ns < proc->poller->last_ns ? proc->poller->last_ns - since_ns : 0;
}

static void report_thread(struct proc_poller *proc, const struct polled_thread *thread)
{
    const struct thread_news *news = &thread->news;
    int cpu = thread->cpu < proc->cpus ? thread->cpu : 0;
    const struct scheduler_clock *clock = &proc->clocks[cpu];
    struct event record =
        event_make(KIND_POLL_THREAD, proc->poller->now_ns, cpu, thread->watched.files.tid);
    record.as.poll_thread.flags = news->flags;
    if (proc->poller->abilities.coarse_accounting && thread_is_brief(thread))
        record.as.poll_thread.flags |= POLL_BRIEF;
    record.as.poll_thread.state = thread->watched.state;
    record.as.poll_thread.prio = thread->prio;
    record.as.poll_thread.run_ns = news->run_ns;
    record.as.poll_thread.pid_below = thread->watched.files.tid - thread->watched.files.pid;
    record.as.poll_thread.sleeps = news->sleeps;
    record.as.poll_thread.preemptions = news->preemptions;
    record.as.poll_thread.earlier_ns = earlier_ns(proc, news->since_ns);
    if (news->left_ns && clock->known) {
        record.as.poll_thread.flags |= POLL_LEFT;
        record.as.poll_thread.left_ago_ns =
            (int64_t)(proc->poller->now_ns - (news->left_ns + clock->offset_ns));
        record.as.poll_thread.left_error_ns = clock->drift_ns;
    } else if (news->moved_ns && news->flags & POLL_MISSED) {
        record.as.poll_thread.flags |= POLL_LEFT;
        record.as.poll_thread.left_error_ns = (proc->poller->now_ns - news->moved_ns) / 2;
        record.as.poll_thread.left_ago_ns = (int64_t)record.as.poll_thread.left_error_ns;
    }
    poller_report(proc->poller, &record);
}

static void report_process(struct proc_poller *proc, const struct polled_process *process)
{
    const struct polled_thread *likeliest = process->threads.items[0];
    struct event record =
        event_make(KIND_POLL_PROCESS, proc->poller->now_ns, likeliest->cpu, process->pid);
    record.as.poll_process.run_ns = process->growth_ns;
    record.as.poll_process.earlier_ns = earlier_ns(proc, process->since_ns);
    poller_report(proc->poller, &record);
}

/* Whether a more urgent thread waited while this one ran, as when it inherits a priority. */
static bool ran_out_of_turn(const struct proc_poller *proc, const struct polled_thread *thread)
{
    bool ran = thread->news.flags & POLL_RAN || thread->process->growth_ns;
    bool was_ready = !thread->news.exists || thread->news.was_ready;
    for (unsigned i = 0; ran && was_ready && i < proc->ready.count; i++) {
        const struct polled_thread *other = proc->ready.items[i];
        if (other->prio < thread->prio && other->prio < PRIO_FIRST_NICE &&
            other->cpu == thread->cpu && !other->news.exists && !other->process->growth_ns)
            return true;
    }
    return false;
}

/* Names and priorities change seldom, except early in a thread's life. */
static bool needs_describing(const struct proc_poller *proc, const struct polled_thread *thread)
{
    uint64_t age_ns = proc->poller->now_ns - thread->described_ns;
    bool is_young = thread->began_ns && proc->poller->now_ns < thread->began_ns + YOUTH_NS;
    /* A command may exec, sleep once and end. */
    if (is_young && thread->news.flags & POLL_RAN && thread->watched.state != STATE_READY)
        return true;
    /* It may have waited long for its first run, and a sibling's runs cannot be told from that. */
    bool may_just_begin = is_young && thread->is_yet_to_run;
    return age_ns >= DESCRIBING_NS || thread->described_ns <= thread->began_ns + age_ns ||
           (age_ns >= SUSPECT_DESCRIBING_NS &&
            (may_just_begin || thread->boosted || ran_out_of_turn(proc, thread)));
}

void report_news(struct proc_poller *proc)
{
    for (unsigned i = 0; i < proc->ready.count; i++) {
        struct polled_thread *thread = proc->ready.items[i];
        if ((thread->process->growth_ns || proc->poller->abilities.coarse_accounting) &&
            needs_describing(proc, thread))
            thread_news(proc, thread);
    }
    /* Where every poll runs out of time, there must still be some for one name. */
    unsigned described = 0;
    for (unsigned i = 0; i < proc->with_news.count; i++) {
        struct polled_thread *thread = proc->with_news.items[i];
        if (thread->is_yet_to_run && thread->news.flags & POLL_RAN) {
            thread->is_yet_to_run = false;
            thread->began_ns = proc->poller->now_ns;
        }
        if (thread->watched.state != STATE_DEAD && thread->described_ns != proc->poller->now_ns &&
            needs_describing(proc, thread) && (!described++ || proc_has_time(proc)))
            thread_describe(proc, thread);
        report_thread(proc, thread);
        bool is_untimed = proc->poller->abilities.coarse_accounting && !thread->is_kernel;
        proc->poller->is_busy |=
            thread->watched.is_traced || is_untimed || thread->news.run_ns > BUSY_NS;
    }
    for (unsigned i = 0; i < proc->grown.count; i++) {
        struct polled_process *process = proc->grown.items[i];
        proc->poller->is_busy |= process->growth_ns > BUSY_NS;
        if (process->growth_ns)
            report_process(proc, process);
        process->growth_ns = 0;
    }
    for (unsigned i = 0; i < proc->with_news.count; i++) {
        struct polled_thread *thread = proc->with_news.items[i];
        const struct thread_news *news = &thread->news;
        bool was_awake = news->was_ready || news->flags & (POLL_RAN | POLL_MISSED);
        if (thread->watched.state == STATE_DEAD) {
            /* It may have run, and written records of its own, since the poll began. */
            struct event record =
                event_make(KIND_THREAD_EXIT, clock_now_ns(), CPU_NONE, thread->watched.files.tid);
            poller_send(proc->poller, &record);
            roster_remove(proc, thread);
            continue;
        }
        if (!news->was_ready && (was_awake || thread->watched.state == STATE_READY) &&
            thread_is_active(proc, thread))
            thread->usual_sleep_ns +=
                (proc->poller->now_ns - thread->active_ns) / 4 - thread->usual_sleep_ns / 4;
        if (was_awake || thread->watched.state == STATE_READY)
            roster_activate_thread(proc, thread);
        if (was_awake && thread->watched.state != STATE_READY) {
            /* So that this sleep is not taken for a missed one when the counts are next read. */
            thread->counters.sleeps += thread->counted_poll != proc->poller->number;
        }
        if (was_awake || thread->watched.state != STATE_SLEEPING || news->moved_ns)
            waits_note(proc->poller, &thread->watched);
        memset(&thread->news, 0, sizeof thread->news);
    }
    proc->with_news.count = proc->grown.count = 0;
}

/* Says in which kernel function, and in which system call, threads sleep.
 *
 * That takes two files in /proc, and opening them costs as much as several polls. So a thread's
 * first sleep is looked at only if it lasts, which passes over the commands of a shell script. The
 * readings keep to a share of the CPU, which only a thread that is blocked in the kernel, or has
 * just slept in a new place, may overdraw. */
#include "linux/syscall_abi.h"
#include "recorder/switches/poll/poller.h"

#include <stdlib.h>
#include <string.h>

/* Shorter than the briefest stall that `why` reports by default. */
#define LASTING_NS (10 * NS_PER_MS)
/* The readings may take one part in so many of the time, and save up for this long. */
#define TIME_PARTS 256
#define SAVING_NS NS_PER_S
/* For a reader who joins late. The recorder repeats its other facts as often. */
#define REPEATING_NS (10 * NS_PER_S)

uint32_t channel_of(const char *text)
{
    uint32_t hash = 5381;
    while (*text)
        hash = hash * 33 + (unsigned char)*text++;
    return hash | 1;
}

static void unlist(struct poller *poller, struct watched_thread *thread)
{
    if (!thread->due_ns)
        return;
    *(thread->sooner ? &thread->sooner->later : &poller->first_due) = thread->later;
    *(thread->later ? &thread->later->sooner : &poller->last_due) = thread->sooner;
    thread->due_ns = 0;
}

/* Nearly all belong at one end of the list. */
static void enlist(struct poller *poller, struct watched_thread *thread, uint64_t due_ns)
{
    struct watched_thread *sooner = due_ns > poller->now_ns ? poller->last_due : NULL;
    while (sooner && sooner->due_ns > due_ns)
        sooner = sooner->sooner;
    thread->due_ns = due_ns;
    thread->wants_channel = true;
    thread->sooner = sooner;
    thread->later = sooner ? sooner->later : poller->first_due;
    *(sooner ? &sooner->later : &poller->first_due) = thread;
    *(thread->later ? &thread->later->sooner : &poller->last_due) = thread;
}

void waits_note(struct poller *poller, struct watched_thread *thread)
{
    unlist(poller, thread);
    if (thread->state != STATE_BLOCKED &&
        (!thread->is_traced || thread->state == STATE_READY || thread->state == STATE_DEAD))
        return;

    thread->asleep_ns = poller->now_ns;
    bool goes_first = thread->reported_ns ||
                      (thread->state == STATE_BLOCKED && poller->waits_paid_ns > poller->now_ns);
    enlist(poller, thread, poller->now_ns + (goes_first ? 0 : LASTING_NS));
}

void waits_forget(struct poller *poller, struct watched_thread *thread)
{
    unlist(poller, thread);
    thread_files_close(&thread->files);
}

static void report_channel(struct poller *poller, struct watched_thread *thread, uint64_t time_ns)
{
    const char *name = thread_files_read(&thread->files, FILE_WCHAN);
    if (!name || !*name || strcmp(name, "0") == 0)
        return;
    thread->channel = channel_of(name);
    thread->is_astray = thread->channel != thread->reported_channel && !thread->is_astray;
    if (thread->channel == thread->reported_channel)
        return;
    struct event record = event_make(KIND_WAIT_CHANNEL, time_ns, CPU_NONE, thread->files.tid);
    record.as.wait_channel.state = thread->state;
    event_set_text(&record, name);
    poller_send(poller, &record);
    thread->reported_channel = thread->channel;
}

static void report_syscall(struct poller *poller, struct watched_thread *thread, uint64_t time_ns)
{
    const char *text = thread_files_read(&thread->files, FILE_SYSCALL);
    uint64_t number;
    if (!text || *text < '0' || *text > '9')
        return; /* running after all, or in a page fault */
    struct event record = event_make(KIND_SYSCALL_SEEN, time_ns, CPU_NONE, thread->files.tid);
    record.as.syscall_seen.first_argument = strtoull(proc_number(text, &number), NULL, 16);
    record.as.syscall_seen.number = number;
    record.as.syscall_seen.abi =
        sizeof(long) == 4 ? syscall_abi_for(false) : syscall_abi_of(thread->files.pid);
    poller_send(poller, &record);
}

/* Reads one file, since that is all that a glance has room for. Returns whether it was the last. */
static bool report_some(struct poller *poller, struct watched_thread *thread)
{
    /* The records bear the time of the poll that found the sleep, unless that is already settled.
     */
    uint64_t time_ns =
        thread->asleep_ns + SETTLING_NS > poller->now_ns ? thread->asleep_ns : poller->now_ns;
    bool wants_syscall = thread->is_traced && poller->abilities.has_syscall &&
                         poller->recorder->settings->classes & (EVENTS_WAITS | EVENTS_SYSCALLS);
    if (thread->reported_ns + REPEATING_NS <= poller->now_ns || !thread->reported_ns) {
        thread->reported_channel = 0;
        thread->reported_ns = poller->now_ns;
    }
    if (thread->wants_channel && thread->has_wchan &&
        (!thread->channel || thread->channel != thread->reported_channel)) {
        thread->wants_channel = false;
        report_channel(poller, thread, time_ns);
        return !wants_syscall;
    }
    if (wants_syscall)
        report_syscall(poller, thread, time_ns);
    return true;
}

/* Those that were due as soon as they slept are at the head of the list, the latest first. Taken in
 * that order, a thread that naps often would get every reading, and a long sleep none. */
static struct watched_thread *longest_asleep(struct watched_thread *thread)
{
    while (thread->later && thread->later->due_ns == thread->later->asleep_ns)
        thread = thread->later;
    return thread;
}

void waits_report_due(struct poller *poller)
{
    struct watched_thread *first = poller->first_due;
    bool may_overdraw = first->state == STATE_BLOCKED || (first->is_astray && first->wants_channel);
    /* A glance that has been long leaves it to the next, unless they all are. */
    if (first->due_ns + (poller->is_hurried ? LASTING_NS : 0) > poller->now_ns ||
        poller->waits_paid_ns > poller->now_ns + (may_overdraw ? SAVING_NS : 0))
        return;
    if (!may_overdraw)
        first = longest_asleep(first);
    uint64_t began_ns = clock_now_ns();
    if (report_some(poller, first)) {
        unlist(poller, first);
        if (first->state == STATE_BLOCKED)
            enlist(poller, first, poller->now_ns + REPEATING_NS);
    }
    poller->is_hurried = true;
    if (poller->waits_paid_ns + SAVING_NS < began_ns)
        poller->waits_paid_ns = began_ns - SAVING_NS;
    poller->waits_paid_ns += TIME_PARTS * (clock_now_ns() - began_ns);
}

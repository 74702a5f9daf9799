/* The poller's life, and the frame of one poll: the recorder's own part in the interval. */
#include "recorder/switches/poll/poller.h"

#include "recorder/switches/poll/kernel_memory.h"

#include <sched.h>
#include <stdlib.h>

#define CHORES_NS (100 * NS_PER_MS)
#define SEARCHING_NS (400 * NS_PER_US)
/* More than this between waking and polling, or beyond a poll's length, is other work. */
#define OTHER_WORK_NS (40 * NS_PER_US)
#define LATE_NS (300 * NS_PER_US)

#define MOST_SHARE_PERCENT 25

static unsigned share_permille(const struct poller *poller)
{
    unsigned share_percent = poller->recorder->settings->poll.share_percent;
    if (share_percent)
        return 10 * share_percent;
    if (poller->abilities.coarse_accounting)
        return 98;
    /* Stacks add to this thread's work, and to the runs that it must find. */
    unsigned for_stacks = poller->recorder->claimed & EVENTS_STACKS ? 15 : 0;
    return for_stacks + (!poller_times_threads(poller) ? 76 : poller_is_smp(poller) ? 46 : 48);
}

void *poller_open(struct recorder *recorder, struct kernel_memory *memory, struct error *error)
{
    struct poller *poller = memory_new(1, sizeof *poller);
    poller->recorder = recorder;
    poller->memory = memory;
    poller->census.fd = -1;
    poller->clocks = memory_new((size_t)recorder->cpus, sizeof *poller->clocks);
    thread_files_init(&poller->own, recorder->own_pid, (int32_t)syscall(SYS_gettid));
    bool usable = true;
    if (recorder->settings->poll.share_percent > MOST_SHARE_PERCENT)
        usable = error_set(error, "--poll-cpu can be at most %d", MOST_SHARE_PERCENT);
    if (recorder->settings->poll.shortest_period_ns > NS_PER_S / 10)
        usable = error_set(error, "--poll-period can be at most 100ms");
    if (!usable || !poll_abilities_measure(&poller->abilities, error)) {
        poller_close(poller);
        return NULL;
    }

    recorder_claim(recorder, EVENTS_SWITCHES | EVENTS_WAKEUPS | EVENTS_IRQS);
    recorder_fact(recorder, "poll_method=%s",
                  memory ? "the kernel's memory" : poll_outlook(&poller->abilities).method);
    if (!poller->abilities.may_be_urgent)
        recorder_notice(recorder, "polling without real-time priority, so busy stretches are "
                                  "placed less exactly; root would have it");
    return poller;
}

void poller_distrust_memory(struct poller *poller, const char *reason)
{
    recorder_notice(poller->recorder, "polling /proc from here on, and not the kernel's memory: %s",
                    reason);
    kernel_memory_close(poller->memory);
    poller->memory = NULL;
    poller->pace.share_permille = share_permille(poller);
    for (unsigned i = 0; i < poller->threads.count; i++)
        ((struct polled_thread *)poller->threads.items[i])->counted_ns = 0;
    for (unsigned i = 0; i < poller->processes.count; i++)
        ((struct polled_process *)poller->processes.items[i])->owed_ns = 0;
}

/* A sleep costs the same on the way out and on the way in, near enough. Where the CPU clock is too
 * coarse to show that cost, it is a multiple of a call that does not sleep. */
static uint64_t measure_lead(const struct poller *poller)
{
    bool coarse = poller->abilities.coarse_accounting;
    const struct timespec nap = clock_timespec(coarse ? 0 : 200 * NS_PER_US);
    uint64_t least_ns = OTHER_WORK_NS;
    sigset_t blocked;
    sigfillset(&blocked);
    for (int i = 0; i < 2; i++) {
        uint64_t before_ns = coarse ? clock_now_ns() : own_run_ns();
        ppoll(NULL, 0, &nap, &blocked);
        uint64_t taken_ns = (coarse ? clock_now_ns() : own_run_ns()) - before_ns;
        least_ns = taken_ns < least_ns ? taken_ns : least_ns;
    }
    return coarse ? 2 * least_ns : least_ns / 2;
}

static void read_baselines(struct poller *poller)
{
    for (unsigned i = 0; i < poller->threads.count; i++) {
        struct polled_thread *thread = poller->threads.items[i];
        if (poller_times_threads(poller))
            thread_time(poller, thread, poller->now_ns);
        else if (thread->traced || poller->memory)
            thread_count(poller, thread);
        /* With no clocks to go by, searches must be quick, so the files are opened now. */
        if (poller->abilities.coarse_accounting)
            thread_check_state(poller, thread);
    }
    for (unsigned i = 0; i < poller->processes.count; i++) {
        struct polled_process *process = poller->processes.items[i];
        if (process->pid != poller->own.pid)
            process_run_ns(process->pid, &process->run_ns);
    }
}

void poller_start(void *self)
{
    struct poller *poller = self;
    poller->now_ns = clock_now_ns();
    poller->number = 1;
    census_begin(poller);
    roster_begin(poller);
    read_baselines(poller);
    pace_begin(&poller->pace);
    poller->pace.share_permille = share_permille(poller);
    poller->pace.shortest_period_ns = (uint32_t)poller->recorder->settings->poll.shortest_period_ns;
    poller->lead_ns = measure_lead(poller);
    poller->pace.mean_cost_ns = (uint32_t)(12 * poller->lead_ns);

    for (int cpu = 0; cpu < poller->recorder->cpus; cpu++)
        scheduler_clock_measure(poller, cpu);

    const struct moment now = {poller->now_ns, RAW_CLOCK_MONOTONIC};
    struct proc_stat stat;
    if (proc_read_stat(poller->own.pid, poller->own.tid, &stat))
        tasks_update(poller->recorder, tasks_get(poller->recorder, poller->own.tid, now), &stat,
                     now);
}

/* Whether the recorder has had the CPU more often than it has polled. */
static bool has_strayed(struct poller *poller)
{
    struct thread_counters counters;
    own_switches(&counters);
    uint32_t expected = poller->own_switches;
    poller->own_switches = counters.sleeps + counters.preemptions;
    return poller->own_switches != expected;
}

/* The recorder's time in the interval that has just ended. */
struct own_time {
    uint64_t used_ns;
    uint64_t polled_ns; /* from the interval's start to the end of the last poll */
    bool strayed;       /* some came later, in stints of its own */
};

/* `run_ns` is the recorder's CPU clock as of this poll's start. */
static struct own_time measure_own_time(struct poller *poller, uint64_t run_ns)
{
    const struct recorder *recorder = poller->recorder;
    uint32_t wakeups = recorder->wakeups - poller->wakeups;
    struct own_time own = {run_ns - poller->own_run_ns,
                           poller->ended_ns - poller->last_ns + poller->lead_ns, wakeups > 1};
    if (poller->abilities.coarse_accounting)
        own.used_ns = wakeups
                          ? recorder->awake_ns - poller->awake_ns + 2 * poller->lead_ns * wakeups
                          : own.polled_ns;
    else
        own.strayed = own.used_ns > own.polled_ns + OTHER_WORK_NS && has_strayed(poller);
    if ((int64_t)own.used_ns < 0)
        own.used_ns = 0;
    if (own.used_ns > poller->now_ns - poller->last_ns)
        own.used_ns = poller->now_ns - poller->last_ns;
    poller->own_run_ns = run_ns;
    poller->awake_ns = recorder->awake_ns;
    poller->wakeups = recorder->wakeups;
    return own;
}

/* Describes the interval that this poll ends, and the recorder's own part in it. */
static struct event begin_poll(struct poller *poller, uint64_t woke_ns)
{
    const struct poll_abilities *abilities = &poller->abilities;
    bool coarse = abilities->coarse_accounting;
    uint64_t run_ns = coarse ? 0 : own_run_ns();
    uint64_t read_ns = clock_now_ns();
    uint64_t began_ns = (read_ns - woke_ns < OTHER_WORK_NS ? woke_ns : read_ns) - poller->lead_ns;
    if (!poller->ended_ns)
        poller->now_ns = poller->ended_ns = poller->due_ns = began_ns;
    poller->last_ns = poller->now_ns;
    poller->now_ns = began_ns > poller->ended_ns ? began_ns : poller->ended_ns;
    poller->number++;
    poller->own_switches++;
    poller->flags = (coarse ? POLL_UNTIMED : 0) | (abilities->coarse_timers ? POLL_AT_TICK : 0);
    uint64_t expected_ns =
        poller->due_ns + (abilities->coarse_timers ? 2 * abilities->timer_step_ns : 0);
    poller->late_ns = read_ns > expected_ns + LATE_NS ? read_ns - expected_ns : 0;

    uint64_t length_ns = poller->now_ns - poller->last_ns;
    struct own_time own = measure_own_time(poller, run_ns - (read_ns - poller->now_ns));
    uint64_t first_ns = own.strayed && own.polled_ns < own.used_ns ? own.polled_ns : own.used_ns;
    poller->others_ns = length_ns - own.used_ns;
    poller->deadline_ns = read_ns + (length_ns / 16 > SEARCHING_NS ? length_ns / 16 : SEARCHING_NS);
    /* Long work for other sources is theirs to bound, and must not make polls rare. */
    pace_charge(&poller->pace,
                own.used_ns < own.polled_ns + SEARCHING_NS ? own.used_ns
                                                           : own.polled_ns + SEARCHING_NS,
                length_ns);

    poller->cpu = poller_is_smp(poller)
                      ? (int)((unsigned)sched_getcpu() % (unsigned)poller->recorder->cpus)
                      : 0;
    struct event record = event_make(KIND_POLL, poller->now_ns, poller->cpu, poller->own.tid);
    record.as.poll.own_ns = first_ns;
    record.as.poll.stray_ns = own.used_ns - first_ns;
    record.as.poll.late_ns = poller->late_ns;
    record.as.poll.other_cpus = (unsigned)poller->recorder->cpus - 1;
    /* If the last poll was interrupted, its readings were not all of one moment. */
    if (own.polled_ns > own.used_ns + OTHER_WORK_NS)
        record.as.poll.blur_ns = own.polled_ns;
    else if (!coarse && abilities->accounting_step_ns > 2 * NS_PER_US)
        record.as.poll.blur_ns = 2 * abilities->accounting_step_ns;
    return record;
}

static void check_memory(struct poller *poller)
{
    struct error error;
    if (!poller->memory || !poller->threads.count)
        return;
    struct polled_thread *thread = poller->threads.items[poller->number % poller->threads.count];
    if (!kernel_memory_check(poller->memory, thread->address, &thread->files, &error))
        poller_distrust_memory(poller, error.text);
}

/* Each poll does at most one, so that none is long. */
static void do_chore(struct poller *poller)
{
    enum {
        CHORES = 4
    };
    struct recorder *recorder = poller->recorder;
    if (poller->now_ns < poller->chores_ns)
        return;
    poller->chores_ns = poller->now_ns + CHORES_NS / CHORES;
    unsigned round = poller->chores / CHORES;
    switch (poller->chores++ % CHORES) {
    case 0:
        if (recorder->claimed & EVENTS_IRQS)
            interrupts_emit_counts(recorder, &poller->interrupts, poller->now_ns);
        break;
    case 1:
        scheduler_clock_keep(poller, round);
        break;
    case 2:
        if (round % 4 == 0)
            check_memory(poller);
        roster_cool(poller);
        break;
    default:
        /* A reader who joins late learns from this who is waiting. */
        for (unsigned i = 0; i < poller->ready.count; i++)
            thread_sight(poller, poller->ready.items[i]);
    }
}

static void poll_now(struct poller *poller, uint64_t woke_ns)
{
    struct event record = begin_poll(poller, woke_ns);
    census_find_newborn(poller);
    accounting_read_clocks(poller);
    census_take(poller);
    accounting_tell_apart(poller);
    record.as.poll.flags = poller->flags;
    recorder_emit(poller->recorder, &record);
    sightings_emit(poller);
    do_chore(poller);
    pace_judge(&poller->pace, poller->now_ns);
    poller->ended_ns = clock_now_ns();
    poller->due_ns = pace_next_ns(&poller->pace, poller->now_ns, poller->ended_ns);
    /* Fewer polls make fewer records for a link that is behind. */
    if (poller->recorder->filter.shed)
        poller->due_ns += UINT64_C(3) * poller->pace.period_ns;
    poller->recorder->gathering_ns = poller->due_ns;
}

uint64_t poller_step(void *self, uint64_t now_ns)
{
    struct poller *poller = self;
    /* Called early for a flush, it polls anyway, which pins the recorder's own stint down. */
    poll_now(poller, now_ns);
    return poller->due_ns;
}

void poller_snapshot(void *self, uint64_t now_ns)
{
    struct poller *poller = self;
    (void)now_ns;
    if (poller->recorder->claimed & EVENTS_IRQS)
        interrupts_emit_names(poller->recorder);
    for (unsigned i = 0; i < poller->threads.count; i++) {
        struct polled_thread *thread = poller->threads.items[i];
        thread->emitted_channel = 0;
        if (thread->state == STATE_BLOCKED)
            sightings_emit_channel(poller, thread);
    }
}

void poller_stop(void *self)
{
    struct poller *poller = self;
    poller->is_last = true;
    poll_now(poller, clock_now_ns());
    poller->interrupts.due_ns = 0;
    if (poller->recorder->claimed & EVENTS_IRQS)
        interrupts_emit_counts(poller->recorder, &poller->interrupts, poller->recorder->now_ns);
    pace_end(&poller->pace);
}

void poller_close(void *self)
{
    struct poller *poller = self;
    pace_end(&poller->pace);
    roster_free(poller);
    thread_files_close(&poller->own);
    interrupt_counts_free(&poller->interrupts);
    kernel_memory_close(poller->memory);
    if (poller->census.fd >= 0)
        close(poller->census.fd);

    free(poller->clocks);
    free(poller);
}

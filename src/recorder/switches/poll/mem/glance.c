/* One glance at the kernel's memory: which tasks to read, and what to report of them. */
#include "recorder/switches/poll/mem/mem_poller.h"

/* Quiet tasks may take one part in so many of the time to read, and save up for a burst. */
#define SEARCH_TIME_PARTS 80
#define MOST_SPARE_NS (8 * (int32_t)NS_PER_MS)

/* A thread that has the CPU to itself is read this often, for a new name or priority. */
#define LONE_READ_NS (4 * NS_PER_MS)
/* The solver waits for half a second, and can do nothing with what is found later. */
#define LATEST_FIND_NS (400 * NS_PER_MS)
/* A dead task's slot is kept for this long, in case the kernel uses it again. */
#define EMPTY_KEPT_NS BUSY_WITHIN_NS
/* The two clocks drift apart by up to 500 ppm, which is 16 us in this many polls of 1 ms. */
#define CLOCK_ROUNDS 32
/* Polls, after which a latency counts for a third of what it did. */
#define LATENCY_REMEMBERED 64
/* A longer delay of the poller's switch may be a drift of the clocks instead. */
#define USUAL_LATENCY_NS (30 * NS_PER_US)
/* More than this of the sampler's time outside its own readings is an interrupt's. */
#define MOST_UNSEEN_NS (80 * NS_PER_US)

/* Returns how many threads are runnable, besides the poller. */
static unsigned read_run_queue(struct mem_poller *mem)
{
    const struct kernel_layout *layout = mem->layout;
    const uint32_t *words = mem->run_queue ? mem->run_queue : mem->room.words;
    if (!mem->run_queue && !kernel_memory_read(&layout->memory, layout->runnable_count, &mem->room,
                                               sizeof *words * (layout->switch_count + 1)))
        _exit(1);
    mem->newly_unexplained = (int32_t)(words[layout->switch_count] - mem->switch_count);
    mem->unexplained += mem->newly_unexplained;
    mem->switch_count = words[layout->switch_count];
    return words[0] - 1;
}

/* The least time that reading the first `words` of a task takes; with none, that of the clock. */
static uint32_t measure_read(struct mem_poller *mem, uint32_t words)
{
    uint64_t least_ns = NS_PER_MS;
    for (int i = 0; i < 4; i++) {
        uint64_t before_ns = clock_now_ns();
        if (words)
            task_slot_look(mem, mem->own, &mem->room, 0, words);
        uint64_t taken_ns = clock_now_ns() - before_ns;
        least_ns = taken_ns < least_ns ? taken_ns : least_ns;
    }
    return (uint32_t)least_ns + 1;
}

static void *prepare(struct poller *poller, const void *context)
{
    const struct kernel_layout *layout = context;
    struct mem_poller *mem = memory_new(1, sizeof *mem);
    mem->poller = poller;
    mem->layout = layout;
    mem->explained_ns = poller->last_ns = poller->now_ns;
    poller->settled_ns = poller->now_ns;
    if (VIEWS_ARE_CURRENT)
        mem->run_queue = kernel_memory_view(&layout->memory, layout->runnable_count,
                                            4 * (layout->switch_count + 1));
    task_slots_begin(mem);
    read_run_queue(mem);
    mem->unexplained = 0;
    /* A reading of the clock stands for the work on what was read, and a probe needs little. */
    uint32_t clock_ns = measure_read(mem, 0);
    mem->read_cost_ns = measure_read(mem, layout->name);
    mem->probe_cost_ns = measure_read(mem, layout->sleeps - layout->threads) - clock_ns / 4 * 3;
    mem->spare_ns = MOST_SPARE_NS;
    /* The way out of the scheduler and of nanosleep() is about as long as two system calls. */
    mem->lead_ns = UINT64_C(2) * clock_ns;
    return mem;
}

/* The poller has slept once since the last poll. If it was preempted too, a search finds that. */
static void read_own_times(struct mem_poller *mem)
{
    const struct kernel_layout *layout = mem->layout;
    const struct task_copy *part =
        task_slot_look(mem, mem->own, &mem->room, layout->updated, layout->updated + 4);
    if (!part)
        _exit(1);
    mem->former_arrived_ns = mem->arrived_ns;
    mem->arrived_ns = task_copy_ns(part, layout->updated);
    mem->own_run_ns = task_copy_ns(part, layout->updated + 2);
    mem->own->sleeps++;
    mem->unexplained--;
    mem->newly_unexplained--;
}

/* While a thread runs, its run time and the scheduler's clock move together. */
static void measure_clock_offset(struct mem_poller *mem)
{
    uint64_t before_ns = clock_now_ns();
    uint64_t scheduler_ns = mem->arrived_ns + own_run_ns() - mem->own_run_ns;
    uint64_t taken_ns = clock_now_ns() - before_ns;
    if (!mem->clock_offset_ns || taken_ns < USUAL_LATENCY_NS)
        mem->clock_offset_ns = before_ns + taken_ns / 2 - scheduler_ns;
}

/* Some kernels do not read their clock again between a wakeup and the switch that it causes. They
 * count that latency to the poller, although the thread before it still had the CPU. */
static void time_poll(struct mem_poller *mem, uint64_t former_run_ns)
{
    struct poller *poller = mem->poller;
    if (poller->abilities.coarse_accounting) {
        poller->cost_ns =
            poller->ended_ns ? poller->ended_ns - poller->last_ns + 2 * mem->lead_ns : 0;
        return;
    }
    uint64_t latency_ns = poller->now_ns - (mem->arrived_ns + mem->clock_offset_ns);
    if (latency_ns + mem->lead_ns > USUAL_LATENCY_NS || poller->number % CLOCK_ROUNDS == 0) {
        measure_clock_offset(mem);
        latency_ns = poller->now_ns - (mem->arrived_ns + mem->clock_offset_ns);
    }
    if ((int64_t)latency_ns < 0) {
        poller->now_ns -= latency_ns;
        latency_ns = 0;
    }
    uint64_t counted_ns = mem->own_run_ns - former_run_ns;
    poller->cost_ns =
        poller->pace.period_ns && counted_ns > mem->latency_ns ? counted_ns - mem->latency_ns : 0;
    mem->latency_ns = latency_ns;
    mem->worst_latency_ns -= mem->worst_latency_ns / LATENCY_REMEMBERED;
    if (latency_ns > mem->worst_latency_ns && latency_ns < NS_PER_MS && poller->is_reporting)
        mem->worst_latency_ns = (uint32_t)latency_ns;
}

static bool is_settled(const struct mem_poller *mem, unsigned runnable)
{
    return mem->unexplained <= 0 && mem->ready_count >= runnable;
}

static bool may_read(const struct mem_poller *mem)
{
    return mem->spent_ns < GLANCE_NS && mem->change_count < MOST_CHANGES / 2;
}

static void read_unread(struct mem_poller *mem)
{
    while (mem->unread.later != &mem->unread && may_read(mem))
        task_slot_read(mem, mem->unread.later);
}

static void probe_next_busy(struct mem_poller *mem, bool for_wakeups)
{
    struct task_slot *slot = mem->next_probed;
    mem->next_probed = slot->later;
    task_slot_probe(mem, slot, for_wakeups);
    if (slot->thread.state != STATE_READY && slot->active_ns + BUSY_WITHIN_NS < mem->poller->now_ns)
        task_slot_move(mem, slot, &mem->quiet);
}

/* Whether some of this interval's switches, or else its wakeups, are still to be found. */
static bool lacks_news(const struct mem_poller *mem, unsigned runnable, bool of_wakeups)
{
    return of_wakeups ? mem->ready_count + mem->unfound_ready < runnable
                      : mem->newly_unexplained > 0;
}

/* Views that may be stale prove nothing, but they usually spare a search its readings. An ARM926
 * empties its cache at each change of process, so there they are nearly always current. */
static void follow_hints(struct mem_poller *mem, const struct task_slot *ring, unsigned runnable,
                         bool for_wakeups)
{
    mem->next_probed = ring->later;
    while (!VIEWS_ARE_CURRENT && lacks_news(mem, runnable, for_wakeups) && may_read(mem)) {
        struct task_slot *slot = task_slots_skip_unchanged(mem, mem->next_probed, for_wakeups);
        if (slot == ring)
            break;
        mem->next_probed = slot->later;
        if (slot->thread.state != STATE_DEAD)
            task_slot_read(mem, slot);
        read_unread(mem);
    }
}

static void read_likely(struct mem_poller *mem, unsigned runnable, bool for_wakeups)
{
    follow_hints(mem, &mem->busy, runnable, for_wakeups);
    follow_hints(mem, &mem->quiet, runnable, for_wakeups);
    for (mem->next_probed = mem->busy.later;
         mem->next_probed != &mem->busy && lacks_news(mem, runnable, for_wakeups) && may_read(mem);)
        probe_next_busy(mem, for_wakeups);
}

/* Goes on with a round of the quiet tasks. Switches that a whole round does not explain were of a
 * task that has left no trace, and are written off. */
static void search(struct mem_poller *mem, unsigned runnable)
{
    if (!mem->next_quiet) {
        mem->next_quiet = mem->quiet.later;
        mem->least_unexplained = mem->unexplained;
        /* The poll that was puzzled may not have had time for all the busy ones. */
        if (mem->unexplained > mem->newly_unexplained)
            for (mem->next_probed = mem->busy.later;
                 mem->next_probed != &mem->busy && may_read(mem);)
                probe_next_busy(mem, false);
    }
    uint32_t began_ns = mem->spent_ns;
    while (mem->next_quiet != &mem->quiet && !is_settled(mem, runnable) && may_read(mem) &&
           mem->spare_ns > (int32_t)(mem->spent_ns - began_ns)) {
        if (VIEWS_ARE_CURRENT)
            mem->next_quiet =
                task_slots_skip_unchanged(mem, mem->next_quiet, mem->unexplained <= 0);
        struct task_slot *slot = mem->next_quiet;
        if (slot == &mem->quiet)
            break;
        mem->next_quiet = slot->later;
        task_slot_probe(mem, slot, mem->unexplained <= 0);
        if (slot->thread.state == STATE_DEAD &&
            slot->active_ns + EMPTY_KEPT_NS < mem->poller->now_ns)
            task_slot_free(mem, slot);
        read_unread(mem);
    }
    mem->spare_ns -= (int32_t)(mem->spent_ns - began_ns);
    if (mem->unexplained < mem->least_unexplained)
        mem->least_unexplained = mem->unexplained;
    if (mem->next_quiet == &mem->quiet && mem->unread.later == &mem->unread) {
        mem->next_quiet = NULL;
        mem->unexplained -= mem->least_unexplained;
    }
}

/* With one switch beside the poller's, and no more threads runnable than were, whoever had the CPU
 * to itself has kept it. Most polls are like that, and need to read no task. */
static void presume_lone_run(struct mem_poller *mem, unsigned runnable, uint64_t others_ns)
{
    struct task_slot *lone = !runnable ? mem->idle : mem->busy.later;
    if (mem->newly_unexplained != 1 || runnable != mem->ready_count || mem->unfound_ready ||
        mem->was_runnable != runnable)
        return;
    if (!runnable || (runnable == 1 && lone->thread.state == STATE_READY &&
                      lone->read_ns + LONE_READ_NS > mem->poller->now_ns))
        task_slot_presume(mem, lone, others_ns);
}

static void read_tasks(struct mem_poller *mem, unsigned runnable)
{
    struct poller *poller = mem->poller;
    if (mem->spare_ns < MOST_SPARE_NS)
        mem->spare_ns +=
            (int32_t)((uint32_t)(poller->now_ns - poller->last_ns) / SEARCH_TIME_PARTS);
    if (mem->newly_unexplained > 0 && mem->busy.later->thread.state == STATE_READY)
        task_slot_read(mem, mem->busy.later);
    /* The idle task's count must be of this interval alone, and it leads to new processes. */
    if (lacks_news(mem, runnable, false) || lacks_news(mem, runnable, true))
        task_slot_read(mem, mem->idle);
    read_likely(mem, runnable, false);
    read_unread(mem);
    read_likely(mem, runnable, true);
    if (!is_settled(mem, runnable))
        search(mem, runnable);

    if (mem->unexplained <= 0) {
        mem->unexplained = 0;
        mem->explained_ns = poller->now_ns;
    } else if (mem->newly_unexplained > 0) {
        mem->puzzled_ns = poller->now_ns;
    }
    if (is_settled(mem, runnable))
        mem->next_quiet = NULL;
    mem->unfound_ready = runnable > mem->ready_count ? runnable - mem->ready_count : 0;
    mem->was_runnable = runnable;
    /* A thread that is still to be found was born after the last poll that explained all. */
    poller->settled_ns = mem->explained_ns + LATEST_FIND_NS > poller->now_ns
                             ? mem->explained_ns
                             : poller->now_ns - LATEST_FIND_NS;
    poller->is_hurried = mem->spent_ns > GLANCE_NS / 4;
    poller->is_swamped = mem->spent_ns > GLANCE_NS / 2 && mem->change_count > 3;
}

/* An ordinary thread that lost the CPU while a real-time one of its process went to sleep may have
 * inherited that one's priority and given it back, all between two polls. */
static bool may_have_inherited(const struct mem_poller *mem, const struct task_change *change)
{
    for (const struct task_change *other = mem->changes; other < mem->changes + mem->change_count;
         other++)
        if (other->pid == change->pid && other->prio < PRIO_FIRST_NICE && other->sleeps &&
            !other->updated_ns)
            return change->prio >= PRIO_FIRST_NICE && change->preemptions;
    return false;
}

/* The thread that has had time which the kernel did not count; or NULL. */
static struct task_change *find_boosted(struct mem_poller *mem, uint64_t uncounted_ns)
{
    struct task_change *likeliest = NULL;
    for (struct task_change *change = mem->changes; change < mem->changes + mem->change_count;
         change++) {
        if (change->is_boosted && change->sleeps + change->preemptions)
            return change;
        if (uncounted_ns > MOST_UNSEEN_NS && may_have_inherited(mem, change) &&
            (!likeliest || change->run_ns < likeliest->run_ns))
            likeliest = change;
    }
    return likeliest;
}

/* Gives the thread that the poller interrupted the latency that the kernel did not. Linux 2.6 also
 * fails to count the time of an ordinary thread while it has inherited a real-time priority. */
static void mend_times(struct mem_poller *mem, bool is_all_work)
{
    const struct poller *poller = mem->poller;
    struct task_change *interrupted = NULL;
    uint64_t counted_ns = poller->cost_ns + mem->latency_ns;
    for (struct task_change *change = mem->changes; change < mem->changes + mem->change_count;
         change++) {
        counted_ns += change->run_ns;
        if (change->updated_ns ? change->updated_ns + SAME_SWITCH_NS > mem->arrived_ns
                               : change->preemptions && change->state == STATE_READY &&
                                     (!interrupted || (!interrupted->updated_ns &&
                                                       change->prio < interrupted->prio)))
            interrupted = change;
    }
    if (interrupted) {
        interrupted->run_ns += mem->latency_ns;
        interrupted->last_stint_ns += interrupted->last_stint_ns ? mem->latency_ns : 0;
        interrupted->updated_ns = interrupted->updated_ns ? mem->arrived_ns + mem->latency_ns : 0;
    }
    if (!is_all_work || poller->last_ns + counted_ns >= poller->now_ns)
        return;
    const uint64_t uncounted_ns = poller->now_ns - poller->last_ns - counted_ns;
    struct task_change *boosted = find_boosted(mem, uncounted_ns);
    if (boosted)
        boosted->run_ns += uncounted_ns;
}

/* The sampler's readings of the clock leave out its ways into and out of the kernel. Those are
 * about as long as each other, and a lone stint shows how long. */
static void time_sampler(struct mem_poller *mem, struct task_change *change)
{
    const struct poller *poller = mem->poller;
    const volatile struct poll_exchange *exchange = poller->recorder->exchange;
    uint64_t seen_ns = exchange->sampler_asleep_ns - exchange->sampler_awake_ns;
    if (change->updated_ns || change->preemptions || !change->sleeps || seen_ns > change->run_ns ||
        exchange->sampler_awake_ns < poller->last_ns)
        return;
    if (change->sleeps == 1 && change->run_ns - seen_ns < MOST_UNSEEN_NS)
        mem->sampler_unseen_ns = (uint32_t)(change->run_ns - seen_ns);
    else if (change->sleeps > 1)
        change->last_stint_ns = seen_ns + mem->sampler_unseen_ns;
    change->updated_ns =
        exchange->sampler_asleep_ns + mem->sampler_unseen_ns / 2 - mem->clock_offset_ns;
    change->error_ns = mem->sampler_unseen_ns / 2;
}

static void report_change(struct mem_poller *mem, const struct task_change *change)
{
    struct poller *poller = mem->poller;
    struct event record = event_make(KIND_POLL_THREAD, poller->now_ns, 0, change->tid);
    uint32_t stints = change->sleeps + change->preemptions;
    bool is_late = stints && change->since_ns < poller->last_ns;
    unsigned flags = POLL_COUNTED | (stints ? POLL_RAN : 0);
    if (stints || change->state == STATE_READY)
        exchange_count_run(poller->recorder->exchange, change->pid);
    record.as.poll_thread.state = change->state;
    record.as.poll_thread.prio = change->prio;
    record.as.poll_thread.pid_below = change->tid - change->pid;
    record.as.poll_thread.sleeps = change->sleeps;
    record.as.poll_thread.preemptions = change->preemptions;
    record.as.poll_thread.earlier_ns = is_late ? poller->last_ns - change->since_ns : 0;
    if (poller->abilities.coarse_accounting) {
        flags = is_late && change->sleeps ? POLL_MISSED : flags;
        flags |= change->is_kernel && !change->preemptions ? POLL_BRIEF : 0;
    } else if (stints) {
        record.as.poll_thread.run_ns = change->run_ns > NS_PER_US ? change->run_ns : NS_PER_US;
        flags |= change->updated_ns ? POLL_LEFT : 0;
        record.as.poll_thread.left_ago_ns =
            change->updated_ns ? (int64_t)(mem->arrived_ns + mem->latency_ns - change->updated_ns)
                               : 0;
    }
    record.as.poll_thread.left_error_ns = change->error_ns;
    /* Such a kernel dates a preemption by the wakeup that caused it. */
    if (record.as.poll_thread.left_ago_ns > 0 && change->state == STATE_READY &&
        change->preemptions && mem->worst_latency_ns > USUAL_LATENCY_NS)
        record.as.poll_thread.left_error_ns = mem->worst_latency_ns;
    record.as.poll_thread.flags = flags;
    poller_report(poller, &record);
    bool has_last_stint = flags & POLL_LEFT && change->last_stint_ns;
    if (has_last_stint) {
        record = event_make(KIND_POLL_LAST_STINT, poller->now_ns, 0, change->tid);
        record.as.poll_last_stint.run_ns = change->last_stint_ns;
        poller_report(poller, &record);
    }
    /* The kernel's record pins one stint, and leaves little doubt about one before it. */
    bool is_unpinned = stints && !(flags & POLL_LEFT) && !(flags & POLL_BRIEF) && change->sleeps;
    poller->is_busy |= is_unpinned || stints > 1U + has_last_stint;
}

static void glance(void *self, uint64_t woke_ns)
{
    struct mem_poller *mem = self;
    struct poller *poller = mem->poller;
    bool is_coarse = poller->abilities.coarse_accounting;
    uint64_t former_run_ns = mem->own_run_ns;
    uint64_t former_others_ns = mem->arrived_ns - mem->own_run_ns;
    mem->spent_ns = mem->change_count = mem->idle_stints = 0;
    poller->last_ns = poller->now_ns;
    poller->now_ns = woke_ns - mem->lead_ns;
    unsigned runnable = read_run_queue(mem);
    read_own_times(mem);
    time_poll(mem, former_run_ns);
    presume_lone_run(mem, runnable, mem->arrived_ns - mem->own_run_ns - former_others_ns);
    read_tasks(mem, runnable);
    if (!is_coarse)
        mend_times(mem, mem->newly_unexplained <= 0 && !mem->idle_stints);
    if (poller->begins_batch)
        task_slots_restate_ready(mem);

    struct event record = event_make(KIND_POLL, poller->now_ns, 0, poller->own_tid);
    record.as.poll.flags =
        POLL_BALANCED | poller_clock_flags(poller) | (is_settled(mem, runnable) ? POLL_SETTLED : 0);
    record.as.poll.unexplained = mem->newly_unexplained > 0 ? (uint32_t)mem->newly_unexplained : 0;
    record.as.poll.own_ns = poller->cost_ns;
    record.as.poll.idle_stints = mem->idle_stints;
    record.as.poll.blur_ns = poller_blur_ns(poller);
    poller_report(poller, &record);
    for (unsigned i = 0; i < mem->change_count; i++) {
        if (mem->changes[i].tid == poller->recorder->exchange->sampler_tid && !is_coarse)
            time_sampler(mem, &mem->changes[i]);
        report_change(mem, &mem->changes[i]);
    }
}

const struct poll_method mem_method = {prepare, glance, false};

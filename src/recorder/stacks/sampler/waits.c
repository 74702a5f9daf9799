/* Takes the stacks of threads that wait.
 *
 * Rounds go over the threads, and take each wait once. A thread's first check costs three times as
 * much as a later one, and most threads of a board only ever sleep. So first checks have a line and
 * a share of their own, and never hold the rounds up. */
#include "linux/thread_counters.h"
#include "recorder/stacks/sampler/loop.h"

#define ROUND_PERIOD_NS (100 * NS_PER_MS)
/* After we woke a waiting thread: when to see that it waits again, and when to give that up. */
#define SETTLE_PERIOD_NS (3 * NS_PER_MS)
#define SETTLE_MOST_NS (50 * NS_PER_MS)
#define WAKEUP_MOST_NS (200 * NS_PER_US) /* that a stop makes a waiting thread run, at 250 MIPS */

enum {
    /* A process of up to so many threads that keeps running has no need to wait in that line. */
    SMALL_PROCESS_THREADS = 16,
    DORMANT_ROUNDS = 4, /* while rounds are late, a thread that did not run is in one of so many */
};

static bool is_burst_over(const struct loop *loop)
{
    return clock_now_ns() >= loop->awake_ns + BURST_NS;
}

static bool is_waiting(struct watched_thread *thread)
{
    const struct proc_stat *stat = sampler_refresh(thread);
    return stat && stat->state != STATE_READY;
}

/* Its `stat` is from `read_ns`, and is read again if we step aside after that. */
static void take_wait(struct loop *loop, struct watched_thread *thread, bool may_stop,
                      uint64_t period_ns, uint64_t read_ns)
{
    static const uint8_t files[] = {VIEW_FILE_SYSCALL, VIEW_FILE_STACK, VIEW_FILE_WCHAN};
    sampler_prepare(thread);
    for (size_t i = 0; !thread->checked_ns && i < COUNT_OF(files); i++) {
        loop_breathe(loop);
        thread_view_prepare(&thread->view, (enum view_file)files[i]);
    }
    loop_breathe(loop);
    if (loop->awake_ns <= read_ns || is_waiting(thread))
        sampler_take(&loop->sampler, thread, SIGHTING_WAITING, may_stop, period_ns);
}

/* Each wait is taken once, by the first check that finds it. */
static void check_wait(struct loop *loop, struct watched_thread *thread, bool may_stop,
                       uint64_t period_ns, uint64_t now_ns)
{
    loop_breathe(loop);
    if (!is_waiting(thread))
        return;
    uint64_t read_ns = clock_now_ns();
    thread->awaits_first_check = false;
    uint64_t runs = thread_view_runs(&thread->view, &thread->sighting.stat);
    if (!thread->checked_ns || runs != thread->runs)
        take_wait(loop, thread, may_stop, period_ns, read_ns);
    thread->is_dormant = runs == thread->runs;
    thread->runs = runs;
    thread->checked_ns = now_ns;
}

static void visit(struct loop *loop, struct watched_thread *thread, uint64_t now_ns)
{
    const struct round *round = &loop->round;
    struct watched_process *process = thread->process;
    uint64_t before_ns = thread->visited_ns;
    if (thread->settling || (round->is_late && thread->is_dormant && process->threads > 1 &&
                             round->number % DORMANT_ROUNDS))
        return;
    thread->visited_ns = now_ns;
    bool is_due;
    if (thread->awaits_first_check)
        is_due = loop_has_run(loop, process, before_ns, now_ns) && before_ns &&
                 !thread->was_there_first && process->threads <= SMALL_PROCESS_THREADS;
    else /* A CPU clock that moves in whole ticks of the kernel's misses brief runs. */
        is_due = loop_has_run(loop, process, thread->checked_ns, now_ns) ||
                 process->stirred_ns > thread->checked_ns || process->cpu_ns % NS_PER_MS == 0;
    if (is_due)
        check_wait(loop, thread, loop->sampler.plan.may_stop_for_waits,
                   now_ns - (before_ns > round->first_ns ? before_ns : round->first_ns), now_ns);
}

static void begin_round(struct loop *loop, uint64_t now_ns)
{
    struct round *round = &loop->round;
    const struct watched_thread *thread;
    round->tids.size = round->done = 0;
    IDMAP_EACH (&loop->sampler.threads, thread)
        buffer_append(&round->tids, &thread->stop.tid, sizeof thread->stop.tid);
    round->number++;
    round->is_late = now_ns > round->begin_ns + 3 * ROUND_PERIOD_NS;
    round->is_last = !loop->goes_on_checking;
    round->begin_ns = now_ns;
}

void loop_check_waits(struct loop *loop, uint64_t now_ns)
{
    struct round *round = &loop->round;
    if (round->done == round->tids.size / sizeof(int32_t))
        begin_round(loop, now_ns);
    const int32_t *tids = (const void *)round->tids.bytes;
    size_t count = round->tids.size / sizeof *tids;
    /* The thread that takes the turn past its burst may step aside, so the turn ends with it. */
    for (uint64_t awake_ns = loop->awake_ns; round->done < count;) {
        struct watched_thread *thread =
            idmap_get(&loop->sampler.threads, (uint32_t)tids[round->done++]);
        if (thread)
            visit(loop, thread, now_ns);
        if (loop->awake_ns != awake_ns || is_burst_over(loop))
            break;
    }
    uint64_t next_ns = round->done < count ? 0 : round->begin_ns + ROUND_PERIOD_NS;
    loop_beat(loop, &loop->wait_checks, now_ns,
              next_ns > now_ns + BREATH_NS ? next_ns - now_ns : BREATH_NS);
    if (round->done == count && round->is_last)
        loop->wait_checks.due_ns = NEVER_NS;
}

void loop_glance_at_waits(struct loop *loop, uint64_t now_ns)
{
    struct watched_thread *thread;
    bool has_found = false;
    IDMAP_EACH (&loop->sampler.threads, thread) {
        if (thread->settling || thread->stop.phase != STOP_NONE ||
            (thread->process->threads > THREADS_ALWAYS_GLANCED_AT && thread->is_dormant) ||
            loop_is_dormant(loop, thread->process, now_ns) ||
            !loop_has_run(loop, thread->process, loop->glances.last_ns, now_ns))
            continue;
        /* A new process that has just gone to sleep for good is left to its first check. */
        if (thread->awaits_first_check && thread->process->runs_seen < 2)
            continue;
        loop_breathe(loop);
        if (waits_somewhere_new(&thread->view, &thread->sighting.stat, &thread->recent_waits) &&
            thread->recent_waits.next > 1) {
            check_wait(loop, thread, loop->sampler.plan.may_stop_for_waits, 0, now_ns);
            has_found = true;
        }
    }
    loop_beat(loop, &loop->glances, now_ns, GLANCE_PERIOD_NS);
    /* A stack costs as much as ten glances, and the threads that a stall spreads to are still to be
     * found. So the rounds pay for it, as far as they can. */
    if (has_found && loop->wait_checks.spent_ns < (uint64_t)loop->wait_checks.spare_most_ns)
        loop->charged = &loop->wait_checks;
    if (!loop->goes_on_checking)
        loop->glances.due_ns = NEVER_NS;
}

/* A wait keeps its stack, so these can be taken one by one. Those of the process that ran last are
 * the likeliest to move on. False if none is left. */
static bool take_first_check(struct loop *loop, uint64_t now_ns)
{
    const struct sampler_plan *plan = &loop->sampler.plan;
    struct watched_thread *thread;
    struct watched_thread *next = NULL;
    IDMAP_EACH (&loop->sampler.threads, thread)
        if (thread->awaits_first_check &&
            (!next || thread->process->ran_ns > next->process->ran_ns))
            next = thread;
    if (!next)
        return false;
    next->awaits_first_check = false;
    check_wait(loop, next, next->was_there_first ? plan->may_stop : plan->may_stop_for_waits, 0,
               now_ns);
    return true;
}

void loop_take_first_checks(struct loop *loop, uint64_t now_ns)
{
    uint64_t awake_ns = loop->awake_ns;
    bool found;
    while ((found = take_first_check(loop, now_ns)) && loop->awake_ns == awake_ns &&
           !is_burst_over(loop)) {
    }
    loop_beat(loop, &loop->first_checks, now_ns, BREATH_NS);
    if (!found)
        loop->first_checks.due_ns = NEVER_NS;
}

/* Or else each stop would have all of the process's threads read by the samples and glances. */
static void discount_own_wakeup(struct watched_process *process, uint64_t now_ns)
{
    uint64_t cpu_ns;
    if (process_run_ns(process->pid, &cpu_ns) && cpu_ns - process->cpu_ns < WAKEUP_MOST_NS) {
        process->cpu_ns = cpu_ns;
        process->stirred_ns = now_ns;
    }
}

void loop_settle(struct loop *loop, uint64_t now_ns)
{
    struct watched_thread *thread;
    bool is_due = now_ns >= loop->settle_ns;
    bool has_more = loop->sampler.has_woken;
    loop->sampler.has_woken = false;
    if (is_due) {
        loop->settle_ns = NEVER_NS;
        IDMAP_EACH (&loop->sampler.threads, thread) {
            if (!thread->settling)
                continue;
            loop_breathe(loop);
            thread->settling = !sampler_take_again(&loop->sampler, thread) &&
                               now_ns <= thread->sighting.time_ns + SETTLE_MOST_NS;
            has_more |= thread->settling;
            if (!thread->settling && thread->process->threads > SMALL_PROCESS_THREADS)
                discount_own_wakeup(thread->process, now_ns);
        }
    }
    if (has_more && loop->settle_ns == NEVER_NS)
        loop->settle_ns = now_ns + SETTLE_PERIOD_NS;
}

void loop_await_first_check(struct loop *loop, struct watched_thread *thread, uint64_t now_ns)
{
    thread->awaits_first_check = true;
    /* A thread that has just begun is given the time to reach its first real wait. */
    if (loop->first_checks.due_ns == NEVER_NS)
        loop->first_checks.due_ns = now_ns + (thread->was_there_first ? 0 : ROUND_PERIOD_NS / 2);
}

void loop_begin_first_checks(struct loop *loop, uint64_t now_ns)
{
    struct watched_thread *thread;
    IDMAP_EACH (&loop->sampler.threads, thread) {
        thread->was_there_first = true;
        loop_await_first_check(loop, thread, now_ns);
        process_run_ns(thread->process->pid, &thread->process->cpu_ns);
        loop_breathe(loop);
    }
}

void loop_begin_checking_waits(struct loop *loop, uint64_t now_ns)
{
    struct watched_thread *thread;
    IDMAP_EACH (&loop->sampler.threads, thread)
        if (!thread->checked_ns)
            loop_await_first_check(loop, thread, now_ns);
    loop->goes_on_checking = true;
    loop->round.is_last = false;
    loop->glances.due_ns = now_ns;
    if (loop->wait_checks.due_ns == NEVER_NS) {
        loop->round.first_ns = loop->round.begin_ns = now_ns;
        loop->wait_checks.due_ns = now_ns + ROUND_PERIOD_NS;
    }
}

void loop_end_first_checks(struct loop *loop)
{
    while (take_first_check(loop, clock_now_ns())) {
        loop_await_stops(loop, 0, THREAD_PATIENCE_NS);
        sampler_send(loop->sampler.socket, &loop->sampler.output);
    }
    loop_await_stops(loop, 0, SETTLE_MOST_NS);
}

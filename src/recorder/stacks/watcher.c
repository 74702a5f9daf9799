#include "base/clock.h"
#include "recorder/poll/readings.h"
#include "recorder/stacks/watcher_private.h"

#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#define LOOK_PERIOD_NS (100 * NS_PER_MS)
/* After we woke a waiting thread: when to see that it waits again, and when to give that up. */
#define SETTLE_PERIOD_NS (3 * NS_PER_MS)
#define SETTLE_MOST_NS (50 * NS_PER_MS)
/* How long a snapshot waits for one thread before it asks the next, and for all at its end. */
#define THREAD_PATIENCE_NS (2 * NS_PER_MS)
#define SNAPSHOT_PATIENCE_NS (2 * NS_PER_S)
/* For a running thread: how long it is awaited without sleeping, and given to get going again. */
#define VIGIL_NS (50 * NS_PER_US)
#define HEAD_START_NS (100 * NS_PER_US)
#define BURST_NS (200 * NS_PER_US)
#define BREATH_NS (2 * NS_PER_MS)
/* First looks take this long at the start, and from then on only their share. */
#define OPENING_NS (2 * NS_PER_MS)
#define CPU_TICK_NS (10 * NS_PER_MS) /* the unit of /proc's times */

enum {
    /* To be frugal, sampling takes one part in so many of a CPU, and looking at waits likewise. */
    SAMPLING_SHARE = 100,
    LOOKING_SHARE = 200,
    FIRST_LOOKS_SHARE = 400,
    LEAST_SHARE = 3, /* whatever rate is asked for, the target must get on */
    CREDIT_PERIODS = 20,
    COST_WEIGHT_MOST = 7,
};

/* Something that is done again and again, at a rate that its cost allows. */
struct rhythm {
    uint64_t due_ns, last_ns;
    uint64_t spent_ns; /* since the last time */
    uint64_t cost_ns;  /* a running mean */
    unsigned weight;   /* of that mean, beside the next cost */
};

struct loop {
    struct watcher watcher;
    struct rhythm samples, looks, first_looks, *charged;
    uint64_t settle_ns, tick;
    uint64_t awake_ns, breathed_ns; /* since when it has run; for how long it has stepped aside */
    uint32_t random;
    bool begun, ending, goes_on_looking, ends_first_looks;
    struct buffer orders;
};

static void free_thread(struct watched_thread *thread)
{
    thread_view_close(&thread->view);
    buffer_free(&thread->early_copy);
    free(thread);
}

static void watch(struct watcher *watcher, int32_t pid, int32_t tid)
{
    struct watched_thread *thread = idmap_get(&watcher->threads, (uint32_t)tid);
    struct watched_process *process = idmap_get(&watcher->processes, (uint32_t)pid);
    if (thread && thread->stop.phase != STOP_NONE)
        return;
    if (!process) {
        process = memory_new(1, sizeof *process);
        process->pid = pid;
        idmap_put(&watcher->processes, (uint32_t)pid, process);
    }
    process->threads++;
    if (thread) { /* its id has been used again */
        thread->process->threads--;
        free_thread(thread);
    }
    thread = memory_new(1, sizeof *thread);
    thread->process = process;
    thread->stop.view = &thread->view;
    thread->view.pid = thread->stop.pid = pid;
    thread->view.tid = thread->stop.tid = tid;
    idmap_put(&watcher->threads, (uint32_t)tid, thread);
}

static int drop_if_gone(void *value, void *context)
{
    struct watched_thread *thread = value;
    struct watcher *watcher = context;
    if (!thread->gone || thread->stop.phase != STOP_NONE)
        return 0;
    if (!--thread->process->threads)
        free(idmap_remove(&watcher->processes, (uint32_t)thread->process->pid));
    free_thread(thread);
    return 1;
}

/* Reads the thread's `stat`, unless a stop of it is under way. */
static const struct proc_stat *refresh(struct watched_thread *thread)
{
    struct proc_stat *stat = &thread->sighting.stat;
    if (thread->stop.phase != STOP_NONE)
        return NULL;
    thread->gone = !thread_view_stat(&thread->view, stat);
    return thread->gone || stat->state == STATE_DEAD ? NULL : stat;
}

/* A process's CPU clock is much the cheapest thing to read. It lags for a thread that is running on
 * another CPU, by up to a tick of the kernel's. */
static bool has_run_since(struct loop *loop, struct watched_process *process, uint64_t since_ns,
                          uint64_t now_ns)
{
    uint64_t cpu_ns = 0;
    if (process->tick != loop->tick) {
        process->tick = loop->tick;
        if (!process_run_ns(process->pid, &cpu_ns) || cpu_ns != process->cpu_ns)
            process->ran_ns = now_ns;
        process->cpu_ns = cpu_ns;
    }
    return process->ran_ns + (loop->watcher.plan.cpus > 1 ? 2 * CPU_TICK_NS : 0) > since_ns;
}

/* Sleeps until then, or until an attached thread or `socket`, which may be NULL, has news. */
static void doze(struct loop *loop, struct pollfd *socket, uint64_t until_ns)
{
    uint64_t now_ns = clock_now_ns();
    struct timespec timeout = clock_timespec(until_ns > now_ns ? until_ns - now_ns : 0);
    sigset_t all_but_child;
    sigfillset(&all_but_child);
    sigdelset(&all_but_child, SIGCHLD);
    ppoll(socket, socket != NULL, until_ns == NEVER_NS ? NULL : &timeout, &all_but_child);
    loop->awake_ns = clock_now_ns();
    watcher_reap(&loop->watcher);
}

static void step_aside(struct loop *loop, uint64_t until_ns)
{
    while (clock_now_ns() < until_ns)
        doze(loop, NULL, until_ns);
}

/* Steps aside after a short burst, so that no thread is kept from its CPU for long. */
static void breathe(struct loop *loop)
{
    uint64_t now_ns = clock_now_ns();
    if (!loop->watcher.is_real_time || now_ns < loop->awake_ns + BURST_NS)
        return;
    step_aside(loop, now_ns + BREATH_NS);
    loop->breathed_ns += loop->awake_ns - now_ns;
}

static void earn_credit(struct watched_thread *thread, uint64_t period_ns)
{
    uint64_t ticks = thread->sighting.stat.cpu_ticks;
    int64_t most_ns = (int64_t)(CREDIT_PERIODS * period_ns + 2 * CPU_TICK_NS);
    if (thread->has_cpu_ticks)
        thread->credit_ns += (int64_t)((ticks - thread->cpu_ticks) * CPU_TICK_NS);
    thread->has_cpu_ticks = true;
    thread->cpu_ticks = ticks;
    if (thread->credit_ns > most_ns)
        thread->credit_ns = most_ns;
}

static int likelier_running_first(const void *one, const void *other)
{
    const struct watched_thread *a = *(struct watched_thread *const *)one;
    const struct watched_thread *b = *(struct watched_thread *const *)other;
    int a_prio = a->sighting.stat.prio;
    int b_prio = b->sighting.stat.prio;
    if (a_prio != b_prio && (a_prio < PRIO_FIRST_NICE || b_prio < PRIO_FIRST_NICE))
        return a_prio - b_prio;
    return (a->credit_ns < b->credit_ns) - (a->credit_ns > b->credit_ns);
}

/* /proc shows the same state for a thread that runs and one that only wants to. So no more are
 * sampled than there are CPUs, and none more often than its CPU time has paid for. */
static void sample_running(struct loop *loop, uint64_t now_ns)
{
    struct watcher *watcher = &loop->watcher;
    struct watched_thread *thread;
    struct watched_thread **ready = memory_new(watcher->threads.count + 1, sizeof(void *));
    size_t count = 0;
    uint64_t period_ns = now_ns - loop->samples.last_ns;
    IDMAP_EACH (&watcher->threads, thread) {
        if (!has_run_since(loop, thread->process, loop->samples.last_ns, now_ns) ||
            (thread->process->threads > 1 && thread_view_is_waiting(&thread->view)))
            continue;
        const struct proc_stat *stat = refresh(thread);
        if (stat && stat->state == STATE_READY && !thread->settling) {
            thread->awaits_first_look = false;
            earn_credit(thread, period_ns);
            ready[count++] = thread;
        }
    }
    qsort(ready, count, sizeof(void *), likelier_running_first);
    for (size_t i = 0; i < count && i < (size_t)watcher->plan.cpus; i++) {
        if (ready[i]->credit_ns < -(int64_t)(2 * CPU_TICK_NS))
            continue;
        ready[i]->credit_ns -= (int64_t)period_ns;
        watcher_take(watcher, ready[i], SIGHTING_RUNNING, watcher->plan.may_stop, period_ns);
    }
    free(ready);
}

/* Each wait is taken once, by the first look that finds it. */
static void look_at(struct loop *loop, struct watched_thread *thread, bool may_stop,
                    uint64_t period_ns, uint64_t now_ns)
{
    breathe(loop);
    const struct proc_stat *stat = refresh(thread);
    if (!stat || stat->state == STATE_READY)
        return;
    uint64_t runs = thread_view_runs(&thread->view);
    if (!thread->looked_ns || runs != thread->runs)
        watcher_take(&loop->watcher, thread, SIGHTING_WAITING, may_stop, period_ns);
    thread->runs = runs;
    thread->looked_ns = now_ns;
}

static void look_at_waits(struct loop *loop, uint64_t now_ns)
{
    struct watched_thread *thread;
    IDMAP_EACH (&loop->watcher.threads, thread) {
        if (thread->settling || thread->awaits_first_look)
            continue;
        /* A CPU clock that moves in whole ticks of the kernel's misses brief runs. */
        if (has_run_since(loop, thread->process, thread->looked_ns, now_ns) ||
            thread->process->cpu_ns % NS_PER_MS == 0)
            look_at(loop, thread, loop->watcher.plan.may_stop_for_waits,
                    now_ns - loop->looks.last_ns, now_ns);
    }
}

/* A wait keeps its stack, so threads that were waiting at the start can be taken one by one. Those
 * of the process that ran last are the likeliest to move on. False if none is left. */
static bool take_first_look(struct loop *loop, uint64_t now_ns)
{
    struct watched_thread *thread;
    struct watched_thread *next = NULL;
    IDMAP_EACH (&loop->watcher.threads, thread)
        if (thread->awaits_first_look && (!next || thread->process->ran_ns > next->process->ran_ns))
            next = thread;
    if (!next)
        return false;
    next->awaits_first_look = false;
    look_at(loop, next, loop->watcher.plan.may_stop, 0, now_ns);
    return true;
}

/* Returns when to do it again. */
static uint64_t settle(struct loop *loop, uint64_t now_ns)
{
    struct watcher *watcher = &loop->watcher;
    struct watched_thread *thread;
    uint64_t next_ns = NEVER_NS;
    IDMAP_EACH (&watcher->threads, thread) {
        if (!thread->settling)
            continue;
        breathe(loop);
        if (watcher_take_again(watcher, thread) ||
            now_ns > thread->sighting.time_ns + SETTLE_MOST_NS)
            thread->settling = false;
        else
            next_ns = now_ns + SETTLE_PERIOD_NS;
    }
    return next_ns;
}

/* Times vary at random, so as not to keep step with a program's own period. */
static void beat(struct loop *loop, struct rhythm *rhythm, uint64_t now_ns, uint64_t period_ns,
                 unsigned share)
{
    if (rhythm->spent_ns) {
        rhythm->cost_ns =
            (rhythm->weight * rhythm->cost_ns + rhythm->spent_ns) / (rhythm->weight + 1);
        rhythm->weight += rhythm->weight < COST_WEIGHT_MOST;
    }
    rhythm->spent_ns = 0;
    if (period_ns < rhythm->cost_ns * share)
        period_ns = rhythm->cost_ns * share;
    loop->random = loop->random * 1664525 + 1013904223;
    rhythm->due_ns = now_ns + period_ns * 3 / 4 + (period_ns * (loop->random >> 24) >> 9);
    rhythm->last_ns = now_ns;
    loop->charged = rhythm;
    loop->tick++;
}

static void do_what_is_due(struct loop *loop, uint64_t now_ns)
{
    struct watcher *watcher = &loop->watcher;
    if (watcher->has_woken && loop->settle_ns == NEVER_NS)
        loop->settle_ns = now_ns + SETTLE_PERIOD_NS;
    watcher->has_woken = false;
    if (now_ns >= loop->settle_ns) {
        loop->settle_ns = settle(loop, now_ns);
        loop->charged = &loop->looks;
    } else if (now_ns >= loop->samples.due_ns) {
        sample_running(loop, now_ns);
        beat(loop, &loop->samples, now_ns, watcher->plan.period_ns,
             watcher->plan.frugal ? SAMPLING_SHARE : LEAST_SHARE);
    } else if (now_ns >= loop->looks.due_ns) {
        look_at_waits(loop, now_ns);
        /* Where threads seldom run, looking can have what sampling leaves. */
        bool has_spare = loop->samples.cost_ns * 2 * SAMPLING_SHARE <= watcher->plan.period_ns &&
                         loop->first_looks.due_ns == NEVER_NS;
        beat(loop, &loop->looks, now_ns, LOOK_PERIOD_NS,
             has_spare ? SAMPLING_SHARE : LOOKING_SHARE);
        if (!loop->goes_on_looking)
            loop->looks.due_ns = NEVER_NS;
    } else if (now_ns >= loop->first_looks.due_ns) {
        bool found = take_first_look(loop, now_ns);
        beat(loop, &loop->first_looks, now_ns, SETTLE_PERIOD_NS, FIRST_LOOKS_SHARE);
        if (!found)
            loop->first_looks.due_ns = NEVER_NS;
    } else {
        return;
    }
    idmap_remove_if(&watcher->threads, drop_if_gone, watcher);
}

static void begin_first_looks(struct loop *loop, uint64_t now_ns)
{
    struct watched_thread *thread;
    unsigned looks = 0;
    IDMAP_EACH (&loop->watcher.threads, thread) {
        thread->awaits_first_look = true;
        process_run_ns(thread->process->pid, &thread->process->cpu_ns);
    }
    uint64_t begin_ns = clock_now_ns();
    do
        looks++;
    while (take_first_look(loop, now_ns) && clock_now_ns() < begin_ns + OPENING_NS);
    loop->first_looks.spent_ns = 2 * (clock_now_ns() - begin_ns) / looks;
    beat(loop, &loop->first_looks, now_ns, SETTLE_PERIOD_NS, FIRST_LOOKS_SHARE);
}

static void obey(struct loop *loop, const struct watch_order *order)
{
    const struct watch_plan *plan = &loop->watcher.plan;
    uint64_t now_ns = clock_now_ns();
    if (order->type == ORDER_WATCH) {
        watch(&loop->watcher, order->pid, order->tid);
    } else if (order->type == ORDER_LOOK_AT_WAITS) {
        loop->goes_on_looking = true;
        if (loop->looks.due_ns == NEVER_NS)
            beat(loop, &loop->looks, now_ns, LOOK_PERIOD_NS, 0);
    } else if (order->type == ORDER_LOOK_A_LAST_TIME) {
        loop->goes_on_looking = false;
    } else if (order->type == ORDER_END_FIRST_LOOKS) {
        loop->ends_first_looks = true;
    } else {
        loop->begun = true;
        if (plan->looks_first)
            begin_first_looks(loop, now_ns);
        if (plan->period_ns && !plan->snapshots)
            beat(loop, &loop->samples, now_ns, plan->period_ns, 0);
        loop->charged = NULL;
    }
}

static void read_orders(struct loop *loop)
{
    enum {
        READ_BYTES = 4096
    };
    struct watch_order order;
    size_t used = 0;
    ssize_t got = recv(loop->watcher.socket, buffer_room(&loop->orders, READ_BYTES), READ_BYTES,
                       MSG_DONTWAIT);
    if (got <= 0) {
        loop->ending = got == 0 || (errno != EAGAIN && errno != EINTR);
        return;
    }
    loop->orders.size += (size_t)got;
    for (; loop->orders.size - used >= sizeof order; used += sizeof order) {
        memcpy(&order, loop->orders.bytes + used, sizeof order);
        obey(loop, &order);
    }
    buffer_consume(&loop->orders, used);
}

/* The same, attending to the recorder too. */
static void sleep_until(struct loop *loop, uint64_t until_ns, bool sends)
{
    struct watcher *watcher = &loop->watcher;
    struct pollfd socket = {watcher->socket, loop->ending ? 0 : POLLIN, 0};
    if (sends && !watcher_send(watcher->socket, &watcher->output)) {
        loop->ending = true;
        watcher->output.size = 0;
    }
    socket.events |= sends && watcher->output.size ? POLLOUT : 0;
    if (socket.events || watcher->attached)
        doze(loop, socket.events ? &socket : NULL, until_ns);
    if (socket.revents & ~POLLOUT && !loop->ending)
        read_orders(loop);
}

/* A thread on another CPU stops sooner than this one could wake from a sleep. */
static void keep_vigil(struct watcher *watcher, const struct watched_thread *thread)
{
    if (watcher->plan.cpus == 1 || sched_getcpu() == thread->sighting.stat.cpu)
        return;
    for (uint64_t until_ns = clock_now_ns() + VIGIL_NS;
         thread->stop.phase == STOP_ASKED && clock_now_ns() < until_ns;)
        watcher_reap(watcher);
}

/* Until no more than `stragglers` are still to stop. */
static void await_stops(struct loop *loop, unsigned stragglers, uint64_t most_ns)
{
    for (uint64_t until_ns = clock_now_ns() + most_ns;
         loop->watcher.stopping > stragglers && clock_now_ns() < until_ns;)
        sleep_until(loop, until_ns, false);
}

static void snapshot_thread(struct loop *loop, struct watched_thread *thread)
{
    struct watcher *watcher = &loop->watcher;
    const struct watch_plan *plan = &watcher->plan;
    const struct proc_stat *stat = refresh(thread);
    unsigned stragglers = watcher->stopping;
    if (!stat)
        return;
    bool runs = stat->state == STATE_READY;
    watcher_take(watcher, thread, runs ? SIGHTING_RUNNING : SIGHTING_WAITING,
                 runs ? plan->may_stop : plan->may_stop_for_waits, plan->period_ns);
    bool halts_work = runs && watcher->stopping > stragglers;
    if (halts_work)
        keep_vigil(watcher, thread);
    await_stops(loop, stragglers, THREAD_PATIENCE_NS);
    /* It may have been woken on our CPU, where it would wait for all that we do next. */
    if (halts_work)
        step_aside(loop, clock_now_ns() + HEAD_START_NS);
}

/* One thread at a time, so that each is stopped for as short a time as can be. Orders may come
 * while it waits, so it goes by a list of its own. */
static void take_snapshot(struct loop *loop)
{
    struct watcher *watcher = &loop->watcher;
    struct watched_thread *thread;
    int32_t *tids = memory_new(watcher->threads.count + 1, sizeof *tids);
    size_t count = 0;
    IDMAP_EACH (&watcher->threads, thread)
        tids[count++] = thread->stop.tid;
    for (size_t i = 0; i < count && !loop->ending; i++)
        snapshot_thread(loop, idmap_get(&watcher->threads, (uint32_t)tids[i]));
    free(tids);
    for (uint64_t until_ns = clock_now_ns() + SNAPSHOT_PATIENCE_NS;
         watcher->stopping && !loop->ending && clock_now_ns() < until_ns;)
        sleep_until(loop, until_ns, true);
}

static void take_snapshots(struct loop *loop)
{
    const struct watch_plan *plan = &loop->watcher.plan;
    while (!loop->begun && !loop->ending)
        sleep_until(loop, NEVER_NS, true);
    for (unsigned left = plan->snapshots; left-- && !loop->ending;) {
        beat(loop, &loop->samples, clock_now_ns(), plan->period_ns, 0);
        take_snapshot(loop);
        while (left && !loop->ending && clock_now_ns() < loop->samples.due_ns)
            sleep_until(loop, loop->samples.due_ns, true);
    }
}

/* Without a real-time priority, the time that passes may be someone else's. With one it is exact,
 * while the CPU clock of some boards moves in steps of 10 ms. */
static uint64_t own_time_ns(const struct loop *loop)
{
    uint64_t time_ns = 0;
    clock_read(loop->watcher.is_real_time ? CLOCK_MONOTONIC : CLOCK_THREAD_CPUTIME_ID, &time_ns);
    return time_ns - loop->breathed_ns;
}

static uint64_t earlier(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

/* The second half of a stop, and the thread's own part in it, cost about as much as the first. */
static void sample(struct loop *loop)
{
    struct watcher *watcher = &loop->watcher;
    while (!loop->ending) {
        uint64_t before_ns = own_time_ns(loop);
        do_what_is_due(loop, clock_now_ns());
        if (loop->charged)
            loop->charged->spent_ns +=
                (own_time_ns(loop) - before_ns) * (watcher->stopping ? 2 : 1);
        if (watcher->has_woken)
            continue;
        sleep_until(loop,
                    earlier(earlier(loop->settle_ns, loop->samples.due_ns),
                            earlier(loop->looks.due_ns, loop->first_looks.due_ns)),
                    true);
    }
}

/* The recording is over, and was too short for them. */
static void end_first_looks(struct loop *loop)
{
    while (take_first_look(loop, clock_now_ns())) {
        await_stops(loop, 0, THREAD_PATIENCE_NS);
        watcher_send(loop->watcher.socket, &loop->watcher.output);
    }
    await_stops(loop, 0, SETTLE_MOST_NS);
}

static void on_child(int number)
{
    (void)number;
}

static bool set_policy(int policy, int priority)
{
    const struct sched_param parameters = {.sched_priority = priority};
    return syscall(SYS_sched_setscheduler, 0L, (long)policy, &parameters) == 0;
}

void watcher_run(int socket, const struct watch_plan *plan)
{
    static struct loop loop;
    struct watcher *watcher = &loop.watcher;
    struct sigaction action;
    memset(&action, 0, sizeof action);
    action.sa_handler = on_child;
    sigfillset(&action.sa_mask);
    sigprocmask(SIG_SETMASK, &action.sa_mask, NULL);
    sigaction(SIGCHLD, &action, NULL);
    /* A thread that is stopped must not have to wait for anything but us. */
    watcher->is_real_time = set_policy(SCHED_FIFO, 99);
    watcher->plan = *plan;
    watcher->socket = socket;
    loop.samples.due_ns = loop.looks.due_ns = loop.first_looks.due_ns = loop.settle_ns = NEVER_NS;
    loop.tick = 1;
    /* Their first turn also opens files, and must not alone decide when the second comes. */
    loop.samples.weight = loop.looks.weight = COST_WEIGHT_MOST / 2;

    if (plan->snapshots)
        take_snapshots(&loop);
    else
        sample(&loop);
    loop.ending = true;
    if (loop.ends_first_looks)
        end_first_looks(&loop);
    watcher_say_finished(watcher);
    while (watcher->attached || watcher->output.size)
        sleep_until(&loop, NEVER_NS, true);
    /* An exit takes hundreds of microseconds, for which no thread should lose its CPU. */
    set_policy(SCHED_OTHER, 0);
}

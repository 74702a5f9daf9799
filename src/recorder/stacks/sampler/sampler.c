#include "recorder/stacks/sampler/loop.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

static void free_thread(struct watched_thread *thread)
{
    thread_view_close(&thread->view);
    buffer_free(&thread->early_copy);
    buffer_free(&thread->names);
    free(thread);
}

static void end_stint(struct loop *loop, uint64_t now_ns)
{
    volatile struct poll_exchange *exchange = loop->sampler.plan.exchange;
    loop->busy_ns += now_ns - loop->awake_ns;
    if (exchange) {
        exchange->sampler_awake_ns = loop->awake_ns;
        exchange->sampler_asleep_ns = now_ns;
    }
}

/* It does not reap, since that could come back to the map that is being read. */
static void pause_reading(void *context)
{
    struct loop *loop = context;
    const struct timespec breath = clock_timespec(BREATH_NS);
    uint64_t now_ns = clock_now_ns();
    if (loop->sampler.attached || now_ns < loop->awake_ns + BURST_NS)
        return;
    end_stint(loop, now_ns);
    nanosleep(&breath, NULL);
    loop->awake_ns = clock_now_ns();
}

static void watch(struct loop *loop, int32_t pid, int32_t tid, uint64_t now_ns)
{
    struct sampler *sampler = &loop->sampler;
    struct watched_thread *thread = idmap_get(&sampler->threads, (uint32_t)tid);
    struct watched_process *process = idmap_get(&sampler->processes, (uint32_t)pid);
    if (thread && thread->stop.phase != STOP_NONE)
        return;
    if (!process) {
        process = memory_new(1, sizeof *process);
        process->pid = pid;
        process->ran_ns = loop->begun ? now_ns : 0;
        process->finder.pause =
            sampler->is_real_time && !sampler->plan.snapshots ? pause_reading : NULL;
        process->finder.context = loop;
        idmap_put(&sampler->processes, (uint32_t)pid, process);
    }
    process->threads++;
    if (thread) { /* its id has been used again */
        thread->process->threads--;
        sampler->gone_count -= thread->gone;
        free_thread(thread);
    }
    thread = memory_new(1, sizeof *thread);
    thread->sampler = sampler;
    thread->process = process;
    thread->stop.view = &thread->view;
    thread->view.pid = thread->stop.pid = pid;
    thread->view.tid = thread->stop.tid = tid;
    thread->range.born_ns = now_ns;
    idmap_put(&sampler->threads, (uint32_t)tid, thread);
    if (loop->goes_on_checking)
        loop_await_first_check(loop, thread, now_ns);
}

static int drop_if_gone(void *value, void *context)
{
    struct watched_thread *thread = value;
    struct sampler *sampler = context;
    if (!thread->gone || thread->stop.phase != STOP_NONE || !sampler->drops_left)
        return 0;
    sampler->drops_left--;
    sampler->gone_count--;
    if (!--thread->process->threads) {
        stack_finder_free(&thread->process->finder);
        free(idmap_remove(&sampler->processes, (uint32_t)thread->process->pid));
    }
    free_thread(thread);
    return 1;
}

void sampler_forget_gone(struct sampler *sampler)
{
    /* Closing one's files takes 50 us at 250 MIPS. The rest wait for later turns. */
    sampler->drops_left = sampler->is_real_time && sampler->plan.is_small_board ? 2 : UINT_MAX;
    idmap_remove_if(&sampler->threads, drop_if_gone, sampler);
}

const struct proc_stat *sampler_refresh(struct watched_thread *thread)
{
    struct proc_stat *stat = &thread->sighting.stat;
    if (thread->stop.phase != STOP_NONE || thread->gone)
        return NULL;
    thread->gone = !thread_view_stat(&thread->view, stat);
    thread->sampler->gone_count += thread->gone;
    return thread->gone || stat->state == STATE_DEAD ? NULL : stat;
}

/* Sleeps until then, or until an attached thread or `socket`, which may be NULL, has news. */
static void doze(struct loop *loop, struct pollfd *socket, uint64_t until_ns)
{
    uint64_t now_ns = clock_now_ns();
    struct timespec timeout = clock_timespec(until_ns > now_ns ? until_ns - now_ns : 0);
    sigset_t all_but_child;
    sigfillset(&all_but_child);
    sigdelset(&all_but_child, SIGCHLD);
    end_stint(loop, now_ns);
    ppoll(socket, socket != NULL, until_ns == NEVER_NS ? NULL : &timeout, &all_but_child);
    loop->awake_ns = clock_now_ns();
    sampler_reap(&loop->sampler);
}

void loop_step_aside(struct loop *loop, uint64_t until_ns)
{
    while (clock_now_ns() < until_ns)
        doze(loop, NULL, until_ns);
}

void loop_breathe(struct loop *loop)
{
    uint64_t now_ns = clock_now_ns();
    if (loop->sampler.is_real_time && now_ns >= loop->awake_ns + BURST_NS)
        loop_step_aside(loop, now_ns + BREATH_NS);
}

static void obey(struct loop *loop, const struct sampler_order *order)
{
    const struct sampler_plan *plan = &loop->sampler.plan;
    uint64_t now_ns = clock_now_ns();
    if (order->type == ORDER_WATCH) {
        watch(loop, order->pid, order->tid, now_ns);
    } else if (order->type == ORDER_FORGET) {
        struct watched_thread *thread = idmap_get(&loop->sampler.threads, (uint32_t)order->tid);
        if (thread && !thread->gone) {
            thread->gone = true;
            loop->sampler.gone_count++;
        }
    } else if (order->type == ORDER_CHECK_WAITS) {
        loop_begin_checking_waits(loop, now_ns);
    } else if (order->type == ORDER_CHECK_WAITS_ONCE_MORE) {
        loop->goes_on_checking = false;
    } else if (order->type == ORDER_END_FIRST_CHECKS) {
        loop->ends_first_checks = true;
    } else {
        loop->begun = true;
        if (plan->checks_first)
            loop_begin_first_checks(loop, now_ns);
        if (plan->period_ns && !plan->snapshots)
            loop_beat(loop, &loop->samples, now_ns, plan->period_ns);
        loop->charged = NULL;
    }
}

static void read_orders(struct loop *loop)
{
    enum {
        READ_BYTES = 4096
    };
    struct sampler_order order;
    size_t used = 0;
    ssize_t got = recv(loop->sampler.socket, buffer_room(&loop->orders, READ_BYTES), READ_BYTES,
                       MSG_DONTWAIT);
    if (got <= 0) {
        loop->ending = got == 0 || (errno != EAGAIN && errno != EINTR);
        return;
    }
    loop->orders.size += (size_t)got;
    for (; loop->orders.size - used >= sizeof order; used += sizeof order) {
        memcpy(&order, loop->orders.bytes + used, sizeof order);
        obey(loop, &order);
        if (!loop->sampler.plan.snapshots)
            loop_breathe(loop);
    }
    buffer_consume(&loop->orders, used);
}

void loop_sleep_until(struct loop *loop, uint64_t until_ns, bool sends)
{
    struct sampler *sampler = &loop->sampler;
    struct pollfd socket = {sampler->socket, loop->ending ? 0 : POLLIN, 0};
    if (sends && !sampler_send(sampler->socket, &sampler->output)) {
        loop->ending = true;
        sampler->output.size = 0;
    }
    socket.events |= sends && sampler->output.size ? POLLOUT : 0;
    if (socket.events || sampler->attached)
        doze(loop, socket.events ? &socket : NULL, until_ns);
    if (socket.revents & ~POLLOUT && !loop->ending)
        read_orders(loop);
}

void loop_await_stops(struct loop *loop, unsigned stragglers, uint64_t most_ns)
{
    for (uint64_t until_ns = clock_now_ns() + most_ns;
         loop->sampler.stopping > stragglers && clock_now_ns() < until_ns;)
        loop_sleep_until(loop, until_ns, false);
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

void sampler_run(int socket, const struct sampler_plan *plan)
{
    static struct loop loop;
    struct sampler *sampler = &loop.sampler;
    struct sigaction action;
    memset(&action, 0, sizeof action);
    action.sa_handler = on_child;
    sigfillset(&action.sa_mask);
    sigprocmask(SIG_SETMASK, &action.sa_mask, NULL);
    sigaction(SIGCHLD, &action, NULL);
    /* A thread that is stopped must not have to wait for anything but us. */
    sampler->is_real_time = set_policy(SCHED_FIFO, 99);
    sampler->plan = *plan;
    sampler->socket = socket;
    if (plan->exchange)
        plan->exchange->sampler_tid = getpid();
    loop_init_rhythms(&loop);

    if (plan->snapshots)
        loop_take_snapshots(&loop);
    else
        loop_follow_rhythms(&loop);
    loop.ending = true;
    if (loop.ends_first_checks)
        loop_end_first_checks(&loop);
    sampler_say_finished(sampler);
    while (sampler->attached || sampler->output.size)
        loop_sleep_until(&loop, NEVER_NS, true);
    /* An exit takes hundreds of microseconds, for which no thread should lose its CPU. */
    set_policy(SCHED_OTHER, 0);
}

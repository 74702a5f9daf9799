#include "recorder/stacks/sampler/loop.h"

#include <errno.h>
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

void watcher_forget_gone(struct watcher *watcher)
{
    idmap_remove_if(&watcher->threads, drop_if_gone, watcher);
}

const struct proc_stat *watcher_refresh(struct watched_thread *thread)
{
    struct proc_stat *stat = &thread->sighting.stat;
    if (thread->stop.phase != STOP_NONE)
        return NULL;
    thread->gone = !thread_view_stat(&thread->view, stat);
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
    ppoll(socket, socket != NULL, until_ns == NEVER_NS ? NULL : &timeout, &all_but_child);
    loop->awake_ns = clock_now_ns();
    watcher_reap(&loop->watcher);
}

void loop_step_aside(struct loop *loop, uint64_t until_ns)
{
    while (clock_now_ns() < until_ns)
        doze(loop, NULL, until_ns);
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
            loop_beat(loop, &loop->looks, now_ns, LOOK_PERIOD_NS, 0);
    } else if (order->type == ORDER_LOOK_A_LAST_TIME) {
        loop->goes_on_looking = false;
    } else if (order->type == ORDER_END_FIRST_LOOKS) {
        loop->ends_first_looks = true;
    } else {
        loop->begun = true;
        if (plan->looks_first)
            loop_begin_first_looks(loop, now_ns);
        if (plan->period_ns && !plan->snapshots)
            loop_beat(loop, &loop->samples, now_ns, plan->period_ns, 0);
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

void loop_sleep_until(struct loop *loop, uint64_t until_ns, bool sends)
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

void loop_await_stops(struct loop *loop, unsigned stragglers, uint64_t most_ns)
{
    for (uint64_t until_ns = clock_now_ns() + most_ns;
         loop->watcher.stopping > stragglers && clock_now_ns() < until_ns;)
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

    if (plan->snapshots)
        loop_take_snapshots(&loop);
    else
        loop_sample(&loop);
    loop.ending = true;
    if (loop.ends_first_looks)
        loop_end_first_looks(&loop);
    watcher_say_finished(watcher);
    while (watcher->attached || watcher->output.size)
        loop_sleep_until(&loop, NEVER_NS, true);
    /* An exit takes hundreds of microseconds, for which no thread should lose its CPU. */
    set_policy(SCHED_OTHER, 0);
}

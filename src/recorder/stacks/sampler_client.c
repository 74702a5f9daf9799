#include "recorder/stacks/sampler_client.h"

#include "recorder/stacks/mappings.h"
#include "recorder/stacks/sampler/thread_stop.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>

#define TELLING_PAUSE_NS (20 * NS_PER_MS)

enum {
    SOCKET_BYTES = 1 << 20,
    READ_BYTES = 64 * 1024,
    FAREWELL_MS = 2000,
};

static void run(void *context)
{
    const struct sampler_client *client = context;
    const int room = SOCKET_BYTES;
    setsockopt(client->process.socket, SOL_SOCKET, SO_SNDBUF, &room, sizeof room);
    sampler_run(client->process.socket, &client->plan);
}

bool sampler_launch(struct sampler_client *client, struct stack_sender *sender,
                    const struct sampler_plan *plan, struct error *error)
{
    static const int none[] = {-1};
    client->sender = sender;
    client->plan = *plan;
    client->plan.is_small_board = sampling_on_small_board();
    client->plan.exchange = sender->recorder->exchange;
    return helper_start(&client->process, "stack-sampler", none, run, client) ||
           error_set_errno(error, "cannot start the sampler");
}

static void order(struct sampler_client *client, enum order_type type, int32_t pid, int32_t tid)
{
    const struct sampler_order message = {(int32_t)type, pid, tid};
    buffer_append(&client->orders, &message, sizeof message);
}

static bool is_news(const struct sampler_client *client, const struct task *task)
{
    return task && !task->exited && sampling_covers(client->sender->recorder, task) &&
           !idmap_get(&client->told, (uint32_t)task->tid);
}

static void tell_of(struct sampler_client *client, const struct task *task)
{
    if (!is_news(client, task))
        return;
    idmap_put(&client->told, (uint32_t)task->tid, client);
    order(client, ORDER_WATCH, task->pid, task->tid);
}

/* Most of a shell script's commands have ended by the time that the sampler would hear of them. */
static void send_orders(struct sampler_client *client)
{
    const int32_t *tids = (const void *)client->untold.bytes;
    for (size_t i = 0; i < client->untold.size / sizeof *tids; i++)
        tell_of(client, tasks_find(client->sender->recorder, tids[i]));
    client->untold.size = 0;
    sampler_send(client->process.socket, &client->orders);
}

void sampler_begin(struct sampler_client *client)
{
    struct recorder *recorder = client->sender->recorder;
    const struct task *task;
    IDMAP_EACH (&recorder->tasks, task)
        if (!recorder->settings->sampling.snapshots || task_program(task) == recorder->program.pid)
            tell_of(client, task);
    order(client, ORDER_BEGIN, 0, 0);
    sampler_send(client->process.socket, &client->orders);
    client->begun = true;
}

void sampler_check_waits(struct sampler_client *client, bool goes_on)
{
    if (!client->process.pid)
        return;
    order(client, goes_on ? ORDER_CHECK_WAITS : ORDER_CHECK_WAITS_ONCE_MORE, 0, 0);
    sampler_send(client->process.socket, &client->orders);
}

void sampler_observe(struct sampler_client *client, const struct event *record)
{
    if (!client->begun)
        return;
    if (record->kind == KIND_THREAD) {
        const struct recorder *recorder = client->sender->recorder;
        const struct task *task = tasks_find(recorder, record->tid);
        if (!is_news(client, task) ||
            (recorder->settings->sampling.snapshots && task_program(task) != recorder->program.pid))
            return;
        buffer_append(&client->untold, &task->tid, sizeof task->tid);
        /* Each sending wakes it, so the rest of a burst of threads waits for the next step. */
        if (recorder->now_ns >= client->told_ns + TELLING_PAUSE_NS) {
            client->told_ns = recorder->now_ns;
            send_orders(client);
        }
    } else if (record->kind == KIND_THREAD_EXIT || record->kind == KIND_THREAD_START) {
        if (idmap_remove(&client->told, (uint32_t)record->tid) && record->kind == KIND_THREAD_EXIT)
            order(client, ORDER_FORGET, 0, record->tid);
    }
}

/* A kernel without kallsyms shows an address instead of a name. */
static void add_kernel_frames(struct stack_sender *sender, const char *lines, size_t size,
                              struct thread_stack *stack)
{
    for (const char *end;
         stack->kernel_frames < KERNEL_FRAMES_MOST && size && (end = memchr(lines, '\n', size));
         size -= (size_t)(end + 1 - lines), lines = end + 1)
        stack->kernel[stack->kernel_frames++] =
            *lines >= '0' && *lines <= '9'
                ? strtoull(lines, NULL, 10)
                : kernel_names_stand_in(&sender->kernel_names, sender->recorder, lines,
                                        (size_t)(end - lines));
}

static void emit_futex(struct recorder *recorder, const struct sighting *sighting)
{
    const struct futex_wait *futex = &sighting->futex;
    const struct task *owner = futex->owner_tid > 0 ? tasks_find(recorder, futex->owner_tid) : NULL;
    struct event record =
        event_make(KIND_FUTEX_SEEN, sighting->time_ns, CPU_NONE, sighting->stack.tid);
    record.as.futex_seen.lock = futex->address;
    if (owner && (futex->inherits || owner->pid == sighting->stack.pid))
        record.as.futex_seen.holder_tid = futex->owner_tid;
    record.as.futex_seen.flags = futex->inherits ? LOCK_INHERITS : 0;
    record.as.futex_seen.after_stop = sighting->is_woken;
    if (recorder->settings->classes & EVENTS_WAITS)
        recorder_emit(recorder, &record);
}

static void take_stack(struct sampler_client *client, struct sighting *sighting,
                       const uint8_t *rest)
{
    struct recorder *recorder = client->sender->recorder;
    struct thread_stack *stack = &sighting->stack;
    if (client->stopping && sighting->time_ns > recorder->now_ns) {
        /* After the end, only a first check counts: its wait was under way then. */
        if (sighting->type != SIGHTING_WAITING || sighting->period_ns)
            return;
        sighting->time_ns = recorder->now_ns;
    }
    struct event record =
        event_make(sighting->type == SIGHTING_RUNNING ? KIND_SAMPLE : KIND_BLOCKED_AT,
                   sighting->time_ns, CPU_NONE, stack->tid);
    record.as.field[1] = sighting->period_ns; /* the weight of the one, the period of the other */
    if (sighting->type == SIGHTING_RUNNING)
        record.cpu = (int16_t)sighting->stat.cpu;
    if (sighting->missed) {
        const struct moment when = {sighting->time_ns, RAW_CLOCK_MONOTONIC};
        recorder_emit_loss(recorder, CPU_NONE, EVENTS_STACKS, sighting->missed, when, 0);
    }
    if (sighting->type == SIGHTING_STILL_WAITING) {
        stack_sender_repeat(client->sender, sighting->taken_ns, &record);
    } else if (mappings_check(recorder, stack->pid, &sighting->stat, sighting->time_ns)) {
        add_kernel_frames(client->sender, (const char *)rest, sighting->names_size, stack);
        stack->bytes = rest + sighting->names_size;
        stack_sender_send(client->sender, stack, &record);
    }
    if (sighting->futex.address && sighting->is_woken == (sighting->type == SIGHTING_STILL_WAITING))
        emit_futex(recorder, sighting);
}

static void take_sighting(struct sampler_client *client, struct sighting *sighting,
                          const uint8_t *rest)
{
    struct error reason;
    if (sighting->type == SIGHTING_FINISHED) {
        client->finished = true;
    } else if (sighting->type == SIGHTING_DENIED) {
        errno = sighting->cause;
        ptrace_explain_refusal(sighting->stack.pid, &reason);
        recorder_notice(client->sender->recorder, "some stacks are cut: %s", reason.text);
    } else {
        take_stack(client, sighting, rest);
    }
}

/* False if there was nothing to read. */
static bool read_sightings(struct sampler_client *client)
{
    struct buffer *input = &client->input;
    struct sighting sighting;
    size_t used = 0;
    ssize_t got =
        recv(client->process.socket, buffer_room(input, READ_BYTES), READ_BYTES, MSG_DONTWAIT);
    if (got == 0)
        client->finished = true;
    if (got <= 0)
        return false;
    for (input->size += (size_t)got; input->size - used >= sizeof sighting; used += sighting.size) {
        memcpy(&sighting, input->bytes + used, sizeof sighting);
        if (input->size - used < sighting.size)
            break;
        take_sighting(client, &sighting, input->bytes + used + sizeof sighting);
    }
    buffer_consume(input, used);
    return true;
}

void sampler_step(struct sampler_client *client)
{
    enum {
        READS_MOST = 64
    };
    if (!client->process.pid)
        return;
    send_orders(client);
    for (int reads = 0; reads < READS_MOST && read_sightings(client); reads++) {
    }
}

void sampler_stop(struct sampler_client *client)
{
    struct pollfd socket = {client->process.socket, POLLIN, 0};
    if (!client->process.pid)
        return;
    client->stopping = true;
    order(client, ORDER_END_FIRST_CHECKS, 0, 0);
    send_orders(client);
    shutdown(client->process.socket, SHUT_WR);
    while (!client->finished && poll(&socket, 1, FAREWELL_MS) > 0)
        read_sightings(client);
}

/* It outlives us only while a thread that it asked to stop has not been given a CPU. */
void sampler_close(struct sampler_client *client)
{
    const struct timespec pause = clock_timespec(100 * NS_PER_US);
    if (client->process.pid) {
        close(client->process.socket);
        for (uint64_t until_ns = clock_now_ns() + 20 * NS_PER_MS;
             !waitpid(client->process.pid, NULL, WNOHANG) && clock_now_ns() < until_ns;)
            nanosleep(&pause, NULL);
    }
    idmap_free(&client->told, NULL);
    buffer_free(&client->untold);
    buffer_free(&client->orders);
    buffer_free(&client->input);
}

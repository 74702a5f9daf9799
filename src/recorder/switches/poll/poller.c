#include "recorder/switches/poll/poller.h"

#include <string.h>

/* Each batch wakes the recorder and starts its packing afresh, so they are few; but the recorder
 * flushes five times a second, and a live view should not be much later than that. */
#define BATCH_NS (100 * NS_PER_MS)
/* Half a minute of polls on a busy board, for a recorder that real-time threads keep waiting. */
#define MOST_UNSENT_BYTES (512U * 1024)
/* A write of this much takes about 50 us on a slow board. */
#define MOST_WRITTEN_BYTES 4096
/* A program's end can take hundreds of threads with it. So many more polls may look for them. */
#define MOST_OVERTIME 64

void poller_send(struct poller *poller, const struct event *record)
{
    buffer_append(&poller->unsent, record, sizeof *record);
    if (record->size)
        buffer_append(&poller->unsent, record->data, record->size);
}

void poller_send_birth(struct poller *poller, const struct thread_files *thread, int32_t parent_tid,
                       uint64_t time_ns)
{
    struct event record = event_make(KIND_THREAD_START, time_ns, CPU_NONE, thread->tid);
    record.as.thread_start.pid = thread->pid;
    record.as.thread_start.parent_tid = parent_tid;
    poller_send(poller, &record);
}

void poller_send_description(struct poller *poller, int32_t tid, const struct proc_stat *stat,
                             uint64_t time_ns)
{
    struct event record = event_make(KIND_THREAD, time_ns, CPU_NONE, tid);
    record.as.thread.policy = stat->policy;
    record.as.thread.prio = stat->base_prio;
    event_set_text(&record, stat->name);
    poller_send(poller, &record);
}

void poller_report(struct poller *poller, const struct event *record)
{
    struct buffer *batch = &poller->batch;
    if (!poller->is_reporting)
        return;
    if (!batch->size) {
        poller->batch_ns = record->time_ns;
        poll_packer_reset(&poller->packer, poller->batch_ns);
    }
    uint8_t *room = buffer_room(batch, PACKED_RECORD_MOST);
    batch->size += (size_t)(poll_packer_put(&poller->packer, record, room) - room);
}

static void send_horizon(struct poller *poller)
{
    struct event record = event_make(KIND_HORIZON, poller->settled_ns, CPU_NONE, TID_UNKNOWN);
    poller_send(poller, &record);
}

static void send_batch(struct poller *poller)
{
    struct event record = event_make(KIND_PACKED_POLLS, poller->batch_ns, 0, poller->own_tid);
    event_set_data(&record, poller->batch.bytes, poller->batch.size);
    poller_send(poller, &record);
    send_horizon(poller);
    poller->batch.size = 0;
}

/* The pipe does not block, and what it has no room for waits for a later poll. */
static void write_some(struct poller *poller)
{
    struct buffer *unsent = &poller->unsent;
    size_t size = unsent->size - poller->written;
    ssize_t written = write(poller->pipe, unsent->bytes + poller->written,
                            size < MOST_WRITTEN_BYTES ? size : MOST_WRITTEN_BYTES);
    poller->is_hurried = true;
    poller->written += written > 0 ? (size_t)written : 0;
    if (poller->written == unsent->size)
        poller->written = unsent->size = 0;
}

/* Polls that could not be kept are not worth making, so it waits until the recorder has read all.
 */
static void wait_for_recorder(struct poller *poller)
{
    struct pollfd writable = {poller->pipe, POLLOUT, 0};
    while (poller->unsent.size && poll(&writable, 1, -1) > 0 && writable.revents == POLLOUT)
        write_some(poller);
}

static void send_gap(struct poller *poller)
{
    struct event record = event_make(KIND_LOSS, clock_now_ns(), CPU_NONE, TID_UNKNOWN);
    record.as.loss.gap_ns = record.time_ns - poller->now_ns;
    poller_send(poller, &record);
}

/* Returns whether there is more to write at the next poll. */
static bool deliver(struct poller *poller, bool is_writing)
{
    bool is_full = poller->unsent.size > MOST_UNSENT_BYTES;
    if (poller->batch.size &&
        (poller->now_ns >= poller->batch_ns + BATCH_NS || poller->is_last || is_full)) {
        send_batch(poller);
        is_writing = true;
    }
    /* Ending takes a process a millisecond or more, which is not for real-time priority. */
    if (poller->is_last)
        priority_give_back(&(struct former_priority){0});
    if (is_full || poller->is_last)
        wait_for_recorder(poller);
    else if (is_writing && (!poller->is_hurried || poller->number % 8 == 0))
        write_some(poller);
    if (is_full)
        send_gap(poller);
    return is_writing && poller->unsent.size;
}

void poller_run(struct poller *poller, const struct poll_method *method, const void *context)
{
    poller->own_tid = getpid();
    poller->now_ns = clock_now_ns();
    /* Growing would copy it, in the middle of a burst. Its pages cost nothing until they are used.
     */
    buffer_room(&poller->unsent, MOST_UNSENT_BYTES);
    void *self = method->prepare(poller, context);

    uint32_t rest_ns = poller->pace.shortest_period_ns;
    unsigned overtime = 0;
    for (bool is_writing = false; !poller->is_last;) {
        const struct timespec rest = clock_timespec(rest_ns);
        nanosleep(&rest, NULL);
        uint64_t woke_ns = clock_now_ns();
        int order = poller->recorder->exchange->order;
        poller->number++;
        poller->slept_ns = rest_ns;
        poller->is_reporting = order != POLLER_REHEARSE;
        poller->is_last = order == POLLER_STOP &&
                          (poller->settled_ns == poller->now_ns || ++overtime > MOST_OVERTIME);
        poller->begins_batch = !poller->batch.size;
        poller->is_busy = poller->is_hurried = false;
        method->glance(self, woke_ns);
        /* The first glance brings its pages in, which takes too long for real-time priority. */
        if (!poller->pace.period_ns) {
            priority_take(&poller->priority);
            send_horizon(poller);
        }
        is_writing = deliver(poller, is_writing || !poller->pace.period_ns);
        if (poller->first_due && poller->is_reporting && !is_writing)
            waits_report_due(poller);
        priority_judge(&poller->priority, poller->now_ns);
        rest_ns = pace_rest_ns(&poller->pace, poller->cost_ns, poller->is_busy);
        /* Each of a crowd must be read once anyway, so polling them sooner costs little more. */
        if (poller->is_swamped)
            rest_ns = pace_hurry(&poller->pace, poller->cost_ns, rest_ns);
        /* Fewer polls make fewer records for a link that is behind. */
        rest_ns *= order == POLLER_REPORT_LESS ? 4 : 1;
        if (method->needs_end_time || poller->abilities.coarse_accounting)
            poller->ended_ns = clock_now_ns();
    }
}

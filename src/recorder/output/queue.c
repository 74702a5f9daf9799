/* A pipe, socket or terminal may be slower than the board. What it has not taken yet waits in a
 * bounded queue, so the recorder is never held up. As that fills, stack samples are shed, and then
 * wakeups and interrupts. Only when it is full are whole chunks dropped, switches and all. Every
 * loss is in the trace. */
#include "recorder/recorder.h"

#include <stdlib.h>
#include <string.h>

#define RETRY_NS (20 * NS_PER_MS)

enum {
    RING_BYTES = 512 * 1024,
    SHED_SAMPLES_BYTES = 48 * 1024, /* more than a chunk, so that one in transit sheds nothing */
    SHED_DETAILS_BYTES = 128 * 1024,
    DETAILS = EVENTS_WAKEUPS | EVENTS_IRQS,
    SEQUENCE_PERIOD = 256, /* a chunk's number is one byte */
};

struct queue {
    struct output_filter *filter;
    bool has_stopped;
    size_t start, size;
    uint64_t seen_records, sent_ns, stepped_ns;
    struct {
        unsigned chunks;
        uint64_t records;
    } dropping, dropped; /* now; and earlier, but not yet reported */
    uint64_t gap_begin_ns, gap_end_ns;
    uint64_t shed_count, shed_begin_ns; /* wakeups and interrupts that are not yet reported */
    uint8_t *ring;
};

/* Gives the link what it has room for; once the recording has stopped, everything. */
static bool move_queue(struct queue *queue, struct error *error)
{
    const struct output *link = &queue->filter->next;
    while (queue->size) {
        const uint8_t *bytes = queue->ring + queue->start;
        size_t to_end = RING_BYTES - queue->start;
        size_t size = queue->size < to_end ? queue->size : to_end;
        ssize_t taken = !queue->has_stopped ? link->offer(link->self, bytes, size, error)
                        : link->write(link->self, bytes, size, error) ? (ssize_t)size
                                                                      : -1;
        if (taken <= 0)
            return taken == 0;
        queue->size -= (size_t)taken;
        /* Starting over keeps the far part of the ring out of memory. */
        queue->start = queue->size ? (queue->start + (size_t)taken) % RING_BYTES : 0;
    }
    return true;
}

static void enqueue(struct queue *queue, const uint8_t *bytes, size_t size)
{
    size_t end = (queue->start + queue->size) % RING_BYTES;
    size_t first = size < RING_BYTES - end ? size : RING_BYTES - end;
    memcpy(queue->ring + end, bytes, first);
    memcpy(queue->ring, bytes + first, size - first);
    queue->size += size;
}

/* Once dropping, it goes on until there is real room: few long gaps are worth more than many short
 * ones. The host sees a gap in the chunks' numbers, unless they have come full circle. */
static bool must_drop(const struct queue *queue, size_t size)
{
    if (!queue->dropping.chunks)
        return queue->size + size > RING_BYTES;
    return queue->size > RING_BYTES / 2 || queue->size + size > RING_BYTES ||
           queue->dropping.chunks % SEQUENCE_PERIOD == 0;
}

static void write_or_drop(struct queue *queue, const uint8_t *bytes, size_t size)
{
    struct recorder *recorder = queue->filter->recorder;
    uint64_t records = recorder->stream.records - queue->seen_records;
    queue->seen_records = recorder->stream.records;
    if (must_drop(queue, size)) {
        if (!queue->dropping.chunks++ && !queue->dropped.chunks)
            queue->gap_begin_ns = queue->sent_ns;
        queue->dropping.records += records;
        queue->gap_end_ns = recorder->now_ns;
        return;
    }
    queue->dropped.chunks += queue->dropping.chunks;
    queue->dropped.records += queue->dropping.records;
    queue->dropping.records = queue->dropping.chunks = 0;
    queue->sent_ns = recorder->now_ns;
    enqueue(queue, bytes, size);
}

/* Each class comes back only when the queue is well below the level that shed it. */
static void shed_to_fit(const struct queue *queue)
{
    static const struct {
        size_t bytes;
        unsigned classes;
    } levels[] = {
        {SHED_SAMPLES_BYTES, EVENTS_STACKS},
        {SHED_DETAILS_BYTES, DETAILS},
    };
    for (size_t i = 0; i < COUNT_OF(levels); i++) {
        if (queue->size > levels[i].bytes)
            queue->filter->shed |= levels[i].classes;
        else if (queue->size < levels[i].bytes / 4)
            queue->filter->shed &= ~levels[i].classes;
    }
    queue->filter->sees_records = queue->filter->shed & DETAILS;
}

static bool write_to_queue(void *self, const uint8_t *bytes, size_t size, struct error *error)
{
    struct queue *queue = self;
    struct output_filter *filter = queue->filter;
    if (!move_queue(queue, error))
        return false;
    if (queue->has_stopped)
        return filter->next.write(filter->next.self, bytes, size, error);
    write_or_drop(queue, bytes, size);
    bool moved = move_queue(queue, error);
    shed_to_fit(queue);
    filter->due_ns = queue->size ? filter->recorder->now_ns + RETRY_NS : NEVER_NS;
    return moved;
}

/* Samplers look at `shed` themselves, since they can save the work of taking the sample. */
static bool admit(void *self, const struct event *record)
{
    struct queue *queue = self;
    if (!(kind_class(record->kind) & DETAILS))
        return true;
    if (!queue->shed_count++)
        queue->shed_begin_ns = queue->stepped_ns;
    return false;
}

static void report_losses(struct queue *queue)
{
    struct recorder *recorder = queue->filter->recorder;
    const struct moment now = {recorder->now_ns, RAW_CLOCK_MONOTONIC};
    const struct moment gap_end = {queue->gap_end_ns, RAW_CLOCK_MONOTONIC};
    uint64_t dropped = queue->dropped.records + queue->dropping.records;
    uint64_t shed = queue->shed_count;
    queue->dropped.records = queue->dropping.records = queue->shed_count = 0;
    queue->dropped.chunks = 0;
    if (shed)
        recorder_emit_loss(recorder, CPU_NONE, DETAILS & recorder->claimed, shed, now,
                           now.time - queue->shed_begin_ns);
    if (dropped)
        recorder_emit_loss(recorder, CPU_NONE, EVENTS_ALL, dropped, gap_end,
                           gap_end.time - queue->gap_begin_ns);
    if (shed || dropped)
        recorder_notice(recorder,
                        "the link is too slow for all of the events; -e can ask for fewer");
}

static void step(void *self, uint64_t now_ns)
{
    struct queue *queue = self;
    struct error met_again_by_the_next_write;
    /* A report is made only when its own chunk is sure to find room. */
    if (!queue->dropping.chunks && queue->size < RING_BYTES / 4 * 3) {
        bool after_gap = queue->dropped.chunks;
        report_losses(queue);
        if (after_gap)
            recorder_snapshot(queue->filter->recorder,
                              now_ns); /* names and mappings went with it */
    }
    queue->stepped_ns = now_ns;
    move_queue(queue, &met_again_by_the_next_write);
    queue->filter->due_ns = queue->size ? now_ns + RETRY_NS : NEVER_NS;
}

/* The end of a recording is worth waiting for. */
static void stop(void *self)
{
    ((struct queue *)self)->has_stopped = true;
    report_losses(self);
}

static void *open_queue(struct output_filter *filter)
{
    if (!filter->next.offer)
        return NULL;
    struct queue *queue = memory_new(1, sizeof *queue);
    queue->filter = filter;
    queue->ring = memory_resize(NULL, RING_BYTES, 1);
    queue->stepped_ns = queue->sent_ns = filter->recorder->now_ns;
    return queue;
}

static void close_queue(void *self)
{
    free(((struct queue *)self)->ring);
    free(self);
}

const struct filter_type filter_queue = {
    .open = open_queue,
    .write = write_to_queue,
    .admit = admit,
    .step = step,
    .stop = stop,
    .close = close_queue,
};

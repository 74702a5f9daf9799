#include "trace/read_ahead.h"

#include "trace/reader.h"

#include <sched.h>

enum {
    STEP_EVENTS = 128, /* which stay in the first cache while they are decoded and checked */
    /* Handing a block over may wake a thread, which takes as long as a few hundred events. */
    BLOCK_EVENTS = 6144,
    BLOCKS = 4,
    WORTH_A_THREAD_EVENTS = 40000,
};

struct event_batch {
    struct event_run run;
    GStringChunk *data; /* copies, since the reader's own go with their chunk */
};

struct read_ahead {
    struct trace_reader reader;
    uint64_t to_ns;
    bool has_ended;
    uint64_t runs_given;
    struct event_run step;

    GThread *thread;
    GAsyncQueue *spent, *filled; /* of blocks */
    struct event_batch blocks[BLOCKS];
    struct event_batch *lent;
    gint is_abandoned;
};

/* Adds a step to `run`, and returns its size. */
static size_t read_step(struct read_ahead *ahead, struct event_run *run)
{
    struct trace_reader *reader = &ahead->reader;
    struct event *events = run->events + run->count;
    size_t count = ahead->has_ended ? 0 : trace_reader_fill(reader, events, STEP_EVENTS);
    ahead->has_ended = !count;
    for (size_t i = 0; i < count && (reader->replaying || reader->now_ns > ahead->to_ns); i++) {
        if (events[i].time_ns > ahead->to_ns) {
            ahead->has_ended = true;
            count = i;
        }
    }
    run->count += count;
    run->share_read = (double)reader->next_chunk / MAX(reader->trace->chunks->len, 1);
    return count;
}

static void fill(struct read_ahead *ahead, struct event_batch *block)
{
    struct event_run *run = &block->run;
    run->count = 0;
    g_string_chunk_clear(block->data);
    size_t data_bytes = 0;
    while (!ahead->has_ended && run->count + STEP_EVENTS <= BLOCK_EVENTS &&
           data_bytes < EVENT_DATA_MOST) {
        size_t count = read_step(ahead, run);
        for (struct event *event = run->events + run->count - count; count--; event++) {
            if (!event->size)
                continue;
            event->data = (const uint8_t *)g_string_chunk_insert_len(
                block->data, (const char *)event->data, event->size);
            data_bytes += event->size;
        }
    }
}

/* An empty block is the end. */
static gpointer fill_blocks(gpointer self)
{
    struct read_ahead *ahead = self;
    for (size_t count = 1; count;) {
        struct event_batch *block = g_async_queue_pop(ahead->spent);
        ahead->has_ended |= g_atomic_int_get(&ahead->is_abandoned) != 0;
        fill(ahead, block);
        count = block->run.count;
        g_async_queue_push(ahead->filled, block);
    }
    return NULL;
}

/* GLib counts all CPUs, even those that the process may not use. */
static bool has_another_cpu(void)
{
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) != 0 || CPU_COUNT(&allowed) > 1;
}

/* If no thread can be had, reading goes on without one. */
static void start_thread(struct read_ahead *ahead)
{
    ahead->spent = g_async_queue_new();
    ahead->filled = g_async_queue_new();
    for (struct event_batch *block = ahead->blocks; block < ahead->blocks + BLOCKS; block++) {
        block->run.events = g_new(struct event, BLOCK_EVENTS);
        block->data = g_string_chunk_new(4096);
        g_async_queue_push(ahead->spent, block);
    }
    ahead->thread = g_thread_try_new("stint-read", fill_blocks, ahead, NULL);
}

struct read_ahead *read_ahead_new(struct trace *trace, uint64_t from_ns, uint64_t to_ns)
{
    struct read_ahead *ahead = g_new0(struct read_ahead, 1);
    trace_reader_init(&ahead->reader, trace, from_ns);
    ahead->to_ns = to_ns;
    ahead->step.events = ahead->reader.batch;
    return ahead;
}

const struct event_run *read_ahead_next(struct read_ahead *ahead)
{
    G_STATIC_ASSERT(STEP_EVENTS <= COUNT_OF(ahead->reader.batch));
    if (ahead->runs_given++ == WORTH_A_THREAD_EVENTS / STEP_EVENTS && has_another_cpu())
        start_thread(ahead);
    if (!ahead->thread) {
        ahead->step.count = 0;
        return read_step(ahead, &ahead->step) ? &ahead->step : NULL;
    }
    if (ahead->lent)
        g_async_queue_push(ahead->spent, ahead->lent);
    ahead->lent = g_async_queue_pop(ahead->filled);
    return ahead->lent->run.count ? &ahead->lent->run : NULL;
}

void read_ahead_free(struct read_ahead *ahead)
{
    if (ahead->thread) {
        g_atomic_int_set(&ahead->is_abandoned, true);
        g_async_queue_push(ahead->spent, ahead->lent);
        g_thread_join(ahead->thread);
    }
    g_clear_pointer(&ahead->spent, g_async_queue_unref);
    g_clear_pointer(&ahead->filled, g_async_queue_unref);
    for (struct event_batch *block = ahead->blocks; block < ahead->blocks + BLOCKS; block++) {
        g_free(block->run.events);
        g_clear_pointer(&block->data, g_string_chunk_free);
    }
    trace_reader_free(&ahead->reader);
    g_free(ahead);
}

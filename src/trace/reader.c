#include "trace/reader.h"

static struct trace_chunk *chunk_at(const struct trace *trace, guint index)
{
    return &g_array_index(trace->chunks, struct trace_chunk, index);
}

void trace_reader_init(struct trace_reader *reader, struct trace *trace, uint64_t from_ns)
{
    *reader = (struct trace_reader){
        .trace = trace, .now_ns = trace->begin_ns, .stack_count = trace->catalog->stacks->len};
    /* A snapshot is a run of chunks, and holds the state at the end of the events before it. */
    for (guint i = 1; i < trace->chunks->len; i++) {
        const struct trace_chunk *events = chunk_at(trace, i - 1);
        if (events->type != CHUNK_EVENTS || chunk_at(trace, i)->type != CHUNK_SNAPSHOT)
            continue;
        if (events->last_ns >= from_ns)
            break;
        reader->next_chunk = i;
        reader->replaying = true;
    }
}

void trace_reader_free(struct trace_reader *reader)
{
    unpacked_free(&reader->current);
}

/* Moves on to the next chunk that can be read. */
static bool load_next(struct trace_reader *reader)
{
    struct trace *trace = reader->trace;
    if (reader->current.coded.records < reader->current.coded.records_end) {
        trace_mark_damaged(trace, chunk_at(trace, reader->next_chunk - 1));
        reader->gap = true;
    }
    reader->current.coded = (struct coded){0};
    while (reader->next_chunk < trace->chunks->len) {
        struct trace_chunk *chunk = chunk_at(trace, reader->next_chunk++);
        if (chunk->type == CHUNK_EVENTS)
            reader->replaying = false;
        else if (!reader->replaying)
            continue;
        reader->gap |= chunk->follows_gap;
        if (trace_unpack(trace, chunk, &reader->current)) {
            coder_reset(&reader->coder);
            return true;
        }
        trace_mark_damaged(trace, chunk);
        reader->gap = true;
    }
    return false;
}

static size_t report_gap(struct trace_reader *reader, struct event *loss)
{
    uint64_t end_ns = CLAMP(chunk_at(reader->trace, reader->next_chunk - 1)->first_ns,
                            reader->now_ns, reader->trace->end_ns);
    *loss = event_make(KIND_LOSS, end_ns, CPU_NONE, TID_UNKNOWN);
    loss->as.loss.classes = EVENTS_ALL;
    loss->as.loss.gap_ns = end_ns - reader->now_ns;
    reader->now_ns = end_ns;
    reader->gap = false;
    return 1;
}

/* A trace is not trusted: this is what lets analyses rely on order and on stack ids. */
static void check_batch(struct trace_reader *reader, struct event *events, size_t count)
{
    uint64_t now_ns = reader->now_ns;
    uint64_t end_ns = reader->trace->end_ns;
    uint64_t stacks = reader->stack_count;
    for (struct event *event = events; event < events + count; event++) {
        const struct kind_shape *shape = &kind_shapes[event->kind];
        event->time_ns = CLAMP(event->time_ns, now_ns, end_ns);
        if (!reader->replaying)
            now_ns = event->time_ns;
        for (unsigned left = shape->stacks | shape->places; left; left &= left - 1)
            if (event->as.field[__builtin_ctz(left)] >= stacks)
                event->as.field[__builtin_ctz(left)] = 0;
    }
    reader->now_ns = now_ns;
}

size_t trace_reader_fill(struct trace_reader *reader, struct event *events, size_t most)
{
    for (;;) {
        size_t count = coder_get(&reader->coder, &reader->current.coded, events, most);
        if (count) {
            check_batch(reader, events, count);
            return count;
        }
        if (!load_next(reader))
            return 0;
        if (reader->gap && !reader->replaying)
            return report_gap(reader, events);
    }
}

size_t trace_reader_next(struct trace_reader *reader)
{
    return trace_reader_fill(reader, reader->batch, COUNT_OF(reader->batch));
}

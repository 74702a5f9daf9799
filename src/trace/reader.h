/* Reads a trace's events in time order, from its start or from a snapshot. A trace can have several
 * readers at once. */
#ifndef STINT_TRACE_READER_H
#define STINT_TRACE_READER_H

#include "trace/trace.h"

struct trace_reader {
    struct trace *trace;
    guint next_chunk;
    bool replaying; /* the batch is from a snapshot: it restates the past, in no order */
    bool gap;       /* a damaged chunk was passed over */
    uint64_t now_ns;
    uint32_t stack_count; /* at the start; an analysis may add more meanwhile */
    struct coder coder;
    struct unpacked current;
    struct event batch[128];
};

/* Starts at the last snapshot before `from_ns`, or else at the first event. */
void trace_reader_init(struct trace_reader *reader, struct trace *trace, uint64_t from_ns);
void trace_reader_free(struct trace_reader *reader);

/* Fills `batch` and returns the number of events in it; 0 at the end. A damaged chunk reads as a
 * LOSS. Every stack in an event is one that the catalog has, or 0. */
size_t trace_reader_next(struct trace_reader *reader);

/* The same, into `events`. Their data lasts until the next call. */
size_t trace_reader_fill(struct trace_reader *reader, struct event *events, size_t most);

#endif

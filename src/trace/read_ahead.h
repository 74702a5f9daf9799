/* A reader that runs on another CPU, if the trace is long enough to pay for that. Unpacking and
 * decoding are about half the work of most commands. */
#ifndef STINT_TRACE_READ_AHEAD_H
#define STINT_TRACE_READ_AHEAD_H

#include "trace/trace.h"

struct event_run {
    struct event *events;
    size_t count;
    double share_read; /* of the file, from 0 to 1 */
};

/* Reads as trace/reader.h does, up to the last event at `to_ns`. Until it is freed, the trace's
 * count of damaged bytes is its own. */
struct read_ahead *read_ahead_new(struct trace *trace, uint64_t from_ns, uint64_t to_ns);
void read_ahead_free(struct read_ahead *ahead);

/* The next events, which last until the next call; NULL at the end. */
const struct event_run *read_ahead_next(struct read_ahead *ahead);

#endif

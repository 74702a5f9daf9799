/* Writes a resolved trace: its events, its catalog as that grows, and a snapshot now and then. */
#ifndef STINT_TRACE_WRITER_H
#define STINT_TRACE_WRITER_H

#include "base/error.h"
#include "format/plain_call.h"
#include "trace/catalog.h"

struct trace_writer;

/* Writes to `fd`, which stays the caller's, as does the catalog. `name` is for messages. Set the
 * facts "events" and "cpus" before the first event. */
struct trace_writer *trace_writer_new(int fd, const char *name, struct catalog *catalog);

/* Adds the next event. One that is earlier than the last gets the last one's time, and raw kinds
 * are left out. A failure to write shows at the next flush. */
void trace_writer_put(struct trace_writer *writer, const struct event *event);
/* The same for some hundred calls at most, in time order. */
void trace_writer_put_calls(struct trace_writer *writer, const struct plain_call *calls,
                            size_t count);

/* Writes out all that was put, so that it would survive a crash. */
bool trace_writer_flush(struct trace_writer *writer, struct error *error);

uint64_t trace_writer_bytes(const struct trace_writer *writer);

/* Flushes and frees. Unless `finished`, readers will say that the trace was cut. */
bool trace_writer_close(struct trace_writer *writer, bool finished, struct error *error);

#endif

/* Resolves a raw stream while it is being recorded.
 *
 * The resolver works behind a queue, so a pause to load debug data never keeps the recorder from
 * its buffers. Where it writes a file it is a process of its own, `trace-resolver`, so that a kill
 * of stint loses nothing that had arrived. */
#ifndef STINT_RESOLVE_CAPTURE_H
#define STINT_RESOLVE_CAPTURE_H

#include "resolve/resolver.h"

struct capture;

struct capture_status {
    struct resolver_counts counts;
    uint64_t bytes; /* in the file */
};

/* Stores the trace at `path` ("-": standard output), keeping any file there as PATH.old. The file
 * is created by the first write, so a recording that fails to start changes nothing. It forks, so
 * the caller must have no other thread yet; `notice` and `fetch` are still called in this process.
 * With `in_background`, the resolver does not hold standard error open. */
struct capture *capture_to_file(const char *path, const struct resolve_options *options,
                                bool in_background);

/* Passes the events to `sink` instead, on a thread of this process. */
struct capture *capture_to_sink(struct catalog *catalog, struct event_sink sink,
                                const struct resolve_options *options);

/* Queues raw bytes, and waits only if the queue is full. False once the file cannot be written. */
bool capture_write(struct capture *capture, const uint8_t *bytes, size_t size, struct error *error);

struct capture_status capture_status(struct capture *capture);

/* Resolves what is queued, closes the file and frees. With `finished`, a stream that has no END of
 * its own, such as a probe's, does not count as cut. `status` may be NULL. */
bool capture_close(struct capture *capture, bool finished, struct capture_status *status,
                   struct error *error);

#endif

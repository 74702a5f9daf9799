/* Resolves a raw stream while it is being recorded.
 *
 * The work is done by a thread of its own behind a queue, so a pause to load debug data never keeps
 * the recorder from its buffers. If it falls so far behind that the queue goes on to disk, an heir
 * takes over, so that a kill of the recorder loses nothing that had been queued. */
#ifndef STINT_RESOLVE_CAPTURE_H
#define STINT_RESOLVE_CAPTURE_H

#include "resolve/resolver.h"

struct capture;

struct capture_status {
    struct resolver_counts counts;
    uint64_t bytes; /* in the file */
};

/* Stores the trace at `path` ("-": standard output), keeping any file there as PATH.old. The file
 * is created by the first write, so a recording that fails to start changes nothing. */
struct capture *capture_to_file(const char *path, const struct resolve_options *options);

/* Passes the events to `sink` instead, which is called on the capture's thread with its lock held.
 */
struct capture *capture_to_sink(struct catalog *catalog, struct event_sink sink,
                                const struct resolve_options *options);
/* Keeps the capture's thread away from the sink and the catalog. */
void capture_lock(struct capture *capture);
void capture_unlock(struct capture *capture);

/* Queues raw bytes, and waits only if the queue is full. False once the file cannot be written. */
bool capture_write(struct capture *capture, const uint8_t *bytes, size_t size, struct error *error);

struct capture_status capture_status(struct capture *capture);

/* Resolves what is queued, closes the file and frees. With `finished`, a stream that has no END of
 * its own, such as a probe's, does not count as cut. `status` may be NULL. */
bool capture_close(struct capture *capture, bool finished, struct capture_status *status,
                   struct error *error);

#endif

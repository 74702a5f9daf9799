/* The agent's output: a file, or standard output for "-".
 *
 * A pipe, socket or terminal may be slower than the board. What it has not taken yet waits in a
 * bounded queue, so the recorder is never held up. As that fills, stack samples are shed, and then
 * wakeups and interrupts. Only when it is full are whole chunks dropped, switches and
 * all. Every loss is in the trace. */
#ifndef STINT_RECORDER_OUTPUT_OUTBOX_H
#define STINT_RECORDER_OUTPUT_OUTBOX_H

#include "recorder/output/stream.h"

/* If set, "-" means this descriptor, and a command keeps the standard output. */
#define OUTBOX_FD_VARIABLE "STINT_TRACE_FD"

struct recorder;

struct outbox {
    const char *path;
    int fd;

    bool queues;
    int original_flags;
    struct recorder *recorder; /* while it records */
    uint8_t *ring;
    size_t start, size;
    uint64_t moved_ns; /* when the queue was last empty, or shrank */
    uint64_t seen_records, sent_ns, stepped_ns;
    struct {
        unsigned chunks;
        uint64_t records;
    } dropping, dropped; /* now; and earlier, but not yet reported */
    uint64_t gap_begin_ns, gap_end_ns;
    uint64_t shed_count, shed_begin_ns; /* wakeups and interrupts that are not yet reported */
};

/* A file is created by the first write, so a recording that fails to start changes nothing. */
struct output outbox_open(struct outbox *outbox, const char *path);
bool outbox_close(struct outbox *outbox, struct error *error);

/* While `recorder->shed` is set: whether to leave this record out, counting it as lost. Samplers
 * look at `shed` themselves, since they can save the work of taking the sample. */
bool outbox_sheds(const struct event *record);

#endif

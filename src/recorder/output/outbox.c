/* The outbox is also a source, because it has its queue to move and its losses to report. */
#include "recorder/output/outbox.h"

#include "base/file.h"
#include "recorder/recorder.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define RETRY_NS (20 * NS_PER_MS)
#define STUCK_S 60

enum {
    RING_BYTES = 512 * 1024,
    SHED_SAMPLES_BYTES = 48 * 1024,
    SHED_DETAILS_BYTES = 128 * 1024,
    DETAILS = EVENTS_WAKEUPS | EVENTS_IRQS,
    SEQUENCE_PERIOD = 256,
};

static struct outbox *queueing_outbox;

static bool move_queue(struct outbox *outbox, struct error *error)
{
    while (outbox->size) {
        size_t to_end = RING_BYTES - outbox->start;
        ssize_t size = write(outbox->fd, outbox->ring + outbox->start,
                             outbox->size < to_end ? outbox->size : to_end);
        if (size < 0 && errno != EAGAIN && errno != EINTR)
            return error_set_errno(error, "cannot write the trace");
        if (size <= 0)
            return clock_now_ns() - outbox->moved_ns < STUCK_S * NS_PER_S ||
                   error_set(error, "the link has taken nothing for %d s", STUCK_S);
        outbox->size -= (size_t)size;
        /* Starting over keeps the far part of the ring out of memory. */
        outbox->start = outbox->size ? (outbox->start + (size_t)size) % RING_BYTES : 0;
        outbox->moved_ns = clock_now_ns();
    }
    return true;
}

static void enqueue(struct outbox *outbox, const uint8_t *bytes, size_t size)
{
    size_t end = (outbox->start + outbox->size) % RING_BYTES;
    size_t first = size < RING_BYTES - end ? size : RING_BYTES - end;
    if (!outbox->size)
        outbox->moved_ns = clock_now_ns();
    memcpy(outbox->ring + end, bytes, first);
    memcpy(outbox->ring, bytes + first, size - first);
    outbox->size += size;
}

static bool write_and_wait(struct outbox *outbox, const uint8_t *bytes, size_t size,
                           struct error *error)
{
    for (;;) {
        struct pollfd writable = {outbox->fd, POLLOUT, 0};
        size_t part = size < RING_BYTES - outbox->size ? size : RING_BYTES - outbox->size;
        enqueue(outbox, bytes, part);
        bytes += part;
        size -= part;
        if (!move_queue(outbox, error))
            return false;
        if (!size && !outbox->size)
            return true;
        poll(&writable, 1, 1000);
    }
}

/* Once dropping, it goes on until there is real room: few long gaps are worth more than many short
 * ones. The host sees a gap in the chunks' numbers, unless they have come full circle. */
static bool must_drop(const struct outbox *outbox, size_t size)
{
    if (!outbox->dropping.chunks)
        return outbox->size + size > RING_BYTES;
    return outbox->size > RING_BYTES / 2 || outbox->size + size > RING_BYTES ||
           outbox->dropping.chunks % SEQUENCE_PERIOD == 0;
}

static void write_or_drop(struct outbox *outbox, const uint8_t *bytes, size_t size)
{
    struct recorder *recorder = outbox->recorder;
    uint64_t records = recorder->stream.records - outbox->seen_records;
    outbox->seen_records = recorder->stream.records;
    if (must_drop(outbox, size)) {
        if (!outbox->dropping.chunks++ && !outbox->dropped.chunks)
            outbox->gap_begin_ns = outbox->sent_ns;
        outbox->dropping.records += records;
        outbox->gap_end_ns = recorder->now_ns;
        return;
    }
    outbox->dropped.chunks += outbox->dropping.chunks;
    outbox->dropped.records += outbox->dropping.records;
    outbox->dropping.records = outbox->dropping.chunks = 0;
    outbox->sent_ns = recorder->now_ns;
    enqueue(outbox, bytes, size);
}

/* Each class comes back only when the queue is well below the level that shed it. */
static void shed_to_fit(const struct outbox *outbox)
{
    static const struct {
        size_t bytes;
        unsigned classes;
    } levels[] = {
        {SHED_SAMPLES_BYTES, EVENTS_STACKS},
        {SHED_DETAILS_BYTES, DETAILS},
    };
    for (size_t i = 0; i < COUNT_OF(levels); i++) {
        if (outbox->size > levels[i].bytes)
            outbox->recorder->shed |= levels[i].classes;
        else if (outbox->size < levels[i].bytes / 4)
            outbox->recorder->shed &= ~levels[i].classes;
    }
}

static bool write_out(void *self, const uint8_t *bytes, size_t size, struct error *error)
{
    struct outbox *outbox = self;
    if (outbox->fd < 0)
        outbox->fd = file_create_trace(outbox->path, error);
    if (!outbox->queues)
        return outbox->fd >= 0 && (file_write_all(outbox->fd, bytes, size) ||
                                   error_set_errno(error, "cannot write %s", outbox->path));
    /* The end of a recording, and what a flight recorder has saved up, are worth waiting for. */
    if (!outbox->recorder || outbox->recorder->stream.output.self != outbox)
        return write_and_wait(outbox, bytes, size, error);
    if (!move_queue(outbox, error))
        return false;
    write_or_drop(outbox, bytes, size);
    bool moved = move_queue(outbox, error);
    shed_to_fit(outbox);
    return moved;
}

static int take_standard_output(void)
{
    const char *given = getenv(OUTBOX_FD_VARIABLE);
    if (!given)
        return file_take_stdout();
    int fd = (int)strtol(given, NULL, 10);
    fcntl(fd, F_SETFD, FD_CLOEXEC);
    unsetenv(OUTBOX_FD_VARIABLE);
    return fd;
}

struct output outbox_open(struct outbox *outbox, const char *path)
{
    struct stat status;
    memset(outbox, 0, sizeof *outbox);
    outbox->path = path;
    outbox->fd = strcmp(path, "-") == 0 ? take_standard_output() : -1;
    outbox->queues = outbox->fd >= 0 && fstat(outbox->fd, &status) == 0 && !S_ISREG(status.st_mode);
    if (outbox->queues) {
        outbox->ring = memory_resize(NULL, RING_BYTES, 1);
        outbox->original_flags = fcntl(outbox->fd, F_GETFL);
        fcntl(outbox->fd, F_SETFL, outbox->original_flags | O_NONBLOCK);
        queueing_outbox = outbox;
    }
    return (struct output){outbox, write_out};
}

bool outbox_close(struct outbox *outbox, struct error *error)
{
    if (outbox->queues) {
        fcntl(outbox->fd, F_SETFL, outbox->original_flags);
        free(outbox->ring);
        queueing_outbox = NULL;
    }
    return outbox->fd < 0 || close(outbox->fd) == 0 ||
           error_set_errno(error, "cannot write %s", outbox->path);
}

bool outbox_sheds(const struct event *record)
{
    struct outbox *outbox = queueing_outbox;
    if (!outbox->recorder || !(outbox->recorder->shed & DETAILS) ||
        (record->kind != KIND_WAKEUP && record->kind != KIND_IRQ_ENTER &&
         record->kind != KIND_IRQ_EXIT))
        return false;
    if (!outbox->shed_count++)
        outbox->shed_begin_ns = outbox->stepped_ns;
    return true;
}

static bool wanted(const struct recorder *recorder)
{
    (void)recorder;
    return queueing_outbox != NULL;
}

static void *open_source(struct recorder *recorder, struct error *error)
{
    (void)error;
    queueing_outbox->recorder = recorder;
    return queueing_outbox;
}

static void close_source(void *self)
{
    ((struct outbox *)self)->recorder = NULL;
}

static void report_losses(struct outbox *outbox, struct recorder *recorder)
{
    const struct moment now = {recorder->now_ns, RAW_CLOCK_MONOTONIC};
    const struct moment gap_end = {outbox->gap_end_ns, RAW_CLOCK_MONOTONIC};
    uint64_t dropped = outbox->dropped.records + outbox->dropping.records;
    uint64_t shed = outbox->shed_count;
    outbox->dropped.records = outbox->dropping.records = outbox->shed_count = 0;
    outbox->dropped.chunks = 0;
    if (shed)
        recorder_emit_loss(recorder, CPU_NONE, DETAILS & recorder->claimed, shed, now,
                           now.time - outbox->shed_begin_ns);
    if (dropped)
        recorder_emit_loss(recorder, CPU_NONE, EVENTS_ALL, dropped, gap_end,
                           gap_end.time - outbox->gap_begin_ns);
    if (shed || dropped)
        recorder_notice(recorder,
                        "the link is too slow for all of the events; -e can ask for fewer");
}

static void start(void *self)
{
    struct outbox *outbox = self;
    outbox->stepped_ns = outbox->sent_ns = outbox->recorder->now_ns;
}

static uint64_t step(void *self, uint64_t now_ns)
{
    struct outbox *outbox = self;
    struct raw_stream *stream = &outbox->recorder->stream;
    /* A report is made only when its own chunk is sure to find room. */
    if (!outbox->dropping.chunks && outbox->size < RING_BYTES / 4 * 3) {
        bool after_gap = outbox->dropped.chunks;
        report_losses(outbox, outbox->recorder);
        if (after_gap)
            recorder_snapshot(outbox->recorder, now_ns); /* names and mappings went with it */
    }
    outbox->stepped_ns = now_ns;
    if (!stream->failed)
        stream->failed = !move_queue(outbox, &stream->failure);
    return outbox->size ? now_ns + RETRY_NS : NEVER_NS;
}

static void observe(void *self, const struct event *record)
{
    struct outbox *outbox = self;
    struct recorder *recorder = outbox->recorder;
    if (record->kind == KIND_END) {
        outbox->recorder = NULL;
        report_losses(outbox, recorder);
    }
}

const struct source source_outbox = {
    .name = "outbox",
    .rank = SOURCE_RANK_OTHER,
    .wanted = wanted,
    .open = open_source,
    .close = close_source,
    .start = start,
    .step = step,
    .observe = observe,
};

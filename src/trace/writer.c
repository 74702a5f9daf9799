#include "trace/writer.h"

#include "base/file.h"
#include "trace/kept.h"
#include "trace/pack.h"
#include "trace/state.h"

#include <errno.h>

enum {
    EVENTS_BETWEEN_SNAPSHOTS = 100000,
    /* Where there is much to repeat, snapshots are spaced to stay a small part of the trace. */
    EVENTS_FOR_EACH_REPEATED = 50,
};

struct trace_writer {
    int fd;
    int failure; /* the errno of the first failed write */
    char *name;
    uint64_t bytes;
    uint8_t sequence;
    ZSTD_CCtx *zstd;
    struct buffer frame;
    struct packer events;
    struct packer side; /* the catalog or snapshot being written */
    enum chunk_type side_type;
    struct catalog_mark stored;
    struct state state;
    struct kept kept;
    uint64_t since_snapshot;
};

static void write_bytes(struct trace_writer *writer, const void *bytes, size_t size)
{
    if (!writer->failure && !file_write_all(writer->fd, bytes, size))
        writer->failure = errno;
    writer->bytes += size;
}

static void write_packed(struct trace_writer *writer, struct packer *packer, enum chunk_type type)
{
    if (!packer->records.size)
        return;
    packer_seal(packer, writer->zstd, type, writer->sequence++, &writer->frame);
    write_bytes(writer, writer->frame.bytes, writer->frame.size);
}

static void put_side(void *context, const struct event *record)
{
    struct trace_writer *writer = context;
    packer_put(&writer->side, record);
    if (writer->side.records.size >= PACK_RECORDS_FULL)
        write_packed(writer, &writer->side, writer->side_type);
}

/* Definitions go first, so that a cut never leaves events without them. */
static void write_events(struct trace_writer *writer)
{
    writer->side_type = CHUNK_CATALOG;
    catalog_store(writer->state.catalog, &writer->stored, put_side, writer);
    write_packed(writer, &writer->side, CHUNK_CATALOG);
    write_packed(writer, &writer->events, CHUNK_EVENTS);
}

static void write_snapshot_if_due(struct trace_writer *writer)
{
    uint64_t repeated = writer->kept.count + writer->state.catalog->threads->len;
    if (writer->since_snapshot < EVENTS_BETWEEN_SNAPSHOTS + repeated * EVENTS_FOR_EACH_REPEATED)
        return;
    writer->since_snapshot = 0;
    writer->side_type = CHUNK_SNAPSHOT;
    state_snapshot(&writer->state, put_side, writer);
    kept_snapshot(&writer->kept, put_side, writer);
    write_packed(writer, &writer->side, CHUNK_SNAPSHOT);
}

struct trace_writer *trace_writer_new(int fd, const char *name, struct catalog *catalog)
{
    static const uint8_t preamble[] = PREAMBLE(FORM_RESOLVED);
    struct trace_writer *writer = g_new0(struct trace_writer, 1);
    writer->fd = fd;
    writer->name = g_strdup(name);
    writer->zstd = ZSTD_createCCtx();
    state_init(&writer->state, catalog, NULL);
    write_bytes(writer, preamble, sizeof preamble);
    return writer;
}

static void count_put(struct trace_writer *writer, size_t count)
{
    writer->since_snapshot += count;
    if (writer->events.records.size >= PACK_RECORDS_FULL) {
        write_events(writer);
        write_snapshot_if_due(writer);
    }
}

void trace_writer_put(struct trace_writer *writer, const struct event *event)
{
    struct event delayed;
    if (kind_shapes[event->kind].keep == KEEP_RAW)
        return;
    if (event->time_ns < writer->state.now_ns) {
        delayed = *event;
        delayed.time_ns = writer->state.now_ns;
        event = &delayed;
    }
    kept_apply(&writer->kept, event, state_apply(&writer->state, event));
    packer_put(&writer->events, event);
    count_put(writer, 1);
}

void trace_writer_put_calls(struct trace_writer *writer, const struct plain_call *calls,
                            size_t count)
{
    for (; count && calls->time_ns < writer->state.now_ns; calls++, count--) {
        const struct event late = plain_call_event(calls);
        trace_writer_put(writer, &late);
    }
    if (!count)
        return;
    for (size_t first = 0, end; first < count; first = end) {
        for (end = first + 1; end < count && calls[end].tid == calls[first].tid;)
            end++;
        /* A call does nothing to the state but move its time, and make its thread known. */
        const struct event last = plain_call_event(&calls[end - 1]);
        kept_take_calls(&writer->kept, calls + first, end - first,
                        state_apply(&writer->state, &last));
    }
    packer_put_calls(&writer->events, calls, count);
    count_put(writer, count);
}

static bool has_not_failed(const struct trace_writer *writer, struct error *error)
{
    errno = writer->failure;
    return !writer->failure || error_set_errno(error, "cannot write %s", writer->name);
}

bool trace_writer_flush(struct trace_writer *writer, struct error *error)
{
    write_events(writer);
    write_snapshot_if_due(writer);
    return has_not_failed(writer, error);
}

uint64_t trace_writer_bytes(const struct trace_writer *writer)
{
    return writer->bytes;
}

bool trace_writer_close(struct trace_writer *writer, bool finished, struct error *error)
{
    uint8_t end[CHUNK_OVERHEAD];
    write_events(writer);
    if (finished)
        write_bytes(writer, end, chunk_seal(end, CHUNK_END, writer->sequence, 0));
    bool written = has_not_failed(writer, error);
    ZSTD_freeCCtx(writer->zstd);
    buffer_free(&writer->frame);
    packer_free(&writer->events);
    packer_free(&writer->side);
    state_free(&writer->state);
    kept_free(&writer->kept);
    g_free(writer->name);
    g_free(writer);
    return written;
}

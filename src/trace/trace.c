#include "trace/trace.h"

#include "trace/namesakes.h"
#include "trace/pack.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

int trace_check_preamble(const uint8_t *bytes, size_t size, struct error *error)
{
    if (size == 0)
        return error_set(error, "the file is empty");
    if (memcmp(bytes, PREAMBLE_MAGIC, MIN(size, PREAMBLE_MAGIC_SIZE)) != 0)
        return error_set(error, "not a stint trace; `stint import` reads ftrace and perf text, and "
                                "`stint record --probe` what a probe sent");
    if (size < PREAMBLE_SIZE)
        return error_set(error, "the trace was cut before its first event");
    int form = bytes[PREAMBLE_MAGIC_SIZE];
    int version = bytes[PREAMBLE_MAGIC_SIZE + 1];
    if (version > FORMAT_VERSION)
        return error_set(error,
                         "a newer stint wrote this trace (format %d; this one reads up to %d)",
                         version, FORMAT_VERSION);
    if (version == 0 || (form != FORM_RAW && form != FORM_RESOLVED))
        return error_set(error, "the start of the trace is damaged");
    return form;
}

/* Returns how many bytes there were, which `frame` then has. */
static size_t read_at(const struct trace *trace, struct buffer *frame, uint64_t offset, size_t size)
{
    frame->size = 0;
    ssize_t length = pread(trace->fd, buffer_room(frame, size), size, (off_t)offset);
    return frame->size = length > 0 ? (size_t)length : 0;
}

void trace_mark_damaged(struct trace *trace, struct trace_chunk *chunk)
{
    if (!chunk->damaged)
        trace->damaged_bytes += chunk->size + CHUNK_OVERHEAD;
    chunk->damaged = true;
}

bool trace_unpack(const struct trace *trace, const struct trace_chunk *entry, struct unpacked *into)
{
    size_t size = entry->size + CHUNK_OVERHEAD;
    struct chunk chunk;
    into->coded = (struct coded){0};
    if (!into->zstd)
        into->zstd = ZSTD_createDCtx();
    return read_at(trace, &into->frame, entry->offset, size) == size &&
           chunk_read_header(into->frame.bytes, &chunk) && chunk.size == entry->size &&
           chunk_is_intact(&chunk) && pack_open(&chunk, into->zstd, &into->space, &into->coded);
}

void unpacked_free(struct unpacked *unpacked)
{
    buffer_free(&unpacked->frame);
    buffer_free(&unpacked->space);
    g_clear_pointer(&unpacked->zstd, ZSTD_freeDCtx);
}

static bool load_chunk(struct trace *trace, struct trace_chunk *entry, struct unpacked *space)
{
    bool intact = trace_unpack(trace, entry, space);
    if (!intact)
        trace_mark_damaged(trace, entry);
    return intact;
}

static void load_catalog(struct trace *trace, struct trace_chunk *entry, struct unpacked *space)
{
    struct coder coder;
    struct event records[64];
    if (!load_chunk(trace, entry, space))
        return;
    trace->catalog_record_bytes += space->space.size;
    coder_reset(&coder);
    for (size_t count; (count = coder_get(&coder, &space->coded, records, COUNT_OF(records)));)
        for (size_t i = 0; i < count; i++)
            catalog_load(trace->catalog, &records[i]);
}

static bool catalog_fits(const struct trace *trace)
{
    return trace->catalog_record_bytes + catalog_item_bytes(trace->catalog) <=
           CATALOG_MOST_MB * UINT64_C(1000000) + CATALOG_MOST_TIMES_FILE * trace->file_bytes;
}

/* The offset of the first intact chunk at or after `offset`, or the end of the file. */
static uint64_t find_chunk(struct trace *trace, uint64_t offset)
{
    for (size_t window = 4096;;) {
        struct chunk chunk;
        size_t skipped;
        bool last = read_at(trace, &trace->frame, offset, window) < window;
        if (chunk_find(trace->frame.bytes, trace->frame.size, last, &chunk, &skipped))
            return offset + skipped;
        if (last)
            return trace->file_bytes;
        offset += skipped;
        if (window <= CHUNK_PAYLOAD_MOST)
            window *= 2;
    }
}

/* Fills `entry` from the header at its offset. False if there is none, or its chunk is cut. */
static bool read_entry(struct trace *trace, struct trace_chunk *entry)
{
    struct chunk chunk;
    size_t length =
        read_at(trace, &trace->frame, entry->offset, CHUNK_HEADER_SIZE + PACK_RANGE_MOST);
    if (length < CHUNK_OVERHEAD || !chunk_read_header(trace->frame.bytes, &chunk) ||
        entry->offset + chunk.size + CHUNK_OVERHEAD > trace->file_bytes)
        return false;
    entry->size = (uint32_t)chunk.size;
    entry->type = chunk.type;
    pack_read_range(chunk.payload, length - CHUNK_HEADER_SIZE, &entry->first_ns, &entry->last_ns);
    return true;
}

/* A cut leaves the start of a chunk, or after a power failure a block of zeros. */
static bool looks_torn(const struct buffer *start)
{
    struct chunk chunk;
    return start->size < CHUNK_HEADER_SIZE || chunk_read_header(start->bytes, &chunk) ||
           (!start->bytes[0] && !start->bytes[1]);
}

/* Hops from header to header; only the catalog is read whole. */
static void index_chunks(struct trace *trace, struct unpacked *space)
{
    bool gap = false;
    trace->cut = true;
    for (uint64_t offset = PREAMBLE_SIZE; offset < trace->file_bytes && catalog_fits(trace);) {
        struct trace_chunk entry = {.offset = offset, .follows_gap = gap};
        if (!read_entry(trace, &entry)) {
            bool torn = looks_torn(&trace->frame);
            offset = find_chunk(trace, offset + 1);
            if (offset < trace->file_bytes || !torn)
                trace->damaged_bytes += offset - entry.offset;
            gap = true;
            continue;
        }
        offset += entry.size + CHUNK_OVERHEAD;
        if (entry.type == CHUNK_CATALOG)
            load_catalog(trace, &entry, space);
        else if (entry.type == CHUNK_EVENTS || entry.type == CHUNK_SNAPSHOT)
            g_array_append_val(trace->chunks, entry);
        else if (entry.type == CHUNK_END)
            trace->cut = false;
        gap = gap && entry.type != CHUNK_EVENTS;
    }
}

/* The first or last chunk of events that is intact, and so has times to be trusted. */
static const struct trace_chunk *outer_chunk(struct trace *trace, bool last, struct unpacked *space)
{
    for (guint i = 0; i < trace->chunks->len; i++) {
        struct trace_chunk *entry = &g_array_index(trace->chunks, struct trace_chunk,
                                                   last ? trace->chunks->len - 1 - i : i);
        if (entry->type == CHUNK_EVENTS && load_chunk(trace, entry, space))
            return entry;
    }
    return NULL;
}

static bool check_limits(const struct trace *trace, struct error *error)
{
    if (!catalog_fits(trace))
        return error_set(error,
                         "its names, stacks and threads are past the limit of %d MB plus %d times "
                         "the file's size",
                         CATALOG_MOST_MB, CATALOG_MOST_TIMES_FILE);
    return catalog_deepest_stack(trace->catalog) <= STACK_DEPTH_MOST ||
           error_set(error, "it has a stack that is past the limit of %d frames", STACK_DEPTH_MOST);
}

static bool find_range(struct trace *trace, struct unpacked *space, struct error *error)
{
    const struct trace_chunk *first = outer_chunk(trace, false, space);
    const struct trace_chunk *last = outer_chunk(trace, true, space);
    if (first && last) {
        trace->begin_ns = first->first_ns;
        trace->end_ns = MAX(last->last_ns, first->first_ns);
    } else if (trace->damaged_bytes || catalog_fact_number(trace->catalog, "skipped_bytes")) {
        return error_set(error, "the trace is damaged: none of its events are left");
    }
    return true;
}

struct trace *trace_open_fd(int fd, struct error *error)
{
    struct trace *trace = g_new0(struct trace, 1);
    struct unpacked space = {0};
    struct stat status;
    trace->fd = fd;
    trace->file_bytes = fstat(fd, &status) == 0 ? (uint64_t)status.st_size : 0;
    trace->catalog = catalog_new();
    trace->chunks = g_array_new(false, false, sizeof(struct trace_chunk));
    index_chunks(trace, &space);
    trace->catalog->has_all_threads = true;
    if (!check_limits(trace, error) || !find_range(trace, &space, error))
        trace_close(g_steal_pointer(&trace));
    else
        namesakes_tell_apart(trace->catalog, NULL);
    unpacked_free(&space);
    return trace;
}

void trace_close(struct trace *trace)
{
    if (!trace)
        return;
    close(trace->fd);
    catalog_free(trace->catalog);
    g_array_unref(trace->chunks);
    buffer_free(&trace->frame);
    g_free(trace);
}

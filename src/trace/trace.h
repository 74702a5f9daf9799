/* An open, resolved trace: its catalog and an index of its chunks. Events come from a reader. */
#ifndef STINT_TRACE_TRACE_H
#define STINT_TRACE_TRACE_H

#include "base/error.h"
#include "base/memory.h"
#include "format/chunk.h"
#include "format/coder.h"
#include "trace/catalog.h"

#include <zstd.h>

/* A small file can unpack to any size. No recording comes near these; docs/commands.md states them.
 */
#define CATALOG_MOST_MB 128
#define CATALOG_MOST_TIMES_FILE 100 /* on top of that */
#define STACK_DEPTH_MOST 65536

struct trace_chunk {
    uint64_t offset;
    uint32_t size; /* of the payload */
    uint8_t type;
    bool follows_gap; /* bytes before it were damaged */
    bool damaged;
    uint64_t first_ns, last_ns;
};

struct trace {
    struct catalog *catalog;
    uint64_t begin_ns, end_ns;
    bool cut;               /* the recording was not finished */
    uint64_t damaged_bytes; /* found so far; reading events may find more */
    uint64_t file_bytes;
    uint64_t catalog_record_bytes; /* unpacked */

    int fd;
    GArray *chunks;      /* struct trace_chunk: the events and snapshots, in order */
    struct buffer frame; /* for finding chunks */
};

/* Checks the first `size` bytes of a file. Returns FORM_RAW or FORM_RESOLVED, or 0 with the reason:
 * empty, foreign or too new. */
int trace_check_preamble(const uint8_t *bytes, size_t size, struct error *error);

/* Opens the resolved trace in a seekable file, which it then owns. To open a path, which may hold
 * raw records, see resolve/open.h. It fails if the trace has no events left, or is past a limit. */
struct trace *trace_open_fd(int fd, struct error *error);
void trace_close(struct trace *trace);

/* A chunk in memory. Zeroed, it is empty, and it can be used again and again. */
struct unpacked {
    struct coded coded;
    struct buffer frame, space;
    ZSTD_DCtx *zstd;
};

/* False if the chunk is damaged. It changes nothing of the trace, so any thread may call it. */
bool trace_unpack(const struct trace *trace, const struct trace_chunk *chunk,
                  struct unpacked *into);
void unpacked_free(struct unpacked *unpacked);

void trace_mark_damaged(struct trace *trace, struct trace_chunk *chunk);

#endif

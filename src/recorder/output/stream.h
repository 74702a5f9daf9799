/* Encodes raw records into chunks and hands those to an output. */
#ifndef STINT_RECORDER_OUTPUT_STREAM_H
#define STINT_RECORDER_OUTPUT_STREAM_H

#include "base/error.h"
#include "base/memory.h"
#include "format/repeats.h"

#include <sys/types.h>

/* Where a raw stream goes. The first write is the preamble, and each later one a whole chunk. */
struct output {
    void *self;
    bool (*write)(void *self, const uint8_t *bytes, size_t size, struct error *error);
    /* Only where the reader may be slower than the recorder: takes what it can without waiting, and
     * returns how much, or -1. */
    ssize_t (*offer)(void *self, const uint8_t *bytes, size_t size, struct error *error);
};

struct raw_stream {
    struct output output;
    size_t chunk_bytes; /* a chunk is sent once it is this large */
    uint64_t records, bytes;
    bool failed; /* nothing more is written after a failure */
    struct error failure;

    struct repeat_coder coder;
    struct buffer frame;
    uint8_t sequence;
};

void raw_stream_init(struct raw_stream *stream, struct output output);
void raw_stream_put(struct raw_stream *stream, const struct event *record);
/* Sends what has been put. The first call sends the preamble even if there is nothing else. */
void raw_stream_flush(struct raw_stream *stream);
void raw_stream_free(struct raw_stream *stream);

#endif

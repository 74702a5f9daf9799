#include "recorder/output/stream.h"

#include "format/chunk.h"

#include <string.h>

static void begin_chunk(struct raw_stream *stream)
{
    repeat_coder_reset(&stream->coder);
    stream->frame.size = 0;
    buffer_room(&stream->frame, CHUNK_HEADER_SIZE);
    stream->frame.size = CHUNK_HEADER_SIZE;
}

void raw_stream_init(struct raw_stream *stream, struct output output)
{
    memset(stream, 0, sizeof *stream);
    stream->output = output;
    stream->chunk_bytes = (size_t)32 * 1024;
    begin_chunk(stream);
}

void raw_stream_put(struct raw_stream *stream, const struct event *record)
{
    struct buffer *frame = &stream->frame;
    uint8_t *room = buffer_room(frame, RECORD_MOST + record->size + CHUNK_TRAILER_SIZE);
    frame->size = (size_t)(repeat_coder_put(&stream->coder, record, room) - frame->bytes);
    stream->records++;
    if (frame->size >= stream->chunk_bytes)
        raw_stream_flush(stream);
}

static void send(struct raw_stream *stream, const uint8_t *bytes, size_t size)
{
    if (!stream->failed)
        stream->failed = !stream->output.write(stream->output.self, bytes, size, &stream->failure);
    stream->bytes += size;
}

void raw_stream_flush(struct raw_stream *stream)
{
    static const uint8_t preamble[] = PREAMBLE(FORM_RAW);
    size_t payload = stream->frame.size - CHUNK_HEADER_SIZE;
    if (!stream->bytes)
        send(stream, preamble, sizeof preamble);
    if (payload)
        send(stream, stream->frame.bytes,
             chunk_seal(stream->frame.bytes, CHUNK_RAW, stream->sequence++, payload));
    begin_chunk(stream);
}

void raw_stream_free(struct raw_stream *stream)
{
    buffer_free(&stream->frame);
}

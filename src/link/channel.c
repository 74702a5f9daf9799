#include "link/channel.h"

#include "format/chunk.h"

#include <string.h>

/* A frame's payload starts with these bytes. */
enum {
    AT_ROUND,    /* how many times the sender has gone back */
    AT_EXPECTED, /* the sequence number that it expects next */
    AT_MISSED,   /* MISSED plus the round in which it saw a gap, or 0 */
    FRAME_HEADER_SIZE,
};

enum {
    MISSED = 0x80,
    ROUND_MASK = 0x7f,
    FRAME_MOST = CHANNEL_MESSAGE_MOST + FRAME_HEADER_SIZE + CHUNK_OVERHEAD,
    FRAMES_IN_FLIGHT_MOST = 100,
    QUEUED_HEADER_SIZE = 3, /* a message in the queue starts with its type and 16-bit size */
    CONSOLE_MESSAGE_BYTES = 512,
    CONSOLE_WINDOW_BYTES = 2048,
    PIPE_WINDOW_BYTES = 128 * 1024,
    ACKNOWLEDGE_BYTES = CONSOLE_WINDOW_BYTES / 2,
};

static const char base64[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

void channel_init(struct channel *channel, bool is_host, bool console, uint64_t now_ns)
{
    memset(channel, 0, sizeof *channel);
    channel->is_host = is_host;
    channel->message_most = console ? CONSOLE_MESSAGE_BYTES : CHANNEL_MESSAGE_MOST;
    channel->window_bytes = console ? CONSOLE_WINDOW_BYTES : PIPE_WINDOW_BYTES;
    channel->heard_ns = channel->spoke_ns = now_ns;
}

void channel_free(struct channel *channel)
{
    buffer_free(&channel->wire);
    buffer_free(&channel->queue);
    buffer_free(&channel->input);
    buffer_free(&channel->line);
}

void channel_send(struct channel *channel, enum message_type type, const void *data, size_t size)
{
    for (size_t at = 0, part; at == 0 || at < size; at += part ? part : 1) {
        part = size - at < channel->message_most ? size - at : channel->message_most;
        const uint8_t header[QUEUED_HEADER_SIZE] = {type, (uint8_t)part, (uint8_t)(part >> 8)};
        buffer_append(&channel->queue, header, sizeof header);
        if (part)
            buffer_append(&channel->queue, (const uint8_t *)data + at, part);
    }
}

bool channel_has_room(const struct channel *channel)
{
    return channel->queue.size < channel->window_bytes;
}

static size_t queued_size(const uint8_t *queued)
{
    return queued[1] | (size_t)queued[2] << 8;
}

static void put_as_comment(struct buffer *wire, const uint8_t *bytes, size_t size)
{
    uint8_t *out = buffer_room(wire, size * 4 / 3 + 4);
    unsigned bits = 0;
    unsigned count = 0;
    *out++ = '#';
    for (size_t i = 0; i < size; i++)
        for (bits = bits << 8 | bytes[i], count += 8; count >= 6; count -= 6)
            *out++ = (uint8_t)base64[bits >> (count - 6) & 63];
    if (count)
        *out++ = (uint8_t)base64[bits << (6 - count) & 63];
    *out++ = '\n';
    wire->size = (size_t)(out - wire->bytes);
}

static void put_frame(struct channel *channel, uint8_t type, const uint8_t *data, size_t size)
{
    struct buffer *frames = channel->is_host ? &channel->line : &channel->wire;
    uint8_t *frame = buffer_room(frames, CHUNK_OVERHEAD + FRAME_HEADER_SIZE + size);
    uint8_t *payload = frame + CHUNK_HEADER_SIZE;
    payload[AT_ROUND] = channel->round;
    payload[AT_EXPECTED] = channel->expected;
    payload[AT_MISSED] = channel->missed;
    if (size)
        memcpy(payload + FRAME_HEADER_SIZE, data, size);
    size =
        chunk_seal(frame, (enum chunk_type)type, channel->next_sequence, FRAME_HEADER_SIZE + size);
    if (channel->is_host)
        put_as_comment(&channel->wire, frame, size);
    else
        frames->size += size;
    channel->owes_status = false;
    channel->owed_bytes = 0;
}

static bool may_send(const struct channel *channel)
{
    return channel->sent_bytes < channel->queue.size &&
           channel->sent_bytes < channel->window_bytes &&
           (uint8_t)(channel->next_sequence - channel->acknowledged) < FRAMES_IN_FLIGHT_MOST;
}

uint64_t channel_transmit(struct channel *channel, uint64_t now_ns)
{
    /* While the line is behind, more frames would only be stale by the time that they left. */
    if (channel->wire.size)
        return now_ns + CHANNEL_HEARTBEAT_NS;
    while (may_send(channel)) {
        const uint8_t *queued = channel->queue.bytes + channel->sent_bytes;
        put_frame(channel, queued[0], queued + QUEUED_HEADER_SIZE, queued_size(queued));
        channel->sent_bytes += QUEUED_HEADER_SIZE + queued_size(queued);
        channel->next_sequence++;
    }
    if (!channel->wire.size &&
        (channel->owes_status || now_ns >= channel->spoke_ns + CHANNEL_HEARTBEAT_NS))
        put_frame(channel, MESSAGE_STATUS, NULL, 0);
    if (channel->wire.size)
        channel->spoke_ns = now_ns;
    return channel->spoke_ns + CHANNEL_HEARTBEAT_NS;
}

/* Decodes in place; what is no comment of ours comes out as bytes that fail their checksum. */
static void take_comment(struct channel *channel)
{
    struct buffer *line = &channel->line;
    unsigned bits = 0;
    unsigned count = 0;
    size_t size = 0;
    for (size_t i = 0; i < line->size; i++) {
        const char *digit = memchr(base64, line->bytes[i], sizeof base64 - 1);
        if (!digit)
            continue;
        bits = bits << 6 | (unsigned)(digit - base64);
        count += 6;
        if (count >= 8) {
            count -= 8;
            line->bytes[size++] = (uint8_t)(bits >> count);
        }
    }
    if (size)
        buffer_append(&channel->input, line->bytes, size);
    line->size = 0;
}

void channel_receive(struct channel *channel, const uint8_t *bytes, size_t size, uint64_t now_ns)
{
    if (!channel->input.size)
        channel->input_since_ns = now_ns;
    if (channel->is_host) {
        buffer_append(&channel->input, bytes, size);
        return;
    }
    for (size_t i = 0; i < size; i++) {
        if (bytes[i] == '\n' || bytes[i] == '#')
            take_comment(channel);
        else if (channel->line.size < (size_t)2 * FRAME_MOST)
            buffer_append(&channel->line, bytes + i, 1);
    }
}

/* Finds the next intact frame, or drops what cannot be the start of one. A frame that has been
 * incomplete for a while may have lost bytes, so then the search goes on past it. */
static bool find_frame(struct channel *channel, struct chunk *frame, uint64_t now_ns)
{
    struct buffer *input = &channel->input;
    bool stalled = now_ns - channel->input_since_ns >= CHANNEL_HEARTBEAT_NS / 2;
    size_t keep_from = SIZE_MAX;
    size_t at = channel->input_used;
    for (; input->size - at >= CHUNK_OVERHEAD && (stalled || keep_from == SIZE_MAX); at++) {
        if (!chunk_read_header(input->bytes + at, frame) || frame->type < MESSAGE_STATUS ||
            frame->size < FRAME_HEADER_SIZE || frame->size + CHUNK_OVERHEAD > FRAME_MOST)
            continue;
        if (input->size - at < frame->size + CHUNK_OVERHEAD) {
            keep_from = at < keep_from ? at : keep_from;
        } else if (chunk_is_intact(frame)) {
            channel->input_used = at + frame->size + CHUNK_OVERHEAD;
            channel->input_since_ns = channel->heard_ns = now_ns;
            return true;
        }
    }
    if (input->size)
        buffer_consume(input, at < keep_from ? at : keep_from);
    channel->input_used = 0;
    return false;
}

static void take_acknowledgement(struct channel *channel, const uint8_t *header)
{
    uint8_t count = (uint8_t)(header[AT_EXPECTED] - channel->acknowledged);
    size_t size = 0;
    if (count > (uint8_t)(channel->next_sequence - channel->acknowledged))
        return;
    while (count--)
        size += QUEUED_HEADER_SIZE + queued_size(channel->queue.bytes + size);
    if (size)
        buffer_consume(&channel->queue, size);
    channel->sent_bytes -= size;
    channel->acknowledged = header[AT_EXPECTED];
    /* A report from an earlier round is about frames that have been sent again since. */
    if (header[AT_MISSED] == (MISSED | channel->round)) {
        channel->round = (channel->round + 1) & ROUND_MASK;
        channel->next_sequence = channel->acknowledged;
        channel->sent_bytes = 0;
    }
}

bool channel_next(struct channel *channel, struct message *message, uint64_t now_ns)
{
    struct chunk frame;
    while (find_frame(channel, &frame, now_ns)) {
        take_acknowledgement(channel, frame.payload);
        uint8_t missed = frame.sequence == channel->expected ? 0 : MISSED | frame.payload[AT_ROUND];
        channel->owes_status |= missed && missed != channel->missed;
        channel->missed = missed;
        if (missed || frame.type == MESSAGE_STATUS)
            continue;
        channel->expected++;
        /* Each acknowledgement wakes the board, so small messages share one. */
        channel->owed_bytes += frame.size + CHUNK_OVERHEAD;
        channel->owes_status |= channel->owed_bytes >= ACKNOWLEDGE_BYTES;
        message->type = frame.type;
        message->data = frame.payload + FRAME_HEADER_SIZE;
        message->size = frame.size - FRAME_HEADER_SIZE;
        return true;
    }
    return false;
}

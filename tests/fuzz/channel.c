/* What a board sends over a link: as it is, and cut into frames with valid checksums. */
#include "link/channel.h"
#include "format/chunk.h"

#include <string.h>

static void feed(struct channel *channel, const uint8_t *bytes, size_t size, uint64_t now_ns)
{
    struct message message;
    channel_send(channel, MESSAGE_TRACE, bytes, size);
    channel_transmit(channel, now_ns);
    channel->wire.size = 0;
    channel_receive(channel, bytes, size, now_ns);
    while (channel_next(channel, &message, now_ns))
        format_crc32(message.data, message.size);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    for (int is_host = 0; is_host < 2; is_host++) {
        struct channel channel;
        channel_init(&channel, is_host, true, 0);
        for (size_t at = 0; at + 3 <= size && at + 3 + data[at] % 32 <= size;
             at += 3 + data[at] % 32) {
            uint8_t frame[32 + CHUNK_OVERHEAD];
            memcpy(frame + CHUNK_HEADER_SIZE, data + at + 3, data[at] % 32);
            feed(&channel, frame, chunk_seal(frame, data[at + 1], data[at + 2], data[at] % 32),
                 at * 100 * NS_PER_MS);
        }
        if (size)
            feed(&channel, data, size, size * 100 * NS_PER_MS);
        channel_free(&channel);
    }
    return 0;
}

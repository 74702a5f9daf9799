#include "stub/rtt_reader.h"

#include "base/clock.h"
#include "format/chunk.h"
#include "format/rtt.h"
#include "stub/image.h"
#include "stub/openocd.h"

#include <glib.h>
#include <string.h>

enum {
    READ_WORDS_MOST = 1024,
    PAUSE_US = 5000,
    CHECKED_WORDS = 16,
};

/* A target cannot be read during a reset, nor some while they sleep. */
#define UNREADABLE_NS (5 * NS_PER_S)

struct rtt_reader {
    struct openocd *openocd;
    bool big_endian;
    uint32_t pointer;             /* the address of stint_rtt_channel */
    uint32_t buffer, buffer_size; /* of stint_rtt_buffer */
    uint64_t read_ns;             /* when the target last answered */
};

static bool read_bytes(struct rtt_reader *self, uint32_t address, uint8_t *bytes, uint32_t size,
                       struct error *error)
{
    uint32_t words[READ_WORDS_MOST + 1];
    uint32_t skipped = address % 4;
    size_t count = (skipped + size + 3) / 4;
    if (!openocd_read(self->openocd, address - skipped, words, count, error))
        return false;
    for (size_t i = 0; i < count; i++)
        words[i] = self->big_endian ? GUINT32_TO_BE(words[i]) : GUINT32_TO_LE(words[i]);
    memcpy(bytes, (const uint8_t *)words + skipped, size);
    return true;
}

/* With another build's addresses there would be nothing to hear, and so no chunk to tell by. */
static bool check_image(struct rtt_reader *self, struct module *elf, struct error *error)
{
    uint8_t code[CHECKED_WORDS * 4];
    uint64_t address;
    struct error unreadable;
    if (!module_find_symbol(elf, "stint_rtt_write", &address, NULL))
        return true;
    address -= address % 4;
    return !read_bytes(self, (uint32_t)address, code, sizeof code, &unreadable) ||
           image_agrees(elf, address, sizeof code, format_crc32(code, sizeof code), error);
}

struct rtt_reader *rtt_reader_open(const char *configuration, struct module *elf,
                                   struct error *error)
{
    uint64_t pointer, buffer, size;
    if (!module_find_symbol(elf, "stint_rtt_channel", &pointer, NULL) ||
        !module_find_symbol(elf, "stint_rtt_buffer", &buffer, &size)) {
        error_format(error,
                     "%s has no probe that writes to RTT; build it with -DSTINT_PROBE_RTT=4096 "
                     "and .write = stint_rtt_write",
                     module_path(elf));
        return NULL;
    }
    struct rtt_reader *self = g_new(struct rtt_reader, 1);
    *self = (struct rtt_reader){openocd_start(configuration, error), module_abi(elf).big_endian,
                                (uint32_t)pointer, (uint32_t)buffer, (uint32_t)size};
    self->read_ns = clock_now_ns();
    if (self->openocd && check_image(self, elf, error))
        return self;
    rtt_reader_close(self);
    return NULL;
}

void rtt_reader_close(struct rtt_reader *self)
{
    if (self)
        openocd_end(self->openocd);
    g_free(self);
}

/* Until the firmware has set the channel up, and again after a reset, memory may hold anything.
 * Nothing is written unless it describes the probe's own buffer. */
static bool take_bytes(struct rtt_reader *self, uint8_t *bytes, size_t *size, struct error *error)
{
    uint32_t most = (uint32_t)MIN(*size, READ_WORDS_MOST * sizeof(uint32_t));
    uint32_t address;
    struct rtt_channel channel;
    *size = 0;
    if (!openocd_read(self->openocd, self->pointer, &address, 1, error))
        return false;
    if (!address || address % 4)
        return true;
    if (!openocd_read(self->openocd, address, (uint32_t *)&channel, sizeof channel / 4, error))
        return false;
    if (channel.buffer != self->buffer || channel.size != self->buffer_size ||
        channel.read >= channel.size || channel.written >= channel.size ||
        channel.read == channel.written)
        return true;
    uint32_t end = channel.written > channel.read ? channel.written : channel.size;
    uint32_t count = MIN(end - channel.read, most);
    if (!read_bytes(self, channel.buffer + channel.read, bytes, count, error) ||
        !openocd_write(self->openocd, address + (uint32_t)offsetof(struct rtt_channel, read),
                       (channel.read + count) % channel.size, error))
        return false;
    *size = count;
    return true;
}

ssize_t rtt_reader_read(struct rtt_reader *self, uint8_t *bytes, size_t size, struct error *error)
{
    if (take_bytes(self, bytes, &size, error))
        self->read_ns = clock_now_ns();
    else if (openocd_is_lost(self->openocd) || clock_now_ns() - self->read_ns > UNREADABLE_NS)
        return LINK_FAILED;
    if (!size)
        g_usleep(PAUSE_US);
    return (ssize_t)size;
}

/* Recording firmware that has the probe, from a socket, a serial line, a captured file or RTT.
 *
 * The resolver does the decoding. This looks only at the heads of the chunks: to hear the probe, to
 * check --elf before any name is taken from it, and to end -d by the target's own clock. */
#include "base/clock.h"
#include "base/memory.h"
#include "cli/firmware.h"
#include "cli/interrupt.h"
#include "format/chunk.h"
#include "format/coder.h"
#include "format/probe_notes.h"
#include "link/link.h"
#include "stub/image.h"
#include "stub/rtt_reader.h"

#include <inttypes.h>
#include <string.h>

enum {
    READ_SIZE = 64 * 1024,
    WAIT_MS = 100,
    PROBE_PAYLOAD_MOST = 16 * 1024,
    UNHEARD_BYTES_MOST = 64 << 20,
};

/* A probe speaks every second, unless its sender is starved or the target is being reset. */
#define PATIENCE_NS (20 * NS_PER_S)
#define OVERTIME_NS (3 * NS_PER_S)

static const char *address, *openocd;

static const struct option_spec options[] = {
    {"probe", 0, OPTION_TEXT, &address, "ADDRESS",
     "record firmware that has stint's probe: HOST:PORT, a socket, DEVICE[:BAUD], a captured file "
     "or |COMMAND"},
    {"openocd", 0, OPTION_TEXT, &openocd, "CONFIG",
     "record the probe over RTT, without halting: OpenOCD's configuration files, or its options"},
    {"elf", 0, OPTION_TEXT, &firmware_elf, "FILE",
     "the program that --probe, --openocd or --gdb records"},
    {0},
};

struct listener {
    struct recording *recording;
    struct module *elf;
    struct link *link; /* or NULL, and then: */
    struct rtt_reader *rtt;
    struct buffer input;   /* not yet known to be a chunk or not */
    struct buffer checked; /* for the capture, once the settings have come */
    uint64_t clock_hz;     /* 0 until then */
    uint64_t last_ticks, recorded_ticks;
    uint64_t batches, foreign_bytes, damaged_bytes; /* before the first batch, and after it */
    uint64_t begin_ns, heard_ns;
};

static bool take_hello(struct listener *self, const struct event *hello, struct error *error)
{
    uint64_t linked_at;
    unsigned classes = (unsigned)hello->as.probe_hello.classes | EVENTS_SWITCHES;
    if (self->elf && module_find_symbol(self->elf, "stint_probe", &linked_at, NULL)) {
        if ((uint32_t)linked_at != hello->as.probe_hello.state)
            return image_mismatch(self->elf, error, "its variables lie elsewhere");
    } else if (self->elf && module_status(self->elf).state == MODULE_NAMED) {
        return image_mismatch(self->elf, error, "it has no probe");
    }
    if (!(uint32_t)hello->as.probe_hello.clock_hz)
        return error_set(error, "the firmware's stint_probe_config has no clock_hz");
    if (!firmware_offers(self->recording, classes,
                         "the firmware does not record that; add it to `events` in its "
                         "stint_probe_config",
                         error))
        return false;
    if (!self->clock_hz && self->recording->settings->sampling.hz &&
        self->recording->settings->sampling.hz != hello->as.probe_hello.sample_hz)
        sayf("-F has no effect: the firmware sets the rate, of %" PRIu64 " samples a second",
             hello->as.probe_hello.sample_hz);
    self->clock_hz = (uint32_t)hello->as.probe_hello.clock_hz;
    return true;
}

static bool take_batch(struct listener *self, const struct event *batch, struct error *error)
{
    uint64_t ticks = probe_batch_ticks(batch);
    if (self->batches++ && ticks > self->last_ticks)
        self->recorded_ticks += ticks - self->last_ticks;
    self->last_ticks = ticks;
    self->heard_ns = clock_now_ns();
    return !self->elf || image_agrees(self->elf, batch->as.probe_batch.code, PROBE_CHECK_SIZE,
                                      (uint32_t)batch->as.probe_batch.code_crc, error);
}

static bool take_chunk(struct listener *self, const struct chunk *chunk, struct error *error)
{
    struct coded coded = {chunk->payload, chunk->payload + chunk->size, NULL, NULL};
    struct coder coder;
    coder_reset(&coder);
    for (struct event record; chunk->type == CHUNK_RAW && coder_get(&coder, &coded, &record, 1);)
        if ((record.kind == KIND_PROBE_HELLO && !take_hello(self, &record, error)) ||
            (record.kind == KIND_PROBE_BATCH && !take_batch(self, &record, error)))
            return false;
    if (self->batches)
        buffer_append(&self->checked, chunk->payload - CHUNK_HEADER_SIZE,
                      chunk->size + CHUNK_OVERHEAD);
    else
        self->foreign_bytes += chunk->size + CHUNK_OVERHEAD;
    return true;
}

/* The resolver counts what it skips. It is given zeros, which it cannot take for a header. */
static void skip(struct listener *self, size_t size)
{
    if (!self->batches) {
        self->foreign_bytes += size;
    } else if (size) {
        memset(buffer_room(&self->checked, size), 0, size);
        self->checked.size += size;
        self->damaged_bytes += size;
    }
}

static bool has_recorded_enough(const struct listener *self)
{
    return self->recording->settings->duration_ns && self->clock_hz &&
           (double)self->recorded_ticks / (double)self->clock_hz * NS_PER_S >=
               (double)self->recording->settings->duration_ns;
}

static bool take_input(struct listener *self, bool last, struct error *error)
{
    struct buffer *input = &self->input;
    bool is_good = true;
    size_t used = 0;
    while (is_good && !has_recorded_enough(self)) {
        struct chunk chunk;
        size_t skipped;
        bool found = chunk_find(input->bytes + used, input->size - used, last, &chunk, &skipped);
        /* Noise can look like the header of a chunk that would take minutes to arrive. */
        bool is_false_start = !found && input->size - used - skipped >= CHUNK_OVERHEAD &&
                              chunk.size > PROBE_PAYLOAD_MOST;
        if (found || !last)
            skip(self, skipped + is_false_start);
        used += skipped + is_false_start;
        if (found) {
            is_good = take_chunk(self, &chunk, error);
            used += chunk.size + CHUNK_OVERHEAD;
        } else if (!is_false_start) {
            break;
        }
    }
    buffer_consume(input, used);
    if (!self->clock_hz || !self->checked.size)
        return is_good;
    struct error ignored;
    size_t size = self->checked.size;
    self->checked.size = 0;
    return capture_write(self->recording->capture, self->checked.bytes, size,
                         is_good ? error : &ignored) &&
           is_good;
}

static const char *source_name(const struct listener *self)
{
    return self->link ? link_name(self->link) : "RTT";
}

static bool never_heard(const struct listener *self, struct error *error)
{
    const char *name = source_name(self);
    if (self->batches)
        return error_set(error,
                         "%s gave too little to hold the probe's settings, which come once "
                         "a second",
                         name);
    if (self->rtt)
        return error_set(error, "nothing sound came over RTT; check that the firmware calls "
                                "stint_probe_poll(), and that no data cache hides the buffer "
                                "(STINT_PROBE_RTT_SECTION)");
    if (self->foreign_bytes + self->input.size)
        return error_set(error,
                         "%s gave %" PRIu64 " bytes, but none from a probe; check the "
                         "baud rate, and that nothing changes line ends",
                         name, self->foreign_bytes + self->input.size);
    return error_set(error,
                     "nothing came from %s; check that the firmware runs and calls "
                     "stint_probe_poll()",
                     name);
}

static bool is_silent(const struct listener *self)
{
    uint64_t now_ns = clock_now_ns();
    uint64_t quiet_ns = now_ns - self->heard_ns;
    uint64_t duration_ns = self->recording->settings->duration_ns;
    if (!self->clock_hz && self->foreign_bytes + self->checked.size > UNHEARD_BYTES_MOST)
        return true;
    return quiet_ns > PATIENCE_NS ||
           (duration_ns && now_ns - self->begin_ns > duration_ns && quiet_ns > OVERTIME_NS);
}

/* True if it ended because it was meant to. */
static bool receive(struct listener *self, struct error *error)
{
    uint64_t tick_ns = 0;
    while (!interrupt_count() && !has_recorded_enough(self)) {
        struct error why_ended;
        uint8_t *room = buffer_room(&self->input, READ_SIZE);
        ssize_t size = self->link ? link_read(self->link, room, READ_SIZE, WAIT_MS, &why_ended)
                                  : rtt_reader_read(self->rtt, room, READ_SIZE, &why_ended);
        self->input.size += (size_t)MAX(size, 0);
        if (!take_input(self, size < 0, error))
            return false;
        if (size == LINK_ENDED &&
            (link_is_recording(self->link) || !self->recording->settings->duration_ns ||
             has_recorded_enough(self)))
            break;
        if (size < 0 && self->clock_hz)
            return error_set(error, "%s; what came before is in the trace", why_ended.text);
        if (size == LINK_FAILED)
            return error_set(error, "%s", why_ended.text);
        if (size < 0 || (is_silent(self) && !self->clock_hz))
            break;
        if (is_silent(self))
            return error_set(error, "the probe at %s fell silent; what came before is in the trace",
                             source_name(self));
        if (clock_now_ns() < tick_ns)
            continue;
        tick_ns = clock_now_ns() + WAIT_MS * NS_PER_MS;
        if (!self->recording->tick(self->recording))
            break;
    }
    return self->clock_hz || never_heard(self, error);
}

static bool run(struct recording *recording, struct error *error)
{
    struct firmware firmware;
    if (openocd && (address || !firmware_elf)) {
        recording->status = EXIT_USAGE;
        return error_set(error, address
                                    ? "--probe and --openocd name two targets"
                                    : "--openocd needs --elf: the program that the target runs");
    }
    if (!firmware_open(&firmware, openocd ? "--openocd" : "--probe", recording, error))
        return false;
    struct listener self = {recording, firmware.elf};
    if (openocd)
        self.rtt = rtt_reader_open(openocd, firmware.elf, error);
    else
        self.link = link_open(address, error);
    self.begin_ns = self.heard_ns = clock_now_ns();
    if (self.link || self.rtt)
        interrupt_catch();
    recording->finished = (self.link || self.rtt) && receive(&self, error);
    if (self.damaged_bytes && self.clock_hz)
        sayf("skipped %" PRIu64 " damaged or foreign bytes", self.damaged_bytes);
    if (recording->finished && !firmware.elf)
        say("without --elf, functions and spans have addresses for names");
    link_close(self.link);
    rtt_reader_close(self.rtt);
    buffer_free(&self.input);
    buffer_free(&self.checked);
    firmware_close(&firmware);
    return recording->finished;
}

static bool chosen(void)
{
    return address || openocd;
}

const struct route route_probe = {options, chosen, firmware_prepare, run};

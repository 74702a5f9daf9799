/* The cold half of the probe: starting it, and packing the ring into chunks. */
#include "stint_probe.h"

#if STINT_PROBE_ON

#include "format/chunk.h"
#include "format/coder.h"
#include "probe_state.h"

/* Reading execute-only memory would fault. */
#ifdef STINT_PROBE_EXECUTE_ONLY
#define CHECKS_CODE 0
#else
#define CHECKS_CODE 1
#endif

enum {
    LEAST_CAPACITY = 32,
    HELLO_FIELDS = sizeof(struct probe_settings) / sizeof(uint32_t),
    BATCH_FIELDS = sizeof(struct probe_batch) / sizeof(uint32_t),
};

struct probe_moment {
    uint32_t made, ticks, ticks_high;
};

void stint_probe_announce(void)
{
    stint_probe.announced_ticks = stint_probe.shared.ticks - stint_probe.shared.settings.clock_hz;
}

int stint_probe_start(const struct stint_probe_config *config)
{
    struct probe_state *probe = &stint_probe;
    struct probe_shared *shared = &probe->shared;
    if (!config->clock || config->buffer_size < STINT_PROBE_WORDS(LEAST_CAPACITY) * 4)
        return 0;
    uint32_t capacity =
        (uint32_t)(config->buffer_size - STINT_PROBE_FRAME_SIZE) / sizeof(struct note);
    while (capacity & (capacity - 1))
        capacity--;

    uint32_t lock = stint_port_lock();
    probe->clock = config->clock;
    probe->write = config->write;
    probe->clock_mask = UINT32_MAX >> (-config->clock_bits & 31);
    probe->clock_reading = config->clock();
    probe->batch.task = shared->task;
    probe->batch.code = CHECKS_CODE ? (uint32_t)(uintptr_t)stint_probe_poll : probe_address(probe);
    shared->ring = probe_address(config->buffer + STINT_PROBE_WORDS(0));
    shared->capacity = capacity;
    shared->settings.clock_hz = config->clock_hz;
    shared->settings.sample_hz = config->sample_hz;
    shared->settings.policy = STINT_PORT_MORE_IS_URGENT ? POLICY_RTOS_INVERTED : POLICY_RTOS;
    shared->settings.state = probe_address(probe);
    shared->settings.classes = (config->events ? config->events : STINT_PROBE_DEFAULT) |
                               (config->write ? 0 : PROBE_KEEPS_RING) | STINT_PROBE_SWITCHES |
                               PROBE_STARTED;
    probe->announced_ticks = 0 - config->clock_hz; /* a second ago */
    stint_port_unlock(lock);
    return 1;
}

/* What coder_put() would write, up to the data, without needing its table of kinds. */
static uint8_t *put_record(uint8_t *out, enum kind kind, unsigned parts, const uint32_t *field)
{
    *out++ = (uint8_t)kind;
    out = note_put_number(out, parts);
    *out++ = 0; /* the time */
    for (; parts >= PART_FIRST_FIELD; parts >>= 1)
        out = note_put_number(out, *field++);
    return out;
}

#define PARTS(fields) (((1U << (fields)) - 1) * PART_FIRST_FIELD)

/* Sends one chunk, of notes before number `then->made`. */
static void send_chunk(struct probe_state *probe, const struct probe_moment *then, int hello)
{
    struct probe_batch *batch = &probe->batch;
    uint8_t *frame = (uint8_t *)probe_note_at(0) - STINT_PROBE_FRAME_SIZE;
    const uint8_t *full = frame + STINT_PROBE_FRAME_SIZE - CHUNK_TRAILER_SIZE - NOTE_PACKED_MOST;
    batch->ticks = then->ticks;
    batch->ticks_high = then->ticks_high;
    if (batch->sent != then->made) {
        const struct note *first = probe_note_at(batch->sent);
        batch->ticks = first->ticks;
        batch->ticks_high = note_ticks_high(first, then->ticks_high);
    }
    batch->code &= ~(PROBE_CHECK_SIZE - 1);
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    batch->code_crc = format_crc32((const uint8_t *)(uintptr_t)batch->code, PROBE_CHECK_SIZE);

    uint8_t *out = frame + CHUNK_HEADER_SIZE;
    if (hello)
        out = put_record(out, KIND_PROBE_HELLO, PARTS(HELLO_FIELDS),
                         (const uint32_t *)&probe->shared.settings);
    uint8_t *size_at =
        put_record(out, KIND_PROBE_BATCH, PARTS(BATCH_FIELDS) | PART_DATA, (const uint32_t *)batch);
    struct note_packer packer = {batch->ticks, batch->task, batch->code, batch->code,
                                 note_sample_shift(&probe->shared.settings)};
    for (out = size_at + 2; batch->sent != then->made && out <= full; batch->sent++) {
        const struct note *note = probe_note_at(batch->sent);
        if (note->head >> 16 != (uint16_t)batch->ticks_high)
            break;
        if ((uint8_t)note->head == NOTE_SWITCH)
            batch->task = note->a;
        if (CHECKS_CODE && (uint8_t)note->head == NOTE_SAMPLE)
            batch->code = note->a;
        out = note_pack(&packer, note, out);
        /* The slot may be reused from the moment that it is counted. */
        __asm__ volatile("" ::: "memory");
    }
    size_t size = (size_t)(out - size_at) - 2;
    size_at[0] = (uint8_t)(size | 0x80); /* a varint, of two bytes whatever its value */
    size_at[1] = (uint8_t)(size >> 7);
    probe->write(frame, chunk_seal(frame, CHUNK_RAW, probe->sequence++,
                                   (size_t)(out - frame) - CHUNK_HEADER_SIZE));
}

/* Sends the notes made so far, and not those that sending itself causes. Returns nonzero if the
 * ring had been closed by a loss, and another pass will open it again. */
static uint32_t drain(struct probe_state *probe)
{
    struct probe_shared *shared = &probe->shared;
    uint32_t lock = stint_port_lock();
    stint_probe_read_clock();
    if (probe->dropped && probe->batch.sent == shared->made) {
        /* The host finds the gap, and its size, from the jump in numbers. */
        probe->batch.sent = shared->made += probe->dropped;
        probe->dropped = 0;
        probe->batch.task = shared->task;
        stint_probe_forget_stacks();
    }
    uint32_t is_closed = probe->dropped;
    const struct probe_moment now = {shared->made, shared->ticks, shared->ticks_high};
    stint_port_unlock(lock);

    if (!stint_rtt_has_room())
        return 0;
    int hello = now.ticks - probe->announced_ticks >= shared->settings.clock_hz;
    if (hello) {
        probe->announced_ticks = now.ticks;
        stint_probe_forget_stacks();
        if (!probe->next_to_describe)
            probe->next_to_describe = 1;
    }
    for (; probe->write && (hello || probe->batch.sent != now.made); hello = 0) {
        if (!stint_rtt_has_room())
            return 0;
        send_chunk(probe, &now, hello);
    }
    return is_closed;
}

void stint_probe_poll(void)
{
    struct probe_state *probe = &stint_probe;
    if (!probe_records(PROBE_STARTED))
        return;
    while (drain(probe)) {
    }
    /* Names get a quarter of the ring at a time, so that many tasks cannot overflow it. */
    uint32_t begun = probe->shared.made;
    while (probe->next_to_describe && !probe->dropped &&
           probe->shared.made - begun < probe->shared.capacity / 4)
        if (!stint_port_describe(probe->next_to_describe++ - 1))
            probe->next_to_describe = 0;
}

#endif

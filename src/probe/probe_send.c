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
    BATCH_FIELDS = 8,
};

struct moment {
    uint32_t made, ticks, ticks_high;
};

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
    probe->ring = (struct note *)(config->buffer + STINT_PROBE_WORDS(0));
    probe->clock = config->clock;
    probe->write = config->write;
    probe->clock_mask = UINT32_MAX >> (-config->clock_bits & 31);
    probe->clock_reading = config->clock();
    probe->sent_task = shared->task;
    probe->code = CHECKS_CODE ? (uint32_t)(uintptr_t)stint_probe_poll : probe_address(probe);
    shared->ring = probe_address(probe->ring);
    shared->capacity = capacity;
    shared->settings.clock_hz = config->clock_hz;
    shared->settings.sample_hz = config->sample_hz;
    shared->settings.policy = STINT_PORT_MORE_IS_URGENT ? POLICY_RTOS_INVERTED : POLICY_RTOS;
    shared->settings.state = probe_address(probe);
    shared->settings.classes = (config->events ? config->events : STINT_PROBE_DEFAULT) |
                               (config->write ? 0 : PROBE_KEEPS_RING) | PROBE_STARTED;
    stint_port_unlock(lock);
    return 1;
}

void stint_probe_announce(void)
{
    stint_probe.has_announced = 0;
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

static const struct note *oldest_note(const struct probe_state *probe)
{
    return &probe->ring[probe->sent & (probe->shared.capacity - 1)];
}

/* Sends one chunk, of notes before number `then->made`. */
static void send_chunk(struct probe_state *probe, const struct moment *then, int hello)
{
    uint8_t *frame = (uint8_t *)probe->ring - STINT_PROBE_FRAME_SIZE;
    const uint8_t *full = (uint8_t *)probe->ring - CHUNK_TRAILER_SIZE - NOTE_PACKED_MOST;
    const struct note *note = oldest_note(probe);
    uint32_t code = probe->code & ~(PROBE_CHECK_SIZE - 1);
    struct note_packer packer = {then->ticks, probe->sent_task, code, code,
                                 note_sample_shift(&probe->shared.settings)};
    uint32_t high = then->ticks_high;
    if (probe->sent != then->made) {
        packer.ticks = note->ticks;
        high = note_ticks_high(note, high);
    }
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    uint32_t crc = format_crc32((const uint8_t *)(uintptr_t)code, PROBE_CHECK_SIZE);
    const uint32_t fields[BATCH_FIELDS] = {
        probe->sent,      packer.ticks,       high, packer.data, code, crc,
        probe->shed_irqs, probe->shed_samples};

    uint8_t *out = frame + CHUNK_HEADER_SIZE;
    if (hello)
        out = put_record(out, KIND_PROBE_HELLO, PARTS(HELLO_FIELDS),
                         (const uint32_t *)&probe->shared.settings);
    uint8_t *size_at = put_record(out, KIND_PROBE_BATCH, PARTS(BATCH_FIELDS) | PART_DATA, fields);
    out = size_at + 2;
    for (; probe->sent != then->made && out <= full && note->head >> 16 == (uint16_t)high;
         note = oldest_note(probe)) {
        if ((uint8_t)note->head == NOTE_SWITCH)
            probe->sent_task = note->a;
        if (CHECKS_CODE && (uint8_t)note->head == NOTE_SAMPLE)
            probe->code = note->a;
        out = note_pack(&packer, note, out);
        /* The slot may be reused from the moment that it is counted. */
        __asm__ volatile("" ::: "memory");
        probe->sent++;
    }
    size_t size = (size_t)(out - size_at) - 2;
    size_at[0] = (uint8_t)(size | 0x80); /* a varint, of two bytes whatever its value */
    size_at[1] = (uint8_t)(size >> 7);
    probe->write(frame, chunk_seal(frame, CHUNK_RAW, probe->sequence++,
                                   (size_t)(out - frame) - CHUNK_HEADER_SIZE));
}

/* Sends the notes made so far, and not those that sending itself causes. */
static void drain(struct probe_state *probe)
{
    struct probe_shared *shared = &probe->shared;
    uint32_t lock = stint_port_lock();
    stint_probe_tick();
    if (probe->dropped && probe->sent == shared->made) {
        /* The host finds the gap, and its size, from the jump in numbers. */
        probe->sent = shared->made += probe->dropped;
        probe->dropped = 0;
        probe->sent_task = shared->task;
    }
    const struct moment now = {shared->made, shared->ticks, shared->ticks_high};
    stint_port_unlock(lock);

    int hello =
        !probe->has_announced || now.ticks - probe->announced_ticks >= shared->settings.clock_hz;
    if (hello) {
        probe->has_announced = 1;
        probe->announced_ticks = now.ticks;
        if (!probe->next_to_describe)
            probe->next_to_describe = 1;
    }
    for (; probe->write && (hello || probe->sent != now.made); hello = 0)
        send_chunk(probe, &now, hello);
}

void stint_probe_poll(void)
{
    struct probe_state *probe = &stint_probe;
    if (!probe_records(PROBE_STARTED))
        return;
    /* After a loss, the first pass empties the ring and the second opens it again. */
    for (int passes = probe->dropped ? 2 : 1; passes; passes--)
        drain(probe);
    /* Names get a quarter of the ring at a time, so that many tasks cannot overflow it. */
    uint32_t begun = probe->shared.made;
    while (probe->next_to_describe && !probe->dropped &&
           probe->shared.made - begun < probe->shared.capacity / 4)
        if (!stint_port_describe(probe->next_to_describe++ - 1))
            probe->next_to_describe = 0;
}

#endif

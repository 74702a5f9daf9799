#include "format/packed_polls.h"

#define UNIT_SHIFT 10
#define HALF_UNIT_NS (1 << (UNIT_SHIFT - 1))
#define CPU_VALUE EVENT_FIELDS

/* The bits of a record's first number, above the two that give its kind. */
#define HEAD_HAS_KEY 4 /* a new period for a POLL, and a new thread for the rest */
#define HEAD_FIRST_VALUE 8

/* Bit n of `times` is set if field n is in nanoseconds. */
static const struct {
    uint8_t kind, fields;
    uint16_t times;
} packed_kinds[PACKED_KINDS] = {
    {KIND_POLL, 8, 1 << 0 | 1 << 2 | 1 << 3 | 1 << 5},
    {KIND_POLL_THREAD, 10, 1 << 3 | 1 << 7 | 1 << 8 | 1 << 9},
    {KIND_POLL_PROCESS, 2, 1 << 0 | 1 << 1},
    {KIND_POLL_LAST_STINT, 1, 1 << 0},
};

void poll_packer_reset(struct poll_packer *packer, uint64_t time_ns)
{
    __builtin_memset(packer, 0, sizeof *packer);
    packer->time_ns = time_ns;
}

static uint32_t *last_values(struct poll_packer *packer, unsigned type)
{
    bool is_thread = packed_kinds[type].kind == KIND_POLL_THREAD;
    return packer->last_values[is_thread ? PACKED_KINDS + packer->tid % PACKED_THREAD_SLOTS : type];
}

static uint32_t to_units(uint64_t time_ns)
{
    return (uint32_t)((time_ns + HALF_UNIT_NS) >> UNIT_SHIFT);
}

/* Writes `value` as a difference if it has changed, and then sets `bit` in the head. */
static inline uint8_t *put_change(uint8_t *out, uint32_t *last, uint32_t value, uint32_t *head,
                                  uint32_t bit)
{
    if (value == *last)
        return out;
    out = varint_put(out, zigzag((uint64_t)(int32_t)(value - *last)));
    *last = value;
    *head |= bit;
    return out;
}

uint8_t *poll_packer_put(struct poll_packer *packer, const struct event *record, uint8_t *out)
{
    uint8_t changes[PACKED_RECORD_MOST];
    uint8_t *end = changes;
    unsigned type = 0;
    while (packed_kinds[type].kind != record->kind)
        type++;
    uint32_t head = type;
    if (record->kind == KIND_POLL) {
        uint32_t period = to_units(record->time_ns - packer->time_ns);
        end = put_change(end, &packer->period, period, &head, HEAD_HAS_KEY);
        packer->time_ns += (uint64_t)period << UNIT_SHIFT;
    } else {
        end = put_change(end, &packer->tid, (uint32_t)record->tid, &head, HEAD_HAS_KEY);
    }
    uint32_t *last = last_values(packer, type);
    for (unsigned i = 0; i < packed_kinds[type].fields; i++) {
        uint64_t field = record->as.field[i];
        uint32_t value = packed_kinds[type].times >> i & 1 ? to_units(field) : (uint32_t)field;
        end = put_change(end, &last[i], value, &head, HEAD_FIRST_VALUE << i);
    }
    end = put_change(end, &last[CPU_VALUE], (uint32_t)record->cpu, &head,
                     HEAD_FIRST_VALUE << CPU_VALUE);
    out = varint_put(out, head);
    for (const uint8_t *change = changes; change < end;)
        *out++ = *change++;
    return out;
}

static bool get_change(const uint8_t **at, const uint8_t *end, uint32_t *value)
{
    uint64_t difference;
    if (!varint_get(at, end, &difference))
        return false;
    *value += (uint32_t)unzigzag(difference);
    return true;
}

void polls_unpack(const struct event *packed, void (*take)(void *context, const struct event *),
                  void *context)
{
    struct poll_packer packer;
    const uint8_t *at = packed->data;
    const uint8_t *end = packed->size ? at + packed->size : at;
    poll_packer_reset(&packer, packed->time_ns);
    for (uint64_t head; at != end && varint_get(&at, end, &head);) {
        unsigned type = head % PACKED_KINDS;
        bool is_poll = packed_kinds[type].kind == KIND_POLL;
        if (head & HEAD_HAS_KEY && !get_change(&at, end, is_poll ? &packer.period : &packer.tid))
            return;
        uint32_t *values = last_values(&packer, type);
        for (unsigned i = 0; i < PACKED_VALUES; i++)
            if (head & HEAD_FIRST_VALUE << i && !get_change(&at, end, &values[i]))
                return;
        packer.time_ns += is_poll ? (uint64_t)packer.period << UNIT_SHIFT : 0;
        struct event record =
            event_make(packed_kinds[type].kind, packer.time_ns, (int16_t)values[CPU_VALUE],
                       is_poll ? packed->tid : (int32_t)packer.tid);
        for (unsigned i = 0; i < packed_kinds[type].fields; i++)
            record.as.field[i] = (uint64_t)(int32_t)values[i]
                                 << (packed_kinds[type].times >> i & 1 ? UNIT_SHIFT : 0);
        take(context, &record);
    }
}

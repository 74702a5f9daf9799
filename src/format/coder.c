#include "format/coder.h"

void coder_reset(struct coder *coder)
{
    const struct coder fresh = {0, TID_UNKNOWN, CPU_NONE, RAW_CLOCK_MONOTONIC, {0}};
    *coder = fresh;
}

static uint8_t *put_clock(struct coder *coder, uint8_t clock, uint8_t *out, uint8_t **times)
{
    *out++ = KIND_CLOCK;
    *out++ = PART_FIRST_FIELD;
    *(times ? (*times)++ : out++) = 0;
    *out++ = clock;
    coder->clock = clock;
    return out;
}

uint8_t *coder_put(struct coder *coder, const struct event *event, uint8_t *out, uint8_t **times)
{
    if (event->clock != coder->clock)
        out = put_clock(coder, event->clock, out, times);

    const struct kind_shape shape = kind_shapes[event->kind];
    uint64_t values[EVENT_FIELDS];
    unsigned count = 0;
    unsigned parts = (event->cpu != coder->cpu ? PART_CPU : 0) |
                     (event->tid != coder->tid ? PART_TID : 0) | (event->size ? PART_DATA : 0);
    for (unsigned i = 0; i < shape.fields; i++) {
        uint64_t value = event->as.field[i];
        if (shape.addresses >> i & 1) {
            value -= coder->address[event->kind / 16];
            coder->address[event->kind / 16] = event->as.field[i];
        }
        if (value) {
            values[count++] = shape.zigzagged >> i & 1 ? zigzag(value) : value;
            parts |= (unsigned)PART_FIRST_FIELD << i;
        }
    }

    uint64_t step = zigzag(event->time_ns - coder->time_ns);
    coder->time_ns = event->time_ns;
    coder->cpu = event->cpu;
    coder->tid = event->tid;
    *out++ = event->kind;
    out = varint_put(out, parts);
    if (times)
        *times = varint_put(*times, step);
    else
        out = varint_put(out, step);
    if (parts & PART_CPU)
        out = varint_put(out, (uint64_t)event->cpu + 1);
    if (parts & PART_TID)
        out = varint_put(out, (uint32_t)event->tid + 1U);
    for (unsigned i = 0; i < count; i++)
        out = varint_put(out, values[i]);
    if (event->size) {
        out = varint_put(out, event->size);
        __builtin_memcpy(out, event->data, event->size);
        out += event->size;
    }
    return out;
}

static inline bool get_fields(struct coder *coder, const uint8_t **at, const uint8_t *end,
                              uint64_t present, struct event *event)
{
    const struct kind_shape shape = kind_shapes[event->kind];
    __builtin_memset(&event->as, 0, sizeof event->as);
    for (; present; present &= present - 1) {
        unsigned i = (unsigned)__builtin_ctzll(present);
        uint64_t value;
        if (!varint_get(at, end, &value))
            return false;
        if (i < shape.fields)
            event->as.field[i] = shape.zigzagged >> i & 1 ? unzigzag(value) : value;
    }
    for (unsigned left = shape.addresses; left; left &= left - 1) {
        uint64_t *field = &event->as.field[__builtin_ctz(left)];
        *field = coder->address[event->kind / 16] += *field;
    }
    return true;
}

static inline bool get_context(struct coder *coder, const uint8_t **at, const uint8_t *end,
                               uint64_t parts)
{
    uint64_t value;
    if (parts & PART_CPU) {
        if (!varint_get(at, end, &value) || value > CPU_LIMIT)
            return false;
        coder->cpu = (int16_t)((int)value - 1);
    }
    if (parts & PART_TID) {
        if (!varint_get(at, end, &value))
            return false;
        coder->tid = (int32_t)(uint32_t)(value - 1);
    }
    return true;
}

static inline bool get_record(struct coder *coder, struct coded *coded, struct event *event)
{
    const uint8_t *at = coded->records;
    const uint8_t *end = coded->records_end;
    uint64_t parts;
    uint64_t step;
    uint64_t size = 0;
    event->kind = *at++;
    if (event->kind >= KIND_LIMIT || !varint_get(&at, end, &parts) ||
        !(coded->times ? varint_get(&coded->times, coded->times_end, &step)
                       : varint_get(&at, end, &step)) ||
        !get_context(coder, &at, end, parts) ||
        !get_fields(coder, &at, end, parts / PART_FIRST_FIELD, event))
        return false;
    if ((parts & PART_DATA) &&
        (!varint_get(&at, end, &size) || size > (size_t)(end - at) || size > EVENT_DATA_MOST))
        return false;

    event->time_ns = coder->time_ns += unzigzag(step);
    event->tid = coder->tid;
    event->cpu = coder->cpu;
    event->clock = coder->clock;
    event_set_data(event, at, (size_t)size);
    coded->records = at + size;
    return true;
}

size_t coder_get(struct coder *coder, struct coded *coded, struct event *events, size_t most)
{
    /* Copies stay in registers, where stores to the events cannot alias them. */
    struct coder context = *coder;
    struct coded left = *coded;
    size_t count = 0;
    while (count < most && left.records < left.records_end) {
        struct event *event = &events[count];
        if (!get_record(&context, &left, event))
            break;
        if (event->kind == KIND_CLOCK)
            context.clock = (uint8_t)(event->as.clock.clock % RAW_CLOCK_LIMIT);
        else
            count += kind_shapes[event->kind].fields != 0;
    }
    *coder = context;
    *coded = left;
    return count;
}

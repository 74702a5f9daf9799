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

/* The fields as they are stored: each address as its distance from the one before. */
static const uint64_t *with_distances(struct coder *coder, const struct event *event,
                                      uint64_t fields[EVENT_FIELDS])
{
    const struct kind_shape *shape = &kind_shapes[event->kind];
    uint64_t *last = &coder->address[event->kind / 16];
    for (unsigned i = 0; i < shape->fields; i++) {
        fields[i] = event->as.field[i];
        if (shape->addresses >> i & 1) {
            fields[i] -= *last;
            *last = event->as.field[i];
        }
    }
    return fields;
}

uint8_t *coder_put(struct coder *coder, const struct event *event, uint8_t *out, uint8_t **times)
{
    enum {
        FIELDS_IN_FIRST_BYTE = 4 /* of the parts; the second has all the rest */
    };
    if (event->clock != coder->clock)
        out = put_clock(coder, event->clock, out, times);

    const struct kind_shape *shape = &kind_shapes[event->kind];
    uint64_t distances[EVENT_FIELDS];
    const uint64_t *field =
        shape->addresses ? with_distances(coder, event, distances) : event->as.field;
    const uint64_t *end = field + shape->fields;
    while (end > field && !end[-1])
        end--;

    /* The last field settles how long the parts are, so they can be filled in afterwards. */
    uint8_t *head = out;
    unsigned parts = 0;
    out += 2 + (end > field + FIELDS_IN_FIRST_BYTE);
    head[0] = event->kind;

    uint64_t step = zigzag(event->time_ns - coder->time_ns);
    coder->time_ns = event->time_ns;
    if (times)
        *times = varint_put(*times, step);
    else
        out = varint_put(out, step);
    if (event->cpu != coder->cpu) {
        parts |= PART_CPU;
        coder->cpu = event->cpu;
        out = varint_put(out, (uint64_t)event->cpu + 1);
    }
    if (event->tid != coder->tid) {
        parts |= PART_TID;
        coder->tid = event->tid;
        out = varint_put(out, (uint32_t)event->tid + 1U);
    }
    const unsigned zigzagged = shape->zigzagged * (unsigned)PART_FIRST_FIELD;
    for (unsigned part = PART_FIRST_FIELD; field < end; field++, part <<= 1) {
        if (*field) {
            parts |= part;
            out = varint_put(out, zigzagged & part ? zigzag(*field) : *field);
        }
    }
    if (event->size) {
        parts |= PART_DATA;
        out = varint_put(out, event->size);
        __builtin_memcpy(out, event->data, event->size);
        out += event->size;
    }
    varint_put(head + 1, parts);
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

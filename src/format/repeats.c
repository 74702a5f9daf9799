#include "format/repeats.h"

typedef char a_slot_holds_a_switch
    [sizeof(((struct event *)0)->as.sched_switch) <= REPEAT_FIELDS * sizeof(uint64_t) ? 1 : -1];

void repeat_coder_reset(struct repeat_coder *coder)
{
    coder_reset(&coder->coder);
    for (unsigned i = 0; i < 1U << REPEAT_SLOT_BITS; i++)
        coder->slots[i].kind = 0;
}

static bool can_repeat(const struct event *event)
{
    return kind_is_scheduling(event->kind) && !event->size;
}

static inline __attribute__((always_inline)) unsigned slot_of(const struct event *event)
{
    uint32_t sum = (uint32_t)event->tid * 4099U + (uint32_t)event->as.field[0];
    sum = sum * 131U + (uint32_t)event->as.field[1];
    sum = sum * 131U + (uint32_t)event->cpu * 8U + event->kind;
    return sum * 0x9e3779b1U >> (32 - REPEAT_SLOT_BITS);
}

static void fill_slot(struct repeat_coder *coder, const struct event *event)
{
    struct repeat_slot *slot = &coder->slots[slot_of(event)];
    slot->tid = event->tid;
    slot->cpu = event->cpu;
    slot->kind = event->kind;
    slot->clock = event->clock;
    __builtin_memcpy(slot->field, event->as.field, sizeof slot->field);
}

static bool holds(const struct repeat_slot *slot, const struct event *event)
{
    const uint64_t *field = event->as.field;
    return slot->tid == event->tid && slot->cpu == event->cpu && slot->kind == event->kind &&
           slot->clock == event->clock && slot->field[0] == field[0] &&
           slot->field[1] == field[1] && slot->field[2] == field[2] && slot->field[3] == field[3] &&
           slot->field[4] == field[4] && slot->field[5] == field[5];
}

static __attribute__((noinline)) uint8_t *put_first(struct repeat_coder *coder,
                                                    const struct event *event, uint8_t *out)
{
    fill_slot(coder, event);
    return coder_put(&coder->coder, event, out, NULL);
}

uint8_t *repeat_coder_put(struct repeat_coder *coder, const struct event *event, uint8_t *out)
{
    if (!can_repeat(event))
        return coder_put(&coder->coder, event, out, NULL);
    unsigned slot = slot_of(event);
    if (!holds(&coder->slots[slot], event))
        return put_first(coder, event, out);
    uint64_t step = zigzag(event->time_ns - coder->coder.time_ns);
    coder->coder.time_ns = event->time_ns;
    *out = (uint8_t)(REPEAT_FIRST + slot);
    return varint_put(out + 1, step);
}

static bool get_repeat(struct repeat_coder *coder, struct coded *coded, struct event *event)
{
    const struct repeat_slot *slot = &coder->slots[*coded->records - REPEAT_FIRST];
    const uint8_t *at = coded->records + 1;
    uint64_t step;
    if (!slot->kind || !varint_get(&at, coded->records_end, &step))
        return false;
    coded->records = at;
    event->time_ns = coder->coder.time_ns += unzigzag(step);
    event->tid = slot->tid;
    event->cpu = slot->cpu;
    event->kind = slot->kind;
    event->clock = slot->clock;
    event_set_data(event, NULL, 0);
    __builtin_memset(&event->as, 0, sizeof event->as);
    __builtin_memcpy(event->as.field, slot->field, sizeof slot->field);
    return true;
}

size_t repeat_coder_get(struct repeat_coder *coder, struct coded *coded, struct event *events,
                        size_t most)
{
    /* The ordinary decoder stops at a short form, as at anything that is no kind. */
    size_t count = coded->records < coded->records_end && *coded->records < REPEAT_FIRST
                       ? coder_get(&coder->coder, coded, events, most)
                       : 0;
    for (size_t i = 0; i < count; i++)
        if (can_repeat(&events[i]))
            fill_slot(coder, &events[i]);
    while (count < most && coded->records < coded->records_end && *coded->records >= REPEAT_FIRST &&
           get_repeat(coder, coded, &events[count]))
        count++;
    return count;
}

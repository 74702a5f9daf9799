#include "format/probe_notes.h"

__attribute__((noinline)) uint8_t *note_put_number(uint8_t *out, uint32_t value)
{
    for (; value >= 0x80; value >>= 7)
        *out++ = (uint8_t)(value | 0x80);
    *out++ = (uint8_t)value;
    return out;
}

__attribute__((noinline)) static uint8_t *put_address(uint8_t *out, uint32_t *last,
                                                      uint32_t address)
{
    uint32_t distance = address - *last;
    *last = address;
    return note_put_number(out, NOTE_MOVE(distance));
}

static uint8_t *pack_sample(struct note_packer *packer, const struct note *note, uint32_t step,
                            uint8_t *out)
{
    uint32_t units = step >> packer->sample_shift;
    packer->ticks += units << packer->sample_shift;
    *out++ = (uint8_t)(NOTE_IS_SAMPLE | (note->b ? NOTE_HAS_B : 0) |
                       (units < NOTE_LONG_STEP ? units : NOTE_LONG_STEP));
    if (units >= NOTE_LONG_STEP)
        out = note_put_number(out, units);
    out = put_address(out, &packer->code, note->a);
    return note->b ? put_address(out, &packer->caller, note->b) : out;
}

uint8_t *note_pack(struct note_packer *packer, const struct note *note, uint8_t *out)
{
    unsigned type = note->head & NOTE_TYPE_MASK;
    uint8_t small = (uint8_t)(note->head >> 8);
    uint32_t step = note->ticks - packer->ticks;
    if (type == NOTE_SAMPLE)
        return pack_sample(packer, note, step, out);

    packer->ticks += step;
    *out++ = (uint8_t)(type | (small ? NOTE_HAS_SMALL : 0) | (note->b ? NOTE_HAS_B : 0));
    out = note_put_number(out, step);
    if (type >= NOTE_FIRST_WITH_DATA)
        out = put_address(out, NOTE_HAS_DATA(type) ? &packer->data : &packer->code, note->a);
    else if (type >= NOTE_FIRST_WITH_NUMBER)
        out = note_put_number(out, note->a);
    if (note->b)
        out = note_put_number(out, note->b);
    if (small)
        *out++ = small;
    return out;
}

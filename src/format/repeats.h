/* The records of a raw chunk: ordinary ones (coder.h), and a short form for those that repeat.
 *
 * The same few threads wake and follow each other again and again. So each ordinary switch, wakeup
 * or interrupt fills the slot that it hashes to, and after that one byte and a time can stand for a
 * record that differs only in its time:
 *
 *     REPEAT_FIRST + slot, zigzag varint: the time since the record before
 *
 * That is a third of the bytes, and of the work. Reset the coder at the start of each chunk. */
#ifndef STINT_FORMAT_REPEATS_H
#define STINT_FORMAT_REPEATS_H

#include "format/coder.h"

#define REPEAT_FIRST KIND_LIMIT
#define REPEAT_SLOT_BITS 7
#define REPEAT_FIELDS 6

struct repeat_coder {
    struct coder coder;
    struct repeat_slot {
        int32_t tid;
        int16_t cpu;
        uint8_t kind; /* 0 while it is empty */
        uint8_t clock;
        uint64_t field[REPEAT_FIELDS];
    } slots[1 << REPEAT_SLOT_BITS];
};

void repeat_coder_reset(struct repeat_coder *coder);

/* As coder_put(), with the time in the record. */
uint8_t *repeat_coder_put(struct repeat_coder *coder, const struct event *event, uint8_t *out);

/* As coder_get(), but it may return fewer than `most` anywhere; the end is when it returns 0. */
size_t repeat_coder_get(struct repeat_coder *coder, struct coded *coded, struct event *events,
                        size_t most);

#endif

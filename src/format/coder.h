/* Records to bytes and back; docs/format.md has the layout.
 *
 * A record leaves out its zero fields and what it shares with the one before, so a coder carries
 * that context. Reset it at the start of each chunk. */
#ifndef STINT_FORMAT_CODER_H
#define STINT_FORMAT_CODER_H

#include "format/event.h"
#include "format/varint.h"

/* The bits of a record's second item, which say what follows its time. */
enum record_part {
    PART_CPU = 1 << 0,
    PART_TID = 1 << 1,
    PART_DATA = 1 << 2,
    PART_FIRST_FIELD = 1 << 3,
};

/* The most bytes that encoding an event takes, beside its data. */
#define RECORD_MOST (16 + (EVENT_FIELDS + 4) * VARINT_MOST)

struct coder {
    uint64_t time_ns;
    int32_t tid;
    int16_t cpu;
    uint8_t clock;
    uint64_t address[KIND_LIMIT / 16];
};

/* What is left to decode. `times` is NULL where the times stand within the records. */
struct coded {
    const uint8_t *records, *records_end;
    const uint8_t *times, *times_end;
};

void coder_reset(struct coder *coder);

/* Writes the event at `out` and returns its end. If `times` is not NULL, the time goes to `*times`
 * instead, which advances by at most 2 * VARINT_MOST. */
uint8_t *coder_put(struct coder *coder, const struct event *event, uint8_t *out, uint8_t **times);

/* Decodes up to `most` events, passing over unknown kinds and fields, and returns their number.
 * Their data points into the input. Fewer than `most` means the end: a clean one if no records are
 * left in `coded`, else a malformed record. */
size_t coder_get(struct coder *coder, struct coded *coded, struct event *events, size_t most);

#endif

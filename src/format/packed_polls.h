/* The data of a PACKED_POLLS record: polls at a quarter of their size as ordinary records, so that
 * they fit a serial line. docs/format.md has the layout.
 *
 * One poll is much like the last, and so is what it says of one thread. Only the differences are
 * stored, and times in units of 1024 ns. */
#ifndef STINT_FORMAT_PACKED_POLLS_H
#define STINT_FORMAT_PACKED_POLLS_H

#include "format/event.h"
#include "format/varint.h"

#define PACKED_KINDS 4
#define PACKED_THREAD_SLOTS 32
/* A record's fields, and then its CPU. */
#define PACKED_VALUES (EVENT_FIELDS + 1)
/* The most bytes that packing a record takes. */
#define PACKED_RECORD_MOST ((PACKED_VALUES + 2) * VARINT_MOST)

/* The context that packing and unpacking keep alike. */
struct poll_packer {
    uint64_t time_ns; /* of the last POLL, as it is unpacked */
    uint32_t period, tid;
    /* One for each kind but POLL_THREAD, and then one for each slot of threads. */
    uint32_t last_values[PACKED_KINDS + PACKED_THREAD_SLOTS][PACKED_VALUES];
};

/* `time_ns` is that of the PACKED_POLLS record. */
void poll_packer_reset(struct poll_packer *packer, uint64_t time_ns);

/* Writes a POLL, POLL_THREAD, POLL_PROCESS or POLL_LAST_STINT at `out`, and returns its end. */
uint8_t *poll_packer_put(struct poll_packer *packer, const struct event *record, uint8_t *out);

/* Calls `take` with each record in a PACKED_POLLS, up to any that is malformed. */
void polls_unpack(const struct event *packed, void (*take)(void *context, const struct event *),
                  void *context);

#endif

/* What the two halves of the probe share: probe.c fills the ring, and probe_send.c drains it. */
#ifndef STINT_PROBE_STATE_H
#define STINT_PROBE_STATE_H

#include "format/probe_notes.h"
#include "stint_probe.h"
#include "stint_probe_port.h"

struct probe_state {
    struct probe_shared shared;
    struct note *ring;
    uint32_t (*clock)(void);
    void (*write)(const uint8_t *bytes, size_t size);
    uint32_t clock_mask, clock_reading;
    uint32_t sent; /* notes that the ring no longer holds */
    /* Once the ring has been full, all notes are dropped until it is empty: one gap costs less
     * knowledge than many. */
    uint32_t dropped;
    uint32_t shed_irqs, shed_samples;
    uint32_t shed_levels; /* a bit for each open interrupt, innermost lowest */
    uint32_t random;

    /* The sender's alone. */
    uint32_t sent_task; /* runs at note number `sent` */
    uint32_t code;      /* the block that batches give the CRC of */
    uint32_t announced_ticks;
    uint32_t next_to_describe; /* plus one; 0 when there is none */
    uint8_t has_announced, sequence;
};

extern struct probe_state stint_probe;

static inline __attribute__((always_inline)) uint32_t probe_records(uint32_t classes)
{
    return stint_probe.shared.settings.classes & classes;
}

static inline __attribute__((always_inline)) uint32_t probe_address(const void *pointer)
{
    return (uint32_t)(uintptr_t)pointer;
}

/* Adds a note if one of `classes` is being recorded. `head` is the type and `small`. */
void stint_probe_note(uint32_t head, uint32_t a, uint32_t b, uint32_t classes);

#endif

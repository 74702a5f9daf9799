/* The names and counts of interrupts, as records. */
#ifndef STINT_RECORDER_SWITCHES_INTERRUPTS_H
#define STINT_RECORDER_SWITCHES_INTERRUPTS_H

#include "recorder/recorder.h"

/* Emits an IRQ_NAME for every interrupt. */
void interrupts_emit_names(struct recorder *recorder);

/* Zeroed, it has read nothing yet. */
struct interrupt_counts {
    struct idmap totals; /* by irq */
    struct buffer text;
    uint64_t read_ns, due_ns;
};

/* Emits an IRQ_COUNT for every interrupt, hard or soft, that has come since it last did. Where the
 * lists are slow to read, some calls do nothing, for up to 200 ms. */
void interrupts_emit_counts(struct recorder *recorder, struct interrupt_counts *counts,
                            uint64_t now_ns);
void interrupt_counts_free(struct interrupt_counts *counts);

#endif

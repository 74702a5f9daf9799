/* The kernel's lists of interrupts, /proc/interrupts and /proc/softirqs. */
#ifndef STINT_LINUX_INTERRUPTS_H
#define STINT_LINUX_INTERRUPTS_H

#include "recorder/recorder.h"

struct interrupt_line {
    uint32_t irq;     /* as in records: a line's number, or IRQ_SOFT or IRQ_VECTOR plus its row */
    uint64_t count;   /* since boot, on all CPUs */
    const char *name; /* within the text */
    size_t name_size;
};

/* Calls `take` with each row of the text of one of the two files. */
void interrupts_parse(const char *text, bool soft,
                      void (*take)(void *context, const struct interrupt_line *line),
                      void *context);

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

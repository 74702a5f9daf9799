/* The kernel's lists of interrupts, /proc/interrupts and /proc/softirqs. */
#ifndef STINT_LINUX_INTERRUPTS_H
#define STINT_LINUX_INTERRUPTS_H

#include "base/memory.h"

#include <stdbool.h>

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

/* The same for both files, which it reads into `text`. */
void interrupts_read(struct buffer *text,
                     void (*take)(void *context, const struct interrupt_line *line), void *context);

#endif

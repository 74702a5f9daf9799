#include "recorder/switches/interrupts.h"

#include "linux/interrupts.h"

#include <stdio.h>
#include <stdlib.h>

static void emit_name(void *context, const struct interrupt_line *line)
{
    struct recorder *recorder = context;
    struct event record = event_make(KIND_IRQ_NAME, recorder->now_ns, CPU_NONE, TID_UNKNOWN);
    char name[64];
    snprintf(name, sizeof name, "%s%.*s", line->irq & IRQ_SOFT ? "softirq " : "",
             (int)line->name_size, line->name);
    record.as.irq_name.irq = line->irq;
    event_set_text(&record, name);
    recorder_emit(recorder, &record);
}

void interrupts_emit_names(struct recorder *recorder)
{
    struct buffer text = {0};
    interrupts_read(&text, emit_name, recorder);
    buffer_free(&text);
}

struct interrupt_reading {
    struct recorder *recorder;
    struct interrupt_counts *counts;
    uint64_t now_ns;
};

static void emit_count(void *context, const struct interrupt_line *line)
{
    const struct interrupt_reading *counting = context;
    struct interrupt_counts *counts = counting->counts;
    uint64_t *total = idmap_get(&counts->totals, line->irq);
    if (!total) {
        total = memory_new(1, sizeof *total);
        idmap_put(&counts->totals, line->irq, total);
    }
    if (counts->read_ns && line->count > *total) {
        struct event record = event_make(KIND_IRQ_COUNT, counting->now_ns, CPU_NONE, TID_UNKNOWN);
        record.as.irq_count.irq = line->irq;
        record.as.irq_count.count = line->count - *total;
        record.as.irq_count.interval_ns = counting->now_ns - counts->read_ns;
        recorder_emit(counting->recorder, &record);
    }
    *total = line->count;
}

void interrupts_emit_counts(struct recorder *recorder, struct interrupt_counts *counts,
                            uint64_t now_ns)
{
    struct interrupt_reading counting = {recorder, counts, now_ns};
    if (now_ns < counts->due_ns)
        return;
    uint64_t began_ns = clock_now_ns();
    interrupts_read(&counts->text, emit_count, &counting);
    uint64_t pause_ns = 1024 * (clock_now_ns() - began_ns);
    counts->read_ns = now_ns;
    counts->due_ns = now_ns + (pause_ns < NS_PER_S / 5 ? pause_ns : NS_PER_S / 5);
}

void interrupt_counts_free(struct interrupt_counts *counts)
{
    idmap_free(&counts->totals, free);
    buffer_free(&counts->text);
}

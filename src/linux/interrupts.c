#include "linux/interrupts.h"

#include "base/clock.h"
#include "base/file.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

/* After the counts come the controller, the trigger and, two spaces later, the handlers. */
static void find_handlers(const char *from, const char *end, struct interrupt_line *line)
{
    while (end > from && end[-1] == ' ')
        end--;
    const char *name = end;
    while (name > from && !(name[-1] == ' ' && name[-2] == ' '))
        name--;
    line->name = name + strspn(name, " ");
    line->name_size = end > line->name ? (size_t)(end - line->name) : 0;
}

void interrupts_parse(const char *text, bool soft,
                      void (*take)(void *context, const struct interrupt_line *line), void *context)
{
    unsigned unnumbered = 0;
    for (const char *at = strchr(text, '\n'); at && *++at; at = strchr(at, '\n')) {
        const char *label = at + strspn(at, " ");
        const char *colon = label + strcspn(label, ":\n");
        struct interrupt_line line = {0, 0, label, (size_t)(colon - label)};
        if (*colon != ':')
            continue;
        char *next = (char *)colon + 1;
        for (;;) {
            const char *digits = next + strspn(next, " ");
            size_t length = strspn(digits, "0123456789");
            if (!length || !isspace((unsigned char)digits[length]))
                break;
            line.count += strtoull(digits, &next, 10);
        }
        if (isdigit((unsigned char)*label))
            line.irq = (uint32_t)(strtoul(label, NULL, 10) % IRQ_SOFT);
        else
            line.irq = (soft ? IRQ_SOFT : IRQ_VECTOR) + unnumbered++;
        if (*next == ' ')
            find_handlers(next + 1, next + strcspn(next, "\n"), &line);
        take(context, &line);
    }
}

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

static void read_lists(struct buffer *text,
                       void (*take)(void *context, const struct interrupt_line *line),
                       void *context)
{
    if (file_read_all("/proc/interrupts", text))
        interrupts_parse((char *)text->bytes, false, take, context);
    if (file_read_all("/proc/softirqs", text))
        interrupts_parse((char *)text->bytes, true, take, context);
}

void interrupts_emit_names(struct recorder *recorder)
{
    struct buffer text = {0};
    read_lists(&text, emit_name, recorder);
    buffer_free(&text);
}

struct counting {
    struct recorder *recorder;
    struct interrupt_counts *counts;
    uint64_t now_ns;
};

static void emit_count(void *context, const struct interrupt_line *line)
{
    const struct counting *counting = context;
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
    struct counting counting = {recorder, counts, now_ns};
    if (now_ns < counts->due_ns)
        return;
    uint64_t began_ns = clock_now_ns();
    read_lists(&counts->text, emit_count, &counting);
    uint64_t pause_ns = 1024 * (clock_now_ns() - began_ns);
    counts->read_ns = now_ns;
    counts->due_ns = now_ns + (pause_ns < NS_PER_S / 5 ? pause_ns : NS_PER_S / 5);
}

void interrupt_counts_free(struct interrupt_counts *counts)
{
    idmap_free(&counts->totals, free);
    buffer_free(&counts->text);
}

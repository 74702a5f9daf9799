/* What only `perf script` prints: samples, call chains, and perf's own records. */
#include "import/importer.h"

enum {
    MOST_FRAMES = 4096
};

static uint32_t add_span(struct catalog *catalog, struct span text)
{
    char small[256];
    g_autofree char *large = span_size(text) < sizeof small ? NULL : g_malloc(span_size(text) + 1);
    char *copy = large ? large : small;
    memcpy(copy, text.at, span_size(text));
    copy[span_size(text)] = '\0';
    return catalog_add_string(catalog, copy);
}

/* "ADDRESS FUNCTION+0xOFFSET (MODULE)"; a function's name can have spaces and brackets. */
bool import_perf_frame(struct importer *importer, struct span text)
{
    struct catalog *catalog = importer->catalog;
    struct frame frame = {0};
    struct span module = {text.end, text.end};
    struct span offset;
    const char *start = text.at;
    for (; text.at < text.end && g_ascii_isxdigit(*text.at); text.at++)
        frame.offset = frame.offset << 4 | (unsigned)g_ascii_xdigit_value(*text.at);
    if (!importer->takes_frames || text.at == start || !take_text(&text, " "))
        return false;
    if (take_last_text(&text, " (inlined)"))
        frame.flags = FRAME_INLINED;
    else if (!take_last_text(&text, ")") ||
             !(take_last_text(&text, " (deleted)"), take_after_last(&text, " (", &module)))
        return false;
    take_after_last(&text, "+0x", &offset);
    if (span_is(module, "[kernel.kallsyms]"))
        frame.flags = FRAME_KERNEL;
    frame.module = add_span(catalog, module);
    if (span_is(text, "[unknown]")) {
        g_autofree char *file = g_path_get_basename(catalog_string(catalog, frame.module));
        g_autofree char *name = g_strdup_printf("%s+0x%" G_GINT64_MODIFIER "x", file, frame.offset);
        frame.function = catalog_add_string(catalog, name);
        frame.flags |= FRAME_UNNAMED;
    } else {
        frame.function = add_span(catalog, text);
        frame.offset = 0; /* perf's may be an address, which would make a frame for each process */
    }
    if (importer->frames->len == MOST_FRAMES)
        frame = (struct frame){.function = catalog_add_string(catalog, CUT_FRAME_NAME),
                               .flags = FRAME_CUT};
    uint32_t id = catalog_add_frame(catalog, &frame);
    if (importer->frames->len <= MOST_FRAMES)
        g_array_append_val(importer->frames, id);
    return true;
}

void import_perf_flush(struct importer *importer)
{
    struct event *pending = &importer->pending;
    if (!importer->takes_frames)
        return;
    uint32_t stack = 0;
    for (guint i = importer->frames->len; pending->kind && i-- > 0;)
        stack = catalog_add_stack(importer->catalog, stack,
                                  g_array_index(importer->frames, uint32_t, i));
    pending->as.sample.stack = stack;
    if (stack || pending->kind == KIND_SAMPLE)
        importer_put(importer, pending, EVENTS_STACKS);
    if (importer->frames->len)
        g_array_set_size(importer->frames, 0);
    pending->kind = 0;
    importer->takes_frames = false;
}

/* "PERF_RECORD_SWITCH_CPU_WIDE OUT preempt  next pid/tid:  12/13", "PERF_RECORD_SWITCH IN", and
 * "PERF_RECORD_LOST lost 7". */
static void take_record(struct importer *importer, const struct line *line, struct span text)
{
    struct event event = importer_event(importer, line, KIND_SWITCH);
    struct span before;
    int64_t number = TID_UNKNOWN;
    if (take_text(&text, "LOST lost ") && take_number(&text, &number)) {
        importer->cpus[MAX(line->cpu, 0)].has_gap = true;
        importer->cpus[MAX(line->cpu, 0)].lost += (uint64_t)MAX(number, 0);
        return;
    }
    if (line->cpu == CPU_NONE || importer->has_switch_events || !take_text(&text, "SWITCH"))
        return;
    bool cpu_wide = take_text(&text, "_CPU_WIDE") && take_last_number(&text, &number, true);
    importer->has_broken_switch |= !cpu_wide;
    event.as.sched_switch.prev_prio = event.as.sched_switch.next_prio = PRIO_UNKNOWN;
    if (take_text(&text, " OUT")) {
        event.as.sched_switch.next_tid = number;
        event.as.sched_switch.prev_state =
            take_until(&text, "preempt", &before) ? STATE_READY : STATE_SLEEPING;
    } else if (!cpu_wide) {
        event.as.sched_switch.next_tid = event.tid;
        event.tid = TID_UNKNOWN;
    } else {
        return;
    }
    importer_put(importer, &event, EVENTS_SWITCHES);
}

static enum sample_counter counter_called(struct span name)
{
    static const char *const names[] = {COUNTER_NAMES};
    if (take_text(&name, "cpu-clock") || take_text(&name, "task-clock"))
        return COUNTER_TIME;
    enum sample_counter counter = COUNTER_TIME + 1;
    while (counter < COUNTER_COUNT && !take_text(&name, names[counter]))
        counter++;
    return counter;
}

/* Samples of different events do not add up, so only the first event's are kept as such. */
static bool take_sample(struct importer *importer, const struct line *line, struct span name,
                        int64_t period, struct span frame)
{
    /* A CPU with two kinds of core has each event under two names. */
    if (!take_text(&name, "cpu_core/"))
        take_text(&name, "cpu_atom/");
    if (!importer->counter)
        importer->counter = g_strndup(name.at, span_size(name));
    if (!span_is(name, importer->counter)) {
        importer->summary->other_samples++;
        return import_trace_event(importer, line, name, frame);
    }
    enum sample_counter counter = counter_called(name);
    importer->pending = importer_event(importer, line, KIND_SAMPLE);
    /* Without its period, a sample is one event of no known size. */
    importer->pending.as.sample.counter = period > 0 ? counter : COUNTER_COUNT;
    importer->pending.as.sample.weight = (uint64_t)MAX(period, 1);
    import_perf_frame(importer, frame);
    return true;
}

/* "[PERIOD] EVENT: ...", where a trace event is "GROUP:NAME" and others may have ":MODIFIERS". */
bool import_perf_line(struct importer *importer, const struct line *line)
{
    struct span text = line->rest;
    struct span name;
    struct span group;
    int64_t period = 0;
    importer->takes_frames = true;
    if (take_text(&text, "PERF_RECORD_")) {
        take_record(importer, line, text);
        return true;
    }
    if (take_number(&text, &period))
        text = span_trimmed(text);
    if (!take_until(&text, ": ", &name)) {
        if (!take_last_text(&text, ":"))
            return false;
        name = text;
        text.at = text.end;
    }
    struct span event = name;
    text = span_trimmed(text);
    if (take_until(&event, ":", &group) && strspn(event.at, "ukhpPHGISD") < span_size(event))
        return import_trace_event(importer, line, event, text);
    return take_sample(importer, line, name, period, text);
}

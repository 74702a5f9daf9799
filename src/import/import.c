/* Splits the input into lines, and keeps the threads, CPUs and time that they share. */
#include "base/clock.h"
#include "format/classes.h"
#include "import/importer.h"

enum {
    BLOCK_BYTES = 256 * 1024, /* a longer line is skipped */
    FEW_LINES = 10,
};

/* CPUs' clocks can disagree a little; a line further back than this is from another capture. */
#define MOST_BACKWARDS_NS NS_PER_S
/* Samples that have no times are laid out at this distance. */
#define UNTIMED_STEP_NS NS_PER_MS

#define EXAMPLE_LINE "'bash-42 [000] 12.345678: sched_switch: ...'"
#define EXPECTED_TEXT                                                                             \
    "expected UTF-8 text from ftrace, `trace-cmd report`, systrace or `perf script`, with lines " \
    "like " EXAMPLE_LINE

struct input {
    struct importer importer;
    uint64_t line_number, bytes;
    void (*progress)(uint64_t bytes);
    GString *doubted; /* the line before, if it waits for this one */
    uint64_t doubted_number;
    bool is_page;   /* systrace's HTML */
    bool in_markup; /* outside the page's trace */
    uint64_t last_ns, steps_back;
    bool has_bad_clock; /* a line had a counter in place of a time */
};

void importer_put(struct importer *importer, const struct event *event, unsigned classes)
{
    importer->classes |= classes;
    trace_writer_put(importer->writer, event);
}

/* ftrace writes "<...>", and systrace "<123>", for a name that it has forgotten. */
static bool is_known_name(struct span name)
{
    if (!span_size(name) || *name.at != '<')
        return span_size(name) != 0;
    int64_t tid;
    name.at++;
    return !((take_text(&name, "...") || take_number(&name, &tid)) && span_is(name, ">"));
}

struct imported_thread *importer_see_thread(struct importer *importer, int64_t tid,
                                            struct span name, int32_t pid, int64_t prio)
{
    struct imported_thread *thread = idmap_get(&importer->threads, (uint32_t)tid);
    if (!thread) {
        thread = g_new0(struct imported_thread, 1);
        *thread = (struct imported_thread){
            .tid = (int32_t)tid, .pid = (int32_t)tid, .prio = PRIO_UNKNOWN};
        idmap_put(&importer->threads, (uint32_t)tid, thread);
    }
    size_t size = MIN(span_size(name), THREAD_NAME_SIZE - 1);
    bool renamed = name.at && is_known_name(name) &&
                   (size != thread->name_size || memcmp(thread->name, name.at, size) != 0);
    if (thread->tid <= TID_IDLE ||
        !(renamed || (pid && pid != thread->pid) || (prio != PRIO_UNKNOWN && prio != thread->prio)))
        return thread;
    if (renamed) {
        memcpy(thread->name, name.at, size);
        thread->name_size = (uint8_t)size;
    }
    thread->pid = pid ? pid : thread->pid;
    thread->prio = prio == PRIO_UNKNOWN ? thread->prio : (int)prio;

    struct event event = event_make(KIND_THREAD, importer->now_ns, CPU_NONE, thread->tid);
    event.as.thread.pid = thread->pid;
    event.as.thread.prio = thread->prio;
    event.as.thread.policy = thread->prio >= PRIO_FIRST_NICE && thread->prio != PRIO_UNKNOWN
                                 ? POLICY_OTHER
                                 : POLICY_UNKNOWN;
    event_set_data(&event, thread->name, thread->name_size);
    importer_put(importer, &event, 0);
    return thread;
}

static void see_cpu(struct importer *importer, int number)
{
    struct imported_cpu *cpu = &importer->cpus[number];
    struct event event = event_make(KIND_THREAD_STATE, importer->now_ns, number, TID_UNKNOWN);
    if (!cpu->seen) {
        /* Each CPU's ring begins at its own time, so nothing is known of it before. */
        event.as.thread_state.state = STATE_RUNNING;
        event.as.thread_state.prio = PRIO_UNKNOWN;
        importer_put(importer, &event, 0);
        importer->cpu_count = MAX(importer->cpu_count, number + 1);
        cpu->last_ns = importer->first_ns;
    }
    if (cpu->has_gap) {
        event = event_make(KIND_LOSS, importer->now_ns, number, TID_UNKNOWN);
        event.as.loss.classes = EVENTS_ALL;
        event.as.loss.count = cpu->lost;
        event.as.loss.gap_ns = importer->now_ns - cpu->last_ns;
        importer_put(importer, &event, 0);
    }
    *cpu = (struct imported_cpu){.seen = true, .last_ns = importer->now_ns};
}

/* "CPU:1 [LOST 12 EVENTS]", "CPU:1 [12 EVENTS DROPPED]" or "##### CPU 1 buffer started ####". */
static bool take_loss(struct importer *importer, struct span text)
{
    int64_t cpu;
    int64_t count = 0;
    bool wrapped = take_text(&text, "##### CPU ");
    if (!(wrapped || take_text(&text, "CPU:")) || !take_number(&text, &cpu) || cpu < 0 ||
        cpu >= CPU_LIMIT || !(wrapped || take_text(&text, " [")))
        return false;
    take_text(&text, "LOST ");
    take_number(&text, &count);
    importer->cpus[cpu].has_gap = true;
    importer->cpus[cpu].lost += (uint64_t)MAX(count, 0);
    return true;
}

static bool is_heading(struct span text)
{
    return *text.at == '#' || take_text(&text, "cpus=") || take_text(&text, "version = ") ||
           span_is(text, "TRACE:") ||
           (take_text(&text, "CPU ") && take_last_text(&text, " is empty"));
}

/* The trace in a systrace page is a script of type "application/text" or, of old, a string. */
static bool is_markup(struct input *input, struct span *text)
{
    struct span before;
    struct span rest = *text;
    if (take_text(&rest, "<!DOCTYPE") || take_text(&rest, "<html"))
        return input->in_markup = input->is_page = true;
    if (!input->is_page)
        return false;
    take_last_text(text, "\\n\\");
    if (take_last_text(&rest, "</script>"))
        return input->in_markup = true;
    if (input->in_markup && (take_until(&rest, "\"application/text\"", &before) ||
                             take_until(&rest, "linuxPerfData = \"", &before))) {
        input->in_markup = false;
        return true;
    }
    return input->in_markup || *text->at == '{' || !span_size(*text) || span_is(*text, "\\n\";");
}

static bool take_event(struct input *input, const struct line *line)
{
    struct importer *importer = &input->importer;
    uint64_t time_ns = line->timed ? line->time_ns : importer->now_ns + UNTIMED_STEP_NS;
    input->has_bad_clock |= line->whole_seconds;
    if (line->whole_seconds || time_ns + MOST_BACKWARDS_NS < importer->now_ns)
        return false;
    input->steps_back += time_ns < input->last_ns;
    input->last_ns = time_ns;
    import_perf_flush(importer);
    if (!importer->summary->events) {
        importer->first_ns = time_ns;
        catalog_set_fact(importer->catalog, "source", line->of_perf ? "perf text" : "ftrace text");
    }
    importer->now_ns = MAX(importer->now_ns, time_ns);
    if (line->cpu != CPU_NONE)
        see_cpu(importer, line->cpu);
    /* ftrace's column has the name that the thread had last, so it counts only where none is known.
     */
    const struct imported_thread *thread =
        importer_see_thread(importer, line->tid, (struct span){0}, line->pid, PRIO_UNKNOWN);
    if (line->of_perf || !thread->name_size)
        importer_see_thread(importer, line->tid, line->name, 0, PRIO_UNKNOWN);

    struct span fields = line->rest;
    struct span name;
    bool taken;
    if (line->of_perf)
        taken = import_perf_line(importer, line);
    else if (import_tracer_line(importer, line))
        taken = true;
    else if (take_until(&fields, ":", &name))
        taken = import_trace_event(importer, line, name, span_trimmed(fields));
    else /* the function tracer's, a system call's, or a line that was cut */
        taken = span_size(fields) && !input->importer.is_last_line &&
                import_trace_event(importer, line, fields, (struct span){fields.end, fields.end});
    importer->summary->events += taken;
    return taken;
}

static void skip(struct input *input, struct span text, uint64_t line_number)
{
    struct import_summary *summary = input->importer.summary;
    struct span rest = text;
    struct span before;
    input->importer.has_broken_switch |=
        take_until(&rest, "sched_switch:", &before) || take_until(&rest, " ==> ", &before);
    if (summary->skipped++)
        return;
    summary->first_skipped_line = line_number;
    g_snprintf(summary->first_skipped, sizeof summary->first_skipped, "%.*s",
               (int)MIN(span_size(text), sizeof summary->first_skipped), text.at);
}

/* Some lines are believed only if the next one agrees: one that leaps ahead in time, which may be a
 * garbled digit, and a sample without a time, which may be a banner. `next` is that line, if it is
 * an event with a time. */
static void settle_doubt(struct input *input, const struct line *next, struct span next_text)
{
    struct span text = {input->doubted->str, input->doubted->str + input->doubted->len};
    struct line line;
    if (!span_size(text))
        return;
    bool agreed = line_parse(text, &line)
                      ? !next || next->time_ns + MOST_BACKWARDS_NS >= line.time_ns
                      : line_parse_untimed(text, &line) && !next && span_size(next_text) &&
                            g_ascii_isxdigit(*next_text.at) && next_text.end[-1] == ')';
    if (!agreed || !take_event(input, &line))
        skip(input, text, input->doubted_number);
    g_string_truncate(input->doubted, 0);
}

static void take_line(struct input *input, struct span text)
{
    struct importer *importer = &input->importer;
    struct line line;
    if (input->line_number++ == 0)
        take_text(&text, "\xef\xbb\xbf");
    text = span_trimmed(text);
    if (!span_size(text) || is_markup(input, &text))
        return;
    bool timed = line_parse(text, &line) && (*text.at != '#' || line.cpu != CPU_NONE);
    settle_doubt(input, timed ? &line : NULL, text);
    if (!timed &&
        (take_loss(importer, text) || is_heading(text) || import_perf_frame(importer, text)))
        return;
    if (timed ? importer->summary->events && line.time_ns > importer->now_ns + MOST_BACKWARDS_NS
              : line_parse_untimed(text, &line)) {
        g_string_append_len(input->doubted, text.at, (gssize)span_size(text));
        input->doubted_number = input->line_number;
    } else if (!timed || !take_event(input, &line)) {
        skip(input, text, input->line_number);
    }
}

/* Some terminals log a line's end as a carriage return alone. */
static void end_lines_at_returns(char *at, const char *end)
{
    for (; (at = memchr(at, '\r', (size_t)(end - at))) && at + 1 < end; at++)
        if (at[1] != '\n' && at[1] != '\r')
            *at = '\n';
}

static void survey_states(struct state_survey *survey, struct span rest)
{
    for (const char *end; !survey->is_settled && (end = memchr(rest.at, '\n', span_size(rest)));
         rest.at = end + 1)
        import_survey_line(survey, (struct span){rest.at, end});
    state_survey_judge(survey);
}

static bool note_block(struct input *input, size_t size, struct error *error)
{
    input->bytes += size;
    if (input->progress)
        input->progress(input->bytes);
    return input->importer.summary->events ||
           input->bytes <= IMPORT_PREAMBLE_MOST_MB * UINT64_C(1000000) ||
           error_set(error, "no events in its first %d MB: " EXPECTED_TEXT,
                     IMPORT_PREAMBLE_MOST_MB);
}

static bool read_lines(struct input *input, FILE *stream, struct error *error)
{
    g_autofree char *block = g_malloc(BLOCK_BYTES);
    bool too_long = false;
    size_t kept = 0;
    for (size_t size; (size = fread(block + kept, 1, BLOCK_BYTES - kept, stream));) {
        struct span rest = {block, block + kept + size};
        end_lines_at_returns(block, rest.end);
        survey_states(&input->importer.states, rest);
        for (const char *end; (end = memchr(rest.at, '\n', span_size(rest))); rest.at = end + 1) {
            if (!too_long)
                take_line(input, (struct span){rest.at, end});
            too_long = false;
        }
        if (span_size(rest) == BLOCK_BYTES) {
            input->line_number += !too_long;
            if (!too_long && !input->is_page)
                skip(input, rest, input->line_number);
            too_long = true;
            rest.at = rest.end;
        }
        kept = span_size(rest);
        memmove(block, rest.at, kept);
        if (!note_block(input, size, error))
            return false;
    }
    input->importer.is_last_line = true;
    if (!too_long)
        take_line(input, (struct span){block, block + kept});
    settle_doubt(input, NULL, (struct span){0});
    return !ferror(stream) || error_set_errno(error, "cannot read");
}

static bool finish(struct input *input, struct error *error)
{
    struct importer *importer = &input->importer;
    import_perf_flush(importer);
    for (int cpu = 0; cpu < importer->cpu_count; cpu++)
        if (importer->cpus[cpu].has_gap)
            see_cpu(importer, cpu);
    g_autofree char *cpus = g_strdup_printf("%d", MAX(importer->cpu_count, 1));
    catalog_set_fact(importer->catalog, "cpus", cpus);
    catalog_set_fact(importer->catalog, "events", classes_text(importer->classes).text);
    catalog_set_fact(importer->catalog, "exact",
                     importer->classes & EVENTS_SWITCHES && !importer->has_broken_switch ? "1"
                                                                                         : "0");
    /* CPUs' clocks can disagree now and then, but not on every third line. */
    if (input->steps_back > MAX(importer->summary->events / 3, FEW_LINES))
        return error_set(error, "its times keep going back; print it without --deltatime");
    bool lacks_switches = importer->has_broken_switch && !(importer->classes & EVENTS_SWITCHES);
    if (importer->summary->events && !lacks_switches)
        return true;
    if (input->has_bad_clock)
        return error_set(error, "its times are not in seconds; record with trace_clock set to "
                                "local, global or mono, and print it without --raw-ts");
    if (lacks_switches)
        return error_set(error, "none of its switches can be read: each needs a thread's name and "
                                "id, the time and the event's own fields, as in " EXAMPLE_LINE);
    return error_set(error, "no events: " EXPECTED_TEXT);
}

bool import_text(FILE *stream, int output, const char *output_name,
                 void (*progress)(uint64_t bytes), struct import_summary *summary,
                 struct error *error)
{
    g_autofree struct input *input = g_new0(struct input, 1);
    struct importer *importer = &input->importer;
    struct error write_error;
    g_autoptr(GString) doubted = g_string_new(NULL);
    input->doubted = doubted;
    input->progress = progress;
    *summary = (struct import_summary){0};
    importer->summary = summary;
    importer->catalog = catalog_new();
    importer->writer = trace_writer_new(output, output_name, importer->catalog);
    importer->frames = g_array_new(false, false, sizeof(uint32_t));
    bool imported = read_lines(input, stream, error) && finish(input, error);
    if (!trace_writer_close(importer->writer, true, &write_error) && imported) {
        *error = write_error;
        imported = false;
    }
    catalog_free(importer->catalog);
    idmap_free(&importer->threads, g_free);
    idmap_free(&importer->named_irqs, NULL);
    idmap_free(&importer->states.away, NULL);
    g_array_unref(importer->frames);
    g_free(importer->counter);
    return imported;
}

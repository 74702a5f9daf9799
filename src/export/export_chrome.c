/* Trace-event JSON, for Chrome's DevTools, speedscope and Perfetto.
 *
 * Events on one track must nest, so a thread has one track for its states and one more for each
 * type of slice. Times count from the start of the trace, where a double still has nanoseconds. */
#include "analysis/slices.h"
#include "export/export.h"
#include "text/escape.h"
#include "text/labels.h"

enum {
    STATE_TRACK = SLICE_TYPES,
    CPUS_PID = FIRST_FREE_TRACK_ID,
    FIRST_CPU_TRACK = CPUS_PID + 1,
    FIRST_IRQ_TRACK = FIRST_CPU_TRACK + CPU_LIMIT,
    FIRST_SLICE_TRACK = FIRST_IRQ_TRACK + CPU_LIMIT,
};

/* The end of each event on a track: ,"pid":1,"tid":2} */
struct chrome_tracks {
    char *tails[STATE_TRACK + 1];
};

struct chrome {
    struct export_job *job;
    struct printer *out;
    uint64_t origin_ns;
    GArray *threads;        /* struct chrome_tracks */
    struct idmap cpu_tails; /* by track */
    struct idmap irq_names;
    GHashTable *processes; /* those that have been named */
    struct escaped_names thread_names, slice_names;
    int next_track;
};

static char *begin_track(struct chrome *chrome, int pid, const char *process, int tid,
                         const char *name)
{
    g_autofree char *safe_name = escape_json(name);
    g_autofree char *safe_process = escape_json(process);
    if (g_hash_table_add(chrome->processes, GINT_TO_POINTER(pid)))
        print_format(chrome->out,
                     ",\n{\"ph\":\"M\",\"name\":\"process_name\",\"cat\":\"__metadata\",\"ts\":0,"
                     "\"pid\":%d,\"tid\":%d,\"args\":{\"name\":%s}}",
                     pid, tid, safe_process);
    print_format(chrome->out,
                 ",\n{\"ph\":\"M\",\"name\":\"thread_name\",\"cat\":\"__metadata\",\"ts\":0,"
                 "\"pid\":%d,\"tid\":%d,\"args\":{\"name\":%s}}",
                 pid, tid, safe_name);
    return g_strdup_printf(",\"pid\":%d,\"tid\":%d}", pid, tid);
}

static const char *thread_track(struct chrome *chrome, const struct thread *thread, int track)
{
    const struct catalog *catalog = chrome->job->catalog;
    char **tail = &((struct chrome_tracks *)thread_item(chrome->threads, thread,
                                                        sizeof(struct chrome_tracks)))
                       ->tails[track];
    if (*tail)
        return *tail;
    g_autofree char *name = track == STATE_TRACK
                                ? g_strdup(thread->name)
                                : g_strdup_printf("%s %ss", thread->name, slice_type_name(track));
    return *tail = begin_track(
               chrome, track_process_id(catalog, thread), catalog_process_of(catalog, thread)->name,
               track == STATE_TRACK ? track_id(thread) : chrome->next_track++, name);
}

static const char *cpu_track(struct chrome *chrome, int cpu, bool of_irqs)
{
    int track = (of_irqs ? FIRST_IRQ_TRACK : FIRST_CPU_TRACK) + cpu;
    char *tail = idmap_get(&chrome->cpu_tails, (uint32_t)track);
    if (!tail) {
        g_autofree char *name = g_strdup_printf("CPU %d%s", cpu, of_irqs ? " interrupts" : "");
        tail = begin_track(chrome, CPUS_PID, "CPUs", track, name);
        idmap_put(&chrome->cpu_tails, (uint32_t)track, tail);
    }
    return tail;
}

static void print_start(struct chrome *chrome, char phase, const char *name, uint64_t time_ns)
{
    print_text(chrome->out, ",\n{\"cat\":\"stint\",\"ph\":\"");
    print_char(chrome->out, phase);
    print_text(chrome->out, "\",\"name\":");
    print_text(chrome->out, name);
    print_text(chrome->out, ",\"ts\":");
    print_fixed(chrome->out, (int64_t)(time_ns - chrome->origin_ns), 3, 0);
}

static void print_complete(struct chrome *chrome, const char *name, uint64_t begin_ns,
                           uint64_t end_ns)
{
    print_start(chrome, 'X', name, begin_ns);
    print_text(chrome->out, ",\"dur\":");
    print_fixed(chrome->out, (int64_t)(end_ns - begin_ns), 3, 0);
}

/* Sleep and idleness are left blank. */
static void put_interval(void *self, const struct interval *interval)
{
    static const char *const states[STATE_COUNT] = {[STATE_RUNNING] = "\"running\"",
                                                    [STATE_READY] = "\"ready\"",
                                                    [STATE_BLOCKED] = "\"blocked\"",
                                                    [STATE_STOPPED] = "\"stopped\""};
    struct chrome *chrome = self;
    const struct thread *thread = interval->thread;
    if (!states[interval->state] || thread->index == THREAD_INDEX_IDLE ||
        interval->begin_ns == interval->end_ns)
        return;
    if (interval->state == STATE_RUNNING) {
        const char *tail = cpu_track(chrome, interval->cpu, false);
        print_complete(chrome, escaped_name(&chrome->thread_names, thread->index, thread->name),
                       interval->begin_ns, interval->end_ns);
        print_text(chrome->out, tail);
    }
    if (thread->index != THREAD_INDEX_UNKNOWN) {
        const char *tail = thread_track(chrome, thread, STATE_TRACK);
        print_complete(chrome, states[interval->state], interval->begin_ns, interval->end_ns);
        print_text(chrome->out, tail);
    }
}

static void put_irq(void *self, const struct irq_span *span)
{
    struct chrome *chrome = self;
    const char *tail = cpu_track(chrome, span->cpu, true);
    char *name = idmap_get(&chrome->irq_names, span->irq);
    if (!name) {
        name = escape_json(state_irq_name(&chrome->job->pass->state, span->irq));
        idmap_put(&chrome->irq_names, span->irq, name);
    }
    print_complete(chrome, name, span->begin_ns, span->end_ns);
    print_text(chrome->out, tail);
}

static void put_slice(void *self, const struct slice *slice)
{
    struct chrome *chrome = self;
    const char *tail = thread_track(chrome, slice->thread, slice->type);
    print_complete(chrome, escaped_name(&chrome->slice_names, slice->name_id, slice->name),
                   slice->begin_ns, slice->end_ns);
    if (slice->holder) {
        print_text(chrome->out, ",\"args\":{\"holder\":");
        print_text(chrome->out,
                   escaped_name(&chrome->thread_names, slice->holder->index, slice->holder->name));
        print_char(chrome->out, '}');
    } else if (slice->deadline_ns) {
        print_text(chrome->out, ",\"args\":{\"deadline_ns\":");
        print_number(chrome->out, (int64_t)slice->deadline_ns);
        print_char(chrome->out, '}');
    }
    print_text(chrome->out, tail);
}

static void put_event(void *self, const struct event *event, const struct thread *thread,
                      bool selected)
{
    struct chrome *chrome = self;
    if (!selected)
        return;
    const char *tail = thread_track(chrome, thread, SLICE_SPAN);
    g_autofree char *name = escape_json(event_text(event));
    print_start(chrome, event->kind == KIND_MARK ? 'I' : 'C', name, event->time_ns);
    if (event->kind == KIND_COUNTER) {
        print_text(chrome->out, ",\"args\":{\"value\":");
        print_number(chrome->out, event->as.counter.value);
        print_char(chrome->out, '}');
    }
    print_text(chrome->out, tail);
}

static void clear_tracks(gpointer tracks)
{
    for (int track = 0; track <= STATE_TRACK; track++)
        g_free(((struct chrome_tracks *)tracks)->tails[track]);
}

static void write_chrome(struct export_job *job)
{
    static const uint8_t kinds[] = {KIND_MARK, KIND_COUNTER, 0};
    g_autoptr(GArray) threads = g_array_new(false, true, sizeof(struct chrome_tracks));
    g_autoptr(GHashTable) processes = g_hash_table_new(NULL, NULL);
    struct chrome chrome = {
        .job = job,
        .out = job->out,
        .origin_ns = job->pass->selection->trace->begin_ns,
        .threads = threads,
        .processes = processes,
        .thread_names = {escape_json},
        .slice_names = {escape_json},
        .next_track = FIRST_SLICE_TRACK,
    };
    g_array_set_clear_func(threads, clear_tracks);
    print_format(
        job->out,
        "{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n{\"ph\":\"M\",\"name\":\"process_sort_"
        "index\","
        "\"cat\":\"__metadata\",\"ts\":0,\"pid\":%d,\"tid\":%d,\"args\":{\"sort_index\":-1}}",
        CPUS_PID, FIRST_CPU_TRACK);
    struct slices *slices =
        slices_new(job->pass, (struct slice_observer){&chrome, NULL, put_slice});
    pass_add(job->pass, (struct visitor){&chrome, kinds, put_event, put_interval, put_irq, NULL});
    pass_run(job->pass);
    print_text(job->out, "\n]}\n");
    slices_free(slices);
    idmap_free(&chrome.cpu_tails, g_free);
    idmap_free(&chrome.irq_names, g_free);
    escaped_names_free(&chrome.thread_names);
    escaped_names_free(&chrome.slice_names);
}

const struct exporter export_chrome = {.name = "chrome", .write = write_chrome};

/* A folder of CSV files for DuckDB, ClickHouse or a spreadsheet; docs/exports.md has the schema.
 * Every row begins with the device and the trace, so that the files of a fleet can be read as one.
 */
#include "analysis/calls.h"
#include "analysis/functions.h"
#include "analysis/slices.h"
#include "analysis/stalls/background.h"
#include "analysis/usage.h"
#include "export/export.h"
#include "text/escape.h"
#include "text/labels.h"
#include "wording/stall_text.h"

#include <inttypes.h>

enum table {
    TRACES,
    THREADS,
    STATES,
    IRQS,
    SLICES,
    SAMPLES,
    STACKS,
    STALLS,
    FUNCTIONS,
    TABLES,
};

static const char *const files[TABLES + 1] = {"traces.csv", "threads.csv", "states.csv",
                                              "irqs.csv",   "slices.csv",  "samples.csv",
                                              "stacks.csv", "stalls.csv",  "functions.csv"};

static const char *const headings[TABLES] = {
    "source,exact,system,machine,cpus,begin_ns,duration_ns,lost",
    "thread,tid,pid,name,process,policy,prio,run_ns,switches,ready_ns,ready_worst_ns",
    "thread,state,begin_ns,duration_ns,cpu,prio,uncertainty_ns,waker",
    "name,cpu,begin_ns,duration_ns",
    "thread,type,name,begin_ns,duration_ns,stack,holder,deadline_ns",
    "thread,time_ns,stack,weight,counter",
    "stack,caller,function,module,file,line",
    "thread,begin_ns,duration_ns,cause,culprit,confident",
    ("function,module,calls,self_ns,total_ns,median_ns,p99_ns,worst_ns,worst_begin_ns,worst_thread,"
     "worst_running_ns,worst_ready_ns"),
};

struct tables {
    struct export_job *job;
    struct printer *out[TABLES];
    GString *prefix;
    struct escaped_names slice_names, strings;
};

static struct printer *begin_row(struct tables *tables, enum table table)
{
    print_bytes(tables->out[table], tables->prefix->str, tables->prefix->len);
    return tables->out[table];
}

static void cell_number(struct printer *out, int64_t number)
{
    print_char(out, ',');
    print_number(out, number);
}

static void cell_number_if(struct printer *out, int64_t number, bool known)
{
    print_char(out, ',');
    if (known)
        print_number(out, number);
}

static void cell_thread(struct printer *out, const struct thread *thread)
{
    cell_number_if(out, thread ? thread->index : 0, thread);
}

/* For text that is stint's own, or already escaped. */
static void cell_plain(struct printer *out, const char *text)
{
    print_char(out, ',');
    print_text(out, text);
}

static void cell_text(struct printer *out, const char *text)
{
    g_autofree char *safe = escape_csv(text);
    cell_plain(out, safe);
}

static void cells_when(struct printer *out, uint64_t begin_ns, uint64_t end_ns)
{
    cell_number(out, (int64_t)begin_ns);
    cell_number(out, (int64_t)(end_ns - begin_ns));
}

static void put_interval(void *self, const struct interval *interval)
{
    struct printer *out = begin_row(self, STATES);
    cell_thread(out, interval->thread);
    cell_plain(out, state_name(interval->state));
    cells_when(out, interval->begin_ns, interval->end_ns);
    cell_number_if(out, interval->cpu, interval->cpu != CPU_NONE);
    cell_number_if(out, interval->prio, interval->prio != PRIO_UNKNOWN);
    cell_number(out, (int64_t)MAX(interval->begin_uncertainty_ns, interval->end_uncertainty_ns));
    cell_thread(out, interval->woken_from_irq ? NULL : interval->waker);
    print_char(out, '\n');
}

static void put_irq(void *self, const struct irq_span *span)
{
    struct printer *out = begin_row(self, IRQS);
    cell_text(out, state_irq_name(&((struct tables *)self)->job->pass->state, span->irq));
    cell_number(out, span->cpu);
    cells_when(out, span->begin_ns, span->end_ns);
    print_char(out, '\n');
}

static void put_slice(void *self, const struct slice *slice)
{
    struct printer *out = begin_row(self, SLICES);
    cell_thread(out, slice->thread);
    cell_plain(out, slice_type_name(slice->type));
    cell_plain(out,
               escaped_name(&((struct tables *)self)->slice_names, slice->name_id, slice->name));
    cells_when(out, slice->begin_ns, slice->end_ns);
    cell_number_if(out, slice->stack, slice->stack);
    cell_thread(out, slice->holder);
    cell_number_if(out, (int64_t)slice->deadline_ns, slice->deadline_ns);
    print_char(out, '\n');
}

static void put_sample(void *self, const struct event *event, const struct thread *thread,
                       bool selected)
{
    if (!selected ||
        !selection_has_stack(((struct tables *)self)->job->pass->selection, event->as.sample.stack))
        return;
    struct printer *out = begin_row(self, SAMPLES);
    cell_thread(out, thread);
    cell_number(out, (int64_t)event->time_ns);
    cell_number_if(out, (int64_t)event->as.sample.stack, event->as.sample.stack);
    cell_number(out, (int64_t)event->as.sample.weight);
    cell_plain(out, counter_name((enum sample_counter)event->as.sample.counter));
    print_char(out, '\n');
}

static void put_trace(struct tables *tables)
{
    const struct pass *pass = tables->job->pass;
    const struct catalog *catalog = tables->job->catalog;
    struct printer *out = begin_row(tables, TRACES);
    cell_text(out, catalog_fact(catalog, "source"));
    cell_plain(out, pass_is_exact(pass) ? "true" : "false");
    cell_text(out, catalog_fact(catalog, "system"));
    cell_text(out, catalog_fact(catalog, "machine"));
    cell_number(out, MAX(pass->state.cpu_count, 1));
    cells_when(out, pass->selection->begin_ns, pass->selection->end_ns);
    cell_number(out, (int64_t)pass->lost);
    print_char(out, '\n');
}

/* All of them, since other tables name wakers and culprits that were not selected. */
static void put_threads(struct tables *tables, const struct usage *usage)
{
    const struct catalog *catalog = tables->job->catalog;
    for (guint index = 0; index < catalog->threads->len; index++) {
        const struct thread *thread = catalog_thread(catalog, index);
        const struct thread_usage *own = usage_of(usage, thread);
        bool selected = selection_has_thread(tables->job->pass->selection, thread);
        struct printer *out = begin_row(tables, THREADS);
        cell_thread(out, thread);
        cell_number(out, thread->tid);
        cell_number(out, thread->pid);
        cell_text(out, thread->name);
        cell_text(out, catalog_process_of(catalog, thread)->name);
        cell_plain(out, policy_name(thread->policy));
        cell_number_if(out, thread->prio, thread->prio != PRIO_UNKNOWN);
        cell_number_if(out, (int64_t)own->state_ns[STATE_RUNNING], selected);
        cell_number_if(out, (int64_t)own->switches, selected);
        cell_number_if(out, (int64_t)own->waits.sum, selected);
        cell_number_if(out, (int64_t)own->waits.most, selected);
        print_char(out, '\n');
    }
}

static void put_stacks(struct tables *tables)
{
    const struct catalog *catalog = tables->job->catalog;
    for (guint id = 1; id < catalog->stacks->len; id++) {
        const struct frame *frame = catalog_leaf(catalog, id);
        const uint32_t strings[] = {frame->function, frame->module, frame->file};
        struct printer *out = begin_row(tables, STACKS);
        cell_number(out, id);
        cell_number_if(out, catalog_stack(catalog, id)->caller, catalog_stack(catalog, id)->caller);
        for (size_t i = 0; i < COUNT_OF(strings); i++)
            cell_plain(out, escaped_name(&tables->strings, strings[i],
                                         catalog_string(catalog, strings[i])));
        cell_number_if(out, frame->line, frame->line);
        print_char(out, '\n');
    }
}

static void put_stalls(struct tables *tables, const struct stalls *stalls)
{
    for (guint i = 0; i < stalls->list->len; i++) {
        const struct stall *stall = stalls->list->pdata[i];
        struct printer *out = begin_row(tables, STALLS);
        cell_thread(out, stall->thread);
        cells_when(out, stall->begin_ns, stall->end_ns);
        cell_plain(out, cause_name(stall->cause));
        cell_thread(out, stall->culprit);
        cell_plain(out, stall->confident ? "true" : "false");
        print_char(out, '\n');
    }
}

static void put_functions(struct tables *tables, const struct calls *calls)
{
    static const struct call_times none;
    g_autoptr(GArray) functions = functions_of(calls_part(calls), BY_FUNCTION);
    for (guint i = 0; i < functions->len; i++) {
        const struct function_cost *cost = &g_array_index(functions, struct function_cost, i);
        const struct call_times *found = calls_times_of(calls, cost->frame);
        const struct call_times *times = found ? found : &none;
        struct printer *out = begin_row(tables, FUNCTIONS);
        cell_text(out, function_name(calls->catalog, cost->frame));
        cell_text(out, function_module(calls->catalog, cost->frame));
        cell_number(out, (int64_t)cost->self.samples);
        cell_number(out, (int64_t)cost->self.weight);
        cell_number(out, (int64_t)cost->total.weight);
        cell_number_if(out, (int64_t)histogram_percentile(&times->durations, 0.5), found);
        cell_number_if(out, (int64_t)histogram_percentile(&times->durations, 0.99), found);
        cell_number_if(out, (int64_t)times->durations.most, found);
        cell_number_if(out, (int64_t)times->worst.begin_ns, found);
        cell_thread(out, times->worst.thread);
        cell_number_if(out, (int64_t)times->worst.running_ns, found && calls->is_cpu_time);
        cell_number_if(out, (int64_t)times->worst.ready_ns, found && calls->is_cpu_time);
        print_char(out, '\n');
    }
}

static void write_tables(struct export_job *job)
{
    static const uint8_t kinds[] = {KIND_SAMPLE, 0};
    g_autofree char *device = escape_csv(job->device);
    g_autoptr(GString) prefix = g_string_new(NULL);
    struct tables tables = {
        .job = job, .prefix = prefix, .slice_names = {escape_csv}, .strings = {escape_csv}};
    g_string_printf(prefix, "%s,%" PRIu64, device, job->pass->selection->trace->begin_ns);
    for (int table = 0; table < TABLES; table++) {
        tables.out[table] = folder_add(job->folder, files[table]);
        print_format(tables.out[table], "device,trace,%s\n", headings[table]);
    }
    struct background_stalls *stalls = background_stalls_begin(job->pass->selection);
    struct usage *usage = usage_new(job->pass);
    struct calls *calls = calls_new(job->pass);
    struct slices *slices =
        slices_new(job->pass, (struct slice_observer){&tables, NULL, put_slice});
    pass_add(job->pass, (struct visitor){&tables, kinds, put_sample, put_interval, put_irq, NULL});
    pass_run(job->pass);
    put_trace(&tables);
    put_threads(&tables, usage);
    put_stacks(&tables);
    put_functions(&tables, calls);
    calls_free(calls);
    put_stalls(&tables, background_stalls_result(stalls));
    background_stalls_free(stalls);
    usage_free(usage);
    slices_free(slices);
    escaped_names_free(&tables.slice_names);
    escaped_names_free(&tables.strings);
}

const struct exporter export_tables = {.name = "tables", .files = files, .write = write_tables};

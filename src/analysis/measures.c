#include "analysis/measures.h"

#include "analysis/calls.h"
#include "analysis/functions.h"
#include "analysis/heap.h"
#include "analysis/slices.h"
#include "analysis/syscalls.h"
#include "trace/own_code.h"
#include "trace/sites.h"

static struct series *series_named(struct measures *measures, enum measure measure,
                                   const char *name)
{
    struct series *series = g_hash_table_lookup(measures->by_name[measure], name);
    if (!series) {
        series = g_new0(struct series, 1);
        series->is_of_program = true;
        g_hash_table_insert(measures->by_name[measure], g_strdup(name), series);
    }
    return series;
}

/* `id` spares the hashing of the name. */
static struct series *series_of(struct measures *measures, enum measure measure, uint64_t id,
                                const char *name)
{
    struct series *series = idmap_get(&measures->by_id[measure], id);
    if (!series)
        idmap_put(&measures->by_id[measure], id, series = series_named(measures, measure, name));
    return series;
}

static struct series *series_of_leaf(struct measures *measures, enum measure measure,
                                     uint64_t stack)
{
    const struct catalog *catalog = measures->selection->catalog;
    const struct frame *leaf = catalog_leaf(catalog, stack);
    return series_of(measures, measure, leaf->function, function_name(catalog, leaf));
}

static size_t part_at(const struct measures *measures, uint64_t time_ns)
{
    uint64_t since_ns = time_ns - MIN(time_ns, measures->selection->begin_ns);
    return MIN(since_ns / measures->part_ns, MEASURE_PARTS - 1);
}

static void add_value(struct measures *measures, struct series *series, uint64_t time_ns,
                      uint64_t value)
{
    size_t part = part_at(measures, time_ns);
    series->sums[part] += (double)value;
    series->counts[part]++;
}

static void add_time(struct measures *measures, struct series *series, uint64_t begin_ns,
                     uint64_t end_ns)
{
    begin_ns = MAX(begin_ns, measures->selection->begin_ns);
    series->counts[part_at(measures, begin_ns)]++;
    for (size_t part = part_at(measures, begin_ns); begin_ns < end_ns && part < MEASURE_PARTS;
         part++) {
        uint64_t until_ns =
            MIN(end_ns, measures->selection->begin_ns + (part + 1) * measures->part_ns);
        series->sums[part] += (double)(until_ns - begin_ns);
        begin_ns = until_ns;
    }
}

static bool is_of_program(const struct measures *measures, const struct thread *thread)
{
    return measures->has_program
               ? thread->flags & THREAD_TRACED
               : thread->index > THREAD_INDEX_IDLE && !(thread->flags & THREAD_RECORDER);
}

/* NULL for a bystander that has the name of one of the program's threads. */
static struct series *series_of_thread(struct measures *measures, enum measure measure,
                                       const struct thread *thread)
{
    struct series *series = idmap_get(&measures->by_id[measure], thread->index);
    if (series || (!is_of_program(measures, thread) &&
                   g_hash_table_contains(measures->names_in_program, thread->name)))
        return series;
    series = series_of(measures, measure, thread->index, thread->name);
    series->is_of_program = is_of_program(measures, thread);
    return series;
}

static void take_interval(void *self, const struct interval *interval)
{
    struct measures *measures = self;
    uint64_t length_ns = interval->end_ns - interval->begin_ns;
    enum measure measure = interval->state == STATE_RUNNING   ? MEASURE_THREAD
                           : interval->state == STATE_READY   ? MEASURE_LATENCY
                           : interval->state == STATE_BLOCKED ? MEASURE_BLOCKED
                                                              : MEASURES;
    struct series *series =
        measure == MEASURES ? NULL : series_of_thread(measures, measure, interval->thread);
    if (!series)
        return;
    if (measure == MEASURE_LATENCY) {
        add_value(measures, series, interval->begin_ns, length_ns);
        histogram_add(&series->values, length_ns);
    } else {
        add_time(measures, series, interval->begin_ns, interval->end_ns);
    }
    if (series->is_of_program && measure != MEASURE_BLOCKED)
        *(measure == MEASURE_THREAD ? &measures->cpu_ns : &measures->ready_ns) += length_ns;
}

static void take_loss(struct measures *measures, const struct event *loss)
{
    if (loss->time_ns < measures->selection->begin_ns)
        return;
    uint64_t gap_ns = MIN(loss->as.loss.gap_ns, loss->time_ns - measures->selection->begin_ns);
    for (size_t part = part_at(measures, loss->time_ns - gap_ns);
         part <= part_at(measures, loss->time_ns); part++)
        measures->has_gap[part] |= gap_ns > measures->part_ns / 100;
}

static void take_event(void *self, const struct event *event, const struct thread *thread,
                       bool selected)
{
    struct measures *measures = self;
    uint64_t weight = event->as.sample.weight;
    if (event->kind == KIND_LOSS) {
        take_loss(measures, event);
    } else if (selected && selection_has_stack(measures->selection, event->as.sample.stack)) {
        struct series *series = series_of_leaf(measures, MEASURE_FUNCTION, event->as.sample.stack);
        measures->counter = event->as.sample.counter;
        measures->samples_weight[part_at(measures, event->time_ns)] += (double)weight;
        add_value(measures, series, event->time_ns, weight);
        series->estimated += (double)weight;
        if (!(measures->classes & EVENTS_SWITCHES) && measures->counter == COUNTER_TIME &&
            is_of_program(measures, thread))
            measures->cpu_ns += weight;
    }
}

static void take_slice(void *self, const struct slice *slice)
{
    if (slice_is_contention(slice, ((struct measures *)self)->selection))
        add_time(self, series_of(self, MEASURE_LOCK, slice->name_id, slice->name), slice->begin_ns,
                 slice->end_ns);
}

/* The innermost frame outside the C library that has a name. An address would match nothing in
 * another build. */
static uint32_t first_named_caller(const struct catalog *catalog, uint32_t stack)
{
    while (stack && (catalog_leaf(catalog, stack)->flags & FRAME_UNNAMED ||
                     frame_owner(catalog, catalog_leaf(catalog, stack)) == CODE_OF_SYSTEM))
        stack = catalog_stack(catalog, stack)->caller;
    return stack;
}

/* "fdatasync < commit": the call that left the program's own code, and who made it. */
static struct series *series_of_wait(struct measures *measures, uint32_t stack)
{
    const struct catalog *catalog = measures->selection->catalog;
    struct series *series = idmap_get(&measures->by_id[MEASURE_WAIT], stack);
    if (series)
        return series;
    uint32_t caller = first_named_caller(catalog, stack);
    uint32_t call = stack;
    for (uint32_t at = stack; caller && at != caller; at = catalog_stack(catalog, at)->caller)
        if (!(catalog_leaf(catalog, at)->flags & FRAME_UNNAMED))
            call = at;
    g_autofree char *inner = frame_function(catalog, catalog_leaf(catalog, call));
    g_autofree char *outer = frame_function(catalog, catalog_leaf(catalog, caller));
    g_autofree char *name =
        g_strconcat(inner, caller && caller != call ? " < " : NULL, outer, NULL);
    return series_of(measures, MEASURE_WAIT, stack, name);
}

static void take_wait(void *self, const struct thread *thread, uint32_t stack, uint64_t begin_ns,
                      uint64_t end_ns, uint64_t room_ns)
{
    struct measures *measures = self;
    (void)room_ns;
    if (stack && is_of_program(measures, thread) && selection_has_stack(measures->selection, stack))
        add_time(measures, series_of_wait(measures, stack), begin_ns, end_ns);
}

static double sum_of(const struct series *series)
{
    double sum = 0;
    for (int part = 0; part < MEASURE_PARTS; part++)
        sum += series->sums[part];
    return sum;
}

/* The waits that were seen stand for others like them, which only the whole profile knows of. */
static void add_unseen_waits(struct measures *measures, const struct profile *profile)
{
    for (guint i = 0; i < profile->entries->len; i++) {
        const struct profile_entry *entry =
            &g_array_index(profile->entries, struct profile_entry, i);
        if (entry->stack && is_of_program(measures, entry->thread))
            series_of_wait(measures, entry->stack)->estimated += (double)entry->cost.weight;
    }
    GHashTableIter each;
    g_hash_table_iter_init(&each, measures->by_name[MEASURE_WAIT]);
    for (gpointer value; g_hash_table_iter_next(&each, NULL, &value);) {
        struct series *series = value;
        double seen = sum_of(series);
        for (int part = 0; seen > 0 && part < MEASURE_PARTS; part++)
            series->sums[part] *= series->estimated / seen;
        series->estimated -= seen;
    }
}

static void take_syscall(void *self, const struct syscall *call)
{
    const struct syscall_total *total = call->total;
    if (!is_of_program(self, call->thread))
        return;
    add_value(self, series_of(self, MEASURE_SYSCALL, (uintptr_t)total, total->name), call->end_ns,
              1);
    add_time(self, series_of(self, MEASURE_SYSCALL_TIME, (uintptr_t)total, total->name),
             call->begin_ns, call->end_ns);
}

static void take_call(void *self, const struct thread *thread, uint32_t path, uint64_t time_ns)
{
    (void)thread;
    add_value(self, series_of_leaf(self, MEASURE_CALL, path), time_ns, 1);
}

static void take_call_time(void *self, const struct thread *thread, uint32_t path,
                           uint64_t begin_ns, uint64_t end_ns, uint64_t self_ns)
{
    (void)thread;
    (void)end_ns;
    add_time(self, series_of_leaf(self, MEASURE_CALL_TIME, path), begin_ns, begin_ns + self_ns);
}

static void take_heap_change(void *self, uint64_t time_ns, struct heap_block block,
                             unsigned effects)
{
    struct measures *measures = self;
    const struct catalog *catalog = measures->selection->catalog;
    if (!(effects & HEAP_ALLOCATES))
        return;
    struct series *count = idmap_get(&measures->by_id[MEASURE_ALLOCATION], block.origin);
    const char *name = NULL;
    if (!count) {
        uint32_t stack =
            g_array_index(measures->heap->origins, struct heap_origin, block.origin).stack;
        uint32_t caller = first_named_caller(catalog, heap_own_code_in(catalog, stack));
        name = function_name(catalog, catalog_leaf(catalog, caller ? caller : stack));
        count = series_of(measures, MEASURE_ALLOCATION, block.origin, name);
    }
    add_value(measures, count, time_ns, 1);
    add_value(measures, series_of(measures, MEASURE_ALLOCATED, block.origin, name), time_ns,
              block.size);
}

static void add_totals(struct measures *measures)
{
    const struct selection *selection = measures->selection;
    series_named(measures, MEASURE_RUN, RUN_ELAPSED)->sums[0] =
        (double)(selection->end_ns - selection->begin_ns);
    if (measures->cpu_ns)
        series_named(measures, MEASURE_RUN, RUN_CPU)->sums[0] = (double)measures->cpu_ns;
    series_named(measures, MEASURE_HEAP, HEAP_AT_PEAK)->sums[0] =
        (double)measures->heap->peak_bytes;
    series_named(measures, MEASURE_HEAP, HEAP_NEVER_FREED)->sums[0] =
        (double)measures->heap->unfreed_bytes;
}

static bool is_whole_run(const struct selection *selection)
{
    const struct catalog *catalog = selection->catalog;
    return *catalog_fact(catalog, "exit_status") && !*catalog_fact(catalog, "trigger") &&
           !*catalog_fact(catalog, "window_from_ns") && !selection->filter.from_ns &&
           !selection->filter.to_ns;
}

static void free_series(gpointer series)
{
    histogram_free(&((struct series *)series)->values);
    g_free(series);
}

static struct measures *measures_new(const struct selection *selection)
{
    const struct catalog *catalog = selection->catalog;
    struct measures *measures = g_new0(struct measures, 1);
    measures->selection = selection;
    measures->classes = catalog_classes(catalog);
    measures->is_whole_run = is_whole_run(selection);
    measures->part_ns = (selection->end_ns - selection->begin_ns) / MEASURE_PARTS + 1;
    for (int measure = 0; measure < MEASURES; measure++)
        measures->by_name[measure] =
            g_hash_table_new_full(g_str_hash, g_str_equal, g_free, free_series);
    measures->names_in_program = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint index = 0; index < catalog->threads->len; index++) {
        const struct thread *thread = catalog_thread(catalog, index);
        if (thread->flags & THREAD_TRACED && selection_has_thread(selection, thread))
            g_hash_table_add(measures->names_in_program, (gpointer)thread->name);
    }
    measures->has_program = g_hash_table_size(measures->names_in_program);
    return measures;
}

struct measures *measures_take(struct pass *pass)
{
    static const uint8_t kinds[] = {KIND_SAMPLE, KIND_LOSS, 0};
    struct measures *measures = measures_new(pass->selection);
    struct slices *slices = slices_new(pass, (struct slice_observer){measures, NULL, take_slice});
    struct profile *waits = profile_new(pass, PROFILE_OFF_CPU);
    struct syscalls *syscalls = syscalls_new(pass);
    struct calls *calls = calls_new(pass);
    struct heap *heap = heap_new(pass);
    measures->heap = heap;
    waits->context = syscalls->context = calls->context = heap->context = measures;
    waits->waits_in_user_code = true;
    waits->on_wait = take_wait;
    syscalls->take = take_syscall;
    calls->on_enter = take_call;
    calls->on_charge = take_call_time;
    heap->on_change = take_heap_change;
    pass_add(pass, (struct visitor){measures, kinds, take_event, take_interval});
    pass_run(pass);
    add_unseen_waits(measures, waits);
    add_totals(measures);
    measures->heap = NULL;
    heap_free(heap);
    calls_free(calls);
    syscalls_free(syscalls);
    profile_free(waits);
    slices_free(slices);
    return measures;
}

void measures_free(struct measures *measures)
{
    for (int measure = 0; measure < MEASURES; measure++) {
        g_hash_table_unref(measures->by_name[measure]);
        idmap_free(&measures->by_id[measure], NULL);
    }
    g_hash_table_unref(measures->names_in_program);
    g_free(measures);
}

#include "analysis/comparison.h"

#include "analysis/functions.h"
#include "analysis/histogram.h"
#include "analysis/slices.h"

#include <math.h>

enum {
    PARTS = 20,
    FEWEST_PARTS = 4,
    FEWEST_WAITS = 10
};

/* Many things are compared at once, so chance must be unlikely for each. */
#define NOISE_IN_ERRORS 3.5
/* Two runs always differ by more than the parts of one do; less than this does not count. */
#define LEAST_POINTS 0.5
#define LEAST_SHARE 0.1
#define LEAST_LATENCY_SHARE 0.33
#define LEAST_LATENCY_NS 10000.0

struct series {
    double sums[PARTS], counts[PARTS];
    struct histogram values;
};

struct measures {
    const struct selection *selection;
    unsigned classes;
    uint64_t counter;
    uint64_t part_ns;
    double samples_weight[PARTS];
    bool has_gap[PARTS]; /* such parts are left out */
    GHashTable *by_name[MEASURES];
    struct idmap by_id[MEASURES];
};

static struct series *series_of(struct measures *measures, enum measure measure, uint64_t id,
                                const char *name)
{
    struct series *series = idmap_get(&measures->by_id[measure], id);
    if (series)
        return series;
    series = g_hash_table_lookup(measures->by_name[measure], name);
    if (!series) {
        series = g_new0(struct series, 1);
        g_hash_table_insert(measures->by_name[measure], g_strdup(name), series);
    }
    idmap_put(&measures->by_id[measure], id, series);
    return series;
}

static size_t part_at(const struct measures *measures, uint64_t time_ns)
{
    return MIN((time_ns - measures->selection->begin_ns) / measures->part_ns, PARTS - 1);
}

static void add_value(struct measures *measures, struct series *series, uint64_t time_ns,
                      uint64_t value)
{
    size_t part = part_at(measures, time_ns);
    series->sums[part] += (double)value;
    series->counts[part]++;
    histogram_add(&series->values, value);
}

static void add_time(struct measures *measures, struct series *series, uint64_t begin_ns,
                     uint64_t end_ns)
{
    for (size_t part = part_at(measures, begin_ns); begin_ns < end_ns && part < PARTS; part++) {
        uint64_t until_ns =
            MIN(end_ns, measures->selection->begin_ns + (part + 1) * measures->part_ns);
        series->sums[part] += (double)(until_ns - begin_ns);
        begin_ns = until_ns;
    }
}

static void take_interval(void *self, const struct interval *interval)
{
    const struct thread *thread = interval->thread;
    if (interval->state == STATE_RUNNING)
        add_time(self, series_of(self, MEASURE_THREAD, thread->index, thread->name),
                 interval->begin_ns, interval->end_ns);
    else if (interval->state == STATE_READY)
        add_value(self, series_of(self, MEASURE_LATENCY, thread->index, thread->name),
                  interval->begin_ns, interval->end_ns - interval->begin_ns);
}

static void take_event(void *self, const struct event *event, const struct thread *thread,
                       bool selected)
{
    struct measures *measures = self;
    const struct catalog *catalog = measures->selection->catalog;
    const struct frame *leaf = catalog_leaf(catalog, event->as.sample.stack);
    (void)thread;
    if (event->kind == KIND_LOSS && event->time_ns >= measures->selection->begin_ns) {
        uint64_t gap_ns =
            MIN(event->as.loss.gap_ns, event->time_ns - measures->selection->begin_ns);
        for (size_t part = part_at(measures, event->time_ns - gap_ns);
             part <= part_at(measures, event->time_ns); part++)
            measures->has_gap[part] |= gap_ns > measures->part_ns / 100;
        return;
    }
    if (!selected || !selection_has_stack(measures->selection, event->as.sample.stack))
        return;
    measures->counter = event->as.sample.counter;
    measures->samples_weight[part_at(measures, event->time_ns)] += (double)event->as.sample.weight;
    add_value(measures,
              series_of(measures, MEASURE_FUNCTION, leaf->function, function_name(catalog, leaf)),
              event->time_ns, event->as.sample.weight);
}

static void take_slice(void *self, const struct slice *slice)
{
    if (slice_is_contention(slice, ((struct measures *)self)->selection))
        add_time(self, series_of(self, MEASURE_LOCK, slice->name_id, slice->name), slice->begin_ns,
                 slice->end_ns);
}

static void free_series(gpointer series)
{
    histogram_free(&((struct series *)series)->values);
    g_free(series);
}

struct measures *measures_take(struct pass *pass)
{
    static const uint8_t kinds[] = {KIND_SAMPLE, KIND_LOSS, 0};
    struct measures *measures = g_new0(struct measures, 1);
    measures->selection = pass->selection;
    measures->classes = catalog_classes(pass->selection->catalog);
    measures->part_ns = (pass->selection->end_ns - pass->selection->begin_ns) / PARTS + 1;
    for (int measure = 0; measure < MEASURES; measure++)
        measures->by_name[measure] =
            g_hash_table_new_full(g_str_hash, g_str_equal, g_free, free_series);
    struct slices *slices = slices_new(pass, (struct slice_observer){measures, NULL, take_slice});
    pass_add(pass,
             (struct visitor){
                 .self = measures, .kinds = kinds, .event = take_event, .interval = take_interval});
    pass_run(pass);
    slices_free(slices);
    return measures;
}

void measures_free(struct measures *measures)
{
    for (int measure = 0; measure < MEASURES; measure++) {
        g_hash_table_unref(measures->by_name[measure]);
        idmap_free(&measures->by_id[measure], NULL);
    }
    g_free(measures);
}

static int whole_parts(const struct measures *measures)
{
    int count = 0;
    for (int part = 0; part < PARTS; part++)
        count += !measures->has_gap[part];
    return count;
}

struct estimate {
    double value, variance;
};

/* The variance comes from the steps between neighbouring parts, so that a program's phases do not
 * count as noise. */
static struct estimate estimate_of(const struct measures *measures, enum measure measure,
                                   const struct series *series)
{
    bool of_events = measure == MEASURE_FUNCTION && measures->counter != COUNTER_TIME;
    double whole = 0;
    double sum = 0;
    double count = 0;
    for (int part = 0; series && part < PARTS; part++) {
        if (measures->has_gap[part])
            continue;
        sum += series->sums[part];
        count += series->counts[part];
        whole += (of_events ? measures->samples_weight[part] : (double)measures->part_ns) / 100;
    }
    if (measure == MEASURE_LATENCY)
        whole = count;
    if (!series || whole <= 0)
        return (struct estimate){0, 0};

    double mean = measure == MEASURE_LATENCY ? sum / whole : 0;
    double steps = 0;
    for (int part = 0, last = -1; part < PARTS; part++) {
        if (!measures->has_gap[part] && last >= 0)
            steps += pow(series->sums[part] - series->sums[last] -
                             mean * (series->counts[part] - series->counts[last]),
                         2);
        last = measures->has_gap[part] ? last : part;
    }
    double variance = steps / (2 * (whole_parts(measures) - 1)) * whole_parts(measures);
    if (measure == MEASURE_FUNCTION && count > 0) /* counting samples has an error of its own */
        variance = MAX(variance, sum * sum / count);
    return (struct estimate){sum / whole, variance / whole / whole};
}

static void add_difference(GArray *differences, const struct measures *before,
                           const struct measures *after, enum measure measure, const char *name)
{
    const struct series *first = g_hash_table_lookup(before->by_name[measure], name);
    const struct series *second = g_hash_table_lookup(after->by_name[measure], name);
    if (measure == MEASURE_LATENCY && !(first && second))
        return;
    struct estimate old = estimate_of(before, measure, first);
    struct estimate new = estimate_of(after, measure, second);
    struct difference difference = {name, old.value, new.value,
                                    sqrt(old.variance + new.variance) * NOISE_IN_ERRORS};
    double least = MAX(LEAST_POINTS, LEAST_SHARE * MAX(old.value, new.value));
    if (measure == MEASURE_LATENCY) {
        least = MAX(LEAST_LATENCY_NS, LEAST_LATENCY_SHARE * MAX(old.value, new.value));
        if (MIN(first->values.count, second->values.count) < FEWEST_WAITS)
            least = INFINITY;
        difference.before_p99_ns = histogram_percentile(&first->values, 0.99);
        difference.after_p99_ns = histogram_percentile(&second->values, 0.99);
    }
    difference.changed = fabs(new.value - old.value) > MAX(difference.noise, least);
    g_array_append_val(differences, difference);
}

static gint largest_first(gconstpointer one, gconstpointer other)
{
    const struct difference *a = one;
    const struct difference *b = other;
    double more = fabs(b->after - b->before) - fabs(a->after - a->before);
    if (a->changed != b->changed)
        return b->changed - a->changed;
    return more != 0 ? (more > 0) - (more < 0) : strcmp(a->name, b->name);
}

static bool are_comparable(const struct measures *before, const struct measures *after,
                           enum measure measure)
{
    static const unsigned needs[MEASURES] = {EVENTS_SWITCHES, EVENTS_STACKS, EVENTS_WAITS,
                                             EVENTS_SWITCHES};
    if (MIN(whole_parts(before), whole_parts(after)) < FEWEST_PARTS ||
        (measure == MEASURE_FUNCTION && before->counter != after->counter))
        return false;
    /* Without wakeups, only the waits after preemptions are seen. */
    if (measure == MEASURE_LATENCY && (before->classes ^ after->classes) & EVENTS_WAKEUPS)
        return false;
    return before->classes & after->classes & needs[measure];
}

GArray *measures_compare(const struct measures *before, const struct measures *after,
                         enum measure measure)
{
    if (!are_comparable(before, after, measure))
        return NULL;
    GArray *differences = g_array_new(false, false, sizeof(struct difference));
    GHashTableIter each;
    gpointer name;
    for (g_hash_table_iter_init(&each, before->by_name[measure]);
         g_hash_table_iter_next(&each, &name, NULL);)
        add_difference(differences, before, after, measure, name);
    for (g_hash_table_iter_init(&each, after->by_name[measure]);
         g_hash_table_iter_next(&each, &name, NULL);)
        if (!g_hash_table_contains(before->by_name[measure], name))
            add_difference(differences, before, after, measure, name);
    g_array_sort(differences, largest_first);
    return differences;
}

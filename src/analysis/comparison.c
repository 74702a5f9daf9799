#include "analysis/comparison.h"

#include "analysis/measures.h"
#include "base/clock.h"

#include <math.h>

enum {
    FEWEST_PARTS = 4,
    FEWEST_WAITS = 10
};

/* Many things are compared at once, so chance must be unlikely for each. */
#define NOISE_IN_ERRORS 3.5
/* The program's CPU time must grow by this much for a thread's or function's growth to be more than
 * work that has moved, or been renamed. */
#define LEAST_CPU_GROWTH 1.05

enum scale {
    AS_SHARE,
    AS_MEAN,
    AS_COUNT,
    AS_BYTE_COUNT,
    AS_TOTAL,
};

/* When a rise is a regression. More time in a wait may only be more idleness. */
enum worse {
    WORSE_ALWAYS,
    WORSE_WITH_MORE_CPU,
    WORSE_WITH_MORE_TIME, /* of a whole run; always, in other traces */
    WORSE_IF_RUN_IS_LONGER,
    WORSE_UNLESS_WHOLE_RUN,
};

/* Two runs always differ by more than the parts of one do, so a change must also be `least` large
 * and `least_share` of the larger value. */
static const struct {
    unsigned needs; /* all of these classes */
    enum scale scale;
    double least, least_share;
    enum worse worse;
} rules[MEASURES] = {
    [MEASURE_RUN] = {0, AS_TOTAL, 20 * NS_PER_MS, 0.2, WORSE_ALWAYS},
    [MEASURE_THREAD] = {EVENTS_SWITCHES, AS_SHARE, 0.5, 0.1, WORSE_WITH_MORE_CPU},
    [MEASURE_FUNCTION] = {EVENTS_STACKS, AS_SHARE, 0.5, 0.1, WORSE_WITH_MORE_CPU},
    [MEASURE_WAIT] = {EVENTS_STACKS | EVENTS_SWITCHES, AS_SHARE, 2, 0.1, WORSE_IF_RUN_IS_LONGER},
    [MEASURE_BLOCKED] = {EVENTS_SWITCHES, AS_SHARE, 2, 0.33, WORSE_WITH_MORE_TIME},
    [MEASURE_LOCK] = {EVENTS_WAITS, AS_SHARE, 0.5, 0.1, WORSE_WITH_MORE_TIME},
    [MEASURE_LATENCY] = {EVENTS_SWITCHES, AS_MEAN, 10 * NS_PER_US, 0.33, WORSE_UNLESS_WHOLE_RUN},
    [MEASURE_SYSCALL] = {EVENTS_SYSCALLS, AS_COUNT, 10, 0.1, WORSE_ALWAYS},
    [MEASURE_SYSCALL_TIME] = {EVENTS_SYSCALLS, AS_SHARE, 2, 0.1, WORSE_IF_RUN_IS_LONGER},
    [MEASURE_CALL] = {EVENTS_CALLS, AS_COUNT, 10, 0.1, WORSE_ALWAYS},
    [MEASURE_CALL_TIME] = {EVENTS_CALLS, AS_SHARE, 0.5, 0.1, WORSE_WITH_MORE_CPU},
    [MEASURE_HEAP] = {EVENTS_HEAP, AS_TOTAL, 4096, 0.1, WORSE_ALWAYS},
    [MEASURE_ALLOCATION] = {EVENTS_HEAP, AS_COUNT, 10, 0.1, WORSE_ALWAYS},
    [MEASURE_ALLOCATED] = {EVENTS_HEAP, AS_BYTE_COUNT, 65536, 0.1, WORSE_ALWAYS},
};

struct pair {
    const struct measures *before, *after;
    bool of_whole_runs;
};

static int whole_parts(const struct measures *measures)
{
    int count = 0;
    for (int part = 0; part < MEASURE_PARTS; part++)
        count += !measures->has_gap[part];
    return count;
}

bool measures_are_of_whole_runs(const struct measures *before, const struct measures *after)
{
    return before->is_whole_run && after->is_whole_run && whole_parts(before) == MEASURE_PARTS &&
           whole_parts(after) == MEASURE_PARTS;
}

bool measures_have(const struct measures *measures, enum measure measure)
{
    return measure == MEASURE_RUN ? measures->is_whole_run
                                  : !(rules[measure].needs & ~measures->classes);
}

struct estimate {
    double value, variance;
};

/* It comes from the steps between neighbouring parts, so that a program's phases do not count as
 * noise. `mean` is what each of a part's values is expected to add. */
static double variance_of_sum(const struct measures *measures, const struct series *series,
                              double mean)
{
    double steps = 0;
    for (int part = 0, last = -1; part < MEASURE_PARTS; part++) {
        if (!measures->has_gap[part] && last >= 0)
            steps += pow(series->sums[part] - series->sums[last] -
                             mean * (series->counts[part] - series->counts[last]),
                         2);
        last = measures->has_gap[part] ? last : part;
    }
    return steps / (2 * (whole_parts(measures) - 1)) * whole_parts(measures);
}

static struct estimate estimate_of(const struct pair *pair, const struct measures *measures,
                                   enum measure measure, const struct series *series)
{
    enum scale scale = rules[measure].scale;
    bool of_events = measure == MEASURE_FUNCTION && measures->counter != COUNTER_TIME;
    if (!series || scale == AS_TOTAL)
        return (struct estimate){series ? series->sums[0] : 0, 0};
    double length = 0;
    double sum = 0;
    double count = 0;
    for (int part = 0; part < MEASURE_PARTS; part++) {
        if (measures->has_gap[part])
            continue;
        sum += series->sums[part];
        count += series->counts[part];
        length += of_events ? measures->samples_weight[part] : (double)measures->part_ns;
    }
    /* A job's counts are the same each time, apart from those that depend on timing. */
    if (pair->of_whole_runs && (scale == AS_COUNT || scale == AS_BYTE_COUNT))
        return (struct estimate){sum, scale == AS_COUNT ? sum : 0};
    double whole = scale == AS_MEAN ? count : length / (scale == AS_SHARE ? 100 : NS_PER_S);
    if (whole <= 0)
        return (struct estimate){0, 0};
    double variance = variance_of_sum(measures, series, scale == AS_MEAN ? sum / count : 0);
    double estimated = MIN(series->estimated, sum);
    if (count > 0) /* counting samples has an error of its own */
        variance = MAX(variance, estimated * estimated / count);
    return (struct estimate){sum / whole, variance / whole / whole};
}

static struct difference difference_of(const struct pair *pair, enum measure measure,
                                       const char *name)
{
    const struct series *first = g_hash_table_lookup(pair->before->by_name[measure], name);
    const struct series *second = g_hash_table_lookup(pair->after->by_name[measure], name);
    struct estimate old = estimate_of(pair, pair->before, measure, first);
    struct estimate new = estimate_of(pair, pair->after, measure, second);
    struct difference difference = {
        name, old.value, new.value, sqrt(old.variance + new.variance) * NOISE_IN_ERRORS,
        .is_of_program = (first && first->is_of_program) || (second && second->is_of_program)};
    double least =
        MAX(rules[measure].least, rules[measure].least_share * MAX(old.value, new.value));
    if (measure == MEASURE_LATENCY && first && second) {
        if (MIN(first->values.count, second->values.count) < FEWEST_WAITS)
            least = INFINITY;
        difference.before_p99_ns = histogram_percentile(&first->values, 0.99);
        difference.after_p99_ns = histogram_percentile(&second->values, 0.99);
    }
    /* The slower run may only have had less of the machine. */
    if (measure == MEASURE_RUN && g_str_equal(name, RUN_ELAPSED))
        difference.noise = (double)(new.value > old.value ? pair->after : pair->before)->ready_ns;
    difference.changed = fabs(new.value - old.value) > MAX(difference.noise, least);
    return difference;
}

static bool run_has_grown(const struct pair *pair, const char *name)
{
    struct difference run = difference_of(pair, MEASURE_RUN, name);
    return pair->of_whole_runs && run.changed && run.after > run.before;
}

static bool uses_more_cpu(const struct pair *pair)
{
    const struct measures *before = pair->before;
    const struct measures *after = pair->after;
    if (!before->cpu_ns || !after->cpu_ns)
        return true; /* nothing says otherwise */
    if (pair->of_whole_runs)
        return run_has_grown(pair, RUN_CPU);
    return (double)after->cpu_ns / (double)after->part_ns / whole_parts(after) >
           (double)before->cpu_ns / (double)before->part_ns / whole_parts(before) *
               LEAST_CPU_GROWTH;
}

static bool rise_is_worse(const struct pair *pair, enum measure measure)
{
    switch (rules[measure].worse) {
    case WORSE_WITH_MORE_CPU:
        return uses_more_cpu(pair);
    case WORSE_WITH_MORE_TIME:
        return !pair->of_whole_runs || run_has_grown(pair, RUN_ELAPSED);
    case WORSE_IF_RUN_IS_LONGER:
        return run_has_grown(pair, RUN_ELAPSED);
    case WORSE_UNLESS_WHOLE_RUN:
        return !pair->of_whole_runs;
    default:
        return true;
    }
}

static void add_difference(GArray *differences, const struct pair *pair, enum measure measure,
                           const char *name)
{
    bool is_in_both = g_hash_table_contains(pair->before->by_name[measure], name) &&
                      g_hash_table_contains(pair->after->by_name[measure], name);
    if ((!is_in_both && (measure == MEASURE_LATENCY || measure == MEASURE_RUN)) ||
        (measure == MEASURE_HEAP && !pair->of_whole_runs && g_str_equal(name, HEAP_NEVER_FREED)))
        return;
    struct difference difference = difference_of(pair, measure, name);
    difference.is_regression = difference.changed && difference.is_of_program &&
                               difference.after > difference.before && rise_is_worse(pair, measure);
    g_array_append_val(differences, difference);
}

static gint largest_first(gconstpointer one, gconstpointer other, gpointer has_program)
{
    const struct difference *a = one;
    const struct difference *b = other;
    double more = fabs(b->after - b->before) - fabs(a->after - a->before);
    if (a->changed != b->changed)
        return b->changed - a->changed;
    if (has_program && a->is_of_program != b->is_of_program)
        return b->is_of_program - a->is_of_program;
    return more != 0 ? (more > 0) - (more < 0) : strcmp(a->name, b->name);
}

static bool are_comparable(const struct pair *pair, enum measure measure)
{
    const struct measures *before = pair->before;
    const struct measures *after = pair->after;
    if (MIN(whole_parts(before), whole_parts(after)) < FEWEST_PARTS ||
        (measure == MEASURE_FUNCTION && before->counter != after->counter) ||
        (measure == MEASURE_RUN && !pair->of_whole_runs))
        return false;
    /* Without wakeups, only the waits after preemptions are seen. */
    if (measure == MEASURE_LATENCY && (before->classes ^ after->classes) & EVENTS_WAKEUPS)
        return false;
    return measures_have(before, measure) && measures_have(after, measure);
}

GArray *measures_compare(const struct measures *before, const struct measures *after,
                         enum measure measure)
{
    const struct pair pair = {before, after, measures_are_of_whole_runs(before, after)};
    if (!are_comparable(&pair, measure))
        return NULL;
    GArray *differences = g_array_new(false, false, sizeof(struct difference));
    GHashTableIter each;
    gpointer name;
    for (g_hash_table_iter_init(&each, before->by_name[measure]);
         g_hash_table_iter_next(&each, &name, NULL);)
        add_difference(differences, &pair, measure, name);
    for (g_hash_table_iter_init(&each, after->by_name[measure]);
         g_hash_table_iter_next(&each, &name, NULL);)
        if (!g_hash_table_contains(before->by_name[measure], name))
            add_difference(differences, &pair, measure, name);
    g_array_sort_with_data(differences, largest_first, GINT_TO_POINTER(after->has_program));
    return differences;
}
